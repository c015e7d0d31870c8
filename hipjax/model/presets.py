"""Named graphs, published as `hipjax.graphs`.

Every size is one number, or one per level, finest first. Further keywords replace the graph's fields:
`transform`, `context`, `rotations`, `root`, `zones`, `channels` and `denoiser`.
"""

import dataclasses
from typing import Unpack

from hipjax.model.emissions.adaptive import AdaptiveMixture
from hipjax.model.emissions.gaussian import Covariance, Gaussian
from hipjax.model.graph import Graph
from hipjax.model.graph_fields import GraphFields
from hipjax.model.labels import Label, Size, Tree, parent
from hipjax.model.score_network import ScoreNetwork
from hipjax.wavelets.bands import STEPS, list_children
from hipjax.wavelets.context import Patch, Undecimated
from hipjax.wavelets.lifting import Lifting
from hipjax.wavelets.network import Network
from hipjax.wavelets.packet import Packet

__all__ = [
    "PRESETS",
    "emission_label",
    "for_codec",
    "for_density",
    "for_detection",
    "for_restoration",
    "hip",
    "hmt",
    "paper_mass",
    "single_label",
]

# Every detail band of the first three depths is split once more. A node then holds 12 or 15 bands, whose
# covariance follows the spectrum far more closely than three can, and there are a quarter as many nodes.
PACKET = Packet(depth=5, splits=[above + band for above in ("", "LL.", "LL.LL.") for band in ("LH", "HL", "HH")])
_LOW_PASS = Tree(emission=Gaussian(regression=False), orientations=["LL"])


def _build_one_tree(labels: list[Label], emission: Gaussian, fields: GraphFields) -> Graph:
    return Graph(labels=labels, emission=emission, **GraphFields(transform=PACKET, context=Patch(3)) | fields)


def hip(
    mixture: Size = 16,
    scale: Size = 8,
    hierarchy: Size = 4,
    *,
    covariance: Covariance = "full",
    **fields: Unpack[GraphFields],
) -> Graph:
    """The full model (Eq. 32 and 33): `P(m|c') P(z|z',c') P(c|c')` and `N(g; M_m f + σ_z ḡ_m, σ_z² Λ_m)`.

    Args:
        mixture: The size of `m`, which selects the component.
        scale: The size of `z`, which selects `σ`.
        hierarchy: The size of `c`, which only passes information down the tree.
        covariance: Whether `Λ` is `"full"` or `"diagonal"`.
        **fields: Replacements for the graph's fields, such as `channels=3`.

    Example:
        >>> hip(mixture=(16, 16, 8, 4)).sizes["m"]
        (16, 16, 8, 4)
    """
    labels = [
        Label("c", hierarchy, [parent("c")]),
        Label("z", scale, [parent("z"), parent("c")]),
        Label("m", mixture, [parent("c")]),
    ]
    return _build_one_tree(labels, Gaussian("m", "z", covariance), fields)


def single_label(mixture: Size = 16, *, covariance: Covariance = "full", **fields: Unpack[GraphFields]) -> Graph:
    """One label that both selects the component and reaches the children (Eq. 7). The arguments are as in `hip`.

    Example:
        >>> single_label(4).sizes
        {'a': (4, 4, 4, 4)}
    """
    return _build_one_tree([Label("a", mixture, [parent("a")])], Gaussian("a", None, covariance), fields)


def emission_label(
    mixture: Size = 16, hierarchy: Size = 8, *, covariance: Covariance = "full", **fields: Unpack[GraphFields]
) -> Graph:
    """A tree of labels `a`, each emitting a mixture over components `b` (Eq. 28). The arguments are as in `hip`.

    Example:
        >>> print(*emission_label().trees[0].labels)
        P(a | a', child) P(b | a)
    """
    labels = [Label("a", hierarchy, [parent("a")]), Label("b", mixture, ["a"], position="none")]
    return _build_one_tree(labels, Gaussian("b", None, covariance), fields)


