"""The multivariate t density, as a function of a squared Mahalanobis distance."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from hipjax._utils.numerics import AnyArray, get_namespace

MIN_DEGREES, MAX_DEGREES = 2.1, 200.0  # the variance is finite, and float32 resolves the normalising constant


def convert_to_degrees(log_degrees: Float[AnyArray, "*shape"]) -> Float[AnyArray, "*shape"]:
    """Return `ν` for any real parameter."""
    xp = get_namespace(log_degrees)
    return xp.exp(xp.clip(log_degrees, math.log(MIN_DEGREES), math.log(MAX_DEGREES)))


def compute_log_peak_ratio(degrees: Float[AnyArray, "*shape"], band_count: AnyArray | int) -> Float[AnyArray, "*shape"]:
    """Return the log of the t density at its mean, over that of the Gaussian whose covariance is its scale matrix."""
    xp = get_namespace(degrees, band_count)
    log_gamma = jax.lax.lgamma if xp is jnp else np.vectorize(math.lgamma)
    return log_gamma((degrees + band_count) / 2) - log_gamma(degrees / 2) - band_count / 2 * xp.log(degrees / 2)


def compute_log_decay(squared_distance: AnyArray, degrees: AnyArray, band_count: AnyArray | int) -> AnyArray:
    """Return the log of the t density at a distance, over its peak."""
    return -(degrees + band_count) / 2 * get_namespace(squared_distance, degrees).log(1 + squared_distance / degrees)


def draw_deviation(key: PRNGKeyArray, degrees: Float[Array, "*shape"], band_count: int) -> Float[Array, "*shape g"]:
    """Draw from the standard t: a standard normal vector over `√w`, with `w ~ Gamma(ν/2, rate ν/2)`."""
    normal_key, weight_key = jax.random.split(key)
    weight = jax.random.gamma(weight_key, degrees / 2, dtype=degrees.dtype) * 2 / degrees
    return jax.random.normal(normal_key, (*degrees.shape, band_count), degrees.dtype) * jax.lax.rsqrt(weight)[..., None]
