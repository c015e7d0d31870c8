"""One tree of a graph at one level, with every size resolved."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from hipjax.model.emissions.autodiff_kernel import AutodiffKernel
from hipjax.model.emissions.base import Emission, EmissionShape, Rotation
from hipjax.model.emissions.gaussian import Gaussian
from hipjax.model.emissions.kernel import EvidenceKernel
from hipjax.model.labels import Label, Tree, parent
from hipjax.wavelets.context import Context, Feature


@dataclasses.dataclass(frozen=True, eq=False)
class Layer:
    tree: Tree
    level: int
    bands: tuple[str, ...]  # the names of g
    band_indices: tuple[int, ...]  # of `bands` among the level's leaves
    context: tuple[Feature, ...]  # the names of f
    sizes: Mapping[str, int]  # of the node's labels and, under `parent(name)`, of its parent's
    sibling_count: int  # nodes under one parent: 4, or 1 at the top
    zone_count: int
    learned_context: Context | None = None  # the context, if it has parameters here
    context_inputs: tuple[Feature, ...] = ()  # the features that a learned context maps to f
    rotation: Rotation | None = None  # a quarter turn, if rotations are tied
    half_turn: Rotation | None = None

    @property
    def component_count(self) -> int:
        return self.sizes.get(self.tree.emission.component or "", 1)

    @property
    def scale_count(self) -> int:
        return self.sizes.get(self.tree.emission.scale or "", 1)

    @property
    def features(self) -> list[Feature]:
        """The names of `[g; f]`."""
        return [*((band, 0, 0) for band in self.bands), *self.context]

    @property
    def shape(self) -> EmissionShape:
        return EmissionShape(len(self.bands), len(self.context), self.scale_count, self.component_count)

    @property
    def emission(self) -> Emission:
        """The tree's emission or, without bands, an empty Gaussian, so that no user's class meets that case."""
        emission = self.tree.emission
        return emission if self.bands else Gaussian(emission.component, emission.scale)

    @functools.cached_property
    def kernel(self) -> EvidenceKernel:
        return self.emission.create_kernel(self.shape, self.half_turn) or AutodiffKernel(self.emission, self.shape)

    @property
    def has_context_per_child(self) -> bool:
        """Whether a learned context has parameters for each child position, as each knows other neighbours."""
        return self.learned_context is not None and self.learned_context.passes > 1 and self.sibling_count > 1

    def initialise_context(self, rng: np.random.Generator) -> PyTree:
        """Return the starting parameters of a learned context, or None."""
        parameters = self.learned_context and self.learned_context.initialise_parameters(self.context_inputs, rng)
        if not self.has_context_per_child:
            return parameters
        return jax.tree.map(lambda x: np.stack([x] * self.sibling_count), parameters)

    def table_shape(self, label: Label) -> tuple[int, ...]:
        """Return (position classes, *the given labels' sizes, the label's size)."""
        position_count = {"none": 1, "child": self.sibling_count, "zone": self.zone_count}[label.position]
        return (position_count, *(self.sizes[name] for name in (*label.given, label.name)))


def resolve_label_sizes(tree: Tree, has_bands: Sequence[bool]) -> list[dict[str, int]]:
    """Return `Layer.sizes` for each level. A label that reaches no band would only add parameters, so has size 1."""
    sizes: list[dict[str, int]] = []
    read_by_children: set[str] = set()
    for level, is_emitting in enumerate(has_bands):
        used = read_by_children | set(tree.emission.label_names if is_emitting else ())
        sizes.append({})
        for label in reversed(tree.sort_labels()):
            declared = label.size if isinstance(label.size, int) else label.size[level]
            sizes[level][label.name] = size = declared if label.name in used else 1
            used |= set(label.given if size > 1 else ())
        read_by_children = {label.name for label in tree.labels if parent(label.name) in used}
    parent_sizes = [*sizes[1:], dict.fromkeys(sizes[0], 1)]
    return [
        node | {parent(name): size for name, size in above.items()}
        for node, above in zip(sizes, parent_sizes, strict=True)
    ]
