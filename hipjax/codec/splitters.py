"""Splitting an image file into one plane of stored values, which the codec models, and the bytes around it."""

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hipjax.data.formats.frame import Pixels, is_grey

_PNG_SIGNATURE_BYTES, _PNG_CHUNK_OVERHEAD = 8, 12  # a chunk's length, type and checksum
_PNG_HEADER = struct.Struct(">24xBB2xB")  # bit depth, colour type, interlacing
_PNG_GREY, _PNG_PALETTE = 0, 3
_PNG_CHANNEL_COUNTS = {_PNG_GREY: (1, 0), 2: (3, 0), _PNG_PALETTE: (1, 0), 4: (1, 1), 6: (3, 1)}  # colours, alpha
_LIBPNG_MAX_SIDE = 1_000_000
_BMP_HEADER = struct.Struct("<10xII10xHI")  # offset of the pixels, header size, bit depth, compression
_BMP_MIN_HEADER_BYTES, _BMP_ROW_ALIGNMENT = 40, 4
_TIFF_LOSSLESS_COMPRESSIONS = ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD")
_TIFF_TILE_ALIGNMENT = 16
_MIN_HEAD_BYTES = 8  # the head must contain the signature that identifies the format


class SplitFile(NamedTuple):
    """A file is `head`, then the bytes of `values` (in a PNG, their IDAT chunks), then `tail`.

    If `head` is empty, the file is `tail` alone.
    """

    head: bytes
    values: np.ndarray
    tail: bytes

    @classmethod
    def from_offset(cls, content: bytes, offset: int, dtype: np.dtype | str, shape: tuple[int, ...]) -> SplitFile:
        """Split around raw values at `offset`."""
        values = np.frombuffer(content, dtype, shape[0] * shape[1], offset).reshape(shape)
        return cls(content[:offset], values, content[offset + values.nbytes :])


def _split_raw(content: bytes, plane: Pixels) -> SplitFile | None:
    """Find `plane` stored uncompressed, by rows or by columns and in either byte order."""
    for values in (plane, plane.T):
        for dtype in dict.fromkeys([plane.dtype, plane.dtype.newbyteorder()]):
            if (offset := content.rfind(values.astype(dtype).tobytes(), _MIN_HEAD_BYTES)) >= 0:
                return SplitFile.from_offset(content, offset, dtype, values.shape)
    return None


def _split_bmp(content: bytes, image: Pixels) -> SplitFile | None:
    offset, header_bytes, bit_depth, compression = _BMP_HEADER.unpack_from(content.ljust(_BMP_HEADER.size))
    shape = len(image), image.shape[1] + -image.shape[1] % _BMP_ROW_ALIGNMENT
    is_raw = header_bytes >= _BMP_MIN_HEADER_BYTES and (bit_depth, compression) == (8, 0)
    is_complete = offset + shape[0] * shape[1] <= len(content)
    return SplitFile.from_offset(content, offset, "u1", shape) if is_raw and is_complete else None


