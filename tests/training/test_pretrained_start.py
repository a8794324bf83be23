"""A run from pretrained weights: its defaults, its baseline's name and its best checkpoint."""

import signal

import pytest
import pytorch_lightning as pl
import torch
import yaml

from contrastive import ContrastiveModule, ImageDataModule, load_encoder
from contrastive.cli.main import main
from contrastive.encoders import plain_cnn
from contrastive.training.callbacks import BestCheckpoint
from tests.runs import assert_same_state, checkpoint, fault, npz_data, summary, train
from tests.tiny_models import tiny_model

SHAPE = {"channels": [4, 8], "strides": [2, 2]}


@pytest.fixture
def start(tmp_path):
    """Overrides for a run on 40 images from the weights in start.pth."""
    torch.save(plain_cnn(8, **SHAPE).backbone.state_dict(), tmp_path / "start.pth")
    return [*npz_data(tmp_path, 40), f"encoder.weights={tmp_path / 'start.pth'}"]


def backbone(path):
    return load_encoder(path).backbone.state_dict()


def peak_rates(run):
    return [group["peak_lr"] for group in checkpoint(run)["optimizer_states"][0]["param_groups"]]


def test_the_command_keeps_the_statistics_and_names_the_start(start, tmp_path, capsys):
    run = tmp_path / "run"
    assert train(run, *start, "evaluation.baselines=true", "optimizer.lr=0.01") == 0
    before, after = torch.load(tmp_path / "start.pth"), backbone(run)
    assert torch.equal(after["1.running_mean"], before["1.running_mean"])
    assert not torch.equal(after["0.weight"], before["0.weight"])
    assert peak_rates(run) == pytest.approx([0.01, 0.01, 0.002, 0.002])
    for text in capsys.readouterr().out, (run / "report.html").read_text():
        assert "Pretrained" in text
        assert "Untrained" not in text
    assert summary(run)["baselines"]["untrained"]["knn_top1"] is not None

    again = tmp_path / "again"
    assert train(again, *start[:2], f"init_from={run}", "encoder.freeze=1") == 0
    assert torch.equal(backbone(again)["0.weight"], after["0.weight"])
    assert not torch.equal(backbone(again)["3.weight"], after["3.weight"])
    assert train(again, *start[:2], f"init_from={run}", "encoder.freeze=2", "resume=true") == 1
    assert "encoder.freeze was 1 and is now 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], (256, 50, 0.2)),
        (["encoder.pretrained=true"], (64, 10, 0.5)),
        (["encoder.weights=my weights (2).pth", "batch_size=8"], (8, 10, 0.5)),
        (["init_from=run", "+recipe.temperature=0.1"], (64, 10, 0.1)),
    ],
)
def test_the_recipe_follows_the_start(overrides, expected, capsys):
    assert main(["train", "data=folder", "encoder=resnet18", *overrides, "--cfg", "job"]) == 0
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["batch_size"], config["epochs"], config["head"]["temperature"]) == expected


def test_a_resumed_run_ends_alike_and_remembers_the_start(start, tmp_path):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    assert train(whole, *start) == 0
    assert train(parts, *start, fault("Signal", 3, number=int(signal.SIGTERM))) != 0
    (parts / "checkpoints" / "last.ckpt").unlink()  # as if killed before it was written
    assert train(parts, *start, "resume=true", fault("Signal", 11, number=int(signal.SIGTERM)))
    assert train(parts, *start, "resume=true") == 0
    assert_same_state(whole, parts)
    assert summary(whole)["best"] | {"checkpoint": 0} == summary(parts)["best"] | {"checkpoint": 0}


def test_without_labels_no_best_is_claimed(start, tmp_path):
    npz_data(tmp_path, labels=False)
    assert train(tmp_path / "run", *start) == 0
    assert summary(tmp_path / "run")["weights"]["chosen"] == "last"
    assert "best" not in summary(tmp_path / "run")
    assert not (tmp_path / "run" / "checkpoints" / "best.ckpt").exists()


def test_a_run_in_the_released_format_resumes_with_its_own_settings(start, tmp_path):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    released = ["encoder.freeze=none", "encoder.lr_scale=1.0"]
    assert train(whole, *start, *released) == 0
    assert train(parts, *start, *released, "trainer.max_steps=5") == 0
    saved = checkpoint(parts) | {"format_version": 1}
    del saved["fine_tuning"]
    for key in ("freeze", "lr_scale"):
        del saved["run"]["settings"]["encoder"][key]
    torch.save(saved, parts / "checkpoints" / "last.ckpt")
    assert train(parts, *start, "resume=true") == 0
    assert_same_state(whole, parts)
    assert len(peak_rates(parts)) == 2


def test_python_has_the_same_defaults(start, tmp_path):
    encoder = plain_cnn(8, **SHAPE, weights=tmp_path / "start.pth")
    module, best = ContrastiveModule(encoder), BestCheckpoint(tmp_path / "best")
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(max_epochs=2, accelerator="cpu", callbacks=[best], **quiet)
    trainer.fit(module, ImageDataModule(tmp_path / "images.npz", image_size=8, batch_size=4))
    assert not encoder.backbone[1].running_mean.any()
    rates = [group["peak_lr"] for group in trainer.optimizers[0].param_groups]
    assert rates[2] == pytest.approx(0.2 * rates[0])
    assert sorted(best.scores) == [0, 8, 16]
    assert load_encoder(best.path).pretrained


def test_a_hugging_face_model_trains_and_exports(tmp_path):
    model = ["encoder=transformers", f"encoder.name={tiny_model('dinov2', tmp_path)}"]
    run, file = tmp_path / "run", tmp_path / "encoder.safetensors"
    assert train(run, *npz_data(tmp_path), *model, "data.image_size=16", "epochs=1") == 0
    assert peak_rates(run)[2] == pytest.approx(2e-5)
    assert main(["export", f"checkpoint={run}", f"output={file}"]) == 0
    images = torch.randint(256, (2, 3, 20, 30), dtype=torch.uint8)
    assert torch.equal(load_encoder(file)(images), load_encoder(run)(images))
