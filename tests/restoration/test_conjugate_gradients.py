import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse import linalg

from hipjax.restoration.conjugate_gradients import maximise_quadratic


@pytest.mark.parametrize("max_iterations", [1, 3, 50])
def test_iterates_equal_those_of_scipy(max_iterations):
    rng = np.random.default_rng(0)
    factor, (linear, start) = rng.normal(size=(8, 16)), rng.normal(size=(2, 8))
    hessian = factor @ factor.T
    expected = linalg.cg(hessian, linear, start, maxiter=max_iterations)[0] - start
    change = maximise_quadratic(lambda x, c: c * linear - (hessian * x).sum(1), jnp.asarray(start), max_iterations)
    np.testing.assert_allclose(change, expected, atol=1e-3)


def test_start_at_the_maximum_is_unchanged():
    np.testing.assert_array_equal(maximise_quadratic(lambda x, c: c * 2.0 - 2 * x, jnp.ones(3), 5), 0)
