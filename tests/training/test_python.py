"""ContrastiveModule and ImageDataModule under a Trainer of the user's."""

import copy
import os
import subprocess
import sys
from functools import partial
from signal import SIGTERM

import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from contrastive import NCE, ContrastiveModule, ImageDataModule, InfoNCE, load_encoder
from contrastive.augment import Views
from contrastive.encoders import MLP, Encoder, plain_cnn, small_cnn
from contrastive.errors import UserError
from contrastive.methods import AllViews, OwnBankRow, QueryKey
from contrastive.noise import Bank, Queue
from contrastive.runtime.signals import Stopped
from contrastive.seeds import derive_seed
from contrastive.training import callbacks
from tests.runs import ROOT, Signal, checkpoint, curves, photo_folder, summary, train

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")
IMAGES = torch.randint(256, (12, 3, 8, 8), generator=torch.Generator().manual_seed(0)).byte()
LABELS = torch.arange(12) % 2


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return photo_folder(tmp_path / "photos", each=10)  # 16 to train on


def tiny(**parts):
    torch.manual_seed(derive_seed(0, "encoder"))
    return ContrastiveModule(plain_cnn(8, channels=[4, 8], strides=[2, 2]), **parts)


def data():
    return ImageDataModule("photos", batch_size=4)


def trainer(**flags):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    return pl.Trainer(**{"max_epochs": 2, "accelerator": "cpu"} | quiet | flags)


def loader(*tensors, batch_size=4):
    return DataLoader(TensorDataset(*tensors), batch_size)


