"""The graph: a frozen description of a model's structure, which the engine reads."""

import dataclasses
import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Unpack, cast

import jax
import numpy as np

from hipjax._utils.parts import Settings
from hipjax.model import limits, summary, summary_diagram
from hipjax.model.emissions.base import Emission
from hipjax.model.emissions.gaussian import Gaussian
from hipjax.model.engine.passes import RASTER_OFFSETS
from hipjax.model.graph_fields import GraphFields, Padding, Rotations, load_fields, store_fields
from hipjax.model.labels import Label, Rings, Size, Tree, set_frozen_fields
from hipjax.model.layer import Layer, resolve_label_sizes
from hipjax.model.score_network import ScoreNetwork
from hipjax.model.symmetry import attach_rotations
from hipjax.wavelets import bands
from hipjax.wavelets.context import Context, Feature
from hipjax.wavelets.packet import Packet
from hipjax.wavelets.transform import Transform


@dataclasses.dataclass(frozen=True, init=False)
class Graph:
    """The structure of a model.

    Args:
        transform: A `Transform`. The default is `Packet()`.
        context: What the emission is conditioned on: a `Context`, such as `Patch(3)`, or None.
        labels: The labels of a single tree over all bands.
        emission: That tree's `Emission`. The default is `Gaussian()`.
        trees: Instead of `labels` and `emission`, independent trees that partition the bands.
        rotations: What is tied under quarter turns: `"none"`, the `"emission"` as in the paper, or `"all"`, which
            makes the density invariant where both sides are multiples of the block.
        root: Add a level with labels only, above the coarsest bands.
        zones: The position classes of labels with `position="zone"`.
        channels: Above 1, images have shape (rows, columns, channels), and a node holds the bands of all channels.
        padding: `"reflect"` extends an image to whole blocks and weights the nodes by their overlap with it. That is
            not a density; it exists for stored classifiers that were calibrated with it.
        denoiser: A `ScoreNetwork` for `fit` to train too. It improves restoration, and does not change the density.

    Raises:
        ValueError: If the engine cannot run the structure, or it exceeds a size limit.

    Example:
        >>> from hipjax import parent
        >>> graph = Graph(Packet(depth=2), labels=[Label("a", 3, [parent("a")])], emission=Gaussian("a"))
        >>> graph.sizes
        {'a': (3, 3)}
    """

    transform: Transform
    context: Context | None
    trees: tuple[Tree, ...]
    rotations: Rotations
    root: bool
    zones: Rings | None
    channels: int
    padding: Padding
    denoiser: ScoreNetwork | None

    def __init__(
        self,
        transform: Transform | None = None,
        context: Context | None = None,
        labels: Sequence[Label] = (),
        emission: Emission | None = None,
        *,
        trees: Sequence[Tree] = (),
        rotations: Rotations = "none",
        root: bool = False,
        zones: Rings | None = None,
        channels: int = 1,
        padding: Padding = "none",
        denoiser: ScoreNetwork | None = None,
    ) -> None:
        if trees and (labels or emission):
            raise ValueError("give either trees, or the labels and emission of one tree")
        if not isinstance(channels, numbers.Integral) or not 1 <= int(channels) <= limits.MAX_CHANNEL_COUNT:
            raise ValueError(f"channels must be an integer from 1 to {limits.MAX_CHANNEL_COUNT}, got {channels!r}")
        trees = tuple(trees) or (Tree(labels, emission or Gaussian()),)
        set_frozen_fields(self, transform=transform or Packet(), context=context, trees=trees, rotations=rotations)
        set_frozen_fields(
            self, root=bool(root), zones=zones, channels=int(channels), padding=padding, denoiser=denoiser
        )
        self._check_parts()
        self._check_labels()
        _ = self.layers  # resolving them checks their sizes and their symmetry

    def _check_parts(self) -> None:
        if not isinstance(self.transform, Transform) or not isinstance(self.context, Context | None):
            raise ValueError("transform must be an instance of Transform, and context one of Context or None")
        self.transform.check_value_semantics()
        self.transform.check_depth()
        if self.context:
            self.context.check_value_semantics()
            self.context.get_radius(self.transform)
            if self.context.passes not in (1, 2, 4):
                raise ValueError(f"a context's passes must be 1, 2 or 4, got {self.context.passes!r}")
            if self.context.passes > 1 and self.rotations != "none":
                raise ValueError("rotations cannot be tied with passes > 1: a quarter turn changes the passes' order")
            if self.context.passes > 1 and self.padding == "reflect":
                raise ValueError("padding='reflect' with passes > 1 is no density: a node would see its own reflection")
        if not isinstance(self.denoiser, ScoreNetwork | None):
            raise ValueError(f"denoiser must be a ScoreNetwork or None, got {self.denoiser!r}")
        if self.padding not in ("none", "reflect"):
            raise ValueError(f"padding must be 'none' or 'reflect', got {self.padding!r}")
        if self.rotations not in ("none", "emission", "all"):
            raise ValueError(f"rotations must be 'none', 'emission' or 'all', got {self.rotations!r}")
        if self.rotations != "none" and not self.transform.is_rotation_symmetric:
            raise ValueError(f"rotations cannot be tied: the transform ({self.transform}) is not symmetric")

    def _check_labels(self) -> None:
        if sorted(name for tree in self.trees for name in tree.orientations) != sorted(bands.STEPS):
            raise ValueError(f"the trees must cover each of the orientations {bands.STEPS} once")
        labels = [label for tree in self.trees for label in tree.labels]
        if len({label.name for label in labels}) < len(labels):
            raise ValueError("labels of different trees need different names")
        for label in labels:
            if not isinstance(label.size, int) and len(label.size) != len(self.depths):
                raise ValueError(f"label {label.name!r} has {len(label.size)} sizes for {len(self.depths)} levels")
            if label.position == "zone" and self.zones is None:
                raise ValueError(f"label {label.name!r} depends on the zone, but the graph has no zones")

    @functools.cached_property
    def depths(self) -> tuple[int, ...]:
        """The packet depth of each level, finest first. A label-only root repeats the last."""
        last = self.transform.depth
        first = next(depth for depth in range(1, last + 1) if self.transform.leaves(depth))
        return (*range(first, last + 1), *[last] * self.root)

    @property
    def channel_shape(self) -> tuple[int, ...]:
        """The axes that follow an image's rows and columns: `()` or `(channels,)`."""
        return (self.channels,) if self.channels > 1 else ()

    @functools.cached_property
    def _leaves(self) -> list[tuple[str, ...]]:
        suffixes, depths = bands.list_channel_suffixes(self.channels), self.depths[: len(self.depths) - self.root]
        by_level = [tuple(name + x for name in self.transform.leaves(depth) for x in suffixes) for depth in depths]
        return by_level + [()] * self.root

    def leaves(self, level: int) -> tuple[str, ...]:
        """Return the bands in `g` at a level. With channels, each band is listed once for each."""
        return self._leaves[level]

    def is_top_level(self, level: int) -> bool:
        return self.depths[level] == self.transform.depth

    def _add_channels(self, features: Sequence[Feature]) -> tuple[Feature, ...]:
        if self.channels == 1:
            return tuple(features)
        suffixes = bands.list_channel_suffixes(self.channels)
        return tuple((name + suffix, row, column) for name, row, column in features for suffix in suffixes)

    def list_branch_features(self, level: int) -> tuple[Feature, ...]:
        """Return the features that the context computes from a level's branches."""
        leaf_count, branches = len(self.leaves(level)), self.transform.branches(self.depths[level])
        count = self.context.count_features(len(branches)) if self.context and leaf_count and branches else 0
        limits.check_feature_count(level, leaf_count + count * self.channels)
        return self._add_channels(self.context.name_features(branches) if self.context and count else [])

    def list_neighbour_features(self, level: int) -> tuple[Feature, ...]:
        """Return the features that the context computes from the leaves of earlier passes."""
        if not self.context or self.context.passes == 1 or not self.leaves(level):
            return ()
        leaves = self.transform.leaves(self.depths[level])
        if not self.is_top_level(level):
            return self._add_channels(self.context.name_neighbour_features(leaves))
        neighbours = [(band, row, column) for row, column in RASTER_OFFSETS for band in leaves]
        return self._add_channels([*neighbours, ("first node", 0, 1)])

    def context_features(self, level: int) -> tuple[Feature, ...]:
        """Return the features that the context computes at a level, before any parameters of its own."""
        features = self.list_branch_features(level) + self.list_neighbour_features(level)
        limits.check_feature_count(level, len(self.leaves(level)) + len(features))
        return features

    def _add_context(self, layer: Layer) -> Layer:
        features = self.context_features(layer.level)
        if not (self.context and features and layer.bands and layer.emission.uses_context):
            return layer
        if not self.context.implements("apply_parameters"):
            return dataclasses.replace(layer, context=features)
        parameters = self.context.initialise_parameters(features, np.random.default_rng(0))
        (count,) = jax.eval_shape(self.context.apply_parameters, parameters, np.zeros(len(features), np.float32)).shape
        outputs = tuple((f"f{index}", 0, 0) for index in range(count))
        return dataclasses.replace(layer, context=outputs, learned_context=self.context, context_inputs=features)

    def _build_layers(self, tree: Tree) -> list[Layer]:
        selected = [
            {
                index: band
                for index, band in enumerate(self.leaves(level))
                if bands.get_orientation(band) in tree.orientations
            }
            for level in range(len(self.depths))
        ]
        zone_count, layers = len(self.zones.radii) + 1 if self.zones else 1, []
        for level, sizes in enumerate(resolve_label_sizes(tree, list(map(bool, selected)))):
            names, indices = tuple(selected[level].values()), tuple(selected[level])
            sibling_count = 4 if self.depths[level] < self.transform.depth else 1
            layers.append(self._add_context(Layer(tree, level, names, indices, (), sizes, sibling_count, zone_count)))
            limits.check_layer_size(layers[-1])
        return layers

    @functools.cached_property
    def layers(self) -> tuple[Layer, ...]:
        """Every tree's levels in turn, finest first. Parameters and statistics come in the same order."""
        layers = tuple(layer for tree in self.trees for layer in self._build_layers(tree))
        return layers if self.rotations == "none" else attach_rotations(layers, self.context)

    @property
    def sizes(self) -> dict[str, tuple[int, ...]]:
        """Each label's size at each level, finest first."""
        return {
            label.name: tuple(layer.sizes[label.name] for layer in self.layers if layer.tree is tree)
            for tree in self.trees
            for label in tree.labels
        }

    @property
    def trains_in_minibatches(self) -> bool:
        """Whether `fit` takes stochastic gradient steps in place of EM."""
        return any(layer.learned_context and layer.learned_context.trains_in_minibatches for layer in self.layers)

    @functools.cached_property
    def geometry(self) -> "Graph":
        """This graph without labels or ties: a cache key for whatever depends only on how images become nodes."""
        return self.replace(trees=[Tree()], rotations="none", denoiser=None)

    def replace(self, **changes: Unpack[GraphFields]) -> "Graph":
        """Return a copy with some fields changed, as in `graph.replace(context=None)`."""
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def resized(self, sizes: Mapping[str, Size]) -> "Graph":
        """Return a copy in which the named labels have other sizes, as in `graph.resized({"m": 32})`."""
        if unknown := set(sizes) - set(self.sizes):
            raise ValueError(f"the graph has no label {min(unknown)!r}; its labels are {list(self.sizes)}")

        def resize_tree(tree: Tree) -> Tree:
            labels = [dataclasses.replace(label, size=sizes.get(label.name, label.size)) for label in tree.labels]
            return dataclasses.replace(tree, labels=labels)

        return self.replace(trees=[resize_tree(tree) for tree in self.trees])

    def to_settings(self) -> Settings:
        """Return the graph as JSON values, under the keys of docs/formats.md."""
        return store_fields(
            cast(GraphFields, {field.name: getattr(self, field.name) for field in dataclasses.fields(self)})
        )

    @classmethod
    def from_settings(cls, settings: Settings) -> "Graph":
        """Return the graph that `to_settings` described. A user's part must be defined or imported first."""
        return cls(**load_fields(settings))

    def to_svg(self) -> str:
        """Return a diagram of the labels and their dependencies, as an SVG element for a page or a file."""
        return summary_diagram.draw_diagram(self.layers)

    def _repr_html_(self) -> str:
        return summary.render_summary("Graph", self)

    def __repr__(self) -> str:
        def format_row(title: str, values: Sequence[object]) -> str:
            return f"    {title:<12}" + "".join(f"{value:>5}" for value in values)

        lines = [f"Graph: {self.transform}", f"  context {self.context}, rotations tied: {self.rotations}"]
        lines += [f"  zones {self.zones}"] * bool(self.zones) + [f"  {self.channels} channels"] * (self.channels > 1)
        lines += [f"  denoiser {self.denoiser}"] * bool(self.denoiser)
        for tree in self.trees:
            layers = [layer for layer in self.layers if layer.tree is tree]
            lines += [
                f"  tree over {', '.join(tree.orientations)}: {tree.emission}",
                *[f"    {' '.join(map(str, tree.labels))}"] * bool(tree.labels),
                format_row("depth", [*self.depths[: len(layers) - self.root], *["root"] * self.root]),
                format_row("bands in g", [len(layer.bands) for layer in layers]),
                format_row("inputs in f", [len(layer.context) for layer in layers]),
                *(format_row(f"size of {label.name}", self.sizes[label.name]) for label in tree.labels),
            ]
        return "\n".join(lines)
