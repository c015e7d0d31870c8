import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hipjax as hj
from hipjax.wavelets.bands import compute_band_shape
from hipjax.wavelets.filters import SAJDA_TAPS, get_filter_bank
from tests import oracles

PACKETS = [
    hj.Packet(depth=3),
    hj.Packet(depth=3, edges="wrap", splits=["LH", "HL", "HH", "LL.LH", "LH.HH"]),
    hj.Packet("haar", 2),
    hj.Packet("db4", 3, splits=["HH"]),
    hj.Packet("coif7", 1),
]


def test_papers_filter_is_orthogonal_and_rounds_to_its_table():
    low, _ = get_filter_bank("sajda")
    np.testing.assert_allclose(low[16:22] / np.sqrt(2), SAJDA_TAPS, atol=6e-7)
    np.testing.assert_allclose(np.correlate(low, low, "full")[31::2], np.eye(16)[0], atol=1e-10)


@pytest.mark.parametrize("packet", PACKETS, ids=str)
def test_transform_equals_pywavelets_and_inverts(packet):
    image = np.random.default_rng(0).normal(size=(24, 200))  # one side for each way of filtering
    expected = oracles.compute_bands(packet, image)
    with jax.enable_x64():
        leaves = [level for level, _ in jax.jit(packet.analyse)(image)]
        np.testing.assert_allclose(jax.jit(packet.synthesise)(leaves), image, atol=1e-8)
    for depth, level in enumerate(leaves, start=1):
        for name, band in zip(packet.leaves(depth), np.asarray(level), strict=True):
            np.testing.assert_allclose(band, expected[name], atol=1e-12)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 11), st.integers(1, 11), st.sampled_from([*PACKETS, hj.Lifting(3)]))
def test_log_determinant_equals_that_of_the_dense_matrix(row_count, column_count, transform):
    shape, size, depths = (row_count, column_count), row_count * column_count, range(1, transform.depth + 1)
    responses = [
        band[:, :height, :width].reshape(size, -1)
        for depth, (leaves, _) in zip(depths, transform.analyse(np.eye(size).reshape(size, *shape)), strict=True)
        for band, (height, width) in zip(
            leaves, (compute_band_shape(x, shape) for x in transform.leaves(depth)), strict=True
        )
    ]
    actual = sum(transform.compute_depth_log_determinant(depth, shape) for depth in depths)
    assert actual == pytest.approx(np.linalg.slogdet(np.hstack(responses))[1], abs=1e-6)


@pytest.mark.parametrize("transform", [PACKETS[0], PACKETS[3], hj.Lifting(2)], ids=str)
def test_odd_sizes_invert_and_a_constant_image_has_no_details(transform):
    image = np.random.default_rng(0).normal(size=(3, 133)).astype(np.float32)
    leaves = [split.leaves for split in transform.analyse(image)]
    np.testing.assert_allclose(jax.jit(lambda: transform.synthesise(leaves, image.shape))(), image, atol=1e-4)
    *finer, coarsest = (split.leaves for split in transform.analyse(np.ones(image.shape)))
    assert max(np.abs(details).max() for details in (*finer, coarsest[1:])) < 1e-4


@pytest.mark.parametrize("kind", [hj.Patch(3), hj.Undecimated()], ids=str)
@pytest.mark.parametrize("edges", ["mirror", "wrap"])
def test_context_rotates_with_the_image(kind, edges):
    packet = hj.Packet(depth=2, edges=edges, splits=["LH", "HL"])
    features = jax.jit(lambda image: kind.compute_level_features(packet, packet.analyse(image)[0][1]))
    image = np.random.default_rng(0).normal(size=(8, 272)).astype(np.float32)
    plain, rotated, names = (
        np.asarray(features(image)),
        np.asarray(features(np.rot90(image))),
        kind.name_features(packet.branches(1)),
    )
    for name, actual in zip(names, rotated, strict=True):
        source, sign = kind.rotate_feature(name)
        np.testing.assert_allclose(actual, sign * np.rot90(plain[names.index(source)]), atol=1e-5)


def test_best_basis_splits_the_band_that_holds_a_tone():
    stripes = np.tile(np.cos(np.pi * 0.68 * np.arange(64)), (64, 1))
    assert "LH" in hj.best_basis([stripes], symmetric=False).splits
    assert {"LH", "HL"} <= set(hj.best_basis([stripes]).splits)


def test_best_basis_leaves_isolated_points_to_the_pyramid():
    points = np.zeros((64, 64))
    points[[9, 30, 51], [40, 13, 27]] = 1
    assert hj.best_basis([points]).splits == ()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"wavelet": "bior2.2"}, "not orthogonal"),
        ({"wavelet": "dmey"}, "not orthogonal"),
        ({"wavelet": "nope"}, "unknown wavelet"),
        ({"wavelet": "db4", "edges": "mirror"}, "not symmetric"),
        ({"splits": ["LH.HH"]}, "only if 'LH'"),
        ({"depth": 1, "splits": ["LH"]}, "can split"),
        ({"splits": ["lh"]}, "can split"),
        ({"depth": 0}, "depth must be"),
    ],
)
def test_bad_packets_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        hj.Packet(**arguments)