def same(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("own_loaders", [False, True])
@pytest.mark.parametrize(
    "flags", [{}, {"accumulate_grad_batches": 3}, {"precision": "bf16-mixed"}, {"fast_dev_run": 1}]
)
def test_fit_validate_predict_and_load(flags, own_loaders):
    module = ContrastiveModule(small_cnn(32), head=NCE())
    start = next(module.parameters()).clone()
    fitter = trainer(callbacks=[pl.callbacks.ModelCheckpoint(monitor="validation/loss")], **flags)
    if own_loaders:
        fitter.fit(module, loader(IMAGES, LABELS), loader(IMAGES, LABELS))
    else:
        fitter.fit(module, ImageDataModule("photos", image_size=32, batch_size=4))
    assert not torch.equal(start, next(module.parameters()))
    assert {"train/loss", "train/lr", "validation/loss"} <= fitter.callback_metrics.keys()
    assert ("validation/knn_top1" in fitter.callback_metrics) != own_loaders
    features = torch.cat(fitter.predict(module, loader(IMAGES, LABELS)))
    if "fast_dev_run" not in flags:
        best = fitter.checkpoint_callback.best_model_path
        again = ContrastiveModule.load_from_checkpoint(best, encoder=small_cnn(32), head=NCE())
        torch.testing.assert_close(load_encoder(best)(IMAGES), again.eval()(IMAGES))
        tolerance = 0.1 if "precision" in flags else 1e-5
        torch.testing.assert_close(features.float(), module.eval()(IMAGES), atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        ([], dict),
        (
            ["method=moco", "head=nce_anchor"],
            lambda: {
                "pairing": QueryKey(),
                "momentum": 0.99,
                "noise": Queue(6),
                "head": NCE(0.2, "anchor", noise_ratio=1024),
            },
        ),
    ],
)
def test_the_command_and_python_end_with_the_same_weights(tmp_path, photos, settings, parts):
    usual = "projector.hidden=[256]", "projector.out_width=64", "trainer.precision=32-true"
    assert train(tmp_path / "run", *photos, *usual, *settings) == 0
    trainer().fit(module := tiny(**parts()), data())
    weights = checkpoint(tmp_path / "run")["state_dict"]
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    "batches",
    [
        lambda: DataLoader(IMAGES, 4),
        lambda: loader(IMAGES),
        lambda: loader(IMAGES / 255, LABELS),
        lambda: DataLoader([{"image": image, "label": "cat"} for image in IMAGES], 4),
    ],
)
def test_each_form_of_batch_trains_alike(batches):
    parts = {"optimizer": partial(torch.optim.SGD, lr=0.01), "views": Views(8, {})}
    trainer().fit(usual := tiny(**parts), loader(IMAGES, LABELS))
    trainer().fit(other := tiny(**parts), batches())
    torch.testing.assert_close(usual.state_dict(), other.state_dict(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("normalised", [False, True])
def test_ready_made_views_are_used_as_they_are(normalised):
    module, seen, views = tiny(), [], [IMAGES / 255, IMAGES.flip(3) / 255]
    inputs = [(view - module.encoder.mean) / module.encoder.std for view in views]
    module.encoder.backbone.register_forward_pre_hook(lambda _, x: seen.append(x[0]))
    given = inputs if normalised else views
    items = [([given[0][i], given[1][i]], 0, f"{i}.jpg") for i in range(12)]  # as lightly's
    trainer(max_epochs=1).fit(module, DataLoader(items, 12))
    torch.testing.assert_close(seen, inputs)


@pytest.mark.parametrize(
    ("batches", "parts", "message"),
    [
        (loader(IMAGES / 64 - 2), dict, "Normalize"),
        (loader(IMAGES[:, 0]), dict, r"\(N, C, H, W\)"),
        (DataLoader([{"pixels": image} for image in IMAGES], 4), dict, "'image'"),
        (loader(IMAGES, LABELS), lambda: {"noise": Bank(4)}, "stable ids"),
    ],
)
def test_a_batch_that_cannot_be_used_is_explained(batches, parts, message):
    with pytest.raises(UserError, match=message):
        trainer().fit(tiny(**parts()), batches)


def test_a_bank_with_the_loaders_ids_is_filled_and_reloads():
    def parts():
        return {"noise": Bank(4), "pairing": OwnBankRow(), "views": Views(8, count=1)}

    batches = loader(IMAGES, LABELS, torch.arange(12))
    (fitter := trainer(max_steps=1)).fit(module := tiny(**parts()), batches, batches)
    torch.testing.assert_close(module.learner.noise.z.norm(dim=1), torch.ones(12))
    fitter.save_checkpoint("bank.ckpt")
    encoder = tiny().encoder
    same(ContrastiveModule.load_from_checkpoint("bank.ckpt", encoder=encoder, **parts()), module)


def test_images_without_ids_are_never_mistaken_for_those_in_the_queue():
    module = tiny(noise=Queue(20), pairing=QueryKey(), momentum=0.9)
    trainer(accumulate_grad_batches=2).fit(module, loader(IMAGES))
    assert len(module.learner.noise.group.unique()) == 20


def test_a_last_batch_of_one_image_is_passed_over():
    (fitter := trainer()).fit(tiny(), loader(IMAGES[:9]), loader(IMAGES[:9]))
    assert fitter.callback_metrics["validation/loss"].isfinite()


class Endless(IterableDataset):
    def __iter__(self):
        while True:
            yield from IMAGES


class Rates(pl.Callback):
    def __init__(self):
        self.rates = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.rates.append(optimizer.param_groups[0]["lr"])


@pytest.mark.parametrize(
    ("flags", "batches", "expected"),
    [
        ({"max_epochs": None, "max_steps": 4}, DataLoader(Endless(), 4), [1, 3, 5, 7]),
        ({"accumulate_grad_batches": 2}, loader(IMAGES, batch_size=3), [1, 3, 5, 7]),
        ({"max_epochs": 4, "limit_train_batches": 1}, loader(IMAGES), [1, 3, 5, 7]),
        ({"max_steps": 2}, loader(IMAGES, batch_size=6), [1, 3]),
    ],
)
def test_the_schedule_spans_the_trainers_run(flags, batches, expected):
    module = tiny(optimizer=partial(torch.optim.SGD, lr=0.008), schedule=lambda done: done)
    trainer(callbacks=[spy := Rates()], **flags).fit(module, batches)
    assert [1000 * rate for rate in spy.rates] == pytest.approx(expected)


def test_the_validation_loss_is_the_heads_on_the_two_views():
    module, views = tiny(head=InfoNCE(0.5), projector=nn.Identity()), [IMAGES / 255, IMAGES / 510]
    (result,) = trainer().validate(module, DataLoader(list(zip(*views, strict=True)), 12))
    z = nn.functional.normalize(module.encoder.eval().features(torch.cat(views)))
    scores = (z @ z.T / 0.5).fill_diagonal_(-torch.inf)
    expected = nn.functional.cross_entropy(scores, torch.arange(24).roll(12))
    assert result["validation/loss"] == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("flags", "saver", "steps"),
    [
        ({}, {"every_n_train_steps": 1}, (4, 6)),
        ({"max_steps": 12}, {"every_n_train_steps": 1}, (3, 8)),
        ({}, {}, (4, 8)),
        ({"accumulate_grad_batches": 3}, {"every_n_train_steps": 1}, (1, 4)),
    ],
)
def test_resuming_twice_from_lightnings_own_checkpoints_is_exact(flags, saver, steps):
    def fit(folder, start=None):
        module = tiny(noise=Queue(6), pairing=QueryKey(), momentum=0.9, head=NCE())
        keep = pl.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **saver)
        trainer(max_epochs=3, callbacks=[keep], **flags).fit(module, data(), ckpt_path=start)
        return module

    whole = fit("a")
    same(copy.deepcopy(whole), whole)
    same(fit("b", f"a/step={steps[0]}.ckpt"), whole)
    same(fit("c", f"b/step={steps[1]}.ckpt"), whole)


