"""What each addition to HIP is worth, with and without the label tree, in held-out bits per pixel.

To keep it short, it trains on at most six megapixels: EM for 15 iterations, and the networks for 500 steps or so.
"""

import dataclasses

import numpy as np
from common import parse_arguments, read_training_and_test

import hipjax as hj
from hipjax import graphs


def replace_tree(graph, **changes):
    return graph.replace(trees=[dataclasses.replace(graph.trees[0], **changes)])


def remove_tree(graph):
    """The same mixture at each node, with no label that depends on the parent's."""
    labels = [hj.Label("m", 16), hj.Label("z", 8, ["m"])] if "m" in graph.sizes else [hj.Label("z", 1)]
    return replace_tree(graph, labels=labels)


PYRAMID = graphs.hip(transform=hj.Packet())
VARIANTS = {
    "HIP": graphs.hip(),
    "HIP with StudentT": replace_tree(graphs.hip(), emission=hj.StudentT("m", "z")),
    "HIP on the pyramid": PYRAMID,
    "HIP on the pyramid, four passes": PYRAMID.replace(context=hj.Patch(3, passes=4)),
    "Network, one pass": graphs.for_density(context=hj.Network(passes=1)),
    "Network, four passes": graphs.for_density(),
}
GRAPHS = {"HMT": graphs.hmt()} | VARIANTS | {f"{name}, no tree": remove_tree(x) for name, x in VARIANTS.items()}

options = parse_arguments(__doc__, sets=["berkeley", "ddsm-12bit"])
for name in options.sets:
    training, test = read_training_and_test(options.data, name)
    training = training[:: int(np.ceil(sum(image.size for image in training) / 6e6))]
    models = {key: hj.HIPDensity(x, max_iterations=3 if x.trains_in_minibatches else 15) for key, x in GRAPHS.items()}
    result = hj.compare(models, training, test=test, resume=options.output / f"ablation-{name}" / "trials")
    result.save(options.output / f"ablation-{name}")
    differences = result.differences
    print(
        result.summary.to_string(),
        differences[differences.against == differences.model + ", no tree"].to_string(),
        sep="\n",
    )
