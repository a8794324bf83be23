import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from contrastive.data import read_image
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.decode import read_picture


@pytest.fixture
def round_trip(tmp_path):
    def go(image, suffix="png", **options):
        image.save(tmp_path / f"image.{suffix}", **options)
        return read_image(tmp_path / f"image.{suffix}")

    return go


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def png(width, height, depth, colour_type, rows):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp", "gif", "avif", "ppm"])
def test_formats(round_trip, suffix):
    pixels = round_trip(Image.new("RGB", (12, 8), (200, 100, 50)), suffix)
    assert (pixels.shape, pixels.dtype) == ((3, 8, 12), torch.uint8)
    assert pixels[:, 4, 4].tolist() == pytest.approx([200, 100, 50], abs=3)


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("1", 1, "png", [255, 255, 255]),
        ("L", 90, "png", [90, 90, 90]),
        ("LA", (90, 255), "png", [90, 90, 90]),
        ("LA", (90, 0), "png", [255, 255, 255]),
        ("P", (200, 100, 50), "png", [200, 100, 50]),
        ("RGBA", (200, 0, 0, 0), "png", [255, 255, 255]),
        ("RGBA", (255, 0, 0, 128), "tif", [255, 127, 127]),
        ("CMYK", (0, 255, 255, 0), "jpg", [255, 0, 0]),
        ("CMYK", (255, 0, 0, 0), "tif", [0, 255, 255]),
        ("LAB", (255, 128, 128), "tif", [255, 255, 255]),
    ],
)
def test_modes(round_trip, mode, colour, suffix, expected):
    pixels = round_trip(Image.new(mode, (4, 4), colour), suffix)
    assert pixels[:, 0, 0].tolist() == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_a_transparent_palette_entry_is_white(round_trip, suffix):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([9, 9, 9, 200, 0, 0])
    assert round_trip(image, suffix, transparency=0)[:, 0].T.tolist() == [[255] * 3, [200, 0, 0]]


@pytest.mark.parametrize(
    ("values", "dtype", "suffix"),
    [
        ([0, 40000, 65535], "<u2", "png"),
        ([0, 40000, 65535], "<u2", "tif"),
        ([0, 40000, 65535], ">u2", "tif"),
        ([0, 40000, 65535], "<u2", "pgm"),
        ([0, 40000, 65535], "int32", "tif"),
        ([0, 0.61, 1], "float32", "tif"),
        ([np.nan, 156, 255], "float32", "tif"),
        ([-1000, 220, 1000], "float32", "tif"),
    ],
)
def test_depths(round_trip, values, dtype, suffix):
    pixels = round_trip(Image.fromarray(np.array([values], dtype)), suffix)
    assert pixels.tolist() == [[[0, 156, 255]]] * 3


def test_16_bit_colour(tmp_path):
    (tmp_path / "a.png").write_bytes(png(1, 1, 16, 2, struct.pack(">B3H", 0, 0, 40000, 65535)))
    assert read_image(tmp_path / "a.png").flatten().tolist() == [0, 156, 255]


def test_orientation_6_turns_clockwise(round_trip):
    image = Image.new("RGB", (40, 20))
    image.paste("white", (0, 0, 20, 20))
    pixels = round_trip(image, "jpg", exif=exif(6))
    assert pixels.shape == (3, 40, 20)
    assert pixels[:, :16].min() > 240 and pixels[:, 24:].max() < 15


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(round_trip, suffix, orientation):
    image = Image.frombytes("RGB", (3, 2), bytes(range(18)))
    pixels = round_trip(image, suffix, exif=exif(orientation), lossless=True)
    image.getexif()[0x0112] = orientation
    assert np.array_equal(pixels.permute(1, 2, 0), ImageOps.exif_transpose(image))


def test_broken_metadata_is_ignored(round_trip):
    assert round_trip(Image.new("RGB", (4, 2)), "jpg", exif=b"Exif\0\0junk").shape == (3, 2, 4)


def test_a_draft_is_smaller_and_knows_its_true_aspect(tmp_path):
    Image.new("RGB", (403, 201)).save(tmp_path / "a.jpg", exif=exif(6))
    assert read_image(tmp_path / "a.jpg", draft=48).shape == (3, 101, 51)
    assert read_picture(str(tmp_path / "a.jpg"), draft=48).aspect == 201 / 403


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (b"<html>", "not a JPEG"),
        (png(64, 64, 8, 0, bytes(range(5)) * 832)[:50], "damaged"),
        (png(25_000, 25_000, 8, 0, b""), "500,000,000 pixels"),
        (png(99_000, 99_000, 8, 0, b""), "500,000,000 pixels"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(UserError, match=f"bad.png.*{cause}"):
        read_image(tmp_path / "bad.png")