@pytest.mark.slow  # CompileEncoders traces both passes, but is spared the C++ compiler
@torch.compiler.set_stance(force_backend="aot_eager")
def test_the_callbacks_work_in_a_trainer_of_the_users(tmp_path):
    def fit(run, *more, start=None):
        built_in = [getattr(callbacks, name)() for name in reversed(callbacks.__all__)]
        flags = {"default_root_dir": run, "enable_checkpointing": False, "log_every_n_steps": 2}
        trainer(callbacks=[*built_in, *more], **flags).fit(tiny(), data(), ckpt_path=start)

    run = tmp_path / "run"
    with pytest.raises(Stopped):
        fit(run, Signal(3, SIGTERM))
    assert (summary(run)["status"], checkpoint(run)["global_step"]) == ("stopped", 3)
    with pytest.raises(UserError, match="ckpt_path"):
        fit(run)
    fit(run, start=run / "checkpoints" / "last.ckpt")
    assert (summary(run)["status"], summary(run)["steps"]) == ("finished", 8)
    assert summary(run)["baselines"]["untrained"]["knn_top1"] is not None
    assert [row["step"] for row in curves(run)] == ["1", "2", "4", "6", "8"]
    assert {"similarity/positive", "geometry/alignment", "validation/loss"} <= curves(run)[2].keys()
    assert "data:image/png" in (run / "report.html").read_text()


def test_predicting_from_the_data_module_keeps_the_sources_order():
    module, images = tiny(pairing=AllViews(use_labels=True)), data()
    features = torch.cat(trainer().predict(module, images))
    stored = images.data.train
    expected = module.eval().task.predict(stored[torch.arange(len(stored))])
    assert len(features) == 20
    torch.testing.assert_close(features[stored.rows], expected)


class WithSpareLayer(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 4, 8), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4, 10))

    def forward(self, images):
        return self[2](self[1](self[0](images)))


def on_two_processes():
    """Each rank starts from other weights, as in a script that sets no seed."""
    for own_loaders in (False, True):
        torch.manual_seed(int(os.environ.get("LOCAL_RANK", 0)))
        parts = {"noise": Queue(6), "momentum": 0.9, "projector": partial(MLP, hidden=[4])}
        module = ContrastiveModule(Encoder(WithSpareLayer(), image_size=8), head=NCE(), **parts)
        stops = pl.callbacks.EarlyStopping(
            "validation/loss" if own_loaders else "validation/knn_top1"
        )
        built_in = [stops, callbacks.StopOnSignal(), callbacks.Diagnostics()]
        fitter = trainer(strategy="ddp", devices=2, callbacks=built_in)
        fitter.fit(module, *[loader(IMAGES)] * 2 if own_loaders else [data()])
        torch.save(module.state_dict(), f"{own_loaders}{fitter.global_rank}.pt")
        assert fitter.global_step == 4


def test_stock_ddp_on_two_processes_with_an_unused_layer(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"from {__name__} import on_two_processes\non_two_processes()\n")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, script], env=environment, check=True, timeout=300)
    for own_loaders in (False, True):
        states = (torch.load(f"{own_loaders}{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(*states, rtol=0, atol=0)
