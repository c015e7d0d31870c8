import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import hipjax as hj
from hipjax.codec import stream
from tests.variants import GRAPHS, random_model

TISSUE = hj.phantoms.phantom("mass", (150, 131))
BLOB = hj.compress(TISSUE[:40, :48])
seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def compute_errors(image, **options):
    decoded = hj.decompress(hj.compress(image, **options))
    assert (decoded.dtype, decoded.shape) == (image.dtype, image.shape)
    return decoded.astype(float) - image


@seeded
@given(
    arrays.arrays(
        st.sampled_from(["u1", "i1", "<u2", ">u2", "<i2", "?"]),
        arrays.array_shapes(min_dims=2, max_dims=2, max_side=70),
    ),
    st.sampled_from([0, 0, 1, 3, 40000]),
)
def test_round_trip_respects_max_error(image, bound):
    assert np.abs(compute_errors(image, max_error=bound)).max() <= bound


@pytest.mark.parametrize(
    "image",
    [
        TISSUE[:1, :1],
        np.resize(TISSUE, (1, 3001)),
        np.resize(TISSUE, (3001, 2)),
        TISSUE.T[::-1],
        TISSUE.astype(np.int64) - 2**40,
        (TISSUE.astype(np.int32) * 16 - 32768).astype(np.int16),
        np.indices((65, 67)).sum(0).astype(np.uint16) % 2 * 65535,
        np.random.default_rng(0).integers(2**16, size=(90, 90), dtype=np.uint16),
        np.pad(TISSUE, (0, 300), "reflect"),
    ],
    ids=["pixel", "row", "columns", "strided", "wide type", "signed", "chequered", "noise", "several tiles"],
)
def test_lossless_is_the_default(image):
    assert not compute_errors(image).any()
    assert len(hj.compress(image)) <= image.nbytes + 48


