"""The algebra of the conditional Gaussian of Eq. 32, for the engine and for every task that needs a Gaussian.

It runs on JAX arrays and, for float64 work on the host, on NumPy arrays. Here `v = [g; f]`.
"""

import math
from typing import NamedTuple

from jaxtyping import Bool, Float

from hipjax._utils.numerics import AnyArray, factorise_qr, get_namespace, multiply_batched


class WhitenedGaussian(NamedTuple):
    """`ln P(g | f, m, z) = log_determinant_m − band_count · ln(σ_z √2π) − |residual_m v / σ_z − mean_m|² / 2`."""

    residual: Float[AnyArray, "m g v"]  # L⁻¹ [I, −M]
    mean: Float[AnyArray, "m g"]  # L⁻¹ ḡ
    log_determinant: Float[AnyArray, " m"]  # of L⁻¹
    band_count: int | Float[AnyArray, ""]
    log_scales: Float[AnyArray, " z"]

    @property
    def log_peak(self) -> Float[AnyArray, "z m"]:
        """The log-density at the mean."""
        log_widths = self.log_scales[:, None] + math.log(2 * math.pi) / 2
        log_volumes = self.band_count * log_widths
        return self.log_determinant - log_volumes

    @property
    def affine_map(self) -> Float[AnyArray, "m g v+1"]:
        """The matrix that takes `[v/σ; 1]` to a standard normal vector."""
        return get_namespace(self).concatenate([self.residual, -self.mean[:, :, None]], axis=2)

    def compute_log_density(self, features: Float[AnyArray, " v"]) -> Float[AnyArray, "z m"]:
        inverse_scales = get_namespace(self).exp(-self.log_scales)[:, None, None]
        return self.log_peak - (((self.residual * features).sum(2) * inverse_scales - self.mean) ** 2).sum(2) / 2

    def compute_noise_distance(self, variances: Float[AnyArray, " v"]) -> Float[AnyArray, " m"]:
        """Return what independent noise of these variances adds, on average, to `|residual v|²`."""
        return (self.residual**2 * variances).sum((1, 2))

    def factorise_absent_bands(self, present: Bool[AnyArray, " g"]) -> tuple[AnyArray, AnyArray]:
        """Return `Q, R` of the absent bands' columns of `L⁻¹`. A present band gets a zero column in `Q`."""
        xp, band_count = get_namespace(self, present), len(present)
        columns = xp.where(present, 0, self.residual[:, :, :band_count])
        identity = xp.broadcast_to(xp.diag(present).astype(columns.dtype), columns.shape)
        q, r = factorise_qr(xp.concatenate([columns, identity], axis=1))
        return q[:, :band_count], r

    def marginalise(self, present: Bool[AnyArray, " g"] | None) -> "WhitenedGaussian":
        """Integrate out the absent bands, by projecting away the directions in which they move the residual."""
        if present is None:
            return self
        xp, (q, r), affine_map = get_namespace(self, present), self.factorise_absent_bands(present), self.affine_map
        projected = affine_map - multiply_batched(q, multiply_batched(q.mT, affine_map))
        log_determinant = self.log_determinant - xp.log(xp.abs(xp.diagonal(r, axis1=1, axis2=2))).sum(1)
        band_count = present.sum(dtype=self.mean.dtype)
        return WhitenedGaussian(
            projected[:, :, :-1], -projected[:, :, -1], log_determinant, band_count, self.log_scales
        )

    def expand(self, floor: Float[AnyArray, " v"] | None = None) -> "GaussianPolynomial":
        """Multiply out the square. A `floor` lowers the density to its mean log under noise of those variances."""
        xp = get_namespace(self)
        constant, precision = self.log_peak - (self.mean**2).sum(1) / 2, xp.exp(-2 * self.log_scales)
        if floor is not None:
            constant = constant - precision[:, None] * self.compute_noise_distance(floor) / 2
        linear = (self.mean[:, :, None] * self.residual).sum(1)
        return GaussianPolynomial(self.residual, linear, constant, xp.exp(-self.log_scales), precision)


class GaussianPolynomial(NamedTuple):
    """`ln P(g | f, m, z) = constant_zm + inverse_scale_z · linear_m v − precision_z · |residual_m v|² / 2`."""

    residual: Float[AnyArray, "m g v"]
    linear: Float[AnyArray, "m v"]
    constant: Float[AnyArray, "z m"]
    inverse_scale: Float[AnyArray, " z"]
    precision: Float[AnyArray, " z"]

    @property
    def quadratic(self) -> Float[AnyArray, "m v v"]:
        return multiply_batched(self.residual.mT, self.residual)


class GaussianForm(NamedTuple):
    """`N(g; M_m f + σ_z ḡ_m, σ_z² Λ_m)` (Eq. 32), as `Emission.get_gaussian_form` returns it.

    Attributes:
        whitening: `L⁻¹`, lower triangular with a positive diagonal, where `Λ = L Lᵀ`.
        regression: `M`.
        mean: `ḡ`.
        log_scales: `ln σ`.

    Example:
        >>> import numpy as np
        >>> form = GaussianForm(np.full((1, 1, 1), 0.5), np.zeros((1, 1, 0)), np.zeros((1, 1)), np.zeros(1))
        >>> form.compute_covariance().item()
        4.0
    """

    whitening: Float[AnyArray, "m g g"]
    regression: Float[AnyArray, "m g f"]
    mean: Float[AnyArray, "m g"]
    log_scales: Float[AnyArray, " z"]

    def compute_covariance(self) -> Float[AnyArray, "m g g"]:
        """Return `Λ`."""
        factor = get_namespace(self).linalg.inv(self.whitening)
        return multiply_batched(factor, factor.mT)

    def whiten(self) -> WhitenedGaussian:
        """Return the same density in the coordinates where each component is a standard normal."""
        xp, whitening = get_namespace(self), self.whitening
        return WhitenedGaussian(
            xp.concatenate([whitening, -multiply_batched(whitening, self.regression)], axis=2),
            (whitening * self.mean[:, None]).sum(2),
            xp.log(xp.diagonal(whitening, axis1=1, axis2=2)).sum(1),
            self.mean.shape[1],
            self.log_scales,
        )
