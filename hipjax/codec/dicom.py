"""Splitting a DICOM file into its stored values and the bytes around them."""

import io

import numpy as np
import pydicom
from pydicom import uid

from hipjax.codec.splitters import SplitFile, split_verbatim
from hipjax.data.formats import dicom

# The Lossy Image Compression Method of each transfer syntax that allows loss (PS3.3 C.7.6.1.1.5.1).
_LOSSY_METHODS = {
    uid.JPEGBaseline8Bit: "ISO_10918_1",
    uid.JPEGExtended12Bit: "ISO_10918_1",
    uid.JPEGLSNearLossless: "ISO_14495_1",
    uid.JPEG2000: "ISO_15444_1",
    uid.HTJ2K: "ISO_15444_15",
}
_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_ENCAPSULATION_KEYWORDS = ("ExtendedOffsetTable", "ExtendedOffsetTableLengths", "EncapsulatedPixelDataValueTotalLength")


def _record_lossy_history(file: pydicom.Dataset) -> None:
    """Once the transfer syntax is gone, only these attributes tell of lossy compression (PS3.3 C.7.6.1.1.5)."""
    syntax = file.file_meta.TransferSyntaxUID
    if syntax not in _LOSSY_METHODS or (file.get("LossyImageCompression") == "00" and syntax not in _ALWAYS_LOSSY):
        return
    file.LossyImageCompression = "01"
    if not file.get("LossyImageCompressionMethod"):
        file.LossyImageCompressionMethod = _LOSSY_METHODS[syntax]
    if not file.get("LossyImageCompressionRatio"):
        ratio = file.Rows * file.Columns * file.BitsAllocated / 8 / len(file.PixelData)
        file.LossyImageCompressionRatio = f"{ratio:.4g}"


def _depends_on_encoding(file: pydicom.Dataset) -> bool:
    """Whether decompressing the pixels would invalidate a signature, or an icon in the same transfer syntax."""
    icons = [icon["PixelData"] for icon in file.get("IconImageSequence") or [] if "PixelData" in icon]
    return "DigitalSignaturesSequence" in file or any(icon.is_undefined_length for icon in icons)


def _encode_uncompressed(file: pydicom.FileDataset) -> bytes:
    if file.file_meta.TransferSyntaxUID.is_compressed:
        _record_lossy_history(file)
        file.decompress(generate_instance_uid=False, decoding_plugin=dicom.get_plugin_name(file))
        if len(file.PixelData) > file.Rows * file.Columns * file.BitsAllocated // 8 + 1:
            raise ValueError("it holds more frames than its header declares")
        for keyword in _ENCAPSULATION_KEYWORDS:
            file.pop(keyword, None)
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    file.save_as(buffer := io.BytesIO())
    return buffer.getvalue()


def split_dicom_file(content: bytes) -> SplitFile:
    """Split a DICOM file of one grey frame. A compressed one is decompressed first, and keeps its other attributes."""
    file = dicom.read_file(io.BytesIO(content))
    if dicom.get_frame_count(file) > 1 or file.SamplesPerPixel > 1 or file.BitsAllocated not in (8, 16):
        raise ValueError("only DICOM files with one grey frame of 8 or 16 bits can be compressed")
    syntax = file.file_meta.TransferSyntaxUID
    if syntax.is_compressed or syntax.is_deflated:
        if _depends_on_encoding(file):
            return split_verbatim(content)
        content = _encode_uncompressed(file)
        file = dicom.read_file(io.BytesIO(content))
    byte_order, kind = "<" if file.original_encoding[1] else ">", "i" if file.get("PixelRepresentation") else "u"
    dtype = np.dtype(f"{byte_order}{kind}{file.BitsAllocated // 8}")
    if len(file.PixelData) < file.Rows * file.Columns * dtype.itemsize:
        raise ValueError("its pixel data is truncated")
    return SplitFile.from_offset(content, file["PixelData"].file_tell or 0, dtype, (file.Rows, file.Columns))
