"""Training, `load_encoder` and ONNX make the same pixels of a file."""

import json

import numpy as np
import onnxruntime
import pytest
import tifffile
import torch
from safetensors import safe_open

from contrastive import load_encoder
from contrastive.data import Folder, load_data, read_image
from contrastive.data.options import checked_options
from contrastive.encoders import (
    Encoder,
    export_tower,
    from_timm,
    from_torchvision,
    from_transformers,
    small_cnn,
)
from contrastive.errors import UserError
from contrastive.evaluation.features import embed_column, encode
from contrastive.modalities.image.decoding.decoders import with_pixel_format
from contrastive.modalities.image.encoders.resizing import first_convolution, patch_size
from contrastive.modalities.image.pixel_format import PixelFormat
from tests.runs import ROOT
from tests.tiny_models import tiny_model

FIXTURES = ROOT / "tests" / "fixtures"


def embed(encoder, source):
    return embed_column(encoder, source.column, checked_options({"as_trained": True}))


def write_scans(root, bands, dtype="u2", shape=(8, 16)):
    values = np.random.default_rng(0).integers(4, 45, (6, bands, *shape)).astype(dtype)
    root.mkdir()
    for number, image in enumerate(values):
        layout = "separate" if bands > 1 else None
        tifffile.imwrite(root / f"{number}.tif", image, photometric=1, planarconfig=layout)
    return values


def tiny(size=(8, 16)):
    torch.manual_seed(0)
    return small_cnn(size, channels=[8], strides=[2]).eval()


@pytest.mark.parametrize("bands", [2, 4, 13])
@pytest.mark.parametrize("build", [from_torchvision, from_timm])
def test_an_adapted_stem_gives_its_old_features_on_a_grey_picture(build, bands):
    encoder = build(32, "resnet18" if build is from_torchvision else "test_vit").eval()
    encoder._set_statistics([0.5] * 3, [0.25] * 3)
    grey = torch.rand(2, 1, 32, 32)
    before = encoder.features(grey)
    encoder.adapt(PixelFormat(bands=bands))
    torch.testing.assert_close(
        encoder.features(grey.repeat(1, bands, 1, 1)), before, atol=1e-4, rtol=0
    )
    assert patch_size(encoder.backbone) == (1 if build is from_torchvision else 16)


@pytest.mark.parametrize(
    ("bands", "dtype", "options", "with_onnx"),
    [
        (13, "u2", {}, True),
        (13, "i2", {"channels": [3, 2, 1], "range": [10, 30]}, True),
        (1, "f4", {}, False),
        (3, "u1", {"channels": [2, 1, 0], "range": [0, 50]}, False),
        (4, "u1", {}, False),
        (5, "u2", {"channels": [4]}, False),
    ],
)
@torch.no_grad()
def test_all_ways_to_features_agree(tmp_path, bands, dtype, options, with_onnx):
    values = write_scans(root := tmp_path / "scans", bands, dtype)
    data, encoder = load_data(Folder(root), image_size=[8, 16], **options), tiny()
    encoder.adapt(data.column.decoder.pixel_format)
    trained = encode(encoder, [data.train])
    assert len(trained.unique(dim=0)) == 6

    export_tower(encoder, tmp_path / "a.safetensors")
    again = load_encoder(tmp_path / "a.safetensors")
    assert again.description() == encoder.description()
    (root / "5.tif").unlink()  # the saved range holds, whatever the images now are
    for features in (
        again(torch.from_numpy(values)),
        again([read_image(root / f"{number}.tif", raw=True) for number in range(5)]),
        embed(again, Folder(root))[0],
    ):
        torch.testing.assert_close(features, trained[: len(features)], atol=1e-5, rtol=0)
    if with_onnx:
        export_tower(again, tmp_path / "a.onnx")
        assert b'.py", line' not in (tmp_path / "a.onnx").read_bytes()  # no stack trace
        session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
        features = session.run(None, {"images": values.astype("f4")})[0]
        np.testing.assert_allclose(features, trained, atol=1e-5)
        for shape in ((5, 5), (31, 20), (9, 70)):
            other = torch.rand(1, bands, *shape) * 50
            features = session.run(None, {"images": other.numpy()})[0]
            np.testing.assert_allclose(features, again(other), atol=1e-5)


def test_a_released_encoder_keeps_the_full_range_of_each_type(tmp_path, capsys):
    values = write_scans(tmp_path / "scans", 1, shape=(8, 8))
    encoder = load_encoder(FIXTURES / "encoder_v1.safetensors")
    features, _ = embed(encoder, Folder(tmp_path / "scans"))
    expected = encoder(torch.from_numpy(np.rint(values / 257).astype("u1")))
    torch.testing.assert_close(features, expected)
    assert "data.range" in "".join(capsys.readouterr())

    export_tower(encoder, tmp_path / "a.safetensors")
    files = tmp_path / "a.safetensors", FIXTURES / "encoder_v1.safetensors"
    new, old = (safe_open(file, "pt").metadata() for file in files)
    assert new == old


