"""The bytes of a compressed image: a header, sections and a checksum. See docs/formats.md."""

import enum
import struct
import zlib
from collections.abc import Buffer
from typing import NamedTuple

import numpy as np

from hipjax.data.limits import MAX_PIXELS

MAGIC, VERSION = b"HIPZ", 1
CORRUPTION_PREFIX = "the stream is damaged: "
_HEADER = struct.Struct("<4sBB3sII8sI")
_UINT32 = struct.Struct("<I")
_DTYPE_CODES = {np.dtype(order + kind).str.encode() for order in "<>" for kind in "?bBhHiIqQ"}


class Method(enum.IntEnum):
    UNCOMPRESSED = 0
    CODED = 1


class Stream(NamedTuple):
    method: Method
    dtype: np.dtype
    shape: tuple[int, int]
    model_digest: bytes  # `Kernel.digest`
    pixel_checksum: int
    attachment: bytes  # the source file's metadata, which `codec.attachments` interprets; may be empty
    sections: list[bytes]

    def to_bytes(self) -> bytes:
        fields = self.method, self.dtype.str.encode(), *self.shape, self.model_digest, self.pixel_checksum
        sections = [_UINT32.pack(len(section)) + section for section in (self.attachment, *self.sections)]
        body = b"".join([_HEADER.pack(MAGIC, VERSION, *fields), *sections])
        return body + _UINT32.pack(zlib.crc32(body))


def compute_pixel_checksum(image: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(image).data)


def make_corruption_error(reason: str) -> ValueError:
    return ValueError(CORRUPTION_PREFIX + reason)


def parse_stream(blob: Buffer) -> Stream:
    """Validate a stream and split it into sections. Nothing larger than the stream itself is allocated."""
    if not isinstance(blob, Buffer):
        raise TypeError(f"blob must be bytes from compress, got {type(blob).__name__}; see decompress_file")
    data = bytes(blob)
    if not data.startswith(MAGIC):
        raise ValueError("this is not a hipjax stream, or its start is damaged")
    end = len(data) - _UINT32.size
    if end < _HEADER.size or _UINT32.unpack_from(data, end)[0] != zlib.crc32(memoryview(data)[:end]):
        raise make_corruption_error("it is truncated, or its checksum does not match")
    _, version, method, dtype_code, rows, cols, model_digest, pixel_checksum = _HEADER.unpack_from(data)
    if version != VERSION:
        raise ValueError(f"the stream has format version {version}, not {VERSION}: upgrade hipjax")
    if not 0 < rows * cols <= MAX_PIXELS:
        raise ValueError(f"the stream claims {rows} x {cols} pixels; the limit is {MAX_PIXELS:,}")
    if method not in Method or dtype_code not in _DTYPE_CODES:
        raise make_corruption_error(f"its method ({method}) or pixel type ({dtype_code!r}) is unknown")
    sections, start = [], _HEADER.size
    while start < end:
        length = _UINT32.unpack_from(data, start)[0]
        start += _UINT32.size + length
        sections.append(data[start - length : start])
    if start != end or len(sections) < 2:
        raise make_corruption_error("its section lengths do not add up to its length")
    dtype = np.dtype(dtype_code.decode())
    return Stream(Method(method), dtype, (rows, cols), model_digest, pixel_checksum, sections[0], sections[1:])
