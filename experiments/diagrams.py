"""Draw the manual's diagrams: the default graph, and the package's layers with what each holds."""

from pathlib import Path

from matplotlib.figure import Figure

import hipjax as hj

LAYERS = [
    {"cli, loading": "the command; load, pretrained"},
    {"evaluation": "compare, plots, reports"},
    {"detection": "whole films, FROC", "codec": "compress", "restoration": "denoise, NumPyro"},
    {"classification, hpnn": "region classifiers\nextension point: Rule"},
    {"learning": "EM, MDL, gradient training"},
    {"model": "Graph, Model; batching over the engine over emissions\nextension point: Emission"},
    {"wavelets": "extension points: Transform, Context"},
    {"data": "image files, region sets, film sets, splits", "_utils": "files, threads, numerics"},
]

directory = Path(__file__).parents[1] / "docs/figures"
svg = hj.graphs.hip().to_svg().replace("currentColor", "#222")
(directory / "model.svg").write_text(svg.replace(">", '><rect width="100%" height="100%" fill="white"/>', 1))

figure = Figure((6.4, 5.2))
axis = figure.add_axes(
    (0, 0, 1, 1), xlim=(-0.09, 1.01), ylim=(len(LAYERS) - 0.4, -0.6), frame_on=False, xticks=[], yticks=[]
)
for row, layer in enumerate(LAYERS):
    for column, (name, contents) in enumerate(layer.items()):
        centre, colour = (column + 0.5) / len(layer), "#fdebc8" if "extension" in contents else "#dde8f5"
        axis.barh(row, 1 / len(layer) - 0.01, 0.9, column / len(layer) + 0.005, color=colour)
        axis.text(centre, row - 0.24, name, ha="center", va="center", weight="bold", fontsize=10)
        axis.text(centre, row + 0.16, contents, ha="center", va="center", fontsize=8)
axis.annotate("", (-0.025, len(LAYERS) - 0.6), (-0.025, -0.4), arrowprops={"arrowstyle": "->"})
axis.text(-0.06, (len(LAYERS) - 1) / 2, "imports", rotation=90, ha="center", va="center")
figure.savefig(directory / "package.png", dpi=110)
