"""The grey scale of a model's training images."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Bool, Float, Real

from hipjax._utils.numerics import AnyArray, get_namespace, is_traced

_MIN_DEEP_MAXIMUM, _MAX_SHALLOW_MAXIMUM = 2**10, 400
_FULL_SCALES = {"floats from 0 to 1": 1, "8 bits": 2**8 - 1, "12 bits": 2**12 - 1}
_MIN_SCALE_RATIO = 4  # between two bit depths


class Units(NamedTuple):
    """The engine works on `(image − offset) / scale`. Units are not trainable: no gradient reaches them."""

    offset: Float[AnyArray, " *channels"]
    scale: Float[AnyArray, ""]
    low: Float[AnyArray, ""]  # the darkest training pixel
    high: Float[AnyArray, ""]  # the brightest
    step: Float[AnyArray, ""]  # the usual gap between neighbouring grey levels

    def detach(self) -> Self:
        """Return the values to compute with: NumPy arrays if they are concrete, and otherwise without gradient."""
        return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if is_traced(x) else np.asarray(x), self)

    def rescale(self, gain: ArrayLike, offset: ArrayLike) -> "Units":
        if is_traced(gain, offset):
            kind: type[Units] = DifferentiableUnits
        elif 0 < float(gain) < np.inf and np.isfinite(offset):  # type: ignore[arg-type]
            kind, gain, offset = type(self), float(gain), float(offset)  # type: ignore[arg-type]
        else:
            raise ValueError(f"gain must be a finite number > 0 and offset finite, got {gain} and {offset}")
        old = self.detach()
        low, high, centre = (value * gain + offset for value in (old.low, old.high, old.offset))
        return kind._make([centre, old.scale * gain, low, high, old.step * gain])

    def centre(self, image: Real[AnyArray, "*shape"], dtype: DTypeLike) -> Float[AnyArray, "*shape"]:
        """Subtract the offset before rounding to `dtype`, which could lose small contrasts."""
        xp = get_namespace(image, self.offset, self.scale)
        centred = xp.asarray(image, xp.result_type(image, dtype)) - self.offset
        centred /= self.scale
        return centred.astype(dtype, copy=False)

    def _describe_mismatch(self, image: Real[AnyArray, "*shape"]) -> str | None:
        has_one_byte, is_deep = image.dtype.itemsize == 1, self.high > _MIN_DEEP_MAXIMUM
        if is_deep and has_one_byte:
            return "has 8 bits"
        if not isinstance(image, np.ndarray):
            return None
        low, high = float(self.low), float(self.high)
        limit = high + 2 * (high - low)
        if has_one_byte and limit >= _FULL_SCALES["8 bits"]:
            return None  # no value can exceed it, so the pixels need not be read
        maximum, reason = float(image.max()), None
        # A dark part of a deep film is as low, but has a 16-bit type or is mostly blank. Noise may pass 255.
        is_shallow = 64 < maximum < _MAX_SHALLOW_MAXIMUM
        if image.dtype.kind == "f" and self.scale > 4 and maximum <= 2 and image.min() >= -1 and np.any(image % 1):
            reason = "seems to run from 0 to 1"
        elif is_deep and is_shallow and (maximum < low or (image.itemsize > 2 and np.median(image) > 16)):
            reason = "seems to have 8 bits"
        elif maximum > limit and image.mean(dtype=float) > limit:
            reason = f"reaches {maximum:g}"
        return reason if reason and image.min() < maximum else None  # a blank image suits any scale

    def check(self, image: Real[AnyArray, "*shape"], name: str) -> None:
        """Refuse an image that is clearly on another grey scale. Under `jit`, only its type can be checked."""
        if self.high < np.inf and (reason := self._describe_mismatch(image)):
            raise ValueError(
                f"{name} {reason}, but the model was trained on grey levels from {self.low:g} to {self.high:g}. "
                "Rescale the image, or use model.rescaled(gain, offset); if it is right, use model.unchecked()"
            )

    def is_suspect(self, summaries: Float[np.ndarray, "images columns"]) -> Bool[np.ndarray, " images"]:
        """Return which images are dark enough for `check_training_image` to refuse, from their `summarise_image`."""
        return summaries[:, 3] < (_MAX_SHALLOW_MAXIMUM if self.high > _MIN_DEEP_MAXIMUM else 3 * (self.scale > 4))

    def check_training_image(self, image: np.ndarray, name: str) -> None:
        """Refuse an image that the model trained on it would refuse."""
        if reason := self._describe_mismatch(image):
            raise _make_mixed_scale_error(f"{name} {reason}", float(self.high))


class DifferentiableUnits(Units):
    """The result of `Units.rescale` with traced arguments, whose gradient must reach those arguments."""

    __slots__ = ()

    def detach(self) -> Self:
        return jax.tree.map(lambda x: x if is_traced(x) else np.asarray(x), self)


def _make_mixed_scale_error(finding: str, maximum: float) -> ValueError:
    return ValueError(
        f"the training images mix grey scales: {finding}, but others reach {maximum:g}. Bring them to one scale; "
        "if they are on one, pass check_units=False"
    )


def summarise_image(image: np.ndarray) -> list[float]:
    """Return the pixel count, variance, minimum, maximum, usual gap between levels (or 0), and each channel's mean."""
    pixels = image.reshape(-1, *image.shape[2:])
    if image.dtype.kind == "u" and image.itemsize <= 2 and image.size > 2**12 and image.ndim == 2:  # one pass will do
        histogram = np.bincount(pixels)
        levels, shares = np.flatnonzero(histogram).astype(float), histogram[histogram > 0] / image.size
        means = np.array([shares @ levels])
        variances = shares @ np.square(levels - means)
    else:
        levels = np.unique(image).astype(float)
        means, variances = np.ravel(pixels.mean(0, dtype=float)), pixels.var(0, dtype=float)
    gap = float(np.median(np.diff(levels))) if len(levels) > 1 else 0.0
    return [len(pixels), variances.mean(), levels[0], levels[-1], gap, *means]


