import numpy as np
import pytest

import hipjax as hj
from hipjax.model.units import measure_units, summarise_image
from tests.variants import BATCH, GRAPHS, random_model

DEEP = hj.phantoms.phantom("mass", (32, 32))
DEEP[0, 0] = 0
BYTES = (DEEP // 16).astype(np.uint8)


def measure_image_units(image):
    return measure_units(np.array([summarise_image(image)]))


@pytest.mark.parametrize(
    ("trained", "given"),
    [(DEEP, BYTES), (DEEP, BYTES * 1.0), (BYTES, BYTES / 255), (DEEP, DEEP * 16), (BYTES, DEEP), (BYTES / 255, BYTES)],
)
def test_another_grey_scale_is_refused(trained, given):
    with pytest.raises(ValueError, match="the model was trained on grey levels"):
        measure_image_units(trained).check(given, "it")


@pytest.mark.parametrize("given", [DEEP // 20, DEEP + 900.5, DEEP * 0.0, np.maximum(DEEP - 2300.0, 0), DEEP % 2])
def test_dark_bright_and_blank_images_on_the_same_scale_pass(given):
    assert measure_image_units(DEEP).check(given, "it") is None


@pytest.mark.xdist_group("hip")
def test_model_can_be_rescaled_or_unchecked():
    model, image = random_model(GRAPHS["hip"]), np.random.default_rng(0).normal(100, 4, (32, 32))
    with pytest.raises(ValueError, match="image 1 reaches"):
        hj.score(model, [image, 16 * image], batch_pixels=BATCH)
    original, rescaled, unchecked = (
        hj.score(m, [x], batch_pixels=BATCH)[0]
        for m, x in [(model, image), (model.rescaled(16, 5), 16 * image + 5), (model.unchecked(), 16 * image)]
    )
    assert rescaled == pytest.approx(original - image.size * np.log(16), abs=0.05)
    assert unchecked < 100 * original


@pytest.mark.parametrize(
    "images",
    [
        [DEEP, BYTES],
        [DEEP, BYTES * 1.0],
        [DEEP, BYTES.astype(np.uint16)],
        [BYTES, BYTES / 255],
        [DEEP, DEEP * 16],
        [DEEP * 16, DEEP // 3, DEEP // 30 * 1.0],
    ],
    ids=["uint8", "float", "uint16", "0 to 1", "12 and 16 bits", "refused by its own model"],
)
def test_training_set_of_mixed_bit_depths_is_refused(images):
    with pytest.raises(ValueError, match=r"mix grey scales: image \d"):
        hj.fit(GRAPHS["hip"], images)


@pytest.mark.xdist_group("hip")
def test_dark_images_and_unchecked_or_unweighted_mixtures_are_trained_on():
    options = {"max_iterations": 1, "tolerance": 0, "batch_pixels": BATCH}
    for images, extra in [
        ([DEEP, DEEP // 60, DEEP * 0], {}),
        ([DEEP, BYTES], {"check_units": False}),
        ([DEEP, BYTES], {"weights": [1, 0]}),
    ]:
        assert np.isfinite(hj.fit(GRAPHS["hip"], images, **options, **extra)[1].objective).all()


def test_summary_from_histogram_equals_that_from_pixels():
    image = np.tile(DEEP // 3 * 3, (3, 3)).astype(np.uint16)
    np.testing.assert_allclose(summarise_image(image), summarise_image(image.astype(float)), rtol=1e-12)


def test_bright_bytes_are_refused_by_model_of_dark_bytes():
    with pytest.raises(ValueError, match="reaches"):
        measure_image_units(BYTES // 8).check(BYTES | 128, "it")
