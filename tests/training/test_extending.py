"""What a researcher does to the module: more losses, other heads and views, and reloading."""

import csv
import io
from functools import partial

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import v2

from contrastive import NCE, ContrastiveModule, InfoNCE, PairDataModule
from contrastive.augment import Flip, Views
from contrastive.encoders import MLP, Encoder, plain_cnn
from contrastive.errors import UserError
from contrastive.methods import AllViews, NearestNeighbour, QueryKey
from contrastive.models.base import ItemEncoder
from contrastive.noise import Queue
from contrastive.runtime.recorded import describe, is_built_in
from contrastive.training.optimizers import WarmupCosine
from tests.ranks import on_two_ranks

PIXELS = torch.rand(2, 8, 3, 8, 8, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(8) % 2
SGD = partial(torch.optim.SGD, lr=1.0)


def encoder():
    """Without BatchNorm, so that a batch's parts are independent."""
    torch.manual_seed(0)
    return Encoder(nn.Sequential(nn.Flatten(), nn.Linear(192, 6), nn.Tanh()), image_size=8)


def tiny_cnn(**options):
    return plain_cnn(8, channels=[4, 8], strides=[2, 2], **options)


def fit(module, data=None, rows=slice(None), **flags):
    """One step, by default on two views that are given."""
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "logger": False}
    trainer = pl.Trainer(
        max_epochs=1, accelerator="cpu", enable_model_summary=False, **quiet | flags
    )
    batch = list(PIXELS[:, rows]), LABELS[rows]
    trainer.fit(module, data or DataLoader([batch], batch_size=None, collate_fn=lambda x: x))
    return trainer


def images():
    return DataLoader(TensorDataset(PIXELS[0], LABELS), batch_size=8)


def vicreg_like(z1, z2):
    return mse_loss(z1, z2) + (1 - z1.std(0)).relu().mean() + 0.5 * (1 - z2.std(0)).relu().mean()


class Criterion(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(2.0))

    def forward(self, z1, z2):
        return self.weight * vicreg_like(z1, z2)


class Mine(ContrastiveModule):
    def __init__(self, **parts):
        own = {
            "projector": partial(MLP, hidden=[], out_width=4),
            "optimizer": SGD,
            "schedule": None,
        }
        super().__init__(encoder(), **own | parts)
        self.classifier = nn.Linear(6, 2)

    def extra_losses(self, step):
        return {
            "class": cross_entropy(self.classifier(step.features[0]), step.labels),
            "spread": step.features[1].std(0).mean() + step.embeddings[0].var(0).mean(),
        }


def by_hand(module, loss_of):
    """The weights after a step of SGD on the whole batch, without the module's step."""
    features = [module.encoder.features(view) for view in PIXELS]
    z = list(map(module.learner.network.projector, features))
    loss = loss_of(*z) + cross_entropy(module.classifier(features[0]), LABELS)
    loss = loss + features[1].std(0).mean() + z[0].var(0).mean()
    weights = list(module.parameters())
    return [w - slope for w, slope in zip(weights, torch.autograd.grad(loss, weights), strict=True)]


@pytest.mark.parametrize("micro", [None, 3])
@pytest.mark.parametrize("head", [InfoNCE, Criterion])
def test_extra_losses_and_any_head_train_every_parameter(head, micro):
    reference = Mine(head=(own := head()))
    module = Mine(head=head(), micro_batch_size=micro)
    trainer = fit(module)
    torch.testing.assert_close(list(module.parameters()), by_hand(reference, own))
    assert not module.classifier.weight.equal(reference.classifier.weight)
    assert {"train/class", "train/spread"} <= trainer.callback_metrics.keys()


def one_rank(rank, folder):
    """The gradient of a step on half the batch, of which DDP would take the mean."""
    module = Mine(head=Criterion(), micro_batch_size=2)
    own = slice(4 * rank, 4 * rank + 4)
    batch = module.task.as_batch((list(PIXELS[:, own]), LABELS[own]), 4 * rank, training=True)
    step = module.learner(batch, module.learner.plan(batch, None), None, with_outputs=True)
    loss = step.loss + sum(module.extra_losses(step.outputs).values())
    return [
        w - g
        for w, g in zip(
            module.parameters(), torch.autograd.grad(loss, [*module.parameters()]), strict=True
        )
    ]


