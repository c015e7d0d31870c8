"""The paper's classifier on the first split of `cbis-mass`, with each density and with discriminative fine-tuning.

Fine-tuning starts from the normal class's density, and trains a copy of it so that the ratio separates the classes.
"""

import dataclasses

import jax
import numpy as np
import optax
from common import parse_arguments, read_regions, split_halves
from sklearn.metrics import roc_auc_score

import hipjax as hj

TEMPERATURE = 100.0  # nats of the ratio per unit of log-odds


def compute_logistic_loss(model, image, target):
    sign, reference = target
    return jax.nn.softplus(-sign * (model.log_prob(image) - reference) / TEMPERATURE)


def report_az(title, ratios, data):
    is_mass, (_, patients), rng = (
        data.labels == "mass",
        np.unique(data.groups, return_inverse=True),
        np.random.default_rng(0),
    )
    draws = rng.multinomial(patients.max() + 1, np.full(patients.max() + 1, 1 / (patients.max() + 1)), 500)
    low, high = np.percentile([roc_auc_score(is_mass, ratios, sample_weight=x[patients]) for x in draws], [2.5, 97.5])
    print(f"{title}: Az {roc_auc_score(is_mass, ratios):.3f} ({low:.3f} to {high:.3f})", flush=True)


options = parse_arguments(__doc__, steps=200)
training, test = split_halves(read_regions(options.data, "cbis-mass"))
training_images, test_images, is_mass = np.array(list(training.images)), list(test.images), training.labels == "mass"
hip = hj.graphs.hip()
student = hip.replace(trees=[dataclasses.replace(hip.trees[0], emission=hj.StudentT("m", "z"))])
for name, graph, fit_options, rate in [
    ("hip", hip, {"max_iterations": 2, "minibatch": 64}, 1e-3),
    ("hip with StudentT", student, {"max_iterations": 2, "minibatch": 64}, None),
    ("for_density", hj.graphs.for_density(), {"max_iterations": 2}, 3e-4),
]:
    mass, normal = (hj.fit(graph, training_images[x], warn=False, **fit_options)[0] for x in (is_mass, ~is_mass))
    normal_scores = hj.score(normal, test_images)
    report_az(name, hj.score(mass, test_images) - normal_scores, test)
    if rate:
        targets = np.c_[2 * is_mass - 1, hj.score(normal, training_images)].astype(np.float32)
        optimiser = optax.adam(optax.cosine_decay_schedule(rate, options.steps))
        tuned, _ = hj.finetune_model(
            normal, training_images, optimiser, steps=options.steps, loss=compute_logistic_loss, targets=targets
        )
        report_az(f"{name}, fine-tuned", hj.score(tuned, test_images) - normal_scores, test)
