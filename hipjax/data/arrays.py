"""Conversion of other libraries' array types to NumPy, keeping what they mean or raising an error."""

import math
import sys
from typing import Protocol

import numpy as np

from hipjax._utils.paths import add_error_context
from hipjax.data.formats.frame import Selection
from hipjax.data.limits import MAX_SAMPLES

_CHANNEL_DIMENSIONS = frozenset({"c", "channel", "channels", "band", "bands", "rgb", "color", "colour"})


class Shaped(Protocol):
    """A NumPy array, a JAX array or a tracer."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...


def get_channel_count(image: Shaped) -> int:
    """The number of channels of an image of shape (rows, columns) or (rows, columns, channels)."""
    return image.shape[2] if len(image.shape) == 3 else 1


def check_real_dtype(dtype: np.dtype, name: str) -> None:
    """Accept NumPy's real types and extension types such as bfloat16."""
    if dtype.kind not in "buif" and not np.can_cast(dtype, np.float32):
        raise ValueError(f"{name} holds {dtype}, not real numbers")


def find_channel_dimension(array: object) -> str | None:
    """The name of an xarray value's channel dimension, if it has one."""
    return next((name for name in getattr(array, "dims", ()) if str(name).lower() in _CHANNEL_DIMENSIONS), None)


def _is_instance(value: object, module_name: str, class_name: str) -> bool:
    """`isinstance` without an import: a value of the class implies that its module is loaded."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def _unwrap_tensor(tensor: object) -> object:
    """PyTorch refuses to convert a tensor that is on a GPU, requires gradients or holds bfloat16."""
    method_names = ["detach", "cpu"] + ["float"] * ("bfloat16" in str(getattr(tensor, "dtype", "")))
    for name in method_names:
        tensor = getattr(tensor, name, lambda value=tensor: value)()
    return tensor


def convert_to_array(value: object, name: str, channels: int | None = None) -> np.ndarray:
    """Convert a NumPy, JAX, PyTorch, xarray, pandas or Pillow value to a plain array of real numbers.

    Floats of less than 32 bits become float32; other types are kept. `channels` applies to Pillow images, as it does
    to files. Masked or complex values raise a `ValueError` that starts with `name`.
    """
    if math.prod(shape := tuple(getattr(value, "shape", ()))) > MAX_SAMPLES:  # converting a lazy array would load it
        raise ValueError(f"{name} has shape {shape}, which is over the limit of {MAX_SAMPLES:,} samples")
    if _is_instance(value, "PIL.Image", "Image"):
        from hipjax.data.formats.pillow import convert_pillow_image

        with add_error_context(f"cannot use {name}"):
            value = convert_pillow_image(value).select_channels(Selection(channels=channels))  # type: ignore[arg-type]
    elif dimension := find_channel_dimension(value):
        value = value.transpose(..., dimension)  # type: ignore[attr-defined]
    elif _is_instance(value, "pandas", "DataFrame") and np.asarray(value).dtype == object:  # nullable column types
        with add_error_context(f"cannot use {name}"):
            value = value.astype(float)  # type: ignore[attr-defined]
    elif hasattr(value, "detach"):
        value = _unwrap_tensor(value)
    if isinstance(value, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in value):
        value = np.ma.array(value)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has {np.ma.count_masked(value)} masked values; replace them, as with .filled(0)")
    array = np.asarray(value)
    check_real_dtype(array.dtype, name)
    return array.astype(np.float32) if array.dtype.kind not in "bui" and array.itemsize < 4 else array
