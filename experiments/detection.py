"""Az over each set's ten fixed splits (the paper's Table 1), with the worst mistakes (its Figure 9).

Finished trials are cached, so runs with different `--models` can share the work.
"""

import joblib
import numpy as np
from common import parse_arguments, read_regions
from peers import dinov2_probe
from sklearn.base import BaseEstimator, ClassifierMixin

import hipjax as hj
from hipjax import graphs
from hipjax.classification.rules.networks import NetworkRule
from hipjax.evaluation.tasks.classification import plot_worst_errors


class UncalibratedRatio(ClassifierMixin, BaseEstimator):
    """The `decision_function` of `HIPClassifier(rule="likelihood_ratio")`, without the fits that calibrate it."""

    def __init__(self, graph):
        self.graph = graph

    def fit(self, images, labels):
        self.classes_ = np.unique(labels)
        self.models_ = [hj.fit(self.graph, images[labels == name])[0] for name in self.classes_]
        return self

    def decision_function(self, images):
        return hj.score(self.models_[1], images) - hj.score(self.models_[0], images)


def memoise_fit(fit):
    """A hybrid's networks are exactly those of `HPNNClassifier` on the same split, so train them only once."""
    results = {}

    def fit_once(rule, data):
        design = rule.make_design(len(data.regions), min(data.regions.view.window), None)
        key = joblib.hash([design, data.regions[0], data.cases, data.seed, data.initial_parameters is None])
        if key not in results:
            results[key] = fit(rule, data)
        return results[key]

    return fit_once


MODELS = {
    "hip": hj.HIPClassifier(),
    "hmt": hj.HIPClassifier(graphs.hmt()),
    "one-label": hj.HIPClassifier(graphs.for_detection(1, 1, 1)),
    "hip-ratio": UncalibratedRatio(graphs.hip()),
    "hmt-ratio": UncalibratedRatio(graphs.hmt()),
    "hpnn": hj.HPNNClassifier(),
    "hpnn-paper": hj.HPNNClassifier(paper=True),
    "hpnn-combined": hj.HPNNClassifier("combined"),
    "hpnn-calc": hj.HPNNClassifier("coarse_to_fine"),
    "hybrid": hj.HybridClassifier(),
    "hybrid-calc": hj.HybridClassifier(direction="coarse_to_fine"),
}

if __name__ == "__main__":
    options = parse_arguments(__doc__, sets=["cbis-mass", "mias-mass"], models=list(MODELS)[:5], splits=10, train="")
    NetworkRule.fit = memoise_fit(NetworkRule.fit)
    MODELS["dinov2"] = dinov2_probe(options.output / "dinov2-features.npz")
    if "hybrid-from-cbis" in options.models:
        start = options.output / "hybrid-cbis.hip"
        if not start.exists():
            source = read_regions(options.data, "cbis-mass")
            hj.HybridClassifier().fit(source.images, source.labels, groups=source.groups).save(start)
        MODELS["hybrid-from-cbis"] = hj.HybridClassifier(init=start)
    for name in options.sets:
        data, directory = (
            read_regions(options.data, name),
            options.output / f"{options.train}{'-to-' * bool(options.train)}{name}",
        )
        result = hj.compare(
            {model: MODELS[model] for model in options.models},
            read_regions(options.data, options.train) if options.train else data,
            test=data if options.train else None,
            splits=options.splits,
            resume=directory / "trials",
        )
        result.save(directory)
        plot_worst_errors(result, options.models[0]).savefig(directory / "mistakes.png")
        print(directory.name, result, sep="\n", flush=True)
