import math

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback

from contrastive.encoders import from_timm
from contrastive.training.optimizers import LARS, parameter_groups
from contrastive.training.sync_norm import SyncNorms
from tests.learners import make_learner
from tests.runs import assert_same_state, checkpoint, curves, npz_data, summary, train


def test_lars_against_its_formula():
    weight, bias = torch.randn(3, 2, requires_grad=True), torch.randn(3, requires_grad=True)
    groups = [{"params": [weight]}, {"params": [bias], "adapt": False, "weight_decay": 0}]
    optimizer = LARS(groups, lr=0.5, momentum=0.9, weight_decay=0.1, trust=0.02)
    w, b, v, u = weight.detach().numpy().copy(), bias.detach().numpy().copy(), 0, 0
    for _ in range(3):
        weight.grad, bias.grad = torch.randn(3, 2), torch.randn(3)
        g = weight.grad.numpy() + 0.1 * w
        v = 0.9 * v + 0.02 * np.linalg.norm(w) / np.linalg.norm(g) * g
        u = 0.9 * u + bias.grad.numpy()
        w, b = w - 0.5 * v, b - 0.5 * u
        optimizer.step()
    np.testing.assert_allclose(weight.detach(), w, rtol=1e-5)
    np.testing.assert_allclose(bias.detach(), b, rtol=1e-5)


@pytest.mark.parametrize("head", ["head=nce head.log_z=learned", "head=sigmoid"])
def test_the_heads_parameters_neither_decay_nor_adapt(head):
    learner = make_learner(*head.split(), "head.learn_temperature=true")
    weights, spared = parameter_groups(learner, learner.head)
    assert len(set(learner.head.parameters()) & set(spared["params"])) == 2
    assert (spared["weight_decay"], spared["adapt"], len(weights["params"])) == (0, False, 2)


def test_synchronising_norms_keeps_timms_activations_and_the_copys_mode():
    backbone = from_timm(4, "test_efficientnet").backbone
    learner, images = make_learner("method=moco", backbone=backbone), torch.rand(2, 3, 32, 32)
    before = learner.momentum.network.project(images)
    learner = SyncNorms().apply(learner)
    assert any(isinstance(m, torch.nn.SyncBatchNorm) and m.training for m in learner.modules())
    torch.testing.assert_close(learner.momentum.network.project(images), before)


def test_the_learning_rate_warms_up_and_then_follows_a_cosine(tmp_path):
    assert (
        train(tmp_path / "run", *npz_data(tmp_path), "schedule.warmup=0.25", "optimizer.lr=0.01")
        == 0
    )
    expected = [0.25, 0.75, *(math.cos(math.pi * (i + 0.5) / 12) ** 2 for i in range(6))]
    rates = [100 * float(row["train/lr"]) for row in curves(tmp_path / "run")]
    assert rates == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("batch_size", [4, 64])
def test_five_images(tmp_path, batch_size):
    data = npz_data(tmp_path, 5, labels=False)
    assert train(tmp_path / "run", *data, f"batch_size={batch_size}") == 0
    assert (summary(tmp_path / "run")["train_items"], summary(tmp_path / "run")["steps"]) == (5, 2)


def test_the_seed_decides_the_run_but_not_the_splits(tmp_path):
    data, runs = npz_data(tmp_path), [tmp_path / name for name in "abc"]
    for run, seed in zip(runs, (1, 1, 2), strict=True):
        assert train(run, *data, f"seed={seed}") == 0
    assert_same_state(runs[0], runs[1])
    assert curves(runs[0]) != curves(runs[2])
    assert (runs[0] / "splits.json").read_text() == (runs[2] / "splits.json").read_text()


class Spy(Callback):
    """Saves every view that the encoder is trained on, and the labels that come with them."""

    def __init__(self, folder):
        self.folder, self.views, self.labels = folder, [], []

    def on_train_start(self, trainer, module):
        def note(backbone, inputs):
            self.views += inputs[:1] if backbone.training else ()

        module.encoder.backbone.register_forward_pre_hook(note)

    def on_train_batch_start(self, trainer, module, batch, _):
        self.labels.append(batch.labels)

    def on_train_end(self, trainer, module):
        seen = torch.cat(self.views), torch.cat(self.labels)
        torch.save(seen, f"{self.folder}/{trainer.global_rank}.pt")


def test_identical_images_get_different_views_on_all_ranks_and_validation_labels_are_hidden(
    tmp_path,
):
    images = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), dtype=np.uint8).repeat(20, 0)
    np.savez(tmp_path / "same.npz", images=images, labels=np.arange(20) % 2)
    spy = f"+trainer.callbacks=[{{_target_:tests.training.test_module.Spy,folder:{tmp_path}}}]"
    settings = "data=npz", f"data.root={tmp_path}/same.npz", "augment=digits", "data.workers=2"
    assert train(tmp_path / "run", *settings, "trainer.devices=2", spy) == 0
    views, labels = map(
        torch.cat, zip(*(torch.load(tmp_path / f"{r}.pt") for r in "01"), strict=True)
    )
    assert len(views.flatten(1).unique(dim=0)) == len(views) == 16 * 2 * 2
    assert (labels == -1).sum() == 2 * 2  # two validation images, in two epochs


def test_the_queue_and_bank_start_from_real_images(tmp_path):
    for noise, rows in {"queue": 6, "bank": 16}.items():
        run = tmp_path / noise
        assert train(run, *npz_data(tmp_path), f"noise={noise}", "trainer.max_steps=1") == 0
        lengths = checkpoint(run)["state_dict"]["learner.noise.z"].norm(dim=1)
        torch.testing.assert_close(lengths, torch.ones(rows))


class BrightnessBySize(torch.nn.Module):
    """Its features change sign with the images' size."""

    def forward(self, images):
        return images.mean((2, 3)) * (1 if images.shape[2] == 4 else -1)


def test_the_online_probe_is_scored_at_the_size_it_learned_from(tmp_path):
    labels = np.arange(80) % 2
    images = np.full((80, 8, 8, 3), 255, np.uint8) * labels.astype(np.uint8)[:, None, None, None]
    np.savez(tmp_path / "images.npz", images=images, labels=labels)
    (tmp_path / "encoder").mkdir()
    (tmp_path / "encoder" / "own.yaml").write_text(f"_target_: {__name__}.BrightnessBySize\n")
    data = "data=npz", f"data.root={tmp_path / 'images.npz'}", "--config-dir", str(tmp_path)
    settings = "encoder=own", "augment.shrink=0.5", "monitor.every_n_steps=20"
    assert train(tmp_path / "run", *data, *settings) == 0
    assert float(curves(tmp_path / "run")[19]["validation/online_top1"]) == 1