def _iterate_png_chunks(content: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each chunk's type, start and end."""
    start = _PNG_SIGNATURE_BYTES
    while start + _PNG_CHUNK_OVERHEAD <= len(content):
        length, chunk_type = struct.unpack_from(">I4s", content, start)
        yield chunk_type, start, (start := start + _PNG_CHUNK_OVERHEAD + length)
        if chunk_type == b"IEND":
            return


def _find_png_data(content: bytes) -> slice:
    """The extent of the IDAT chunks, which are consecutive."""
    extents = [(start, end) for chunk_type, start, end in _iterate_png_chunks(content) if chunk_type == b"IDAT"]
    return slice(extents[0][0], extents[-1][1])


def is_plain_png(content: bytes) -> bool:
    """Whether a PNG file holds nothing but grey pixels of 8 or 16 bits."""
    chunks = list(_iterate_png_chunks(content))
    bit_depth, colour_type, _ = _PNG_HEADER.unpack_from(content)
    has_metadata = any(chunk[0] not in (b"IHDR", b"IDAT", b"IEND") for chunk in chunks) or chunks[-1][2] != len(content)
    return bit_depth >= 8 and colour_type == _PNG_GREY and not has_metadata


def _split_png(content: bytes, image: Pixels) -> SplitFile | None:
    import imagecodecs
    from PIL import Image

    bit_depth, colour_type, is_interlaced = _PNG_HEADER.unpack_from(content)
    if bit_depth < 8 or is_interlaced or max(image.shape) > _LIBPNG_MAX_SIDE:
        return None
    colour_count, alpha_count = _PNG_CHANNEL_COUNTS[colour_type]
    has_palette = colour_type == _PNG_PALETTE
    samples = np.atleast_3d(Image.open(io.BytesIO(content)) if has_palette else imagecodecs.png_decode(content))
    alpha = samples[:, :, colour_count : colour_count + alpha_count]
    if not is_grey(samples[:, :, :colour_count]) or (alpha != 2**bit_depth - 1).any():
        return None
    extent = _find_png_data(content)
    return SplitFile(content[: extent.start], np.ascontiguousarray(samples[:, :, 0]), content[extent.stop :])


def encode_png_data(head: bytes, values: np.ndarray, level: int | None) -> bytes:
    """The IDAT chunks of grey, opaque `values`, in the colour type that `head` declares."""
    import imagecodecs

    bit_depth, colour_type, _ = _PNG_HEADER.unpack_from(head)
    colour_count, alpha_count = _PNG_CHANNEL_COUNTS[colour_type]
    samples = np.dstack([values] * colour_count + [np.full_like(values, 2**bit_depth - 1)] * alpha_count)
    encoded = bytes(imagecodecs.png_encode(samples, level))
    return encoded[_find_png_data(encoded)]


def _split_tiff(content: bytes) -> SplitFile | None:
    """Split a TIFF file, first moving compressed or tiled pixels into one uncompressed segment. Other tags stay."""
    import tifffile

    from hipjax.data.formats.tiff import read_samples

    buffer = io.BytesIO(content)
    with tifffile.TiffFile(buffer, mode="r+") as file:
        page = file.pages.first
        if page.is_reduced or page.ndim != 2 or page.dtype is None or page.bitspersample != 8 * page.dtype.itemsize:
            return None
        if getattr(page.compression, "name", None) not in _TIFF_LOSSLESS_COMPRESSIONS or page.fillorder != 1:
            return None
        dtype = page.dtype.newbyteorder(file.byteorder)
        if page.is_final:
            return SplitFile.from_offset(content, page.dataoffsets[0], dtype, page.shape)
        values = read_samples(page)[0, :, :, 0]
        if page.is_tiled:
            values = np.pad(values, [(0, -side % _TIFF_TILE_ALIGNMENT) for side in values.shape], "edge")
        for offset, byte_count in sorted(zip(page.dataoffsets, page.databytecounts, strict=True), reverse=True):
            buffer.seek(offset)
            if offset + byte_count == buffer.getbuffer().nbytes:
                buffer.truncate()
            else:
                buffer.write(bytes(byte_count))  # other offsets in the file must stay valid
        padding = bytes(-buffer.seek(0, io.SEEK_END) % values.itemsize)
        buffer.write(padding)
        for name in ("Compression", "Predictor"):
            if name in page.tags:
                page.tags[name].overwrite(1)
        layout = {"RowsPerStrip": len(values), "TileLength": len(values), "TileWidth": values.shape[1]}
        for prefix in ("Strip", "Tile"):
            layout |= {f"{prefix}Offsets": buffer.getbuffer().nbytes, f"{prefix}ByteCounts": values.nbytes}
        for name in layout.keys() & {tag.name for tag in page.tags}:
            page.tags[name].overwrite(layout[name], dtype=tifffile.DATATYPE.LONG)
    return SplitFile(buffer.getvalue(), values.astype(dtype), b"")


def split_verbatim(content: bytes) -> SplitFile:
    """Leave a file whole. A stream must have pixels, so it gets one, which is not part of the file."""
    return SplitFile(b"", np.zeros((1, 1), np.uint8), content)


def split_image_file(content: bytes, file_format: str, image: Pixels) -> SplitFile:
    """Split a file that is not DICOM, and that `read_image` reads as `image`. Nothing in the file is dropped."""
    match file_format:
        case "png":
            file = _split_png(content, image)
        case "tiff":
            file = _split_tiff(content)
        case "bmp":
            file = _split_bmp(content, image)
        case "netpbm" | "npy":
            file = _split_raw(content, image)
        case _:
            file = None
    return file or split_verbatim(content)
