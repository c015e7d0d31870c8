"""The JPEG family through imagecodecs: 12-bit and lossless JPEG, JPEG-LS and JPEG 2000, as files and in DICOM.

The module is also a pydicom decoder plugin, whose protocol is `is_available` and a function that decodes one frame.
"""

from typing import TYPE_CHECKING

import imagecodecs
import numpy as np

from hipjax.data.formats import pillow
from hipjax.data.formats.frame import Frame, Selection, Source, read_bytes
from hipjax.data.limits import check_size

if TYPE_CHECKING:
    from pydicom.pixels.decoders.base import DecodeRunner

_START_OF_IMAGE, _START_OF_SCAN, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"


def _check_complete(codestream: bytes) -> bytes:
    # libjpeg fills in a truncated scan. Entropy-coded data cannot contain the marker, and padding may follow it.
    if codestream.rfind(_END_OF_IMAGE) < codestream.rfind(_START_OF_SCAN):
        raise ValueError("its JPEG data is truncated")
    return codestream


def read_frame(source: Source, selection: Selection) -> Frame:
    """Read a JPEG or JPEG 2000 file at its stored depth."""
    data = read_bytes(source)
    is_jpeg_2000 = not data.startswith(_START_OF_IMAGE)
    info = imagecodecs.jpeg2k_info(data) if is_jpeg_2000 else imagecodecs.jpeg_info(data)
    if not is_jpeg_2000 and info["bitspersample"] == 8 and not info["lossless"]:
        return pillow.read_frame(source, selection)  # which also applies Exif orientation and converts CMYK
    selection.resolve_frame(1)
    check_size(*info["shape"])
    pixels = imagecodecs.jpeg2k_decode(data) if is_jpeg_2000 else imagecodecs.jpeg8_decode(_check_complete(data))
    return Frame(pixels, has_alpha=pixels.shape[2:] in ((2,), (4,)))


def is_available(uid: str) -> bool:
    """imagecodecs is a dependency of hipjax, so the plugin is available for every syntax that registers it."""
    return True


def decode_dicom_frame(codestream: bytes, runner: DecodeRunner) -> bytearray:
    """Decode one frame into the pixel type that the DICOM header declares; pydicom then corrects its sign bits."""
    from pydicom import uid

    def check_shape(shape: tuple[int, ...]) -> None:
        expected = (runner.rows, runner.columns, runner.samples_per_pixel)
        if (*shape, 1)[:3] != expected:
            raise ValueError(f"its compressed frame has shape {shape}, but its header declares {expected}")

    if runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        check_shape(imagecodecs.jpeg2k_info(codestream)["shape"])
        pixels = imagecodecs.jpeg2k_decode(codestream, keepcolorspace=True)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # the decoder undoes these transforms
            runner.set_option("photometric_interpretation", "RGB")
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        check_shape(imagecodecs.jpegls_info(codestream)["shape"])
        pixels = imagecodecs.jpegls_decode(codestream)
    else:
        info = imagecodecs.jpeg_info(codestream)
        check_shape(info["shape"])
        _check_complete(codestream)
        # Equal colour spaces disable libjpeg's conversion: the header, not libjpeg's guess, defines the components.
        pixels = imagecodecs.jpeg8_decode(codestream, colorspace=info["colorspace"], outcolorspace=info["colorspace"])
    runner.set_option("planar_configuration", 0)
    return bytearray(np.ascontiguousarray(pixels, runner.pixel_dtype).data)  # pydicom corrects it in place
