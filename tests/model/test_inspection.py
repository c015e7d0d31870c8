"""Labelled parameters agree with the model's own samples and densities."""

import dataclasses
import re
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
from scipy import stats

import hipjax as hj
from tests.variants import GRAPHS, random_model

HAAR = hj.Packet("haar", depth=1)
MIXTURE = hj.Graph(HAAR, labels=[hj.Label("m", 3), hj.Label("z", 2)], emission=hj.Gaussian("m", "z"))


@pytest.fixture(scope="module")
def sampled():
    """A model with edges within and between nodes, and the labels of a sample that lies almost all in zone 1."""
    model = random_model(GRAPHS["novel"])
    return model, jax.device_get(model.sample(jax.random.key(0), (512, 512), return_labels=True)[1])


@pytest.mark.parametrize("level", [0, 1])
def test_weights_are_the_frequencies_of_sampled_labels(sampled, level):
    model, labels = sampled
    components = model.get_components(level).sel(zone=1)
    for name, weights in {"m": components.weight, "z": components.scale_weight}.items():
        np.testing.assert_allclose(
            weights, np.bincount(labels[level][name].ravel()) / labels[level][name].size, atol=0.012
        )


def test_table_axes_name_what_the_sampler_conditions_on(sampled):
    model, (children, parents) = sampled
    table = model.get_table("m")
    assert table.dims == ("child", "parent_c", "parent_z", "m")
    for child, c, z in np.ndindex(4, 2, 2):
        values = children["m"][child // 2 :: 2, child % 2 :: 2][(parents["c"] == c) & (parents["z"] == z)]
        expected = table.sel(child=child, parent_c=c, parent_z=z, m=1).item()
        assert stats.binomtest(int(values.sum()), len(values), expected).pvalue > 1e-4
    assert model.get_table("z").dims == ("m", "c", "parent_z", "z")
    assert model.get_table("c", -1).dims == ("zone", "parent_c", "c")


def test_components_in_image_units_reproduce_the_log_density():
    model, image = random_model(MIXTURE).rescaled(3.0, 7.0), np.array([[300.0, 310.0], [295.0, 318.0]])
    components = model.get_components()
    bands = np.ravel(HAAR.analyse(image - components.offset)[0].leaves)
    expected = 0
    for m, z in np.ndindex(3, 2):
        part = components.sel(component=m, scale=z)
        factor = part.scale_factor.item()
        gaussian = stats.multivariate_normal(factor * part["mean"].values, factor**2 * part.covariance.values)
        np.testing.assert_allclose(part.standard_deviation**2, np.diag(gaussian.cov))
        expected += part.weight.item() * part.scale_weight.item() * gaussian.pdf(bands)
    assert float(model.log_prob(image)) == pytest.approx(np.log(expected), rel=1e-5)


@dataclasses.dataclass(frozen=True)
class OpaqueGaussian(hj.Gaussian):
    get_gaussian_form = hj.Emission.get_gaussian_form

    def sample(self, parameters, key, f, scale, component):
        return hj.Gaussian(self.component).sample(parameters, key, f, scale, component)


def test_moments_of_another_emission_are_estimated_from_its_samples():
    model = random_model(hj.Graph(HAAR, labels=[hj.Label("m", 2)], emission=hj.Gaussian("m")))
    graph = hj.Graph(HAAR, labels=[hj.Label("m", 2)], emission=OpaqueGaussian("m"))
    actual, expected = dataclasses.replace(model, graph=graph).get_components(), model.get_components()
    assert "regression" not in actual
    np.testing.assert_allclose(actual["mean"], expected["mean"], atol=0.06 * expected.standard_deviation.max().item())
    np.testing.assert_allclose(actual.covariance, expected.covariance, atol=0.06 * expected.covariance.max().item())


@pytest.mark.parametrize("name", GRAPHS)
def test_every_graph_has_normalised_tables_and_a_summary(name):
    graph = GRAPHS[name]
    model = random_model(graph)
    shifted = [x._replace(log_tables=jax.tree.map(lambda table: table + 3, x.log_tables)) for x in model.parameters]
    model = dataclasses.replace(model, parameters=tuple(shifted))
    for label in graph.sizes:
        np.testing.assert_allclose(model.get_table(label).sum(label), 1)
    np.testing.assert_allclose(model.get_components().weight.sum("component"), 1)
    levels = model.summarise_levels()
    assert (levels.parameters.sum(), levels.share.sum()) == (model.parameter_count(), 1)

    page = ElementTree.fromstring(model._repr_html_())
    assert f"{model.parameter_count():,} parameters" in "".join(page.itertext())
    edge_count = sum(len(x.given) for tree in graph.trees for x in tree.labels)
    edge_count += sum(len(tree.emission.label_names) for tree in graph.trees) + bool(graph.context)
    assert len(page.findall(".//{*}polygon")) == edge_count


def test_a_label_may_have_the_name_of_an_axis():
    labels = [hj.Label("child", 2, [hj.parent("child"), "parent_child"]), hj.Label("parent_child", 2)]
    model = random_model(hj.Graph(hj.Packet(depth=2), labels=labels, emission=hj.Gaussian("child")))
    assert model.get_table("child").dims == ("child_", "parent_child_", "parent_child", "child")


def test_a_parts_text_is_escaped():
    class Marked(hj.Gaussian):
        def __str__(self):
            return "<script>"

    page = hj.Graph(HAAR, emission=Marked())._repr_html_()
    assert (page.count("<script>"), page.count("&lt;script&gt;")) == (0, 2)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("get_table", ["q"], "no label 'q'; its labels are ['lh', 'hl', 'hh']"),
        ("get_table", ["lh", 2], "level must be an integer from 0 to 1"),
        ("get_components", [0, 4], "tree must be an integer from 0 to 3"),
        ("get_components", [0, 3], "no bands at level 0"),
    ],
)
def test_invalid_arguments_are_named(method, arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        getattr(random_model(GRAPHS["hmt"]), method)(*arguments)
