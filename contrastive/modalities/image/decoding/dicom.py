"""DICOM, through pydicom (the extra `dicom`): rescaled, windowed, and with black at zero."""

import warnings
from typing import Any, BinaryIO

import numpy as np

from contrastive.data.files import Unreadable
from contrastive.errors import import_extra
from contrastive.modalities.image.decoding.raster import Format, Raster, check_size, chosen_page
from contrastive.modalities.image.pixel_format import PixelFormat, Range


def accepts(head: bytes) -> bool:
    """Old files lack the preamble, and begin with an element of group 2 or 8."""
    return head[128:132] == b"DICM" or head.startswith((b"\x02\0", b"\x08\0", b"\0\x08\0"))


def is_8_bit(file: BinaryIO) -> bool:
    return False  # only its header could tell


def read(file: BinaryIO, form: PixelFormat, draft: int | None = None) -> Raster:
    pydicom = import_extra("pydicom", "dicom")
    warnings.filterwarnings("ignore", module="pydicom")  # about fields that pixels do not need
    scan = pydicom.dcmread(file, force=True)
    has_pixels = any(key in scan for key in ("PixelData", "FloatPixelData", "DoubleFloatPixelData"))
    if not has_pixels or "Rows" not in scan:
        raise Unreadable("it is a DICOM file without an image")
    check_size(scan.Rows, scan.Columns)
    frame = chosen_page(int(scan.get("NumberOfFrames") or 1), form, "frame")
    values = _frame(pydicom, scan, frame)
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        values = pydicom.pixels.apply_color_lut(values, scan)[..., :3]
        raster = Raster(values.transpose(2, 0, 1), (0, np.iinfo(values.dtype).max))
    elif values.ndim == 3:
        raster = Raster(values.transpose(2, 0, 1), _stored_range(scan))
    else:
        raster = _grey(pydicom, scan, values, frame, form.use_window)
    return raster


def _frame(pydicom: Any, scan: Any, index: int) -> np.ndarray:
    if "TransferSyntaxUID" not in scan.file_meta:
        syntax = pydicom.uid.UID
        is_implicit, is_little = scan.original_encoding
        suffix = "" if is_implicit else ".1" if is_little else ".2"
        scan.file_meta.TransferSyntaxUID = syntax(f"1.2.840.10008.1.2{suffix}")
    try:
        return pydicom.pixels.pixel_array(scan, index=index)
    except RuntimeError:  # pydicom has no decoder of its own for lossless or 12-bit JPEG
        syntax, uid = scan.file_meta.TransferSyntaxUID, pydicom.uid
        jpegs = uid.JPEGTransferSyntaxes + uid.JPEGLSTransferSyntaxes + uid.JPEG2000TransferSyntaxes
        if syntax not in jpegs:  # such as video, of which a JPEG codec would only say "not a JPEG"
            raise
        codecs = import_extra("imagecodecs", "dicom")
    frames = int(scan.get("NumberOfFrames") or 1)
    frame = pydicom.encaps.get_frame(scan.PixelData, index, number_of_frames=frames)
    if syntax in pydicom.uid.JPEG2000TransferSyntaxes:
        return codecs.jpeg2k_decode(frame)
    is_jpeg_ls = syntax in pydicom.uid.JPEGLSTransferSyntaxes
    values = codecs.jpegls_decode(frame) if is_jpeg_ls else codecs.jpeg8_decode(frame)
    if scan.PixelRepresentation == 1:  # signed, in the lowest BitsStored bits
        sign = 1 << (scan.BitsStored - 1)
        values = ((values.astype(np.int32) & (2 * sign - 1)) ^ sign) - sign
    return values


def _grey(pydicom: Any, scan: Any, stored: np.ndarray, frame: int, use_window: bool) -> Raster:
    # Enhanced files keep the rescaling and the window in functional groups.
    for name, at in ("Shared", 0), ("PerFrame", frame):
        for group in (scan.get(f"{name}FunctionalGroupsSequence") or [])[at : at + 1]:
            for part in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for item in (group.get(part) or [])[:1]:
                    scan.update(item)
    is_inverted = scan.PhotometricInterpretation == "MONOCHROME1"
    values = pydicom.pixels.apply_modality_lut(stored, scan)
    if use_window and (shown := _windowed(pydicom, scan, values)) is not None:
        return Raster(np.rint(255 * (1 - shown if is_inverted else shown)).astype(np.uint8)[None])
    is_8_bit = values.dtype == np.uint8 and scan.BitsStored == 8
    if is_inverted:  # within the range that the file could hold
        ends = np.array(_stored_range(scan) or (stored.min(), stored.max()), stored.dtype)
        values = sum(pydicom.pixels.apply_modality_lut(ends, scan).tolist()) - values.astype(float)
    # Scans seldom fill their type, so they are measurements like floats, with no full range.
    return Raster(values[None].astype(np.uint8 if is_8_bit else np.float32))


def _windowed(pydicom: Any, scan: Any, values: np.ndarray) -> np.ndarray | None:
    """From 0 to 1 by the file's first window (PS3.3 C.11.2.1) or its table, if it has either."""
    if scan.get("WindowCenter") is None or scan.get("WindowWidth") is None:
        if not scan.get("VOILUTSequence"):
            return None
        table_bits = scan.VOILUTSequence[0].LUTDescriptor[2]
        return pydicom.pixels.apply_voi(np.rint(values).astype(int), scan) / (2**table_bits - 1)
    centre, width = (float(np.ravel(value)[0]) for value in (scan.WindowCenter, scan.WindowWidth))
    function = scan.get("VOILUTFunction") or "LINEAR"
    if width <= 0:
        return None
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if function == "LINEAR" and width > 1:
        centre, width = centre - 0.5, width - 1
    return ((values - centre) / width + 0.5).clip(0, 1)


def _stored_range(scan: Any) -> Range | None:
    if "BitsStored" not in scan:  # floats
        return None
    lowest = -(2 ** (scan.BitsStored - 1)) if scan.PixelRepresentation == 1 else 0
    return lowest, lowest + 2**scan.BitsStored - 1


DICOM = Format(accepts, is_8_bit, read)