def test_two_processes_equal_one(tmp_path):
    first, second = on_two_ranks(one_rank, tmp_path)
    means = [(a + b) / 2 for a, b in zip(first, second, strict=True)]
    torch.testing.assert_close(means, by_hand(Mine(head=(head := Criterion())), head))


@pytest.mark.parametrize("terms", [torch.ones(()), {"loss": torch.ones(())}, {"a": torch.ones(2)}])
def test_extra_losses_are_named_numbers(terms):
    class Wrong(Mine):
        def extra_losses(self, step):
            return terms

    with pytest.raises(UserError, match="must"):
        fit(Wrong())


def test_a_heads_own_forward_is_used():
    class Doubled(InfoNCE):
        def forward(self, *views):
            return 2 * super().forward(*views)

    fit(module := Mine(head=Doubled()))
    expected = by_hand(Mine(), lambda *z: 2 * InfoNCE()(*z))
    torch.testing.assert_close(list(module.parameters()), expected)


def test_lightlys_loss_gets_the_predictor_and_the_momentum_encoder(monkeypatch):
    monkeypatch.setenv("LIGHTLY_DID_VERSION_CHECK", "True")  # or it asks its makers' server
    loss = pytest.importorskip("lightly.loss").NegativeCosineSimilarity()
    parts = {"pairing": QueryKey(both_ways=True), "momentum": 0.9, "projector": nn.Identity}
    module = ContrastiveModule(encoder(), head=loss, predictor=nn.Linear(6, 6), **parts)
    z = [module.encoder.features(view) for view in PIXELS]
    expected = sum(loss(module.learner.predictor(z[i]), z[1 - i]) for i in (0, 1)) / 2
    torch.testing.assert_close(fit(module).callback_metrics["train/loss"], expected)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"noise": Queue(4)}, "queue"),
        ({"pairing": AllViews(use_labels=True)}, "labels"),
        ({"pairing": NearestNeighbour(4)}, "NearestNeighbour"),
        ({"head": lambda z1, z2: z1 - z2}, "one number"),
        ({"head": InfoNCE}, "head must be"),
    ],
)
def test_what_a_loss_of_two_views_cannot_use_is_refused(parts, cause):
    with pytest.raises(UserError, match=cause):
        fit(Mine(**{"head": Criterion()} | parts))


def test_diagnose_needs_no_callback():
    class Watched(InfoNCE):
        def diagnose(self, scores, positive, negative):
            return {"rivals": negative.sum(1).float().mean()}

    assert fit(Mine(head=Watched())).callback_metrics["head/rivals"] == 14


class Mirror:
    """Called as an albumentations transform is."""

    def set_random_seed(self, seed):
        self.seed = seed

    def __call__(self, *args, image):
        assert not args and image.shape == (8, 8, 3) and image.dtype == np.uint8
        return {"image": image[:, ::-1]}


FLIP, FLOAT = v2.RandomHorizontalFlip(1), v2.ToDtype(torch.float32, scale=True)


@pytest.mark.parametrize(
    "views",
    [
        v2.Compose([FLIP]),
        v2.Compose([FLIP, FLOAT, v2.Normalize([0.5] * 3, [0.2] * 3)]),
        [FLIP],
        Views(8, steps=[Flip(1)]),
        Views(8, steps=FLIP),
        Mirror(),
    ],
)
def test_transforms_of_other_libraries_are_views(views):
    module = ContrastiveModule(encoder(), views=views)
    made = module.learner.views(PIXELS[0])
    torch.testing.assert_close(made, [PIXELS[0].flip(3)] * 2, atol=0.005, rtol=0)
    fit(module, images())


def test_a_transform_that_normalises_in_its_own_way_is_refused():
    with pytest.raises(UserError, match="Normalize"):
        Views(8, steps=[lambda x: x / 64 - 2])(PIXELS[0])


class Lengths(ItemEncoder):
    """Has no `description`."""

    kind, width = "text", 4

    def __init__(self):
        super().__init__()
        self.backbone = nn.Embedding(20, 4)

    def prepare(self, items):
        return torch.tensor(list(map(len, items)))


