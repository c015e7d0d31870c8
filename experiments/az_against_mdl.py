"""Test Az of the likelihood ratio against the pair's MDL cost, as the labels grow (the paper's Figure 7)."""

from common import parse_arguments, read_regions, record_rows, split_halves

import hipjax as hj
from hipjax.evaluation import roc
from hipjax.evaluation.plots import Figure

SIZES = [(1, 1, 1), (2, 2, 1), (4, 4, 2), (8, 8, 4), (16, 8, 4), (48, 8, 8)]

options = parse_arguments(__doc__, sets=["cbis-mass"])
figure, rows = Figure((2 + 4 * len(options.sets), 3.4), layout="constrained"), []
for name, axis in zip(options.sets, figure.subplots(1, len(options.sets), squeeze=False)[0], strict=True):
    train, test = split_halves(read_regions(options.data, name))
    for sizes in SIZES:
        cost, ratio = 0.0, 0.0
        for label, sign in (("mass", 1), ("normal", -1)):
            images = list(train[train.labels == label].images)
            model, _ = hj.fit(hj.graphs.hip(*sizes), images, progress=False)
            cost += hj.mdl_cost(model, images)
            ratio += sign * hj.score(model, test.images, progress=False)
        rows.append(
            {"set": name, "sizes": sizes, "cost": cost, "az": float(roc.compute_auc(test.labels == "mass", ratio))}
        )
        record_rows(rows, options.output / "az-against-mdl.csv")
        axis.plot(cost / 1e6, rows[-1]["az"], "o", label="m, z, c = {}, {}, {}".format(*sizes))
    axis.set(title=name, xlabel="MDL cost of both models (million nats)", ylabel="Test Az")
figure.legend(*axis.get_legend_handles_labels(), loc="outside right center", fontsize=8)
figure.savefig(options.output / "az-against-mdl.png")
