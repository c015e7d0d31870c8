"""`compress` and `decompress`, and the checks of their arguments."""

import math
import numbers
import os
from collections.abc import Buffer

import numpy as np
from jaxtyping import Integer

from hipjax.codec.attachments import restore_image
from hipjax.codec.encoder import ImageEncoder
from hipjax.codec.level_mapping import MAX_LEVEL_COUNT
from hipjax.codec.sections import decode_sections
from hipjax.codec.stages import Kernel, build_kernel
from hipjax.codec.stream import (
    CORRUPTION_PREFIX,
    Method,
    Stream,
    compute_pixel_checksum,
    make_corruption_error,
    parse_stream,
)
from hipjax.data.images import ImageLike, check_image
from hipjax.data.limits import MAX_PIXELS
from hipjax.model.model import Model, check_density
from hipjax.model.pretrained import load_shipped_density


def _get_kernel(model: Model | None) -> Kernel:
    return build_kernel(load_shipped_density() if model is None else check_density(model))


def _check_bounds(max_error: object, rms: object) -> None:
    if not (isinstance(max_error, numbers.Real) and 0 <= float(max_error) < math.inf and float(max_error) % 1 == 0):
        raise ValueError(f"max_error must be an integer >= 0, got {max_error!r}")
    if rms is not None and not (isinstance(rms, numbers.Real) and 0 <= float(rms) < math.inf):
        raise ValueError(f"rms must be a finite number >= 0, got {rms!r}")
    if rms is not None and max_error:
        raise ValueError(f"give either max_error or rms, not both; got max_error={max_error} and rms={rms}")


def _check_pixels(image: np.ndarray, block_side: int) -> None:
    if image.dtype.kind == "f":
        raise ValueError(f"the image holds floats ({image.dtype}); round it and convert it to an integer type first")
    if int(image.max()) - int(image.min()) >= MAX_LEVEL_COUNT:
        raise ValueError(f"the image's values span more than 16 bits: {image.min()} to {image.max()}")
    # Messages are stored for whole trees, so the memory for a thin image follows its padded size.
    padded_size = math.prod(side + -side % block_side for side in image.shape)
    if padded_size > max(MAX_PIXELS, 2 * image.size):
        raise ValueError(
            f"the image of shape {image.shape} is too thin: in blocks of {block_side} x {block_side} it covers "
            f"{padded_size:,} pixels, over the limit of {MAX_PIXELS:,}; split it along its longer side"
        )


def encode_stream(image: np.ndarray, model: Model | None, max_error: int | None, rms: float | None) -> Stream:
    """Return the stream of a checked 2-D array. See `compress` for the other arguments."""
    max_error, kernel = 0 if max_error is None else max_error, _get_kernel(model)
    _check_bounds(max_error, rms)
    _check_pixels(image, 2**kernel.depth)
    return ImageEncoder(image, kernel).encode(int(max_error), rms or 0.0)


def decode_stream(stream: Stream, model: Model | None) -> np.ndarray:
    """Return the array that `encode` stored."""
    kernel = next((kernel for kernel in map(_get_kernel, (model, None)) if kernel.digest == stream.model_digest), None)
    if kernel is None:
        reason = "another model than this one" if model else "a model of your own, which must be passed to decode it"
        raise ValueError(f"the stream was made with {reason} (model hash {stream.model_digest.hex()})")
    try:
        if stream.method == Method.UNCOMPRESSED:
            image = np.frombuffer(stream.sections[0], stream.dtype).reshape(stream.shape).copy()
        else:
            with np.errstate(invalid="ignore"):  # corruption can overflow the transform; the checksum detects that
                image = decode_sections(kernel, stream.sections, stream.shape, stream.dtype)
    except (AssertionError, ValueError) as error:  # the range decoder asserts that its input is valid
        raise make_corruption_error(str(error).removeprefix(CORRUPTION_PREFIX)) from error
    if compute_pixel_checksum(image) != stream.pixel_checksum:
        raise make_corruption_error("the decoded pixels do not match their checksum")
    return image


def compress(
    image: ImageLike, model: Model | None = None, *, max_error: int | None = None, rms: float | None = None
) -> bytes:
    """Compress a grey image of integers, losslessly unless `max_error` or `rms` allows an error.

    The code length is about `−log₂ p(image)` under the model, with the labels summed out instead of sent.

    Args:
        image: A 2-D array of integers that span at most 16 bits, or the path of such an image. Only the pixels are
            stored; `compress_file` also keeps a file's metadata. Compress the channels of a colour image separately.
        model: A density, preferably of `graphs.for_codec()`. Decoding then needs the same one. The default is
            `pretrained("mammogram")`.
        max_error: The largest change of any pixel, in grey levels.
        rms: The largest root mean square error, in grey levels. The result is usually within 1% of it.

    Returns:
        The stream, which `decompress` reads.

    Raises:
        ValueError: If the image has floats, several channels or a range of more than 16 bits, if it exceeds the size
            limit, or if both `max_error` and `rms` are given.

    Example:
        >>> image = np.arange(4096, dtype=np.uint16).reshape(64, 64)
        >>> len(compress(image)) < image.nbytes / 4
        True
        >>> int(np.abs(decompress(compress(image, max_error=2)) - image.astype(int)).max())
        2
    """
    checked = check_image(image)
    binary = not isinstance(image, str | os.PathLike) and np.asarray(image).dtype == bool
    return encode_stream(checked.astype(bool) if binary else checked, model, max_error, rms).to_bytes()


def decompress(blob: Buffer, model: Model | None = None) -> Integer[np.ndarray, "rows cols"]:
    """Decode a stream.

    Args:
        blob: The bytes from `compress`, or the contents of a file from `compress_file`.
        model: The density that the stream was made with, unless that was the default.

    Returns:
        The image, with the shape and type that it had.

    Raises:
        ValueError: If the stream is truncated or corrupt, or was made with another model.

    Example:
        >>> decompress(compress(np.array([[-1, 7]], np.int8)))
        array([[-1,  7]], dtype=int8)
    """
    stream = parse_stream(blob)
    image = decode_stream(stream, model)
    return restore_image(stream.attachment, image) if stream.attachment else image
