"""TIFF: ordinary 8-bit files through Pillow, and all others through tifffile (the extra `tiff`)."""

import logging
import math
from bisect import bisect_right
from importlib.util import find_spec
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from contrastive.errors import import_extra
from contrastive.modalities.image.decoding.formats import from_pillow
from contrastive.modalities.image.decoding.raster import (
    Format,
    Raster,
    check_size,
    chosen_page,
    upright,
    value_range,
)
from contrastive.modalities.image.pixel_format import AUTO, PixelFormat

WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE = range(4)
NO_PAGE = 0b101  # NewSubfileType: a thumbnail, a level of a pyramid, or a mask
AS_BANDS = ", or read them as bands with data.channels=all"
ALPHAS = (1, 2)  # ExtraSamples: associated and unassociated

# Pillow logs this for every file of many bands that it declines, and tifffile then reads.
logging.getLogger("PIL.TiffImagePlugin").addFilter(
    lambda record: "More samples" not in str(record.msg)
)


def accepts(head: bytes) -> bool:
    return head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


def is_8_bit(file: BinaryIO) -> bool:
    image = _open_if_pillow_is_right(file, AUTO)
    return image is not None and not image.mode.startswith(("I", "F")) and not image.is_animated


def read(file: BinaryIO, form: PixelFormat, draft: int | None = None) -> Raster:
    image = _open_if_pillow_is_right(file, form)
    if image is None or (image.is_animated and find_spec("tifffile")):
        return _read_with_tifffile(file, form, image)
    try:
        return _read_with_pillow(image, form, _pillow_page(image, form))
    except (OSError, ValueError):  # such as a compression that Pillow was built without
        if not find_spec("tifffile"):
            raise
        return _read_with_tifffile(file, form, None)


def _open_if_pillow_is_right(file: BinaryIO, form: PixelFormat) -> Any:
    """Pillow opens many scientific files that it then misreads, so go by the tags."""
    try:
        image: Any = Image.open(file, formats=("TIFF",))
    except (OSError, ValueError, SyntaxError, TypeError):
        return None
    tags = image.tag_v2
    bits, colours = max(tags.get(Tag.BitsPerSample, (1,))), tags.get(Tag.PhotometricInterpretation)
    has_all_bands = tags.get(Tag.SamplesPerPixel, 1) == len(image.getbands())
    drops_band = form.bands == 3 and (form.channels == "auto" or form.range == "per_image")
    is_8_bit = bits <= 8 and set(tags.get(Tag.SampleFormat, (1,))) == {1}
    needs_colour_model = colours not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, None)
    is_interleaved = colours == RGB and tags.get(Tag.PlanarConfiguration, 1) == 1
    needs_high_bytes = form.range == "per_image" and bits == 16 and is_interleaved
    if (is_8_bit or needs_colour_model or needs_high_bytes) and (
        has_all_bands or (drops_band and colours == RGB)
    ):
        return image
    is_plain_grey = colours == BLACK_IS_ZERO and has_all_bands and bits > 8
    is_safe = is_plain_grey and (image.mode.startswith("I;16") or tags.prefix == b"II")
    return image if is_safe and not find_spec("tifffile") else None


def _pillow_page(image: Any, form: PixelFormat) -> int:
    pages = [0]
    for number in range(1, image.n_frames):
        image.seek(number)
        if not image.tag_v2.get(Tag.NewSubfileType, 0) & NO_PAGE:
            pages.append(number)
    return pages[chosen_page(len(pages), form)]


def _read_with_pillow(image: Any, form: PixelFormat, page: int) -> Raster:
    image.seek(page)
    check_size(image.height, image.width)
    has_more_bands = image.tag_v2.get(Tag.SamplesPerPixel, 1) > len(image.getbands())
    raster = from_pillow(image, form)
    raster.notice = "bands after the third are left out" if has_more_bands else ""
    return raster