def test_tissue_size_matches_entropy_rate():
    """The phantom is Gaussian, so its entropy rate follows from its spectrum."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(352)] * 2))
    power = (frequency**2 + 48**-2.0) ** -1.5
    entropy = np.log2(2 * np.pi * np.e * (120**2 * power / power.mean() + 8**2)).mean() / 2
    assert 8 * len(hj.compress(hj.phantoms.phantom("normal", (256, 256)))) / 256**2 == pytest.approx(entropy, rel=0.02)


def test_margins_and_unused_levels_add_little():
    stretched = (TISSUE * 21.845).astype(np.uint16)
    assert len(hj.compress(np.pad(TISSUE, 400))) < len(hj.compress(TISSUE)) + 24
    assert len(hj.compress(stretched)) < 1.03 * len(hj.compress(TISSUE))
    for bound in (2, 50):
        assert np.abs(compute_errors(stretched, max_error=bound)).max() <= bound
    assert len(hj.compress(stretched, max_error=50)) < 0.75 * len(hj.compress(stretched))


def test_constant_interior_adds_little():
    images = [np.hstack([TISSUE, np.zeros((150, gap), np.uint16), TISSUE]) for gap in (256, 4096)]
    assert len(hj.compress(images[1])) < 1.02 * len(hj.compress(images[0]))


@pytest.mark.parametrize("white", [False, True])
def test_clipped_noise_size_matches_entropy(white):
    image = np.maximum(np.random.default_rng(0).normal(-12, 12, (384, 384)), 0).astype(np.uint16)
    frequencies = np.unique(image, return_counts=True)[1] / image.size
    image = 4095 - image if white else image
    assert not compute_errors(image).any()
    assert 8 * len(hj.compress(image)) / image.size < 1.1 * -(frequencies @ np.log2(frequencies))


@pytest.mark.parametrize("rms", [0.6, 4.0, 25.0])
def test_rms_is_met_closely(rms):
    assert 0.97 * rms < np.sqrt(np.mean(compute_errors(TISSUE, rms=rms) ** 2)) <= rms


@pytest.mark.parametrize("blank", [slice(0), slice(16, 20)], ids=["representative", "constant sample"])
def test_rms_search_starts_from_subsampled_rows(blank, monkeypatch):
    monkeypatch.setattr("hipjax.codec.encoder._MIN_SUBSAMPLED_PIXEL_COUNT", 2000)
    monkeypatch.setattr("hipjax.codec.encoder._STRIP_ROW_COUNT", 4)
    image = TISSUE[:47].copy()
    image[blank] = image.min()
    assert 0.97 * 6 < np.sqrt(np.mean(compute_errors(image, rms=6) ** 2)) <= 6


@pytest.mark.parametrize("rms", [2, 10, 30])
def test_rms_search_starts_near_its_target(rms, monkeypatch):
    monkeypatch.setattr("hipjax.codec.encoder._MAX_SEARCH_STEPS", 1)
    monkeypatch.setattr("hipjax.codec.encoder._AIM_RMS_RATIO", 0.85)  # so that the only trial meets the bound
    assert 0.75 * rms < np.sqrt(np.mean(compute_errors(TISSUE, rms=rms) ** 2)) < 0.95 * rms


def test_rms_at_the_extremes():
    assert not compute_errors(TISSUE[:40, :40], rms=1e-6).any()
    assert len(hj.compress(TISSUE, rms=1e9)) < 200


@pytest.mark.parametrize("name", GRAPHS)
def test_round_trip_with_every_graph(name):
    graph = GRAPHS[name]
    for model in map(random_model, [graph, hj.graphs.for_codec(graph, depth=2)]):
        blob = hj.compress(TISSUE[:61, :50], model)
        assert len(blob) < 61 * 50 * 1.2
        np.testing.assert_array_equal(hj.decompress(blob, model), TISSUE[:61, :50])
    with pytest.raises(ValueError, match="another model"):
        hj.decompress(blob, random_model(model.graph, seed=1))
    with pytest.raises(ValueError, match="a model of your own"):
        hj.decompress(blob)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (TISSUE.astype(float), {}, "floats"),
        (TISSUE.astype(int) ** 2, {}, "more than 16 bits"),
        (np.zeros((1, 3_000_000), np.uint8), {}, "too thin"),
        (TISSUE, {"max_error": 1.5}, "must be an integer"),
        (TISSUE, {"max_error": -1}, "must be an integer"),
        (TISSUE, {"rms": np.nan}, "rms must be"),
        (TISSUE, {"rms": 1, "max_error": 1}, "not both"),
    ],
)
def test_invalid_arguments_are_rejected(image, options, message):
    with pytest.raises(ValueError, match=message):
        hj.compress(image, **options)


def test_every_truncation_and_bit_flip_is_detected():
    flips = ((int.from_bytes(BLOB) ^ 1 << bit).to_bytes(len(BLOB)) for bit in range(8 * len(BLOB)))
    for blob in (*(BLOB[:end] for end in range(len(BLOB))), BLOB + b"\0", *flips):
        with pytest.raises(ValueError, match="damaged"):
            hj.decompress(blob)


def append_checksum(body):
    return bytes(body) + struct.pack("<I", zlib.crc32(body))


def test_oversized_or_newer_header_is_rejected():
    with pytest.raises(ValueError, match="claims 4000000000 x 4000000000"):
        hj.decompress(stream.parse_stream(BLOB)._replace(shape=(4 * 10**9,) * 2).to_bytes())
    with pytest.raises(ValueError, match="upgrade hipjax"):
        hj.decompress(append_checksum(BLOB[:4] + b"\2" + BLOB[5:-4]))


@pytest.mark.parametrize("options", [{}, {"rms": 6}])
def test_corruption_with_valid_checksum_never_gives_wrong_pixels(options):
    blob, rng, rejected_count = hj.compress(TISSUE[:40, :48], **options), np.random.default_rng(0), 0
    expected = hj.decompress(blob)
    for _ in range(120):
        body = bytearray(blob[:-4])
        index = rng.integers(5, rng.choice([130, len(body)]))
        body[index] ^= 1 << rng.integers(8)
        try:
            np.testing.assert_array_equal(hj.decompress(append_checksum(body)), expected)
        except ValueError:
            rejected_count += 1
    assert rejected_count > 100
