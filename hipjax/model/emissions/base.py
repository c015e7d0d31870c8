"""The `Emission` extension point."""

import abc
import dataclasses
import functools
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from hipjax._utils.numerics import AnyArray
from hipjax._utils.parts import Part
from hipjax.model.emissions.gaussian_form import GaussianForm
from hipjax.model.emissions.kernel import EvidenceKernel


class EmissionShape(NamedTuple):
    """The sizes of an emission at one layer."""

    band_count: int  # of g
    context_count: int  # of f
    scale_count: int  # of the label z
    component_count: int  # of the label m

    @property
    def feature_count(self) -> int:
        """The size of `[g; f]`."""
        return self.band_count + self.context_count


class DataSummary(NamedTuple):
    """What training knows of one layer's data before it starts, in centred units."""

    moments: Float[np.ndarray, "v+1 v+1"]  # the regularised mean of u uᵀ over all nodes, with u = [g; f; 1]
    floor: Float[np.ndarray, " v"]  # the variance of the rounding noise that training assumes on [g; f]
    band_mean: Float[np.ndarray, " g"]
    band_std: Float[np.ndarray, " g"]

    @classmethod
    def make_standard(cls, shape: EmissionShape) -> "DataSummary":
        """Return the summary of unit white noise."""
        size, zeros = shape.feature_count, np.zeros(shape.band_count)
        return cls(np.eye(size + 1), np.zeros(size), zeros, zeros + 1)


class Rotation(NamedTuple):
    """How a quarter turn of the image fills a layer's features and components from those of a source layer."""

    source_layer: int
    feature_sources: Int[np.ndarray, " v"]
    feature_signs: Int[np.ndarray, " v"]
    component_sources: Int[np.ndarray, " m"]

    def compose(self, earlier: "Rotation") -> "Rotation":
        """Return the effect of the turn `earlier`, which belongs to the source layer, followed by this one."""
        features, signs = earlier.feature_sources[self.feature_sources], earlier.feature_signs[self.feature_sources]
        components = earlier.component_sources[self.component_sources]
        return Rotation(earlier.source_layer, features, signs * self.feature_signs, components)

    def rotate_moments(self, moments: Float[np.ndarray, "m v+1 v+1"]) -> Float[np.ndarray, "m v+1 v+1"]:
        """Return each component's moments of `[g; f; 1]` after the turn, from those of the source layer."""
        indices, signs = np.append(self.feature_sources, -1), np.append(self.feature_signs, 1)
        return moments[np.ix_(self.component_sources, indices, indices)] * np.outer(signs, signs)


_DERIVED_FROM_DENSITY = (
    "compute_marginal_log_evidence",
    "sample",
    "sample_level",
    "compute_statistics",
    "update_parameters",
    "propose_parameters",
    "compute_prior_statistics",
    "initialise_statistics",
    "split_components",
    "rotate_statistics",
    "get_gaussian_form",
    "create_kernel",
)


