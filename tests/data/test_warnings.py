"""Images that are not read as they were meant are counted, and a refusal gives its reason."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from contrastive.data import Folder, Npz, load_data, read_image
from contrastive.errors import UserError

RAMP = np.linspace(0, 1, 256).reshape(16, 16)


def test_every_image_that_one_range_turns_black_is_counted(tmp_path, capsys):
    tifffile.imwrite(tmp_path / "bright.tif", (60_000 * RAMP).astype("u2"))
    for number, top in enumerate((50, 300, 1000, 4000)):
        tifffile.imwrite(tmp_path / f"dim{number}.tif", (top * RAMP).astype("u2"))
    load_data(Folder(tmp_path), image_size=16)
    said = " ".join("".join(capsys.readouterr()).split())
    assert "dim0.tif and 3 more: nearly black" in said


@pytest.mark.parametrize(("low", "look"), [(950, "nearly white"), (500, "a uniform grey")])
def test_other_ways_to_lose_a_picture(tmp_path, capsys, low, look):
    tifffile.imwrite(tmp_path / "a.tif", (low + 6 * RAMP).astype("u2"))
    read_image(tmp_path / "a.tif", range=[0, 1000])
    assert look in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("header", "reason"), [(b"\xff\xc1\x00\x0b\x0c", "12-bit"), (b"\xff\xc5\x00\x0b\x08", "")]
)
def test_a_jpeg_of_a_kind_that_the_codec_lacks_is_not_called_damaged(tmp_path, header, reason):
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "JPEG")
    (tmp_path / "a.jpg").write_bytes(file.getvalue().replace(b"\xff\xc0\x00\x0b\x08", header))
    with pytest.raises(UserError, match=rf"its codec cannot decode it \(.*{reason}"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    ("shape", "dtype", "warns"),
    [
        ((12, 25), "f4", True),
        ((128, 9), "f8", True),
        ((12, 14), "i2", True),
        ((12, 25), "u1", False),
        ((12, 12), "f4", False),
        ((62, 47), "f4", False),
        ((12, 25, 3), "f4", False),
    ],
)
def test_an_array_that_may_hold_time_series_gets_a_warning(tmp_path, capsys, shape, dtype, warns):
    images = np.random.default_rng(0).uniform(0, 255, (6, *shape)).astype(dtype)
    np.savez(tmp_path / "a.npz", images=images)
    load_data(Npz(tmp_path / "a.npz"), image_size=8)
    assert ("data=series" in "".join(capsys.readouterr())) == warns
