"""The sizes, centres and resolution of the training images, against which later images are checked."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Real

type Shape = tuple[int, int]

_SIZE_TOLERANCE = 1.5  # sizes within this factor of the training images' are no evidence of another resolution
_LAGS = (1, 2, 3, 6)
_MIN_DETAIL_STD = 0.02
_MAX_DETAIL_DISTANCE = 4.0  # the 99.9th percentile, if the signatures are Gaussian


def make_shape(sides: Sequence[float] | np.ndarray) -> Shape:
    row_count, column_count = np.round(sides).astype(int).tolist()
    return row_count, column_count


def compute_detail_signature(region: Real[np.ndarray, "rows cols"]) -> Float[np.ndarray, "3"] | None:
    """Return the log-ratios of mean absolute second differences at successive lags; None if too small or constant.

    They are invariant to gain and offset, and change with the resolution.
    """
    if min(region.shape) <= 2 * _LAGS[-1]:
        return None
    images = region.astype(float), region.T.astype(float)
    magnitudes = [sum(np.abs(x[2 * lag :] - 2 * x[lag:-lag] + x[: -2 * lag]).mean() for x in images) for lag in _LAGS]
    return np.diff(np.log(magnitudes)) if min(magnitudes) > 0 else None


@dataclasses.dataclass(frozen=True)
class Geometry:
    """A summary of the training images after resampling."""

    min_shape: Shape
    max_shape: Shape
    needs_centres: bool = False  # most candidates were away from the middles of their images
    needs_spacing: bool = False  # many images had to be resampled
    detail_mean: list[float] | None = None
    detail_covariance: list[list[float]] | None = None

    def with_detail_moments(self, regions: Iterable[Real[np.ndarray, "rows cols"]]) -> Self:
        signatures = np.array([x for x in map(compute_detail_signature, regions) if x is not None])
        if not len(signatures):
            return self
        covariance = np.cov(signatures.T, bias=True) + _MIN_DETAIL_STD**2 * np.eye(signatures.shape[1])
        return dataclasses.replace(self, detail_mean=signatures.mean(0).tolist(), detail_covariance=covariance.tolist())

    def is_larger(self, shape: Sequence[int]) -> bool:
        """Return whether both sides are well above those of every training image."""
        return bool(np.divide(shape, self.max_shape).min() > _SIZE_TOLERANCE)

    def is_smaller(self, shape: Sequence[int]) -> bool:
        """Return whether both sides are well below those of every training image."""
        return bool(np.divide(self.min_shape, shape).min() > _SIZE_TOLERANCE)

    def has_atypical_detail(self, region: Real[np.ndarray, "rows cols"]) -> bool:
        """Return whether the region's detail signature is an outlier among the training regions'."""
        signature = compute_detail_signature(region)
        if signature is None or self.detail_covariance is None:
            return False
        deviation = signature - self.detail_mean
        return bool(deviation @ np.linalg.solve(self.detail_covariance, deviation) > _MAX_DETAIL_DISTANCE**2)

    def to_settings(self) -> dict[str, Any]:
        return {
            "min_shape": self.min_shape,
            "max_shape": self.max_shape,
            "needs_centres": self.needs_centres,
            "needs_spacing": self.needs_spacing,
            "detail_mean": self.detail_mean,
            "detail_covariance": self.detail_covariance,
        }

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        return cls(
            make_shape(settings["min_shape"]),
            make_shape(settings["max_shape"]),
            settings["needs_centres"],
            settings["needs_spacing"],
            settings["detail_mean"],
            settings["detail_covariance"],
        )
