import numpy as np
import pytest

import hipjax as hj
from tests.variants import GRAPHS


def make_two_textures(rng):
    """Weak white noise beside strong vertically correlated noise."""
    strong = 6 * rng.normal(size=(33, 32))
    return np.where(np.arange(32) < 16, rng.normal(size=(32, 32)), strong[1:] + strong[:-1])


@pytest.mark.parametrize("name", ["hip", "hmt"])  # one tree and several; each further graph is slow
def test_search_grows_on_two_textures_and_stops_on_white_noise(name):
    rng = np.random.default_rng(0)
    images = [make_two_textures(rng) for _ in range(32)]
    model, report = hj.select(GRAPHS[name], images, max_size=2, max_iterations=10)
    assert max(sizes[0] for sizes in model.graph.sizes.values()) == 2
    (cost,) = report.trace.cost[report.trace.chosen]
    assert cost == report.trace.cost.min() < report.trace.cost[0]

    model, report = hj.select(GRAPHS[name], rng.normal(size=(32, 32, 32)), max_iterations=10)
    assert max(map(max, model.graph.sizes.values())) == 1
    assert len(report.trace) > 1


def test_cost_is_the_papers():
    images = np.random.default_rng(0).normal(size=(9, 16, 16))
    model, report = hj.select(hj.Graph(hj.Packet(depth=1)), images)
    expected = -hj.score(model, images).sum() + (4 + 10) / 2 * np.log(9)
    assert hj.mdl_cost(model, images) == pytest.approx(expected)
    assert report.trace.cost[0] == pytest.approx(expected)
