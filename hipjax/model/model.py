"""A trained model: a graph and its parameters."""

import dataclasses
import functools
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from hipjax._utils import container
from hipjax._utils.numerics import AnyArray, get_namespace, is_traced
from hipjax._utils.paths import PathLike
from hipjax._utils.threads import map_in_threads
from hipjax.data.images import ImageLike, check_image, check_layout
from hipjax.data.limits import check_size
from hipjax.model import novelty, storage, summary
from hipjax.model.batching import per_tree
from hipjax.model.batching.samples import draw_sample
from hipjax.model.batching.terms import TermCache
from hipjax.model.counting import count_parameters
from hipjax.model.engine import conditioning, geometry
from hipjax.model.engine.conditioning import Clamp
from hipjax.model.engine.parameters import LayerParameters, get_compute_dtype, normalise_table
from hipjax.model.engine.sampling import LabelMaps
from hipjax.model.graph import Graph
from hipjax.model.novelty import NoveltyCalibration
from hipjax.model.score_network import ScoreParameters
from hipjax.model.units import Units

if TYPE_CHECKING:  # slow to import, so the methods that return their types import them on first use
    import pandas as pd
    import xarray as xr

Centre = Sequence[float] | ArrayLike | None
Sample = Float[Array, "rows cols *channels"]


def _resolve_centre(centre: Centre, shape: Sequence[int]) -> Float[AnyArray, "2"]:
    if centre is None:
        return (np.array(shape[:2], np.float32) - 1) / 2
    values = jnp.asarray(centre, float) if is_traced(centre) else np.asarray(centre, np.float32)
    if values.shape != (2,) or not (is_traced(values) or np.isfinite(np.asarray(values)).all()):
        raise ValueError(f"centre must be a finite (row, column), got {centre}")
    return values


