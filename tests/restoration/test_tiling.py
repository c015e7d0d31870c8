import tracemalloc

import numpy as np
import pytest

from hipjax.restoration.shifts import compute_offsets
from hipjax.restoration.tiling import blend_tiles


@pytest.mark.parametrize("length", [769, 1411, 5400])
@pytest.mark.parametrize("alignment", [1, 3, 32])
def test_tile_weights_sum_to_one(length, alignment):
    image = np.random.default_rng(0).random((2 * alignment, length // alignment * alignment))
    np.testing.assert_allclose(blend_tiles(image.__getitem__, image.shape, False, alignment), image, rtol=1e-6)


def test_memory_is_linear_in_length():
    signal = np.ones((1, 300_000))
    tracemalloc.start()
    try:
        blend_tiles(signal.__getitem__, signal.shape, False)
        assert tracemalloc.get_traced_memory()[1] < 10 * signal.nbytes
    finally:
        tracemalloc.stop()


def test_shifts_cover_phases_evenly():
    assert len({tuple(offset) for offset in compute_offsets(16, 32) % 4}) == 16
    assert len({tuple(offset) for offset in compute_offsets(4, 32) % 2}) == 4
