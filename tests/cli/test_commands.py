"""From a folder of pictures to features in another program."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from torchvision.transforms import v2

from contrastive import load_encoder
from contrastive.cli.main import main
from contrastive.data import read_image
from contrastive.errors import UserError
from contrastive.runs.run_folder import RunFolder
from tests.runs import (
    QUIET,
    checkpoint,
    npz_data,
    own_encoder,
    photo_folder,
    summary,
    train,
    with_dropout,
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """photos/, and run/ trained on them."""
    home = tmp_path_factory.mktemp("home")
    data = photo_folder(home / "photos")
    (home / "photos" / "cat" / "empty.jpg").touch()
    assert train(home / "run", *data, "data.image_size=16", "epochs=1") == 0
    return home


@pytest.fixture(scope="module")
def resnet(home):
    """A run on the same photos, of a model that torchvision has too."""
    data = "data=folder", f"data.root={home}/photos", "data.image_size=16"
    settings = "encoder=resnet18", "encoder.stem=standard", "epochs=1"
    assert train(home / "resnet", *data, *settings) == 0
    return home / "resnet"


def test_all_ways_out_agree(home, resnet, capsys):
    assert main(["embed", f"checkpoint={resnet}", f"output={home}/features.npz"]) == 0
    assert "cat/empty.jpg" in capsys.readouterr().out
    for ending in ("safetensors", "onnx"):
        assert main(["export", f"checkpoint={resnet}", f"output={home}/encoder.{ending}"]) == 0

    saved = np.load(home / "features.npz", allow_pickle=False)
    assert saved["embeddings"].dtype == np.float32
    assert list(saved["classes"][saved["labels"]]) == [path[:3] for path in saved["paths"]]
    images = [read_image(f"{saved['root']}/{path}") for path in saved["paths"]]
    assert len(images) == 16

    with safe_open(home / "encoder.safetensors", "pt") as file:
        size, mean, std = (
            json.loads(file.metadata()[key]) for key in ("image_size", "mean", "std")
        )
    plain = torchvision.models.resnet18()
    plain.fc = torch.nn.Identity()
    plain.load_state_dict(load_file(home / "encoder.safetensors"), strict=True)
    squares = torch.stack([v2.CenterCrop(size)(v2.Resize(size)(image)) for image in images])
    onnx = onnxruntime.InferenceSession((home / "encoder.onnx").read_bytes())
    with torch.no_grad():
        for features in (
            load_encoder(resnet)(images),
            load_encoder(resnet / "checkpoints" / "last.ckpt")(images),
            load_encoder(home / "encoder.safetensors")(images),
            plain.eval()(v2.Normalize(mean, std)(squares / 255)),
            onnx.run(None, {"images": squares.numpy()})[0],
        ):
            np.testing.assert_allclose(features, saved["embeddings"], rtol=0, atol=1e-4)


def test_a_probe_of_the_runs_own_data_repeats_its_result(home, tmp_path):
    assert main(["probe", f"checkpoint={home}/run", *QUIET, f"run_dir={tmp_path}"]) == 0
    for key in ("linear_top1", "knn_top1", "five_shot_top1", "validation", "confusion"):
        assert summary(tmp_path)[key] == summary(home / "run")[key]


def test_a_probe_of_other_data_keeps_the_encoders_size(home, tmp_path):
    data = photo_folder(tmp_path / "other", classes=("a", "b", "c"))
    shutil.copytree(
        tmp_path / "other" / "a",
        tmp_path / "other" / "rare",
        ignore=shutil.ignore_patterns("[1-9]*"),
    )
    words = ["probe", f"checkpoint={home}/run", *data, "logger=none"]
    assert main([*words, f"run_dir={tmp_path}/out"]) == 0
    results = summary(tmp_path / "out")
    assert results["per_class_top1"].keys() == {"a", "b", "c", "rare"}
    assert results["per_class_top1"]["rare"] is None
    assert results["baselines"]["pixels"]["linear_top1"] > 0.5
    assert RunFolder(tmp_path / "out").read_config()["data"]["image_size"] == 16


def test_a_probe_without_a_checkpoint(home, tmp_path, capsys):
    words = ["probe", "data=folder", f"data.root={home}/photos", *QUIET, f"run_dir={tmp_path}"]
    assert main(words) == 1
    assert "checkpoint=RUN" in capsys.readouterr().err
    assert main([*words, "encoder=timm", "encoder.name=test_vit"]) == 0
    assert summary(tmp_path)["linear_top1"] is not None


def test_a_probe_does_not_overwrite_a_run(home, capsys):
    assert main(["probe", f"checkpoint={home}/run", *QUIET, f"run_dir={home}/run"]) == 1
    assert "Choose another run_dir" in capsys.readouterr().err


def test_nothing_that_a_checkpoint_names_is_instantiated(home, tmp_path):
    saved = checkpoint(home / "run")
    trap = {"_target_": "os.mkdir", "_args_": [str(tmp_path / "ran")]}
    saved["run"]["settings"]["data"]["source"] = saved["run"]["settings"]["encoder"] = trap
    torch.save(saved, tmp_path / "stranger.ckpt")
    assert main(["embed", f"checkpoint={tmp_path}/stranger.ckpt", f"output={tmp_path}/x.npz"]) == 0
    assert not (tmp_path / "ran").exists()


def test_init_from_starts_from_that_encoder(resnet, tmp_path):
    assert train(tmp_path, f"init_from={resnet}", "optimizer.lr=0", "trainer.max_steps=1") == 0
    weights = (load_encoder(run).backbone.conv1.weight for run in (tmp_path, resnet))
    assert torch.equal(*weights)
    assert summary(tmp_path)["choices"]["encoder"] == "resnet18"


def test_an_encoder_that_the_file_does_not_hold_is_refused(resnet, tmp_path, capsys):
    assert train(tmp_path, f"init_from={resnet}", "encoder=resnet50") == 1
    assert "holds a resnet18" in capsys.readouterr().err


def test_a_transformer_goes_on_at_another_size_with_clipping(tmp_path):
    data = npz_data(tmp_path)
    vit = "encoder=timm", "encoder.name=test_vit", "data.image_size=32"
    assert train(tmp_path / "0", *data, *vit, "epochs=1") == 0
    clipped = "+trainer.gradient_clip_val=1", "trainer.precision=bf16-mixed", "data.image_size=16"
    assert train(tmp_path / "1", *data, f"init_from={tmp_path}/0", *clipped, "epochs=1") == 0
    assert RunFolder(tmp_path / "1").read_config()["optimizer"]["lr"] == 1e-3

    both = f"checkpoint={tmp_path}/0,{tmp_path}/1"
    assert main(["probe", "-m", both, *QUIET, f"run_dir={tmp_path}/probes"]) == 0
    for job in "01":  # each on the runs' own data and views
        assert (
            summary(tmp_path / "probes" / job)["label_free"]
            == summary(tmp_path / job)["label_free"]
        )


@pytest.mark.parametrize(("objective", "sign"), [("effective_rank", -1), ("uniformity", 1)])
def test_a_sweep_ends_by_ranking_its_jobs_by_the_objective(tmp_path, capsys, objective, sign):
    root, rates = tmp_path / "sweep", ["0.0001", "0.1"]
    grid = f"optimizer.lr={','.join(rates)}", f"objective={objective}", "-m"
    assert train(root, *npz_data(tmp_path), *grid) == 0
    _, _, *rows = capsys.readouterr().out.partition("Best first")[2].strip().splitlines()[:4]
    order = sorted("01", key=lambda job: sign * summary(root / job)["label_free"][objective])
    assert [[row.split()[cell] for cell in (0, 1, -1)] for row in rows] == [
        [job, f"label_free/{objective}", f"optimizer.lr={rates[int(job)]}"] for job in order
    ]


def test_a_probe_is_refused_if_the_runs_data_has_changed_and_it_cannot_tell_how(tmp_path, capsys):
    assert train(tmp_path / "run", *npz_data(tmp_path)) == 0
    probe = ["probe", f"checkpoint={tmp_path}/run", *QUIET, f"run_dir={tmp_path}/out"]
    npz_data(tmp_path, seed=1)
    assert main(probe) == 0
    (tmp_path / "run" / "splits.json").unlink()
    assert main(probe) == 1 and "not the ones that the run had" in capsys.readouterr().err
    assert main([*probe, "data.leaks=keep"]) == 0


def test_a_users_own_backbone_is_passed_in(home, tmp_path):
    mine, run = own_encoder(tmp_path), tmp_path / "run"
    assert train(run, "data=folder", f"data.root={home}/photos", *mine) == 0
    with pytest.raises(UserError, match="backbone="):
        load_encoder(run)
    assert main(["embed", f"checkpoint={run}", *mine, f"output={tmp_path}/x.npz"]) == 0
    assert (
        main(["probe", f"checkpoint={run}", *mine, "logger=none", f"run_dir={tmp_path}/out"]) == 0
    )
    features = load_encoder(run, backbone=with_dropout())([read_image(home / "photos/cat/0.png")])
    np.testing.assert_allclose(
        features.detach()[0], np.load(tmp_path / "x.npz")["embeddings"][0], atol=1e-5
    )


def test_a_flat_folder_trains_and_gets_label_free_measures(home, tmp_path):
    assert (
        train(tmp_path, "data=folder", f"data.root={home}/photos/cat", "monitor.pictures=true") == 0
    )
    results = summary(tmp_path)
    assert results["linear_top1"] is None
    assert results["objective"] == {
        "name": "effective_rank",
        "value": results["label_free"]["effective_rank"],
    }
    assert results["label_free"]["alignment"] > 0 > results["label_free"]["uniformity"]


def test_any_dataset(tmp_path):
    source = "data.source.train._target_=torchvision.datasets.FakeData"
    settings = "+data.source.train={size:20,image_size:[3,8,8],num_classes:2}"
    assert train(tmp_path, "data=dataset", source, settings) == 0
    assert summary(tmp_path)["train_items"] + summary(tmp_path)["test_items"] == 20


def test_views(home, tmp_path):
    words = ["views", "data=folder", f"data.root={home}/photos", "augment=multi_crop"]
    assert main([*words, f"output={tmp_path}/views.png"]) == 0
    assert np.asarray(Image.open(tmp_path / "views.png").convert("L")).std() > 10
