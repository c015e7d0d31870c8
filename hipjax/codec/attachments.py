"""A stream's attachment: all of an image file but its pixels, the patient's details included. See docs/formats.md."""

import io
import struct
import zlib

import numpy as np

from hipjax.codec import splitters
from hipjax.codec.splitters import SplitFile
from hipjax.data.files import decode_image, detect_format
from hipjax.data.formats.frame import Pixels, Selection

MAX_ATTACHMENT_BYTES = 2**28  # before zlib
_OFFSET = struct.Struct("<I")


def pack_attachment(file: SplitFile) -> bytes:
    """The offset of the pixels, then the bytes before and after them, compressed."""
    if _OFFSET.size + len(file.head) + len(file.tail) > MAX_ATTACHMENT_BYTES:
        raise ValueError(f"its content besides the pixels is over the limit of {MAX_ATTACHMENT_BYTES:,} bytes")
    return zlib.compress(_OFFSET.pack(len(file.head)) + file.head + file.tail, 9)


def _unpack_attachment(attachment: bytes) -> tuple[bytes, bytes]:
    decompressor = zlib.decompressobj()
    try:
        content = decompressor.decompress(attachment, MAX_ATTACHMENT_BYTES)
        tail_start = _OFFSET.size + _OFFSET.unpack_from(content)[0]
    except (zlib.error, struct.error) as error:
        raise ValueError("the stream is damaged: its file header cannot be unpacked") from error
    if not decompressor.eof:
        raise ValueError("the stream is damaged: its file header is truncated or too long")
    return content[_OFFSET.size : tail_start], content[tail_start:]


def detect_attached_format(attachment: bytes) -> str:
    """The format of the file that `restore_file` gives."""
    head, tail = _unpack_attachment(attachment)
    if (file_format := detect_format(head or tail)) is None:
        raise ValueError("the stream is damaged: its file header has no known format")
    return file_format


def restore_file(attachment: bytes, values: np.ndarray, png_level: int | None = None) -> bytes:
    """The content of the file, given its attachment and its decoded `values`. `png_level` is zlib's."""
    head, tail = _unpack_attachment(attachment)
    if not head:
        return tail
    body = splitters.encode_png_data(head, values, png_level) if detect_format(head) == "png" else values.tobytes()
    return head + body + tail


def restore_image(attachment: bytes, values: np.ndarray) -> Pixels:
    """What `read_image` gives for the file that `restore_file` gives."""
    content = restore_file(attachment, values, png_level=0)
    return decode_image(io.BytesIO(content), detect_format(content), Selection())
