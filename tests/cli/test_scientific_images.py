"""Deep, many-banded and rectangular images, through the commands and from Python."""

import numpy as np
import pytest
import pytorch_lightning as pl
import tifffile
import torch
from PIL import Image

from contrastive import ContrastiveModule, ImageDataModule, load_encoder
from contrastive.cli.main import main
from contrastive.encoders import plain_cnn
from tests.runs import QUIET, ROOT, checkpoint, npz_data, summary, train


def scans(root, bands, count=24, white=44):
    """16-bit files in two classes, with values from 4 to `white`."""
    values = np.random.default_rng(0).integers(4, white + 1, (count, bands, 8, 8)).astype("u2")
    for number, image in enumerate(values):
        (folder := root / str(2 * number // count)).mkdir(parents=True, exist_ok=True)
        layout = "separate" if bands > 1 else None
        tifffile.imwrite(folder / f"{number:02}.tif", image, photometric=1, planarconfig=layout)
    return values, ["data=folder", f"data.root={root}"]


def embed(tmp_path, *overrides):
    assert main(["embed", *overrides, f"output={tmp_path}/features.npz"]) == 0
    return np.load(tmp_path / "features.npz")["embeddings"]


def test_13_bands_from_training_to_export(tmp_path, capsys):
    values, data = scans(tmp_path / "scans", 13)
    run, everything = tmp_path / "run", ["monitor.pictures=true", "evaluation.baselines=true"]
    assert train(run, *data, *everything, "method=moco", "epochs=1") == 0
    output = "".join(capsys.readouterr())
    assert "Intensity range: 4 to 44" in output and "Could not" not in output
    assert {"views", "neighbours"} <= {path.stem for path in run.rglob("*.png")}

    features = embed(tmp_path, f"checkpoint={run}")
    assert len(np.unique(features, axis=0)) == 24
    loaded = load_encoder(run)(torch.from_numpy(values)).detach()
    np.testing.assert_allclose(loaded, features, atol=1e-5)
    assert main(["export", f"checkpoint={run}", f"output={tmp_path}/a.safetensors"]) == 0
    assert np.array_equal(embed(tmp_path, f"checkpoint={tmp_path}/a.safetensors", *data), features)

    probe = ["probe", f"checkpoint={run}", *QUIET[:2], f"run_dir={tmp_path}/probe"]
    assert main(probe) == 0
    assert summary(tmp_path / "probe")["retrieval"] == summary(run)["retrieval"]
    assert main(["predict", f"checkpoint={run}", f"output={tmp_path}/labels.csv"]) == 0
    assert main(["views", *data, "data.image_size=[4,8]", f"output={tmp_path}/views.png"]) == 0


def test_new_images_get_the_saved_range_unless_one_is_set(tmp_path, capsys):
    _, data = scans(tmp_path / "scans", 1)
    run = tmp_path / "run"
    assert train(run, *data, "trainer.max_steps=1") == 0
    values, others = scans(tmp_path / "others", 1, white=20)
    encoder = load_encoder(run)
    for overrides, (black, white) in (([], (4, 44)), (["data.range=[0,80]"], (0, 80))):
        views = np.rint((values.astype("f4") - black) / (white - black) * 255) / 255
        expected = encoder.features(torch.from_numpy(views)).detach()
        features = embed(tmp_path, f"checkpoint={run}", *others, *overrides)
        np.testing.assert_allclose(features, expected, atol=1e-5)
        assert f"Intensity range: {black} to {white}" in capsys.readouterr().out


def test_an_encoder_of_photos_meets_deep_images(tmp_path, capsys):
    run = tmp_path / "run"
    assert train(run, *npz_data(tmp_path), "trainer.max_steps=1") == 0
    _, grey = scans(tmp_path / "grey", 1)
    assert len(np.unique(embed(tmp_path, f"checkpoint={run}", *grey), axis=0)) == 24
    released = f"checkpoint={ROOT}/tests/fixtures/run_v1"
    assert len(np.unique(embed(tmp_path, released, *grey), axis=0)) == 1
    assert "nearly black" in "".join(capsys.readouterr())

    _, many = scans(tmp_path / "many", 5)
    assert main(["embed", f"checkpoint={run}", *many, f"output={tmp_path}/features.npz"]) == 1
    assert "data.channels" in capsys.readouterr().err
    assert len(embed(tmp_path, f"checkpoint={run}", *many, "data.channels=[3,2,1]")) == 24
    assert train(tmp_path / "next", *many, f"init_from={run}", "trainer.max_steps=1") == 0
    assert load_encoder(tmp_path / "next").bands == 5


def test_strips_whose_class_shows_at_the_left_end(tmp_path):
    random = np.random.default_rng(0)
    for number in range(60):
        pixels = random.integers(96, 160, (32, 160), np.uint8)
        pixels[:, :24] = 255 * (number % 2)
        (folder := tmp_path / "strips" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    data = "data=folder", f"data.root={tmp_path}/strips", "data.image_size=[32,160]"
    run = tmp_path / "run"
    assert train(run, *data, "epochs=1", "trainer.max_steps=2") == 0
    assert train(run, *data, "epochs=1", "resume=true", "evaluation.baselines=true") == 0
    assert summary(run)["linear_top1"] == 1
    assert summary(run)["baselines"]["pixels"]["linear_top1"] == 1
    assert load_encoder(run).image_size == (32, 160)
    assert len(embed(tmp_path, f"checkpoint={run}")) == 60


@pytest.mark.parametrize(("patch", "size"), [(14, 42), (32, 64)])
def test_chosen_sizes_fit_a_vits_patch(tmp_path, monkeypatch, patch, size):
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *a, **k: create(*a, **k, patch_size=patch))
    np.savez(tmp_path / "a.npz", images=np.zeros((8, 48, 48, 3), np.uint8))
    data = "data=npz", f"data.root={tmp_path}/a.npz", "data.image_size=auto"
    vit = "encoder=timm", "encoder.name=test_vit", "augment=multi_crop", "augment.shrink=0.8"
    run = tmp_path / "run"
    assert train(run, *data, *vit, "trainer.max_steps=1") == 0
    assert checkpoint(run)["encoder"]["image_size"] == size
    assert summary(run)["steps"] == 1


def test_from_python(tmp_path):
    def encoder():
        return plain_cnn(8, channels=[4], strides=[2])

    scans(tmp_path / "scans", 5)
    module = ContrastiveModule(encoder(), momentum=0.9)
    trainer = pl.Trainer(max_epochs=1, accelerator="cpu", logger=False, default_root_dir=tmp_path)
    trainer.fit(module, ImageDataModule(tmp_path / "scans", batch_size=8))
    path = trainer.checkpoint_callback.best_model_path

    values, _ = scans(tmp_path / "others", 5, white=20)
    expected = load_encoder(path)(torch.from_numpy(values)).detach()
    again = ContrastiveModule.load_from_checkpoint(path, encoder=encoder(), momentum=0.9)
    features = torch.cat(trainer.predict(again, ImageDataModule(tmp_path / "others")))
    torch.testing.assert_close(features, expected, atol=1e-5, rtol=0)
