"""The graphs that every engine test runs on, small enough to enumerate, and random models of them."""

import functools

import jax
import numpy as np
import pytest

import hipjax as hj
from hipjax import Gaussian, Label, Packet, graphs, parent
from hipjax.model.emissions.student import StudentParameters
from hipjax.model.engine.parameters import LayerParameters
from hipjax.model.units import Units

SMALL = Packet(depth=2)
BATCH = 2**12  # pixels at once; the default would spend the tests' time on padding

GRAPHS = {
    "hip": graphs.hip(2, 2, 2, transform=SMALL),
    "single_label": graphs.single_label((3, 2), transform=Packet("db2", depth=2), covariance="diagonal"),
    "emission_label": graphs.emission_label(3, 2, transform=SMALL, context=hj.Undecimated()),
    "hmt": graphs.hmt(transform=SMALL),
    # The paper's structure (an empty first depth, tied rotations, a label-only root), cut to two levels.
    "paper_mass": graphs.hip(
        (4, 2, 1),
        (2, 2, 1),
        (1, 2, 2),
        transform=Packet(depth=3, edges="wrap", splits=["LH", "HL", "HH", "LL.LH", "LL.HL"]),
        context=hj.Undecimated(),
        rotations="emission",
        root=True,
    ),
    # Edges that no preset has: the component follows the parent's scale, the scale follows its own node's
    # component, and one table depends on the distance from the centre.
    "novel": hj.Graph(
        SMALL,
        hj.Patch(3),
        [
            Label("c", 2, [parent("c")], position="zone"),
            Label("m", 2, [parent("c"), parent("z")]),
            Label("z", 2, ["m", "c", parent("z")], position="none"),
        ],
        Gaussian("m", "z"),
        zones=hj.Rings([1.0]),
    ),
}

# Tests of one graph stay in one process, where they share compiled programs.
every_graph = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in GRAPHS]
)


def random_model(graph, seed=0, dtype=np.float32):
    rng = np.random.default_rng(seed)
    parameters = []
    for layer in graph.layers:
        m, g, f, kind = layer.component_count, len(layer.bands), len(layer.context), layer.emission
        whitening = np.tril(rng.normal(0, 0.2, (m, g, g)), -1) * (kind.covariance == "full")
        whitening += np.eye(g) * rng.uniform(0.7, 1.4, (m, g, 1))
        whitening *= np.linspace(0.6, 1.6, m)[:, None, None]
        log_scales = np.linspace(0, 1, layer.scale_count) - 0.5 * (layer.scale_count > 1)
        emission = hj.GaussianForm(
            whitening, rng.normal(0, 0.1, (m, g, f)), rng.normal(0, 0.7, (m, g)) * kind.mean, log_scales
        )
        if isinstance(kind, hj.StudentT):
            emission = StudentParameters(emission, np.log(np.linspace(4, 9, m)))
        tables = {x.name: rng.uniform(0.2, 1, layer.table_shape(x)) ** 2 for x in layer.tree.labels}
        parameters.append(
            LayerParameters(emission, {name: np.log(x / x.sum(-1, keepdims=True)) for name, x in tables.items()})
        )
    model = hj.Model(graph, tuple(parameters), Units(np.full(graph.channel_shape, 100.0), 4.0, 80.0, 120.0, 0.01))
    return jax.tree.map(lambda x: jax.numpy.asarray(x, dtype), model)


def random_image(shape, seed=0):
    return np.random.default_rng(seed).normal(100, 4, shape)


def make_one_tree_image(graph, seed=0):
    return random_image((graph.transform.block,) * 2 + graph.channel_shape, seed)


@functools.cache
def regions(count=6, side=32):
    return tuple(hj.phantoms.dataset(count // 2, (side, side)).images)


TINY = graphs.for_detection(4, 2, 1, transform=SMALL)


def tiny_classifier(**options):
    return hj.HIPClassifier(TINY, max_iterations=4, **options)
