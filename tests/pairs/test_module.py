"""Two towers from Python, with a Trainer of the user's."""

import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize
from torch.utils.data import DataLoader, TensorDataset

from contrastive import ContrastiveModule, InfoNCE, PairDataModule, load_encoder
from contrastive.encoders import IdEncoder, VectorEncoder, small_cnn, text_encoder
from contrastive.errors import UserError
from contrastive.noise import Bank, Queue
from contrastive.training.user_batches import pair_batch
from tests.pairs.tables import caption_table, log_table
from tests.tiny_models import tiny_model


def fit(module, data, folder, **flags):
    flags = {"max_epochs": 1, "logger": False, "enable_progress_bar": False} | flags
    trainer = pl.Trainer(
        accelerator="cpu", default_root_dir=folder, enable_model_summary=False, **flags
    )
    trainer.fit(module, data)
    return trainer


def test_two_plain_modules_and_a_loader_give_clip_s_loss(tmp_path):
    x, y = torch.randn(8, 3), torch.randn(8, 5)
    query, key = nn.Linear(3, 4), nn.Linear(5, 4)
    scores = normalize(query(x)) @ normalize(key(y)).T / 0.5
    expected = (
        cross_entropy(scores, torch.arange(8)) + cross_entropy(scores.T, torch.arange(8))
    ) / 2
    module = ContrastiveModule(query, key_encoder=key, head=InfoNCE(0.5))
    trainer = fit(module, loader := DataLoader(TensorDataset(x, y), 8), tmp_path)
    torch.testing.assert_close(trainer.callback_metrics["train/loss"], expected)

    ((queries, keys),) = trainer.predict(module, loader)
    torch.testing.assert_close(queries, normalize(query(x)))
    path = trainer.checkpoint_callback.best_model_path
    torch.testing.assert_close(load_encoder(path, nn.Linear(5, 4), tower="key")(y), keys)


def test_a_loader_of_images_and_captions_trains_both_towers(tmp_path):
    images = torch.randint(256, (6, 3, 8, 8), dtype=torch.uint8)
    loader = DataLoader(list(zip(images, ["red cat", "a dog", "blue bird"] * 2, strict=True)), 6)
    towers = small_cnn(8, [4], [2]), text_encoder(tiny_model("bert", tmp_path))
    before = [next(tower.parameters()).clone() for tower in towers]
    fit(ContrastiveModule(towers[0], key_encoder=towers[1], noise=Queue(4)), loader, tmp_path)
    assert not any(next(t.parameters()).equal(b) for t, b in zip(towers, before, strict=True))


def test_equal_ids_in_a_loader_are_one_item_and_a_third_part_is_hard_negatives():
    encoders = [IdEncoder(["7"])] * 2
    given = {"query": torch.tensor([7, 8, 7]), "key": ["a", "b", "c"], "negatives": [["b"], ["d"]]}
    batch = pair_batch(given, encoders, 0, False, False)
    assert (batch.items, batch.partners.items) == (["7", "8", "7"], ["a", "b", "c", "b", "d"])
    assert batch.tags[0] == batch.tags[2] != batch.tags[1]
    assert batch.partners.negatives[0] == batch.partners.tags[1] != batch.partners.negatives[1]
    with pytest.raises(UserError, match="third part is read as hard negatives"):
        pair_batch(
            (torch.ones(3, 2), torch.ones(3, 2), torch.ones(3)),
            [VectorEncoder(2)] * 2,
            0,
            False,
            False,
        )


def test_a_data_module_logs_retrieval_and_its_checkpoint_loads_with_the_bank(tmp_path):
    log_table(tmp_path)
    data = PairDataModule(tmp_path / "log.jsonl", query="user", key="film", batch_size=32)

    def parts():
        users, films = (IdEncoder(data.training_items(role)) for role in ("query", "key"))
        return {"encoder": users, "key_encoder": films, "noise": Bank(8)}

    trainer = fit(module := ContrastiveModule(**parts()), data, tmp_path)
    assert {"validation/loss", "validation/ndcg_at_10"} <= trainer.callback_metrics.keys()
    torch.testing.assert_close(module.learner.pairing.key_log_q, data.data.train.key.log_q())
    assert (len(module.learner.query_noise.z), len(module.learner.noise.z)) == (24, 40)
    loaded = ContrastiveModule.load_from_checkpoint(
        trainer.checkpoint_callback.best_model_path, **parts()
    )
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)


def test_parts_that_do_not_fit_the_data_are_refused(tmp_path):
    caption_table(tmp_path)
    data = PairDataModule(tmp_path / "captions.jsonl", "image", "caption", image_size=8)
    with pytest.raises(UserError, match="key_encoder"):
        fit(ContrastiveModule(small_cnn(8, [4], [2])), data, tmp_path)
    with pytest.raises(UserError, match="caption holds texts"):
        fit(ContrastiveModule(small_cnn(8, [4], [2]), key_encoder=VectorEncoder(2)), data, tmp_path)
    loader = DataLoader(TensorDataset(torch.ones(4, 2), torch.ones(4, 2)), 4)
    with pytest.raises(UserError, match="stable ids"):
        fit(ContrastiveModule(VectorEncoder(2), noise=Bank()), loader, tmp_path)
