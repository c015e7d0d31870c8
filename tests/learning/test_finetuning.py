import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import hipjax as hj
from hipjax.learning.minibatches import MinibatchSampler
from tests.variants import SMALL, random_image, random_model

pytestmark = pytest.mark.xdist_group("finetuning")

HAAR = hj.Packet("haar", depth=1)
GAUSSIAN = random_model(hj.Graph(HAAR, None))
MIXTURE = random_model(hj.graphs.single_label(2, transform=HAAR, context=None))
IMAGES = list(random_image((4, 16, 16)))
ADAM = optax.adam(0.05)


def compute_loss(model, image):
    return -model.log_prob(image) / image.size


def test_lbfgs_reaches_the_closed_form_maximum():
    tuned, report = hj.finetune_model(GAUSSIAN, IMAGES, optax.lbfgs(), steps=30, loss=compute_loss)
    blocks = np.reshape(IMAGES, (4, 8, 2, 8, 2)).swapaxes(2, 3).reshape(-1, 4)
    expected = stats.multivariate_normal(blocks.mean(0), np.cov(blocks.T, bias=True)).logpdf(blocks).sum()
    assert hj.score(tuned, IMAGES).sum() == pytest.approx(expected, abs=0.02)
    assert report.loss[0] == pytest.approx(-hj.score(GAUSSIAN, IMAGES).sum() / np.size(IMAGES), rel=1e-5)


def test_training_is_seeded_and_keeps_a_normalised_density(tmp_path):
    first, second, third = (hj.finetune_model(MIXTURE, IMAGES, ADAM, steps=60, seed=seed)[0] for seed in (0, 0, 1))
    first.save(tmp_path / "tuned.hip")
    scores = [hj.score(model, IMAGES).sum() for model in (hj.load(tmp_path / "tuned.hip"), second, third, MIXTURE)]
    assert scores[0] == scores[1] != scores[2] > scores[3]
    assert first.units == MIXTURE.units
    np.testing.assert_allclose(np.exp(first.parameters[0].log_tables["a"]).sum(-1), 1, rtol=1e-6)
    proposal = stats.multivariate_normal(np.full(4, 100), 30)
    points = proposal.rvs(20000, random_state=0)
    weights = np.exp(jax.vmap(first.log_prob)(points.reshape(-1, 2, 2)) - proposal.logpdf(points))
    assert weights.mean() == pytest.approx(1, abs=0.03)


def test_blank_images_do_not_collapse_a_variance():
    _, report = hj.finetune_model(MIXTURE, [np.full((16, 16), 100)] * 4, optax.adam(3.0), steps=600)
    assert report.loss.min() > np.log(float(MIXTURE.units.step))  # the dither's entropy


def test_custom_loss_with_targets_changes_only_trainable_parameters():
    def compute_label_loss(model, image, target):
        return -jnp.log(model.posterior(image)[0]["a"][..., target].mean())

    options = {"loss": compute_label_loss, "targets": [1, 1, 1, 1], "trainable": "*/log_tables/*", "steps": 40}
    tuned, _ = hj.finetune_model(MIXTURE, IMAGES, optax.adamw(0.5), **options)
    assert np.exp(tuned.parameters[0].log_tables["a"]).ravel()[1] > 0.99
    jax.tree.map(np.testing.assert_array_equal, tuned.parameters[0].emission, MIXTURE.parameters[0].emission)


def test_images_of_different_sizes_count_by_area():
    images = [np.full((4, 4), 90.0), np.full((24, 8), 103.0)]
    optimiser = optax.sgd(optax.cosine_decay_schedule(0.3, 600))
    tuned, _ = hj.finetune_model(GAUSSIAN, images, optimiser, steps=600, trainable="*/mean", crop_size=4)
    mean_pixel = 100 + 2 * tuned.parameters[0].emission.mean[0, GAUSSIAN.graph.layers[0].bands.index("LL")]
    assert mean_pixel == pytest.approx(102, abs=0.4)


def test_many_sizes_give_few_aligned_crop_shapes():
    images = [random_image((side, side + 3)) for side in range(5, 60)]
    sampler, rng = MinibatchSampler(random_model(hj.Graph(SMALL)), images, 24, True), np.random.default_rng(0)
    batches = [sampler.draw(3, rng) for _ in range(300)]
    assert len({crop.shape for batch in batches for crop in batch.crops}) <= 7
    for index, crop, (top, left) in (item for batch in batches for item in zip(*batch, strict=True)):
        assert top % 4 == left % 4 == 0
        np.testing.assert_array_equal(crop, images[index][top : top + len(crop), left : left + crop.shape[1]])


@pytest.mark.parametrize("graph", [hj.graphs.single_label(4, transform=SMALL), hj.graphs.hmt(transform=HAAR)])
def test_replaced_parameters_stay_tied(graph):
    model, _ = hj.fit(graph.replace(rotations="all"), IMAGES, max_iterations=1, warn=False)
    values, rng, image = hj.get_parameters(model, "0/*"), np.random.default_rng(0), IMAGES[0]
    perturbed = {name: np.asarray(x) + rng.normal(0, 0.2, x.shape) for name, x in values.items()}
    unchanged, changed = (jax.jit(hj.replace_parameters)(model, x) for x in (values, perturbed))
    original, same, different = (hj.score(x, [image, np.rot90(image)]) for x in (model, unchanged, changed))
    np.testing.assert_allclose(same, original, rtol=1e-5)
    assert abs(different[0] - original[0]) > 0.1
    assert different[0] == pytest.approx(different[1], rel=1e-5)


def test_custom_emission_is_trained():
    @dataclasses.dataclass(frozen=True)
    class FinetunedLaplace(hj.Emission):
        def initialise_parameters(self, shape, summary, rng):
            return {"log_width": np.zeros(shape.band_count)}

        def compute_log_evidence(self, parameters, g, f):
            return jax.scipy.stats.laplace.logpdf(g, 0, jnp.exp(parameters["log_width"])).sum()

        def sample(self, parameters, key, f, scale, component):
            return jnp.exp(parameters["log_width"]) * jax.random.laplace(key, parameters["log_width"].shape)

    layer = GAUSSIAN.parameters[0]._replace(emission={"log_width": jnp.zeros(4)})
    model = hj.Model(hj.Graph(HAAR, None, emission=FinetunedLaplace()), (layer,), GAUSSIAN.units)
    tuned, _ = hj.finetune_model(model, IMAGES, ADAM, steps=100)
    expected = np.log(np.sqrt(2 / np.pi))  # the mean absolute value of a standard Gaussian
    np.testing.assert_allclose(hj.get_parameters(tuned)["0/emission/log_width"], expected, atol=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trainable": "mean"}, "matches no parameter; the names are 0/emission/whitening"),
        ({"trainable": []}, "trainable is empty"),
        ({"steps": 0}, "steps must be"),
        ({"crop_size": 0}, "crop_size must be"),
        ({"targets": [0] * 4}, "targets needs a custom loss"),
        ({"loss": compute_loss, "targets": [0]}, "one entry for each of 4 images"),
        ({"loss": lambda model, image: image}, "must return a scalar"),
        ({"loss": lambda model, image: jnp.sqrt(-image.sum())}, "not finite at step 0"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        hj.finetune_model(GAUSSIAN, IMAGES, ADAM, **options)