@dataclasses.dataclass(frozen=True)
class Emission(Part):
    """The density `P(g | f, m, z)` of a node's bands, given its context and up to two labels (Eq. 13 and 32).

    Subclass it as a frozen dataclass, in JAX, with `initialise_parameters`, `compute_log_evidence` and `sample`. Any
    real values of the parameters must give a normalised density. `fit` trains them by gradient steps unless the class
    has `compute_statistics` and `update_parameters`. A task that needs another optional method raises an error that
    names it. All values are in the model's centred units.

    Args:
        component: The name of the label `m`, if any.
        scale: The name of the label `z`, if any.

    Example:
        >>> import jax.numpy as jnp
        >>> @dataclasses.dataclass(frozen=True)
        ... class Logistic(Emission):
        ...     def initialise_parameters(self, shape, summary, rng):
        ...         offsets = rng.normal(size=(shape.component_count, 1))
        ...         return {"log_width": np.log(summary.band_std) + offsets}
        ...
        ...     def compute_log_evidence(self, parameters, g, f):
        ...         return jax.scipy.stats.logistic.logpdf(g, 0, jnp.exp(parameters["log_width"])).sum(-1)
        ...
        ...     def sample(self, parameters, key, f, scale, component):
        ...         width = jnp.exp(parameters["log_width"][component])
        ...         return width * jax.random.logistic(key, width.shape)
        >>> Logistic(component="m").label_names
        ('m',)
    """

    component: str | None = None
    scale: str | None = None
    dependent_methods: ClassVar = {
        "compute_log_evidence": _DERIVED_FROM_DENSITY,
        "compute_marginal_log_evidence": ("create_kernel", "update_parameters", "propose_parameters"),
        "sample": ("sample_level",),
        "initialise_parameters": ("initialise_statistics", "export_arrays", "count_parameters"),
        "compute_statistics": ("create_kernel",),
        "update_parameters": ("propose_parameters",),
        "compute_log_prior": ("compute_prior_statistics",),
    }

    @property
    def label_names(self) -> tuple[str, ...]:
        """The labels that index the emission, in the order of the evidence's axes: the scale, then the component."""
        return tuple(name for name in (self.scale, self.component) if name)

    @property
    def uses_context(self) -> bool:
        """Whether the emission reads `f`. If False, `f` is empty."""
        return True

    @abc.abstractmethod
    def initialise_parameters(self, shape: EmissionShape, summary: DataSummary, rng: np.random.Generator) -> PyTree:
        """Return a layer's starting parameters: a pytree of arrays, such as a dict. Label values should differ."""

    @abc.abstractmethod
    def compute_log_evidence(
        self, parameters: PyTree, g: Float[Array, " g"], f: Float[Array, " f"]
    ) -> Float[Array, "#z #m"]:
        """Return one node's `ln P(g | f, m, z)`, broadcastable to `(scale_count, component_count)`."""

    @abc.abstractmethod
    def sample(
        self,
        parameters: PyTree,
        key: PRNGKeyArray,
        f: Float[Array, " f"],
        scale: Int[Array, ""],
        component: Int[Array, ""],
    ) -> Float[Array, " g"]:
        """Draw one node's bands, given the values of its labels."""

    def compute_marginal_log_evidence(
        self, parameters: PyTree, g: Float[Array, " g"], f: Float[Array, " f"], present: Bool[Array, " g"]
    ) -> Float[Array, "#z #m"]:
        """Optional. Return the log-density of `g[present]` alone. A node on an image's last row may lack bands."""
        self.raise_missing_method(
            "compute_marginal_log_evidence", "an image whose sides are not multiples of the block"
        )

    def compute_statistics(
        self,
        parameters: PyTree,
        g: Float[Array, "n g"],
        f: Float[Array, "n f"],
        present: Bool[Array, " g"],
        posterior: Float[Array, "n z m"],
    ) -> PyTree:
        """Optional. Return sums over nodes, linear in `posterior`, from which `update_parameters` works (Eq. 15)."""
        self.raise_missing_method("compute_statistics", "a closed-form M-step")

    def update_parameters(self, shape: EmissionShape, statistics: PyTree, parameters: PyTree) -> PyTree:
        """Optional. Return parameters whose expected log-likelihood (Eq. 11) is no lower than that of `parameters`."""
        self.raise_missing_method("update_parameters", "a closed-form M-step")

    def propose_parameters(self, shape: EmissionShape, statistics: PyTree, parameters: PyTree) -> PyTree | None:
        """Optional. Return a longer step than `update_parameters`, or None. EM discards it if the objective falls."""
        return None

    def compute_log_prior(self, shape: EmissionShape, parameters: PyTree, summary: DataSummary) -> Float[AnyArray, ""]:
        """Optional. Return the penalty that training adds to the log-likelihood."""
        return np.zeros(())

    def compute_prior_statistics(self, shape: EmissionShape, parameters: PyTree, summary: DataSummary) -> PyTree:
        """Optional. Return the pseudo-observations of `compute_log_prior`, which are added to the statistics."""
        self.raise_missing_method("compute_prior_statistics", "a closed-form M-step with a prior")

    def split_components(
        self, shape: EmissionShape, statistics: PyTree, parameters: PyTree, rng: np.random.Generator
    ) -> tuple[PyTree, PyTree]:
        """Optional. Return perturbed copies of `statistics` and `parameters` for the larger `shape` (Section 3.5).

        New label value `i` copies value `i % old_count`. Without this method, `select` starts each size afresh.
        """
        self.raise_missing_method("split_components", "splitting")

    def rotate_statistics(self, statistics: PyTree, rotation: Rotation) -> PyTree:
        """Optional. Return the statistics that the images would give after a quarter turn (Section 3.4)."""
        self.raise_missing_method("rotate_statistics", "tying rotations")

    def initialise_statistics(self, shape: EmissionShape, summary: DataSummary, rng: np.random.Generator) -> PyTree:
        """Optional. Return starting statistics, from which a model with tied rotations takes its first M-step."""
        self.raise_missing_method("initialise_statistics", "tying rotations")

    def count_parameters(self, shape: EmissionShape, rotation: Rotation | None) -> int:
        """Optional. Return the number of free parameters that `rotation` leaves. By default every entry counts."""
        return sum(np.size(leaf) for leaf in jax.tree.leaves(self.make_template(shape)))

    def get_gaussian_form(self, parameters: PyTree) -> GaussianForm:
        """Optional. Return the emission as Eq. 32, if it is Gaussian given the labels."""
        self.raise_missing_method("get_gaussian_form", "a task that relies on Gaussian components")

    def create_kernel(self, shape: EmissionShape, half_turn: Rotation | None) -> EvidenceKernel | None:
        """Optional. Return a faster equivalent of the evidence and statistics methods. `half_turn` is a tie, if any."""
        return None

    def sample_level(
        self,
        parameters: PyTree,
        key: PRNGKeyArray,
        noise: Float[Array, "y x g"],
        f: Float[Array, "y x f"],
        scale: Int[Array, "y x"],
        component: Int[Array, "y x"],
    ) -> Float[Array, "y x g"]:
        """Optional. Return `sample` at every node of a level, from `key` or from the standard normal `noise`."""
        sample_nodes = jax.vmap(jax.vmap(functools.partial(self.sample, parameters)))
        return sample_nodes(jax.random.split(key, scale.shape), f, scale, component)

    def export_arrays(self, parameters: PyTree) -> Mapping[str, AnyArray]:
        """Optional. Return the leaves of `parameters`, in order, under the keys that a file stores them by."""
        return name_leaves("emission", parameters)

    def make_template(self, shape: EmissionShape) -> PyTree:
        """Return parameters of the right structure and shapes, with arbitrary values."""
        return self.initialise_parameters(shape, DataSummary.make_standard(shape), np.random.default_rng(0))


def name_leaves(prefix: str, tree: PyTree) -> dict[str, AnyArray]:
    """Return the leaves of `tree`, in order, under their key paths."""
    leaves = jax.tree.leaves_with_path({prefix: tree})
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
