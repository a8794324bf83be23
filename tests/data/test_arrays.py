import numpy as np
import pytest

from contrastive.data import Npz
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.decoders import with_pixel_format

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 3, 6, 5), dtype=np.uint8)


@pytest.fixture
def npz(tmp_path):
    def read(option="auto", **arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return Npz(tmp_path / "data.npz", labels=option)

    return read


@pytest.mark.parametrize(
    "images",
    [
        PIXELS,
        PIXELS.transpose(0, 2, 3, 1),
        PIXELS.astype(np.int64),
        PIXELS.astype(np.uint16) * 257,
        PIXELS.astype(np.uint16) * 16,
        PIXELS.astype(np.float32),
        PIXELS / 255,
        PIXELS / 127.5 - 1,
        (PIXELS - 100.0) / 40,
    ],
)
def test_layouts_and_ranges(npz, images):
    assert np.array_equal(npz(images=images).column.decoder.pixels, PIXELS)


def test_grey_and_alpha(npz):
    assert np.array_equal(npz(images=PIXELS[:, 0]).column.decoder.read(1), PIXELS[1, :1])
    clear = npz(images=np.zeros((1, 6, 5, 4), np.uint8))
    assert (
        with_pixel_format(clear.column.decoder, {"channels": "rgb"}).read(0).tolist()
        == [[[255] * 5] * 6] * 3
    )


@pytest.mark.parametrize(
    "labels",
    [[10, 2, -1, 2], [[10], [2], [-1], [2]], [10, 2, np.nan, 2], ["10", "2", "", "2"]],
)
def test_labels(npz, labels):
    source = npz(images=PIXELS, labels=labels)
    assert (source.classes, source.labels.tolist()) == (["2", "10"], [1, 0, -1, 0])
    assert npz("none", images=PIXELS, labels=labels).labels.tolist() == [-1] * 4


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS}, "only: x"),
        ({"images": PIXELS.reshape(4, -1)}, "shape"),
        ({"images": PIXELS[:0]}, "Cannot use"),
        ({"images": ["a.png"]}, "not numbers"),
        ({"images": PIXELS, "labels": [0, 1]}, "4 images"),
        ({"images": PIXELS, "labels": np.array([{}] * 4)}, "numbers or strings"),
    ],
)
def test_mistakes(npz, arrays, message):
    with pytest.raises(UserError, match=message):
        npz(**arrays)