def _read_with_tifffile(file: BinaryIO, form: PixelFormat, image: Any) -> Raster:
    """`image` is Pillow's view of the first page, if that is right."""
    tifffile = import_extra("tifffile", "tiff")
    import_extra("imagecodecs", "tiff")
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        series, page = tiff.series[0], tiff.series[0].keyframe
        if _is_array_cut_into_rows(series):
            check_size(*series.shape)
            return _raster(series.asarray().transpose(2, 0, 1), page)
        stacks = [series, *(one for one in tiff.series[1:] if not _is_preview(one.keyframe, page))]
        images = [_images(one, form) for one in stacks]
        ends = list(
            accumulate(len(i) * s.keyframe.imagedepth for i, s in zip(images, stacks, strict=True))
        )
        can_be_bands = len(stacks) == images[0].shape[1] == page.samplesperpixel == 1
        chosen = chosen_page(ends[-1], form, other_way=AS_BANDS if can_be_bands else "")
        stack = bisect_right(ends, chosen)
        series, page = stacks[stack], stacks[stack].keyframe
        number, depth = divmod(chosen - [0, *ends][stack], page.imagedepth)
        wanted = images[stack][number].tolist()
        has_plain_colours = page.photometric in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB)
        if image is not None and len(wanted) == 1 and not (chosen and has_plain_colours):
            return _read_with_pillow(image, form, chosen and series[wanted[0]].index)
        check_size(
            page.imagelength, page.imagewidth, len(wanted) * page.samplesperpixel * page.imagedepth
        )
        # Every page is (planes, depth, H, W, samples), whatever its layout.
        parts = [series[i].asarray().reshape(page.shaped)[:, depth] for i in wanted]
        planes = np.concatenate(parts)
        return _raster(planes.transpose(0, 3, 1, 2).reshape(-1, *planes.shape[1:3]), page)


def _is_preview(page: Any, first: Any) -> bool:
    """Whether it is a thumbnail, a mask or a slide's label, which need not be marked as one."""
    is_small = 4 * page.imagelength * page.imagewidth <= first.imagelength * first.imagewidth
    return bool(page.subfiletype & NO_PAGE or is_small)


def _is_array_cut_into_rows(series: Any) -> bool:
    """tifffile.imwrite stores an array (H, W, C) of many bands as H pages of W x C, unless told."""
    if series.kind != "shaped" or series.axes != "QYX":
        return False
    height, width, bands = series.shape
    return bands < height == width or bands <= min(16, height // 2, width // 2)


def _images(series: Any, form: PixelFormat) -> np.ndarray:
    """(images, bands): the page of each. ImageJ and OME files say which pages are channels."""
    outer = series.axes[: max(0, series.ndim - series.keyframe.ndim)]
    pages = np.arange(math.prod(shape := series.shape[: len(outer)])).reshape(shape)
    if "C" in outer:
        return np.moveaxis(pages, outer.index("C"), -1).reshape(-1, shape[outer.index("C")])
    is_stack = form.keeps_alpha and series.keyframe.samplesperpixel == 1
    return pages.reshape((1, -1) if is_stack else (-1, 1))


def _raster(values: np.ndarray, page: Any) -> Raster:
    is_unsigned, bits = values.dtype.kind == "u", int(np.max(page.bitspersample))
    full_range = (0, 2**bits - 1) if is_unsigned and bits <= 16 else None
    if page.photometric == PALETTE:
        values, full_range = page.colormap[:, values[0]], (0, 65535)
    elif page.photometric == WHITE_IS_ZERO:
        white = 2**bits - 1 if is_unsigned else value_range(values)[1]
        values = ~values if values.dtype.kind in "bi" else white - values
    if values.dtype == np.uint8 and bits < 8:
        values = np.rint(values * (255 / (2**bits - 1))).astype(np.uint8)
    if "GDAL_NODATA" in page.tags and values.dtype != np.uint8:
        values = np.where(values == page.nodata, np.float32("nan"), values)
    has_alpha = len(values) in (2, 4) and any(extra in ALPHAS for extra in page.extrasamples)
    return Raster(upright(values, page.tags.valueof("Orientation", 1)), full_range, has_alpha)


TIFF = Format(accepts, is_8_bit, read)