def check_one_bit_depth(summaries: Float[np.ndarray, "images columns"], indices: Sequence[int] | np.ndarray) -> None:
    """Refuse a set in which some images fill a common range, the others are all far brighter, and none lies between."""
    maxima, means = summaries[:, 3], summaries[:, 5:].mean(1)
    for description, full_scale in _FULL_SCALES.items():
        fills_range = (
            (summaries[:, 2] >= 0) & (full_scale / 2 <= maxima) & (maxima <= full_scale) & (summaries[:, 1] > 0)
        )
        is_brighter = maxima > full_scale
        if not (fills_range.any() and is_brighter.any()) or maxima[is_brighter].min() <= _MIN_SCALE_RATIO * full_scale:
            continue
        index = np.flatnonzero(fills_range)[means[fills_range].argmax()]
        if means[is_brighter].min() > _MIN_SCALE_RATIO * means[index]:
            raise _make_mixed_scale_error(f"image {indices[index]} seems to have {description}", maxima.max())


def measure_units(summaries: Float[np.ndarray, "images columns"]) -> Units:
    """Return the units of a training set from each image's `summarise_image`, whatever their order."""
    sizes, variances, minima, maxima, gaps, *means = np.transpose(sorted(summaries.tolist()))
    offsets, gaps = np.average(means, axis=1, weights=sizes), gaps[gaps > 0]
    scale = np.sqrt(np.average(variances + np.square(means - offsets[:, None]).mean(0), weights=sizes))
    # A float image has almost no step; 1e-4 of the spread is as fine as float32 moments can follow.
    step = max(np.median(gaps), 1e-4 * scale) if len(gaps) else 1.0
    values = offsets.squeeze(), max(scale, step), minima.min(), maxima.max(), step
    return Units._make(np.asarray(value, np.float32) for value in values)