@pytest.fixture
def pairs(tmp_path):
    with (tmp_path / "pairs.csv").open("w") as file:
        csv.writer(file).writerows(
            [("q", "a"), *((f"q {'x' * n}", f"a {'y' * n}") for n in range(16))]
        )
    return PairDataModule(tmp_path / "pairs.csv", "q", "a", batch_size=8, cache_dir=tmp_path)


def test_a_frozen_encoder_needs_no_description_and_extra_losses_see_both_towers(pairs, tmp_path):
    class Watching(ContrastiveModule):
        def extra_losses(self, step):
            self.seen = [(*x.shape, x.requires_grad) for x in (*step.features, *step.embeddings)]
            return {}

    module = Watching(Lengths().tune("all"), key_encoder=Lengths())
    fit(module, pairs).save_checkpoint(path := tmp_path / "last.ckpt")
    assert module.seen == [(8, 4, False), (8, 4, True)] * 2
    with pytest.raises(UserError, match=r"load_from_checkpoint\(path, encoder="):
        ContrastiveModule.load_from_checkpoint(path)


PARTS = {
    "infonce": lambda: {"head": InfoNCE(0.07), "schedule": None},
    "moco": lambda: {
        "head": NCE(0.3, "batch", noise_ratio=9, fused=False),
        "noise": Queue(8),
        "pairing": QueryKey(both_ways=True),
        "momentum": 0.5,
        "views": Views(8, [Flip(0.2)], count=3),
        "projector": partial(MLP, hidden=[5], out_width=3),
        "predictor": nn.Linear(3, 3),
        "optimizer": partial(torch.optim.SGD, lr=0.3, momentum=0.5),
        "schedule": WarmupCosine(0.0, 0.4),
    },
}


@pytest.mark.parametrize("parts", PARTS)
def test_a_checkpoint_brings_back_its_parts_and_trains_on_alike(parts, tmp_path, capsys):
    module = ContrastiveModule(tiny_cnn(pool_for_projector=True).tune(1, 0.5), **PARTS[parts]())
    fit(module, images()).save_checkpoint(path := tmp_path / "last.ckpt")
    again = ContrastiveModule.load_from_checkpoint(io.BytesIO(path.read_bytes()))
    for each in module, again:
        fit(each, images())
    torch.testing.assert_close(again.state_dict(), module.state_dict(), rtol=0, atol=0)
    assert "Warning" not in capsys.readouterr().out


def test_a_part_that_differs_from_the_checkpoints_is_named(tmp_path, capsys):
    def load(**parts):
        module = ContrastiveModule.load_from_checkpoint(path, encoder=tiny_cnn(), **parts)
        return module.learner.head.temperature, " ".join(capsys.readouterr().out.split())

    trainer = fit(ContrastiveModule(tiny_cnn(), head=InfoNCE(0.07)), images())
    trainer.save_checkpoint(path := tmp_path / "last.ckpt")
    capsys.readouterr()
    assert load() == load(head=InfoNCE(temperature=0.07)) == (0.07, "")
    temperature, said = load(head=InfoNCE(0.5))
    assert temperature == 0.5
    assert "temperature was 0.07 and is 0.5 now" in said
    assert ContrastiveModule(tiny_cnn()).learner.head.temperature == 0.2


def test_a_subclass_loads_and_a_head_of_ones_own_is_asked_for(tmp_path, capsys):
    module = Mine(head=lambda z1, z2: vicreg_like(z1, z2))
    fit(module).save_checkpoint(path := tmp_path / "last.ckpt")
    assert Mine.load_from_checkpoint(path).classifier.weight.equal(module.classifier.weight)
    assert "head is not the checkpoint's" in capsys.readouterr().out


def test_only_built_in_parts_can_be_named_by_a_checkpoint():
    assert is_built_in(describe([NCE(), partial(torch.optim.SGD, lr=1)]))
    assert not is_built_in(describe(Views(8, [FLIP])))
    assert not is_built_in({"steps": [{"_call_": "collections.Counter"}]})
