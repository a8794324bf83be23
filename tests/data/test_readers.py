"""Each reader gives the picture that was written, however the file holds it."""

import io
import os
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from contrastive.data import Folder, load_data, read_image
from contrastive.errors import UserError
from contrastive.modalities.image.decoding import tiff
from contrastive.modalities.image.decoding.decode import decode_picture

RAMP = np.arange(256, dtype=np.uint8).reshape(8, 32)
COLOURS = np.stack([RAMP, RAMP[::-1], RAMP[:, ::-1]])
# How each type holds the levels 0 to 255: (black, the step from one level to the next).
TYPES = {
    "u1": (0, 1),
    "i1": (-128, 1),
    "u2": (0, 257),
    "i2": (-32768, 257),
    "u4": (0, 16843009),
    "i4": (-1_000_000, 9000),
    "u8": (0, 1000),
    "i8": (-5000, 100),
    "f2": (0, 1 / 255),
    "f4": (0, 1 / 255),
    "f8": (-1, 2 / 255),
}


def stored_as(levels, dtype):
    black, step = TYPES[dtype]
    return (black + step * levels.astype(np.float64)).astype(dtype)


def shown(levels):
    return torch.from_numpy(levels.copy()).expand(max(3, len(levels)), -1, -1)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")  # Pillow, at a big-endian BigTIFF
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    dtype=st.sampled_from(list(TYPES)),
    byteorder=st.sampled_from("<>"),
    bands=st.sampled_from([1, 2, 3, 4, 13]),
    planar=st.booleans(),
    tiled=st.booleans(),
    bigtiff=st.booleans(),
    compression=st.sampled_from([None, "zlib", "lzw", "packbits", "zstd", "lzma"]),
    predictor=st.booleans(),
    is_rgb=st.booleans(),
    seed=st.integers(0, 9),
)
def test_one_picture_in_every_type_byte_order_layout_and_compression(
    dtype, byteorder, bands, planar, tiled, bigtiff, compression, predictor, is_rgb, seed
):
    picture = np.random.default_rng(seed).integers(0, 256, (bands, 19, 21), np.uint8)
    picture[:, 0, :2] = 0, 255
    values, file = stored_as(picture, dtype), io.BytesIO()
    tifffile.imwrite(
        file,
        values[0] if bands == 1 else values if planar else values.transpose(1, 2, 0),
        photometric="rgb" if is_rgb and bands == 3 else "minisblack",
        planarconfig=None if bands == 1 else "separate" if planar else "contig",
        byteorder=byteorder,
        bigtiff=bigtiff,
        tile=(16, 16) if tiled else None,
        compression=compression,
        predictor=predictor and compression in ("zlib", "lzw") and dtype not in ("u8", "i8"),
    )
    assert np.array_equal(decode_picture(file.getvalue()).pixels, picture)

    for array in (values, values.transpose(1, 2, 0), np.asfortranarray(values)):
        np.save(file := io.BytesIO(), array.astype(array.dtype.newbyteorder(byteorder)))
        assert np.array_equal(decode_picture(file.getvalue()).pixels, picture)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (stored_as(COLOURS, "u2"), {"photometric": "rgb", "planarconfig": "separate"}),
        (stored_as(255 - RAMP, "u2"), {"photometric": "miniswhite"}),
        (255 - RAMP, {"photometric": "miniswhite"}),
        (stored_as(RAMP, "f4"), {"byteorder": ">", "compression": "zlib"}),
        (stored_as(COLOURS, "f4").transpose(1, 2, 0), {"photometric": "rgb"}),
        (RAMP / 255, {}),
        (np.rint(RAMP * (4095 / 255)).astype("u2"), {"bitspersample": 12}),
        (RAMP, {"colormap": np.tile(np.arange(256, dtype="u2") * 257, (3, 1))}),
    ],
)
def test_a_ramp_is_the_ramp(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    expected = COLOURS if values.ndim == 3 else RAMP[None]
    assert torch.equal(read_image(tmp_path / "a.tif"), shown(expected))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_upright(tmp_path, orientation):
    tag = [(274, "H", 1, orientation)]
    tifffile.imwrite(tmp_path / "a.tif", stored_as(RAMP, "u2"), extratags=tag)
    image = Image.fromarray(RAMP)
    image.getexif()[274] = orientation
    assert np.array_equal(read_image(tmp_path / "a.tif")[0], ImageOps.exif_transpose(image))


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_fourth_band_is_alpha_only_if_the_file_says_so(tmp_path, dtype):
    picture = np.concatenate([COLOURS, 0 * RAMP[None]])
    values = stored_as(picture, dtype).transpose(1, 2, 0)
    tifffile.imwrite(tmp_path / "nir.tif", values, photometric="rgb", extrasamples=["unspecified"])
    tifffile.imwrite(tmp_path / "alpha.tif", values, photometric="rgb", extrasamples=["unassalpha"])
    np.save(tmp_path / "array.npy", values)
    for name in ("nir.tif", "array.npy"):
        assert np.array_equal(read_image(tmp_path / name), picture)
        assert read_image(tmp_path / name, channels="rgb").tolist() == [[[255] * 32] * 8] * 3
    assert read_image(tmp_path / "alpha.tif").tolist() == [[[255] * 32] * 8] * 3
    assert np.array_equal(read_image(tmp_path / "alpha.tif", channels="all"), picture)
    assert np.array_equal(read_image(tmp_path / "alpha.tif", channels=[2, 0]), picture[[2, 0]])


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("cache", ["memory", "disk"])
def test_one_of_several_pages_must_be_named(tmp_path, dtype, cache):
    pages = np.stack([np.roll(RAMP, page) for page in range(27)])
    (root := tmp_path / "images").mkdir()
    tifffile.imwrite(root / "stack.tif", stored_as(pages, dtype))
    options = {"image_size": 32, "cache": cache, "cache_dir": tmp_path / "cache"}
    with pytest.raises(UserError, match=r"27 pages; name one, as in data\.page=0"):
        load_data(Folder(root), max_unreadable=0, **options)
    for page in (0, 5):
        data = load_data(Folder(root), page=page, **options)
        assert np.array_equal(data.train[[0]].items.pixels[0], pages[page : page + 1])
    with pytest.raises(UserError, match="no page 27"):
        read_image(root / "stack.tif", page=27)
    assert np.array_equal(read_image(root / "stack.tif", channels="all"), pages)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_microscopes_channels_are_bands(tmp_path, kind):
    bands = np.stack([np.roll(RAMP, band) for band in range(5)])
    stack = stored_as(np.stack([bands, 0 * bands]), "u2")
    tifffile.imwrite(tmp_path / "a.tif", stack, metadata={"axes": "ZCYX"}, **{kind: True})
    assert np.array_equal(read_image(tmp_path / "a.tif", page=0), bands)
    assert not read_image(tmp_path / "a.tif", page=1).any()
    with pytest.raises(UserError, match="2 pages"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("has_extra", [True, False])
def test_a_thumbnail_is_no_page(tmp_path, monkeypatch, has_extra):
    if not has_extra:
        monkeypatch.setattr(tiff, "find_spec", lambda _: None)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(RAMP.astype("u1"))
        file.write(RAMP[::2, ::2].astype("u1"), subfiletype=1)
    assert np.array_equal(read_image(tmp_path / "a.tif")[0], RAMP)
    first, second = (Image.new("CMYK", (8, 8), (0, 0, 0, black)) for black in (0, 255))
    first.save(tmp_path / "b.tif", save_all=True, append_images=[second])
    assert [int(read_image(tmp_path / "b.tif", page=n).max()) for n in (0, 1)] == [255, 0]
    with pytest.raises(UserError, match="2 pages"):
        read_image(tmp_path / "b.tif")


def test_many_bands_are_read_in_silence(tmp_path, caplog):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8, 13), "u1"), planarconfig="contig")
    assert len(read_image(tmp_path / "a.tif")) == 13 and not caplog.records


