import json
import pickle

import numpy as np
import pytest

import hipjax as hj
from hipjax import Gaussian, Graph, Label, Packet, Tree, graphs, parent
from hipjax.model.counting import count_parameters
from tests.variants import GRAPHS, SMALL, random_model


@pytest.mark.parametrize("graph", [*GRAPHS.values(), *(preset() for preset in graphs.PRESETS.values())])
def test_graph_is_a_value(graph):
    for copy in (
        Graph.from_settings(json.loads(json.dumps(graph.to_settings()))),
        pickle.loads(pickle.dumps(graph)),
    ):
        assert copy == graph
        assert hash(copy) == hash(graph)
    assert graph != graph.replace(context=hj.Patch(5))


def test_papers_model_has_the_sizes_of_its_tables():
    graph = graphs.paper_mass()
    assert [len(layer.bands) for layer in graph.layers] == [13, 11, 3, 3, 3, 3, 4, 0]
    assert [len(layer.context) for layer in graph.layers] == [12, 4, 4, 4, 4, 4, 0, 0]
    counts = count_parameters(graph)
    scale_counts = [7, 7, 7, 7, 7, 3, 1, 0]
    assert list(counts["emission"] - scale_counts) == [4160, 1936, 336, 336, 84, 84, 14, 0]
    assert list(counts["tables"][:6]) == [3808, 4032, 4032, 4032, 1600, 448]
    assert counts["tables"].sum() == 17_983


def test_hmt_parameter_count_matches_formula():
    # Per orientation: two variances at each of two levels, a 2 x 2 transition table and a root prior.
    assert random_model(GRAPHS["hmt"]).parameter_count() == 3 * (4 + 2 + 1) + 2
    assert random_model(GRAPHS["hmt"].replace(rotations="all")).parameter_count() == 2 * (4 + 2 + 1) + 2


def test_small_probabilities_are_not_counted():
    model = random_model(GRAPHS["hip"])
    small = sum(int((np.exp(x) < 0.2).sum()) for layer in model.parameters for x in layer.log_tables.values())
    assert small > 0
    assert model.parameter_count(0.2) == model.parameter_count() - small


def test_summaries_show_the_structure():
    text = repr(random_model(GRAPHS["hip"]))
    for expected in ("parameters", "P(z | z', c', child)", "size of m", "mirror edges"):
        assert expected in text


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Graph(labels=[Label("a", 2, ["b"]), Label("b", 2, ["a"])]), "cycle"),
        (lambda: Graph(labels=[Label("a", 2, [parent("q")])]), "'q' is not one of"),
        (lambda: Graph(labels=[Label("a", 2, [parent(parent("a"))])]), "is not one of"),
        (lambda: Graph(labels=[Label("a", 2)], emission=Gaussian("m")), "'m' is not one of"),
        (lambda: Graph(labels=[Label("a", 2), Label("a", 3)]), "distinct names"),
        (lambda: Graph(labels=[Label("a", 2, position="zone")]), "no zones"),
        (lambda: Graph(trees=[Tree(orientations=["LL", "LH"])]), "cover each"),
        (lambda: graphs.hip(mixture=(4, 4)), "2 sizes for"),
        (lambda: graphs.hip(mixture=0), "integers >= 1"),
        (lambda: graphs.hip(mixture=2.5), "integers >= 1"),
        (lambda: graphs.hip(scale=4000), "too large"),
        (lambda: graphs.hip(transform=Packet("db4"), rotations="all"), "not symmetric"),
        (lambda: graphs.hip(transform=Packet(splits=["LH"]), rotations="all"), "transposed"),
        (lambda: graphs.hip(transform=SMALL, context=3), "context one of Context"),
        (lambda: graphs.hip(mixture=100_000), "too large"),
        (lambda: graphs.hip(mixture=2000, scale=100, hierarchy=1), "joint label values"),
        (lambda: graphs.hip(context=hj.Patch(31)), "bands and context features"),
        (lambda: graphs.hip(context=hj.Patch(10**6 + 1)), "odd integer from 1 to"),
        (lambda: graphs.hip(channels=50), "bands and context features"),
        (lambda: graphs.hip(channels=10**9), "channels must be"),
        (lambda: graphs.hip(transform=hj.Lifting(), context=hj.Undecimated()), "needs a Packet"),
        (lambda: graphs.hip().resized({"mixture": 4}), "no label 'mixture'"),
        (lambda: Graph(emission=Gaussian), "instance of Emission"),
    ],
)
def test_structure_that_cannot_run_is_refused_when_declared(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()