def hmt(states: Size = 2, **fields: Unpack[GraphFields]) -> Graph:
    """The wavelet hidden Markov tree: one tree of zero-mean Gaussians per orientation.

    A plain Gaussian covers the low-pass band, so that it is a density over the same pixels as the others.

    Args:
        states: The size of each tree's label.
        **fields: As in `hip`.

    Example:
        >>> list(hmt().sizes)
        ['lh', 'hl', 'hh']
    """
    details = [
        Tree(
            [Label(name, states, [parent(name)], position="none")],
            Gaussian(name, covariance="diagonal", mean=False, regression=False),
            [name.upper()],
        )
        for name in ("lh", "hl", "hh")
    ]
    return Graph(**GraphFields(trees=[*details, _LOW_PASS]) | fields)


def for_density(scale: Size = 4, **fields: Unpack[GraphFields]) -> Graph:
    """The best density: four passes a level, a network that predicts a heavy-tailed mixture, and a tree of scales.

    Args:
        scale: The size of `z`, which multiplies the predicted widths.
        **fields: As in `hip`.

    Example:
        >>> for_density().context.passes
        4
    """
    tree = Tree([Label("z", scale, [parent("z")])], AdaptiveMixture(scale="z"))
    return Graph(**GraphFields(transform=Packet("haar"), context=Network(), trees=[tree]) | fields)


def for_detection(mixture: Size = 32, scale: Size = 4, hierarchy: Size = 4, **fields: Unpack[GraphFields]) -> Graph:
    """`HIPClassifier`'s default: the full model on a shallow pyramid, where a component is a simple local shape.

    The arguments are as in `hip`.

    Example:
        >>> for_detection().transform.block
        8
    """
    return hip(mixture, scale, hierarchy, **GraphFields(transform=Packet(depth=3)) | fields)


def for_codec(graph: Graph | None = None, *, depth: int = 5) -> Graph:
    """The graph to train for `compress`: a small full model, or the labels of `graph`, over the codec's pyramid.

    The details have no means and do not see brightness, since the codec renumbers the grey levels.

    Args:
        graph: Gives the labels, the emission and the patch size.
        depth: The pyramid's depth.

    Raises:
        ValueError: If an emission of `graph` is not a `Gaussian`.

    Example:
        >>> for_codec(hmt()).sizes["lh"]
        (2, 2, 2, 2, 2)
    """
    graph, trees = graph or hip(2, 8, 2), []
    for tree in graph.trees:
        if not isinstance(tree.emission, Gaussian):
            raise ValueError(f"for_codec needs Gaussian emissions, got {type(tree.emission).__name__}")
        if details := [name for name in tree.orientations if name != "LL"]:
            trees.append(Tree(tree.labels, dataclasses.replace(tree.emission, mean=False), details))
    context = graph.context and Patch(graph.context.size if isinstance(graph.context, Patch) else 3, centre=False)
    return Graph(Lifting(depth), context, trees=[*trees, _LOW_PASS], root=graph.root, zones=graph.zones)


def for_restoration(
    mixture: Size = (32, 8, 4), scale: Size = 8, hierarchy: Size = 4, **fields: Unpack[GraphFields]
) -> Graph:
    """The best prior for restoration: a density whose finest node holds a whole 8 x 8 patch, and a `ScoreNetwork`.

    The arguments are as in `hip`. `denoiser=None` leaves out the network, which takes most of the training time.

    Example:
        >>> len(for_restoration().leaves(0))
        63
    """
    splits = [band for step in STEPS for band in (step, *list_children(step))]
    defaults = GraphFields(transform=Packet("haar", depth=5, splits=splits), denoiser=ScoreNetwork())
    return hip(mixture, scale, hierarchy, **defaults | fields)


def paper_mass(**fields: Unpack[GraphFields]) -> Graph:
    """The paper's mass model for 256 x 256 regions, at the sizes of its Tables C.1 to C.3.

    Args:
        **fields: As in `hip`.

    Example:
        >>> [len(layer.bands) for layer in paper_mass().layers]
        [13, 11, 3, 3, 3, 3, 4, 0]
    """
    packet = Packet(depth=8, edges="wrap", splits=["LH", "HL", "HH", "LL.LH", "LL.HL"])
    return hip(
        mixture=(64, 64, 64, 64, 16, 16, 4, 1),
        scale=(8, 8, 8, 8, 8, 4, 2, 1),
        hierarchy=(1, 8, 8, 8, 8, 8, 4, 4),
        **GraphFields(transform=packet, context=Undecimated(), rotations="emission", root=True) | fields,
    )


PRESETS = {name: globals()[name] for name in __all__ if name != "PRESETS"}