def test_an_array_that_tifffile_cut_into_rows(tmp_path):
    bands = np.random.default_rng(0).integers(0, 256, (13, 16, 16), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", stored_as(bands, "u2").transpose(1, 2, 0))
    assert np.array_equal(read_image(tmp_path / "a.tif"), bands)


def test_a_geotiffs_nodata_is_black_and_no_part_of_the_range(tmp_path):
    values = np.concatenate([RAMP + 1000.0, np.full_like(RAMP, -9999, float)]).astype("f4")
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, "-9999")])
    assert np.array_equal(
        Folder(tmp_path).column.decoder.read(0)[0], np.concatenate([RAMP, 0 * RAMP])
    )


def test_12_bits_in_a_16_bit_colour_png(tmp_path):
    values = np.ascontiguousarray(COLOURS.transpose(1, 2, 0)).astype("u2") * 16
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    assert np.array_equal(Folder(tmp_path).column.decoder.read(0), COLOURS)


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.tiff_encode])
def test_per_image_keeps_the_high_bytes_of_16_bit_colour(tmp_path, encode):
    values = np.ascontiguousarray(COLOURS.transpose(1, 2, 0)).astype("u2") * 256 + 255
    (tmp_path / "a").write_bytes(encode(values))
    assert np.array_equal(read_image(tmp_path / "a", range="per_image"), COLOURS)


@pytest.mark.parametrize("container", ["jp2", "j2k"])
@pytest.mark.parametrize(
    ("dtype", "bands"), [("u1", 1), ("u1", 3), ("u2", 3), ("i2", 1), ("u2", 6)]
)
def test_jpeg_2000(tmp_path, container, dtype, bands):
    picture = np.stack([np.roll(RAMP, band) for band in range(bands)])
    values = np.ascontiguousarray(stored_as(picture, dtype).transpose(1, 2, 0))
    data = imagecodecs.jpeg2k_encode(values, codecformat=container, reversible=True, planar=False)
    (tmp_path / f"a.{container}").write_bytes(data)
    assert np.array_equal(Folder(tmp_path).column.decoder.read(0), picture)


def write_heic(path):
    photo = Image.new("RGB", (64, 32))
    photo.paste("white", (0, 0, 32, 32))
    exif = Image.Exif()
    exif[274] = 6
    pillow_heif.from_pillow(photo).save(path, exif=exif.tobytes(), quality=90)


