"""`inpaint`, `upsample` and `restore` with a mixture prior."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy import ndimage

import hipjax as hj
from hipjax.restoration import solver
from tests.restoration.films import FILM, IS_TISSUE, NOISE, TISSUE, compute_rms, fit_tissue_model
from tests.variants import GRAPHS, random_model

pytestmark = pytest.mark.xdist_group("restoration")

MISSING = NOISE > 0
MISSING[20:32, 8:20] = True


def identity(image):
    return image


def compute_block_means(images):
    return images.reshape(*images.shape[:-2], 30, 2, 26, 2).mean((-3, -1))


def test_inpaint_ignores_values_under_mask():
    model = fit_tissue_model()
    expected = hj.inpaint(model, np.where(MISSING, np.nan, TISSUE), MISSING, shifts=2)
    np.testing.assert_array_equal(hj.inpaint(model, np.where(MISSING, 1e30, TISSUE), MISSING, shifts=2), expected)
    masked = np.ma.masked_invalid(np.where(NOISE > 0, np.inf, TISSUE))
    np.testing.assert_array_equal(hj.inpaint(model, masked, MISSING & (NOISE <= 0), shifts=2), expected)
    np.testing.assert_array_equal(expected[~MISSING], TISSUE[~MISSING])
    assert compute_rms(expected - TISSUE) < 0.5 * compute_rms(np.where(MISSING, TISSUE.mean() - TISSUE, 0))


def test_inpaint_keeps_background_constant_and_respects_saturation():
    missing = NOISE > 0.5
    missing[38:56, 36:49] = True
    filled = hj.inpaint(fit_tissue_model(), FILM, missing, shifts=2)
    assert not filled[37:, 35:].any()
    assert (filled.min(), filled.max()) == (0, 4095)


def test_upsample_keeps_background_constant_and_respects_saturation():
    film = np.roll(FILM, 1, (0, 1))
    large = hj.upsample(fit_tissue_model(), compute_block_means(film), shifts=2)
    np.testing.assert_allclose(compute_block_means(large), compute_block_means(film), atol=1e-6)
    assert not large[38:, 32:].any()
    np.testing.assert_allclose([large.min(), large.max()], [0, 4095], atol=1e-6)


def test_restore_preserves_unfamiliar_edges():
    restored = hj.restore(fit_tissue_model(), FILM + 30 * NOISE, identity, 30, shifts=2)
    assert compute_rms(restored - FILM) < 30
    assert compute_rms((restored - FILM)[IS_TISSUE]) < 30


def test_solver_objective_never_decreases():
    model, start = random_model(GRAPHS["novel"]), np.random.default_rng(0).normal(0, 1.5, (8, 8)).astype(np.float32)
    observation = solver.Observation(Partial(lambda x: x[::2] + x[1::2]), start[:4], np.float32(4), Partial(identity))
    image, objectives = start, []
    for _ in range(12):
        image, objective = jax.jit(solver.take_step)(
            model, observation, image, solver.Placement(None, np.full(2, 3.5)), 0.1, 2
        )
        objectives.append(objective)
    assert np.diff(objectives).min() > -1e-3
    assert objectives[-1] > objectives[0] + 10


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (lambda x: x + 0.01, "affine"),
        (jnp.abs, "must be linear"),
        (lambda x: jnp.minimum(x, 65535), "must be linear"),
        (lambda x: x + 1e-7 * x**2, "must be linear"),
        (jnp.round, "must be linear"),
        (jnp.sort, "must be linear"),
        (jnp.sqrt, "must be linear"),
        (jax.lax.stop_gradient, "derivative"),
        (jnp.fft.fft2, "observed is real"),
        (jnp.transpose, "returns shape"),
    ],
)
def test_invalid_operator_is_rejected(operator, message):
    with pytest.raises(ValueError, match=message):
        hj.restore(fit_tissue_model(), TISSUE, operator, 5)


def test_untraceable_operator_is_rejected():
    with pytest.raises(TypeError, match="traceable by JAX"):
        hj.restore(fit_tissue_model(), TISSUE, lambda x: ndimage.gaussian_filter(x, 1), 5)


@pytest.mark.parametrize(
    ("function", "arguments", "options", "message"),
    [
        (hj.inpaint, (TISSUE, MISSING[1:]), {}, "the mask has shape"),
        (hj.inpaint, (TISSUE, np.ones(TISSUE.shape)), {}, "every pixel is missing"),
        (hj.inpaint, (TISSUE / 4095, MISSING), {}, "from 0 to 1"),
        (hj.inpaint, (TISSUE + 1j, MISSING), {}, "complex"),
        (hj.inpaint, (TISSUE, MISSING), {"samples": 10**9}, "exceed the limit"),
        (hj.upsample, (TISSUE, 1.5), {}, "factor must be"),
        (hj.upsample, (TISSUE,), {"shifts": 0}, "shifts must be"),
        (hj.upsample, (TISSUE,), {"kernel": np.ones((500, 3))}, "over the limit"),
        (hj.upsample, (np.tile(TISSUE, (6, 6)), 32), {}, "over the limit"),
        (hj.restore, (TISSUE + 100j, identity, 5), {}, "observed is complex"),
        (hj.restore, (np.ma.masked_array(TISSUE + 1j, MISSING), identity, 5), {}, "masked"),
        (hj.restore, (TISSUE, identity, 0), {}, "sigma must be positive"),
        (hj.restore, (TISSUE[0], identity, 5), {}, "pass start="),
        (hj.restore, (np.ones((1, 2**22), np.uint16), identity, 5), {}, "limit"),
    ],
)
def test_invalid_arguments_are_rejected(function, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        function(fit_tissue_model(), *arguments, **options)
