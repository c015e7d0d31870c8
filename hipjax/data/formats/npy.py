"""NumPy's NPY format, which does not say what its axes mean."""

from pathlib import Path

import numpy as np

from hipjax.data.formats.frame import Frame, Selection, Source, is_constant
from hipjax.data.limits import check_size

_MAX_IMPLICIT_CHANNELS = 4


def read_frame(source: Source, selection: Selection) -> Frame:
    """A third axis is channels if it is short or `selection` refers to channels; otherwise the first is frames."""
    array = np.load(source, mmap_mode="r" if isinstance(source, Path) else None, allow_pickle=False)
    if array.ndim not in (2, 3, 4) or array.dtype.kind not in "buif":
        raise ValueError(f"expected real numbers of shape (rows, columns), got {array.dtype} of shape {array.shape}")
    has_channels = (
        array.shape[-1] <= _MAX_IMPLICIT_CHANNELS
        or array.shape[-1] == selection.channels
        or (selection.channel is not None and selection.frame is None and array.shape[-1] < min(array.shape[:2]))
    )
    frames = array[None] if array.ndim == 2 or (array.ndim == 3 and has_channels) else array
    pixels = frames[selection.resolve_frame(len(frames))]
    check_size(*pixels.shape)
    return Frame(np.array(pixels), has_alpha=pixels.shape[2:] == (4,) and is_constant(pixels[:, :, 3]))