def test_a_phones_heic_is_turned_once(tmp_path):
    write_heic(tmp_path / "IMG_0001.HEIC")
    pixels = Folder(tmp_path).column.decoder.read(0)
    assert pixels.shape == (3, 64, 32)
    assert pixels[:, :28].min() > 240 and pixels[:, 36:].max() < 15


def write_dicom(path, values=RAMP, colours="MONOCHROME2", bits=12, syntax=None, **fields):
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.SOPInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    scan.set_pixel_data(values, colours, min(bits, 8 * values.itemsize))
    if syntax:
        is_ls = syntax == pydicom.uid.JPEGLSLossless
        encode = imagecodecs.jpegls_encode if is_ls else imagecodecs.ljpeg_encode
        scan.PixelData = pydicom.encaps.encapsulate([encode(values)])
        scan.file_meta.TransferSyntaxUID = syntax
    for name, value in fields.items():
        setattr(scan, name, value)
    scan.save_as(path, enforce_file_format=True)


HOUNSFIELD = {"RescaleSlope": 2, "RescaleIntercept": -1024}  # the stored 432 is -160
WINDOW = {"WindowCenter": [95.5, 600], "WindowWidth": [511, 2000]}  # from -160 to 350


@pytest.mark.parametrize(
    ("values", "fields"),
    [
        (RAMP, {}),
        (COLOURS.transpose(1, 2, 0).copy(), {"colours": "RGB"}),
        (255 - RAMP, {"colours": "MONOCHROME1"}),
        (RAMP.astype("u2") * 3 + 50, {}),
        (RAMP.astype("i2") - 1000, {}),
        (4000 - RAMP.astype("u2"), {"colours": "MONOCHROME1"}),
        (RAMP.astype("u2") + 432, HOUNSFIELD | WINDOW),
        (687 - RAMP.astype("u2"), {"colours": "MONOCHROME1"} | HOUNSFIELD | WINDOW),
        (RAMP.astype("u2") * 16, {"syntax": pydicom.uid.JPEGLSLossless}),
        (RAMP.astype("u2") * 16, {"syntax": pydicom.uid.JPEGLosslessSV1}),
    ],
)
def test_dicom(tmp_path, values, fields):
    write_dicom(tmp_path / "IM0001", values, **fields)
    (tmp_path / "README").write_text("Not a scan.")
    source = Folder(tmp_path)
    assert source.paths == ["IM0001"]
    assert np.array_equal(
        source.column.decoder.read(0), COLOURS if values.ndim == 3 else RAMP[None]
    )


def test_a_window_clips_unless_a_range_is_set(tmp_path):
    write_dicom(tmp_path / "a.dcm", RAMP.astype("u2") * 4, **HOUNSFIELD, **WINDOW)
    hounsfield = 8.0 * RAMP - 1024
    assert np.array_equal(read_image(tmp_path / "a.dcm")[0], ((hounsfield + 160) / 2).clip(0, 255))
    assert np.array_equal(read_image(tmp_path / "a.dcm", range=[-1024, 1016])[0], RAMP)


def test_npy_files_are_images_unless_they_are_beside_as_many_pictures(tmp_path):
    for name in ("a", "b"):
        np.save(tmp_path / name, RAMP)
    assert np.array_equal(Folder(tmp_path).column.decoder.read(1), RAMP[None])
    for name in ("a", "b"):
        Image.fromarray(RAMP).save(tmp_path / f"{name}.png")
    source = Folder(tmp_path)
    assert source.paths == ["a.png", "b.png"] and "2 .npy" in source.notes[0]


@pytest.mark.parametrize(
    ("array", "cause"), [(np.array([{}]), "objects"), (np.arange(5), "shape"), (1j * RAMP, "type")]
)
def test_an_array_that_is_no_image(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(UserError, match=f"a.npy.*{cause}"):
        read_image(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("name", "write", "module", "extra"),
    [
        ("a.tif", lambda path: tifffile.imwrite(path, RAMP / 255), "tifffile", "tiff"),
        ("a.heic", write_heic, "pillow_heif", "heic"),
        ("a.dcm", write_dicom, "pydicom", "dicom"),
    ],
)
def test_a_missing_extra_stops_the_run(make_images, monkeypatch, name, write, module, extra):
    root = make_images(*(f"{number}.png" for number in range(20)), "ordinary.tif")
    Image.fromarray(stored_as(RAMP, "u2")).save(root / "grey16.tif")
    monkeypatch.setitem(sys.modules, module, None)
    assert not load_data(Folder(root), image_size=8).skipped
    monkeypatch.undo()
    write(root / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"pip install.*\[{extra}\]"):
        load_data(Folder(root), image_size=8)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_skipped(make_images):
    root = make_images("b.jpg", "c.jpg")
    os.mkfifo(root / "a.jpg")
    os.mkfifo(root / "IM0001")
    data = load_data(Folder(root), image_size=8)
    assert len(data.train) == 2 and "pipe" in data.skipped["a.jpg"]
