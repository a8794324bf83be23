"""Tables whose step touches only the rows that it read."""

import copy
from functools import partial

import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from contrastive import ContrastiveModule
from contrastive.encoders import IdEncoder, IdListEncoder
from contrastive.models.embedding_table import EmbeddingTable
from contrastive.training.sparse import RowAdagrad

ROWS = torch.tensor([[3, 1, 3, -1], [-1, -1, -1, -1], [5, -1, 1, 0]])
NAMES = list("abcdefghij")
PAIRS = [([NAMES[n], NAMES[(3 * n) % 8]], NAMES[(n + 1) % 8]) for n in range(8)]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("weights", [None, torch.tensor([1.0, 0.5, 0.25, 2.0])])
def test_means_and_their_gradient_are_those_of_the_formula(sparse, weights):
    table, direction = EmbeddingTable(7, 5, 1.0), torch.randn(3, 5)
    table.sparse, plain = sparse, table.weight.detach().clone().requires_grad_()
    shares = (ROWS >= 0) * (1 if weights is None else weights)
    expected = (plain[ROWS] * shares[..., None]).sum(1) / shares.sum(1, True).clamp(min=1e-9)
    found = table.means(ROWS, weights)
    for means in (found, expected):
        (means * direction).sum().backward()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(table.weight.grad.to_dense(), plain.grad)
    assert table.weight.grad.is_sparse == sparse
    assert not sparse or table.weight.grad._indices().tolist() == [[0, 1, 3, 5]]


def test_rows_follow_adagrad_and_other_weights_adamw():
    table, layer = EmbeddingTable(7, 5, 1.0), torch.nn.Linear(5, 2)
    table.sparse, twin = True, copy.deepcopy(layer)
    expected, sums = table.weight.detach().clone(), torch.zeros(7, 1)
    ours = RowAdagrad([table.weight, *layer.parameters()], 0.2, 0.1, weight_decay=0.3)
    adam = torch.optim.AdamW(twin.parameters(), 0.02, weight_decay=0.3)
    for rows in ([1, 1, 2], [2, 4], [1]):
        ours.zero_grad()
        layer(table(torch.tensor(rows))).square().sum().backward()
        gradient = table.weight.grad.to_dense()
        sums += gradient.square().mean(1, True)
        expected -= (0.2 * gradient / sums.sqrt()).nan_to_num()
        for theirs, own in zip(twin.parameters(), layer.parameters(), strict=True):
            theirs.grad = own.grad.clone()
        ours.step()
        adam.step()
    torch.testing.assert_close(table.weight, expected)
    torch.testing.assert_close(layer.state_dict(), twin.state_dict())
    assert ours.state[table.weight]["sum"].shape == (7,)


class Gradients(pl.Callback):
    """Those that the optimiser stepped by."""

    def on_train_batch_end(self, trainer, module, *_):
        self.found = [tower.encoder.backbone.weight.grad for tower in module.learner.towers]


def gradients(optimizer=None, micro_batch_size=None, **flags):
    torch.manual_seed(0)
    towers = IdListEncoder([NAMES], 4, init_std=1), IdEncoder(NAMES, 4, init_std=1)
    module = ContrastiveModule(
        towers[0], key_encoder=towers[1], optimizer=optimizer, micro_batch_size=micro_batch_size
    )
    loader = DataLoader(PAIRS, 8, collate_fn=lambda rows: tuple(map(list, zip(*rows, strict=True))))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    seen = Gradients()
    pl.Trainer(accelerator="cpu", max_steps=1, callbacks=seen, **quiet, **flags).fit(module, loader)
    assert not any(tower.backbone.sparse for tower in towers)  # as any other loop expects
    return seen.found


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"micro_batch_size": 3},
        {"gradient_clip_val": 0.01},
        {"gradient_clip_val": 0.01, "gradient_clip_algorithm": "value"},
    ],
)
def test_the_module_keeps_gradients_sparse_and_equal_to_the_dense_ones(settings):
    dense = gradients(partial(torch.optim.SGD, lr=0.1), **settings)
    for ours, theirs in zip(gradients(**settings), dense, strict=True):
        assert ours.is_sparse and not theirs.is_sparse and theirs.any()
        assert ours.coalesce().indices().tolist() == [list(range(8))]
        torch.testing.assert_close(ours.to_dense(), theirs)