# Not an Equinox module: its bound methods hash their arrays, so `jax.jit(model.log_prob)` would fail.
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A normalised density over images of any size. An immutable pytree, whose methods work under jit, vmap and grad.

    An image has shape (rows, columns), or (rows, columns, channels) for a graph with channels. `centre`, where a method
    takes it, is the (row, column) of the graph's zones: by default the middle of the image. `clamp` maps (label, level)
    to a value, or to a map of values with −1 for free.

    Attributes:
        graph: The structure.
        parameters: For each of `graph.layers`, its `emission`, `log_tables` and `context`. Any real values give a
            normalised density.
        units: The training images' grey scale, which gets no gradient.
        novelty_calibration: What `compute_novelty_map` compares an image with, or None.
        score_parameters: The weights of the graph's `denoiser`, or None.

    Example:
        >>> import hipjax as hj
        >>> images = np.random.default_rng(0).normal(size=(4, 32, 32))
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=1)), images)
        >>> round(float(model.log_prob(images[0])) / 32**2, 1)  # the entropy is 1.42 nats per pixel
        -1.4
    """

    graph: Graph = dataclasses.field(metadata={"static": True})
    parameters: tuple[LayerParameters, ...]
    units: Units
    novelty_calibration: NoveltyCalibration | None = None
    score_parameters: ScoreParameters | None = None

    @property
    def dtype(self) -> np.dtype:
        """The type that the model computes in: float32, or float64 for float64 parameters."""
        return get_compute_dtype(self.parameters)

    @functools.cached_property
    def term_cache(self) -> TermCache:
        """The parameters as the engine takes them, for a model that is not being traced."""
        return TermCache(self.graph, self.parameters)

    def _check_image(self, image: ImageLike) -> AnyArray:
        if isinstance(image, jax.core.Tracer):
            check_layout(array := jnp.asarray(image), "the image", self.graph.channels)
        else:
            array = check_image(image, "the image", self.graph.channels)  # type: ignore[assignment]
        if not is_traced(self.units):
            self.units.detach().check(array, "the image")
        return array

    def _run_kernel(self, kernel: per_tree.TreeKernel, image: AnyArray, centre: Centre, clamp: Clamp | None) -> PyTree:
        graph, position = self.graph, _resolve_centre(centre, image.shape)
        is_pure = is_traced(self, image, position, list((clamp or {}).values())) or self.dtype != np.float32
        if is_pure or clamp or kernel is per_tree.compute_marginals:
            geometry.check_padding(graph, image.shape)
        arranged = conditioning.arrange_clamp(graph, clamp, image.shape)
        if is_pure:
            centred = self.units.detach().centre(image, self.dtype)
            return per_tree.run_as_one_program(kernel, graph, self.parameters, centred, position, arranged)
        with jax.ensure_compile_time_eval():
            arrays = np.asarray(image), np.asarray(position)
            return per_tree.run_in_chunks(kernel, graph, self.term_cache, self.units, *arrays, arranged)

    def _sum_trees(
        self, kernel: per_tree.TreeKernel, image: ImageLike, centre: Centre, clamp: Clamp | None
    ) -> AnyArray:
        array = self._check_image(image)
        terms = self._run_kernel(kernel, array, centre, clamp)
        totals = terms.sum(1, dtype=float if isinstance(terms, np.ndarray) else None)
        return totals + geometry.compute_log_jacobians(self.graph, array.shape, self.units.detach().scale)

    def _put_result(self, values: AnyArray) -> Array:
        result = values.astype(self.dtype, copy=False)
        return result if isinstance(result, jax.Array) else jax.device_put(result)

    def rescaled(self, gain: ArrayLike, offset: ArrayLike = 0.0) -> "Model":
        """Return the same density for `gain · image + offset`: `rescaled(1 / 255)` takes images from 0 to 1."""
        return dataclasses.replace(self, units=self.units.rescale(gain, offset))

    def unchecked(self) -> "Model":
        """Return the same density, which no longer refuses images that seem to be on another grey scale."""
        # NumPy arrays stay concrete under jit.
        low, high = (np.full(np.shape(self.units.low), limit, self.units.low.dtype) for limit in (-np.inf, np.inf))
        return dataclasses.replace(self, units=self.units._replace(low=low, high=high))

    def with_reflected_padding(self) -> "Model":
        """Return the same parameters under `Graph(padding="reflect")`, which is not a density at every size."""
        return dataclasses.replace(self, graph=self.graph.replace(padding="reflect"))

    def log_prob(self, image: ImageLike, centre: Centre = None, *, clamp: Clamp | None = None) -> Float[Array, ""]:
        """Return the log-density in nats, in the image's own grey units; with `clamp`, that of the image and labels."""
        return self._put_result(self._sum_trees(per_tree.compute_log_terms, image, centre, clamp).sum())

    def level_log_probs(self, image: ImageLike, centre: Centre = None) -> Float[Array, " levels"]:
        """Return the log-density of each level's bands given all coarser ones, finest first. It sums to `log_prob`."""
        return self._put_result(self._sum_trees(per_tree.compute_level_terms, image, centre, None))

    def log_prob_map(self, image: ImageLike, centre: Centre = None) -> Float[Array, "rows cols"]:
        """Return `log_prob` as a map: each tree's log-density, divided equally among the pixels of its block."""
        graph, array = self.graph, self._check_image(image)
        totals = self._run_kernel(per_tree.compute_log_terms, array, centre, None).sum(0)
        totals = totals + geometry.compute_tree_log_determinants(graph, array.shape).astype(self.dtype)
        per_pixel = totals / geometry.compute_tree_extents(graph, array.shape).prod(1).astype(self.dtype)
        scale = self.units.detach().scale
        grid = per_pixel - graph.channels * get_namespace(scale).log(scale)
        grid = grid.reshape(geometry.compute_grid_shape(graph, -1, array.shape))
        rows, columns = (np.arange(side) // graph.transform.block for side in array.shape[:2])
        return self._put_result(grid[:, columns][rows])

    def compute_novelty_map(self, image: ImageLike) -> Float[np.ndarray, "rows cols"]:
        """Return how unfamiliar the texture at each pixel is, whether too rough or too smooth. It cannot be traced.

        A value `v` is exceeded by a share `10⁻ᵛ` of the training images' pixels, up to 2.5, and is extrapolated above.

        Raises:
            ValueError: If the image is invalid or on another grey scale, or the model has no calibration.
        """
        if self.novelty_calibration is None:
            raise ValueError("this model has no novelty calibration; use hipjax.calibrate_novelty(model, images)")
        units, calibration = self.units.detach(), jax.device_get(self.novelty_calibration)
        centred, step = np.asarray(units.centre(self._check_image(image), self.dtype)), float(units.step / units.scale)
        statistics = novelty.compute_statistics(self.graph, self.term_cache.complete_terms, centred[None], step)
        strip_count = min(len(centred), 1 + centred.size // 2**16)  # bounds the memory
        strips = map(np.stack, zip(*(np.array_split(values[0], strip_count) for values in statistics), strict=True))
        return np.concatenate(list(map_in_threads(calibration.compute_surprisals, strips)), dtype=np.float32)

    def posterior(
        self, image: ImageLike, centre: Centre = None, *, clamp: Clamp | None = None
    ) -> list[dict[str, Float[Array, "y x size"]]]:
        """Return, for each level, finest first, each label's marginal at every node (Eq. 27), given `clamp`."""
        graph, array = self.graph, self._check_image(image)
        marginals = self._run_kernel(per_tree.compute_marginals, array, centre, clamp)
        # Popping frees each level of a film as it is converted.
        return [
            {
                name: self._put_result(geometry.convert_to_grid(graph, level, levels.pop(0), array.shape))
                for (name,), levels in marginals.items()
            }
            for level in range(len(graph.depths))
        ]

    @overload
    def sample(self, key: PRNGKeyArray, shape: Sequence[int], centre: Centre = ..., *, clamp: Clamp | None = ..., like: ImageLike | None = ..., keep: int = ..., return_labels: Literal[False] = ...) -> Sample: ...  # fmt: skip  # noqa: E501
    @overload
    def sample(self, key: PRNGKeyArray, shape: Sequence[int], centre: Centre = ..., *, clamp: Clamp | None = ..., like: ImageLike | None = ..., keep: int = ..., return_labels: Literal[True]) -> tuple[Sample, list[LabelMaps]]: ...  # fmt: skip  # noqa: E501
    def sample(
        self,
        key: PRNGKeyArray,
        shape: Sequence[int],
        centre: Centre = None,
        *,
        clamp: Clamp | None = None,
        like: ImageLike | None = None,
        keep: int = 0,
        return_labels: bool = False,
    ) -> Sample | tuple[Sample, list[LabelMaps]]:
        """Draw one synthetic image, in the training images' grey units.

        Args:
            key: A JAX random key. Use `vmap` over keys for several images.
            shape: (rows, columns). The graph's channel count may follow.
            centre: The centre of the zones.
            clamp: Labels to condition on.
            like: An image whose coarsest levels to keep.
            keep: How many levels of `like` to keep.
            return_labels: Also return the labels that were drawn.

        Returns:
            The image and, with `return_labels`, each label's map of values for each level, finest first.

        Raises:
            ValueError: If `shape` is invalid or over the pixel limit, or `like` and `keep` do not go together.
        """
        graph, size = (
            self.graph if self.graph.padding == "none" else self.graph.replace(padding="none"),
            tuple(shape[:2]),
        )
        is_valid = len(size) == 2 and all(isinstance(side, numbers.Integral) and side >= 1 for side in size)
        if not is_valid or tuple(shape[2:]) not in ((), graph.channel_shape):
            raise ValueError(f"shape must be (rows, columns), both positive integers, got {shape}")
        check_size(int(size[0]), int(size[1]), graph.channels)
        if (like is None) != (keep == 0) or not 0 <= keep <= len(graph.depths):
            raise ValueError(f"like= and keep= go together, and keep counts levels from 1 to {len(graph.depths)}")
        centred = None if like is None else self.units.detach().centre(self._check_image(like), self.dtype)
        if centred is not None and centred.shape[:2] != size:
            raise ValueError(f"like has shape {centred.shape}, expected {size}")
        if clamp or keep:
            geometry.check_padding(graph, size)
        conditions = _resolve_centre(centre, size), conditioning.arrange_clamp(graph, clamp, size), centred
        image, labels = draw_sample(graph, tuple(map(int, size)), keep, self.parameters, self.units, key, *conditions)
        return (image, labels) if return_labels else image

    def level_parameter_counts(self, threshold: float = 0.0) -> Int[np.ndarray, " levels"]:
        """Return the number of free parameters at each level, without the probabilities below `threshold`."""
        log_tables = [layer.log_tables for layer in self.parameters]
        is_counted = jax.tree.map(lambda table: normalise_table(np.asarray(table, float)) >= threshold, log_tables)
        return np.sum(list(count_parameters(self.graph, is_counted).values()), axis=0)

    def parameter_count(self, threshold: float = 0.0) -> int:
        """Return the number of free parameters, without the probabilities below `threshold`."""
        return int(self.level_parameter_counts(threshold).sum())

    def get_table(self, label: str, level: int = 0) -> "xr.DataArray":
        """Return a label's probabilities, with axes such as `child`, `parent_z` and `z`. See docs/inspection.md."""
        from hipjax.model import inspection

        return inspection.get_table(self.graph, self.parameters, label, level)

    def get_components(self, level: int = 0, tree: int = 0) -> "xr.Dataset":
        """Return the components' weights, means, covariances and scales in image units. See docs/inspection.md."""
        from hipjax.model import inspection

        return inspection.get_components(self.graph, self.parameters, self.units, level, tree)

    def summarise_levels(self) -> "pd.DataFrame":
        """Return each level's cell size, bands, share of the coefficients, label sizes and parameter count."""
        from hipjax.model import inspection

        return inspection.summarise_levels(self.graph, self.level_parameter_counts())

    def save(self, path: PathLike) -> None:
        """Write the model to one file, which `hipjax.load` reads. A failed write leaves the old file intact."""
        container.write_container(path, self.to_contents())

    def to_contents(self) -> container.Contents:
        """Return what `save` writes, for nesting in another file."""
        if np.ndim(self.units.scale):
            raise ValueError("a stack of models cannot be saved; select one with jax.tree.map")
        arrays = storage.export_arrays(self.graph, self.parameters, self.units)
        arrays |= storage.export_attachments(self.novelty_calibration, self.score_parameters)
        stored = {key: np.asarray(x, np.promote_types(np.asarray(x).dtype, np.float32)) for key, x in arrays.items()}
        return container.Contents("model", {"graph": self.graph.to_settings()}, stored)

    @classmethod
    def from_contents(cls, contents: container.Contents) -> "Model":
        """Invert `to_contents`."""
        graph = Graph.from_settings(contents.settings["graph"])
        return cls(graph, *storage.import_arrays(graph, contents.arrays))

    def _repr_html_(self) -> str:
        counts = None if is_traced(self) or np.ndim(self.units.scale) else self.level_parameter_counts()
        return summary.render_summary(repr(self).partition("\n")[0], self.graph, counts)

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.units.scale):
            return f"Model (traced or stacked)\n{self.graph}"
        grey_levels = f"grey levels {self.units.low:g} to {self.units.high:g} in steps of {self.units.step:.3g}"
        return f"Model: {self.parameter_count():,} parameters, trained on {grey_levels}\n{self.graph}"


def check_density(model: object) -> Model:
    if not isinstance(model, Model):
        raise TypeError(f"expected a density, as hipjax.fit(...)[0] gives, not {type(model).__name__}")
    return model
