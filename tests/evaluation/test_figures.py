import errno
import io
import os

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import hipjax as hj
from hipjax.evaluation.figures.models import synthesise_patches
from tests.variants import GRAPHS, random_image, random_model

IMAGE = hj.phantoms.phantom("mass", (16, 16))


def test_a_failed_save_keeps_the_previous_figure(tmp_path, monkeypatch):
    figure = hj.plots.panels({"mass": IMAGE})
    figure.savefig(tmp_path / "figure")
    previous = (tmp_path / "figure.png").read_bytes()

    def fail_to_sync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_to_sync)
    with pytest.raises(OSError, match="No space"):
        figure.savefig(tmp_path / "figure.png", dpi=20)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [previous]


def test_a_figure_neither_replaces_nor_exposes_its_source(tmp_path):
    hj.write_image(path := tmp_path / "mass.png", IMAGE)
    path.chmod(0o600)
    figure = hj.plots.panels({"mass": path})
    with pytest.raises(FileExistsError, match="is also an input"):
        figure.savefig(path)
    figure.savefig(tmp_path / "figure.svg")
    assert (tmp_path / "figure.svg").stat().st_mode & 0o077 == 0


def test_names_are_drawn_literally():
    names = ["$\\invalid$", "_underscore", "m\udcfcller"]
    curves = hj.plots.plot_training_curves(dict.fromkeys(names, np.arange(3.0)))
    for figure in (curves, hj.plots.panels(dict.fromkeys(names, IMAGE), names[0])):
        figure.savefig(io.BytesIO())
    assert [text.get_text() for text in curves.axes[0].get_legend().get_texts()] == [*names[:2], "m\\udcfcller"]


def test_a_gallery_reads_a_series_by_position_and_shows_colour():
    colour = np.dstack([IMAGE, IMAGE // 2, IMAGE // 4])
    figure = hj.plots.gallery({"row": pd.Series([colour, IMAGE], index=[1, 0])})
    first, second = (axis.images[0].get_array() for axis in figure.axes)
    np.testing.assert_allclose(first, (colour - colour.min()) / np.ptp(colour))
    np.testing.assert_array_equal(second, IMAGE)


def test_extreme_sizes_are_drawn_or_refused_quickly():
    hj.plots.marks(np.zeros((1, 200_000), np.uint8), pd.DataFrame()).savefig(buffer := io.BytesIO(), dpi=100)
    assert Image.open(buffer).size == (800, 50)
    with pytest.raises(ValueError, match="1024 panels"):
        hj.plots.gallery({"row": [IMAGE] * 5000})


@pytest.mark.parametrize("channels", [1, 3])
def test_a_patch_transforms_back_to_its_coefficients(channels):
    graph = hj.graphs.hmt(transform=hj.Packet("haar", depth=2, splits=["HL"]), channels=channels)
    layer = next(layer for layer in graph.layers if layer.level == 1 and layer.tree is graph.trees[1])
    coefficients = np.arange(1.0, len(layer.bands) + 1)
    patch = synthesise_patches(graph, layer, coefficients)
    assert patch.shape == (8, 8, channels)
    leaves = np.ravel(graph.transform.analyse(np.moveaxis(patch[2:6, 2:6], -1, 0))[1].leaves)
    np.testing.assert_allclose(leaves[list(layer.band_indices)], coefficients, atol=1e-4)
    assert (patch**2).sum() == pytest.approx((coefficients**2).sum())


def test_model_figures_show_the_models_values():
    model = random_model(GRAPHS["hip"])
    figures = (
        hj.plots.plot_tables(model, [0]),
        hj.plots.plot_components(model),
        hj.plots.labels(model, random_image((8, 8))),
    )
    tables, components, labels = (figure.axes for figure in figures)
    np.testing.assert_allclose(tables[1].images[0].get_array(), model.get_table("z").mean("child").values.reshape(4, 2))
    weights = model.get_components().weight.values
    assert components[0].get_title() == f"m={weights.argmax()}\n{weights.max():.0%}"
    np.testing.assert_array_equal(
        labels[4].images[0].get_array(), model.posterior(random_image((8, 8)))[0]["z"].argmax(-1)
    )
    assert [axis.get_ylabel() for axis in labels[9:]] == ["value of c", "value of z", "value of m"]
    for figure in figures:
        figure.savefig(io.BytesIO(), dpi=20)
