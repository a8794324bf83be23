"""One intensity range and one choice of bands for a whole data set."""

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from contrastive.data import Folder, Npz, TorchDataset, cache, load_data, read_image
from contrastive.errors import UserError

RAMP = np.linspace(0, 1, 256).reshape(16, 16)


@pytest.fixture
def folder(tmp_path):
    def write(*images, **options):
        (root := tmp_path / "images").mkdir(exist_ok=True)
        for image in images:
            tifffile.imwrite(root / f"{len(list(root.iterdir())):02}.tif", image, **options)
        return Folder(root)

    return write


def loaded(source, **options):
    data = load_data(source, **{"image_size": 16} | options)
    return data.train[torch.arange(len(data.train))].items.pixels, data.column.decoder.pixel_format


@pytest.mark.parametrize(("black", "white"), [(4, 44), (0, 4095), (30_000, 30_100), (-1000, 400)])
def test_a_narrow_band_of_16_bits_fills_8(folder, capsys, black, white):
    dtype = "u2" if black >= 0 else "i2"
    values = np.random.default_rng(0).integers(black, white + 1, (24, 16, 16)).astype(dtype)
    values[0, 0, :2] = black, white
    pixels, form = loaded(folder(*values))
    assert form.range == (black, white)
    assert np.abs(pixels[:, 0].numpy() - 255.0 * (values - black) / (white - black)).max() < 0.501
    assert f"Intensity range: {black} to {white}" in capsys.readouterr().out


@pytest.mark.parametrize("hot", [None, 50.0, 1e30, -1e6, np.inf])
def test_floats_share_one_scale_that_a_hot_pixel_does_not_decide(folder, hot):
    dim, bright = (0.9 * RAMP).astype("f4"), (1.2 * RAMP).astype("f4")
    if hot:
        dim[5, 5] = hot
    pixels, form = loaded(folder(dim, bright))
    assert form.range == pytest.approx((0, 1.2))
    assert pixels[:, 0, -1, -1].tolist() == [191, 255]  # 255 * 0.9 / 1.2


def test_a_pixel_that_is_hot_in_every_image(folder):
    image = (1000 * RAMP).astype("u2")
    image[3, 3] = 65535
    assert loaded(folder(*[image] * 10))[1].range == (0, 1000)


def test_images_that_fill_their_type_keep_its_range(folder):
    assert loaded(folder((50_000 * RAMP).astype("u2")))[1].range == (0, 65535)
    pixels, _ = loaded(folder((50_000 / 65535 * RAMP).astype("f4")))
    assert (pixels[0].int() - pixels[1]).abs().max() <= 1


def test_8_bit_pictures_are_left_alone_unless_they_are_all_there_is(folder):
    levels = np.rint(100 * RAMP).astype("u1")
    assert loaded(folder(levels))[0].max() == 100
    assert loaded(folder(), range=[0, 100])[0].max() == 255
    pixels, _ = loaded(folder(levels.astype("u2") * 10), range=[0, 2000])
    assert pixels.amax((1, 2, 3)).tolist() == [100, 128]


def test_a_picture_that_is_lost_gets_a_notice(folder, capsys):
    source = folder((40 * RAMP).astype("u2"))
    assert loaded(source, range="per_image")[0].max() == 0
    assert "00.tif: nearly black" in "".join(capsys.readouterr())
    loaded(source, range=[1000, 2000])
    assert "check data.range" in "".join(capsys.readouterr())
    read_image(source.root / "00.tif")
    assert "nearly black" in "".join(capsys.readouterr())


def test_the_cache_follows_the_range(folder, tmp_path):
    source, options = folder((1000 * RAMP).astype("u2")), {"cache": "disk", "cache_dir": tmp_path}
    assert loaded(source, **options)[0].max() == 255
    assert loaded(source, range=[0, 5000], **options)[0].max() == 51


@pytest.mark.parametrize("verified", [1 << 20, 1])
@pytest.mark.parametrize("start", [0, 300])
def test_a_zeroed_cache_is_rebuilt(folder, tmp_path, monkeypatch, verified, start):
    monkeypatch.setattr(cache, "VERIFIED_BYTES", verified)
    source = folder(*[(255 * RAMP).astype("u1")] * 4)
    before, _ = loaded(source, cache="disk", cache_dir=tmp_path)
    with next(tmp_path.rglob("*.records")).open("r+b") as file:
        file.seek(start)
        file.write(bytes(50 if start else before.numel()))
    assert torch.equal(loaded(source, cache="disk", cache_dir=tmp_path)[0], before)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("bands", [2, 4, 13, 40])
def test_arrays_keep_their_bands(tmp_path, bands, last):
    images = np.random.default_rng(0).integers(0, 256, (3, bands, 16, 16), np.uint8)
    images[:, -1] = 0
    stored = images.transpose(0, 2, 3, 1) if last else images
    np.savez(tmp_path / "a.npz", images=stored)
    for source in (Npz(tmp_path / "a.npz"), TorchDataset(list(stored))):
        assert np.array_equal(loaded(source)[0], images)
        assert np.array_equal(loaded(source, channels=[1, 0])[0], images[:, [1, 0]])


def test_an_image_with_other_bands_than_the_rest_is_named(folder):
    bands = np.zeros((5, 16, 16), "u2")
    source = folder(*[bands] * 3, planarconfig="separate")
    Image.new("RGB", (16, 16)).save(source.root / "preview.png")
    skipped = load_data(folder(), image_size=16).skipped
    assert list(skipped) == ["preview.png"] and "3 bands where 5" in skipped["preview.png"]


def test_items_may_be_dicts():
    image = (255 * RAMP).astype("u1")
    source = TorchDataset([{"image": image, "label": "a", "id": 7}, {"image": image}])
    assert (source.classes, source.labels.tolist()) == (["a"], [0, -1])
    assert np.array_equal(source.column.decoder.read(1)[0], image)


def test_rectangles_are_stored_as_rectangles(make_images):
    pixels, _ = loaded(Folder(make_images("a.png", size=(400, 50))), image_size=[8, 40])
    assert pixels.shape == (1, 3, 12, 60)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": "bgr"}, "data.channels"),
        ({"channels": [-1]}, "counted from 0"),
        ({"channels": [0, 5]}, "asks for band 5"),
        ({"channels": "rgb"}, "5 bands where 3"),
        ({"range": [5, 5]}, "black below white"),
        ({"range": 4095}, r"\[black,white\]"),
        ({"image_size": [8, 8, 3]}, r"\[height,width\]"),
    ],
)
def test_mistakes(folder, options, message):
    with pytest.raises(UserError, match=message):
        loaded(folder(*[np.zeros((5, 16, 16), "u2")] * 4, planarconfig="separate"), **options)