def test_an_export_of_version_2_gives_the_features_it_gave_when_saved():
    then = np.load(FIXTURES / "features_v2.npz")
    with safe_open(FIXTURES / "encoder_v2.safetensors", "pt") as export:
        assert json.loads(export.metadata()["format_version"]) == 2
    features = load_encoder(FIXTURES / "encoder_v2.safetensors")(torch.from_numpy(then["images"]))
    np.testing.assert_allclose(features.detach(), then["features"], atol=1e-5)


def test_images_that_do_not_suit_the_encoder(tmp_path):
    write_scans(tmp_path / "scans", 13)
    encoder = tiny()
    encoder.adapt(PixelFormat(range=(4, 44)))
    with pytest.raises(UserError, match=r"takes 3 bands.*have 13.*data\.channels"):
        with_pixel_format(
            Folder(tmp_path / "scans").column.decoder, {}, trained=encoder.pixel_format
        )
    with pytest.raises(UserError, match=r"\(N, 3, H, W\)"):
        encoder(torch.zeros(1, 13, 8, 8))
    with pytest.warns(UserWarning, match="raw=True"):
        encoder(torch.zeros(1, 3, 8, 8, dtype=torch.uint8))


@pytest.mark.parametrize("whiten", [False, True])
def test_weights_for_many_bands_are_taken_as_they_are(tmp_path, whiten):
    options = {"channels": [8, 8], "strides": [2, 2], "whiten": whiten}
    trained = small_cnn(8, **options).eval()
    trained.adapt(PixelFormat(bands=13))
    torch.nn.init.normal_(first_convolution(trained.backbone).weight)
    torch.save(trained.backbone.state_dict(), tmp_path / "a.pth")
    started, views = small_cnn(8, weights=tmp_path / "a.pth", **options), torch.rand(2, 13, 8, 8)
    torch.testing.assert_close(started.eval().features(views), trained.features(views))


def test_an_adapted_hugging_face_model_loads_again(tmp_path):
    encoder = from_transformers([16, 32], tiny_model("dinov2", tmp_path)).eval()
    encoder.adapt(PixelFormat(bands=5))
    export_tower(encoder, tmp_path / "a.safetensors")
    images = torch.randint(256, (2, 5, 16, 32), dtype=torch.uint8)
    torch.testing.assert_close(load_encoder(tmp_path / "a.safetensors")(images), encoder(images))


def test_a_large_batch_is_normalised_like_a_small_one():
    encoder, views = Encoder(torch.nn.Identity(), 224), torch.rand(30, 3, 224, 224)
    assert torch.equal(encoder.features(views), (views - encoder.mean) / encoder.std)


def test_bands_in_different_units_get_a_range_each(tmp_path):
    unit = np.random.default_rng(0).random((6, 2, 16, 16), "f4")
    values = unit * np.array([4000, 1], "f4")[:, None, None]
    for n, image in enumerate(values):
        np.save(tmp_path / f"{n}.npy", image)
    data, encoder = load_data(Folder(tmp_path), image_size=16), small_cnn(16, [4, 8], [2, 2]).eval()
    pixels = data.column[torch.arange(6)].pixels
    np.testing.assert_allclose(pixels / 255, unit, atol=0.01)
    encoder.adapt_to(data.column)
    expected = encoder.features(pixels / 255).detach()
    for name in ("a.safetensors", "a.onnx"):
        export_tower(encoder, tmp_path / name)
    torch.testing.assert_close(
        load_encoder(tmp_path / "a.safetensors")(torch.tensor(values)), expected
    )
    (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": values})
    np.testing.assert_allclose(found, expected, atol=1e-4)
    with pytest.raises(UserError, match="is for 3 bands"):
        load_data(Folder(tmp_path), image_size=16, range=[[0, 1]] * 3)


def test_images_in_other_units_than_the_encoder_s_are_refused(tmp_path):
    for n in range(4):
        np.save(tmp_path / f"{n}.npy", np.random.default_rng(n).random((8, 8), "f4"))
    (encoder := small_cnn(8)).adapt(PixelFormat(range=(0, 4000)))
    options = {"encoders": [encoder], "as_trained": True}
    with pytest.raises(UserError, match="blank in the encoder's intensity range, 0 to 4000"):
        load_data(Folder(tmp_path), **options)
    assert len(load_data(Folder(tmp_path), range=[0, 4000], **options).train) == 4
