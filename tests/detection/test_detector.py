import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import hipjax as hj
from hipjax.detection import fitting
from tests.detection.phantoms import BREAST, SPACING, fit_tiny_detector, make_film, make_film_set, make_tiny_detector

pytestmark = pytest.mark.xdist_group("detector")


def test_trained_detector_finds_masses_of_unseen_films():
    films = make_film_set(6, seed=100)
    curve = hj.compute_froc(fit_tiny_detector(), films, progress=False)
    assert curve.get_sensitivity(0.5) == 1 == fit_tiny_detector().score(films)
    assert BREAST[curve.marks.row, curve.marks.col].mean() > 0.8
    assert (curve.marks.col < 100).all()  # none on the label, the blob or the right border
    best = curve.marks[curve.marks["rank"] == 1]
    assert best.probability.mean() > 0.5 > curve.marks[curve.marks.false_positive].probability.mean()
    assert best.radius.between(4, 16).all()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("flips", [(), (0,), (1,), (0, 1)])
def test_marks_follow_orientation_of_film(transposed, flips):
    def orient(image):
        return np.flip(image.T if transposed else image, flips)

    film = make_film(100)[0]
    expected, actual = (hj.detect(fit_tiny_detector(), x, spacing=SPACING).iloc[0] for x in (film, orient(film)))
    indices = orient(np.arange(film.size).reshape(film.shape))
    assert divmod(indices[int(actual.row), int(actual.col)], film.shape[1]) == (expected.row, expected.col)
    assert actual.score == pytest.approx(expected.score, abs=1e-3)


def test_marks_do_not_depend_on_grey_scale_or_spacing():
    detector, film = fit_tiny_detector(), make_film(100)[0]
    expected = hj.detect(detector, film, spacing=SPACING).iloc[0]
    for variant in (film / 4096, film.astype(np.int64) + 10**12, (film >> 4).astype(np.uint8)):
        actual = hj.detect(detector, variant, spacing=SPACING).iloc[0]
        assert (actual.row, actual.col, actual.score) == pytest.approx(
            (expected.row, expected.col, expected.score), abs=1
        )
    stretched = hj.detect(detector, np.kron(film, np.ones((3, 2))), spacing=(SPACING / 3, SPACING / 2)).iloc[0]
    assert (stretched.row / 3, stretched.col / 2) == pytest.approx((expected.row, expected.col), abs=1.5)
    unspaced = hj.detect(detector, np.kron(film, np.ones((3, 3)))).iloc[0]
    assert unspaced.spacing == pytest.approx(SPACING / 3)
    assert unspaced.radius == pytest.approx(3 * expected.radius, rel=0.1)


def test_large_film_is_searched_in_tiles():
    film, (top, left, bottom, right) = make_film(100)
    marks = hj.detect(fit_tiny_detector(), np.vstack([film[60:140]] * 10), spacing=SPACING)
    best = marks[:10]
    assert sorted(best.row // 80) == list(range(10))
    assert (best.row % 80 + 60).between(top, bottom).all() and best.col.between(left, right).all()


@pytest.mark.parametrize("film", [np.zeros((300, 200)), np.eye(300), np.ones((1, 500))])
def test_film_without_breast_has_no_marks(film):
    assert hj.detect(fit_tiny_detector(), film, spacing=SPACING).empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "too small for a whole film"),
        ({"spacing": 70}, "millimetres"),
        ({"spacing": 1, "max_marks": 0}, "max_marks"),
    ],
)
def test_detect_rejects_invalid_input(options, message):
    with pytest.raises(ValueError, match=message):
        hj.detect(fit_tiny_detector(), make_film()[0], **options)


def test_saved_detector_gives_same_marks_and_stores_no_path(tmp_path):
    films = make_film_set(2, seed=100)
    fit_tiny_detector().save(tmp_path / "Doe_Jane.hip")
    pd.testing.assert_frame_equal(hj.load(tmp_path / "Doe_Jane.hip").predict(films), fit_tiny_detector().predict(films))
    tuned = make_tiny_detector(backbone=None, init=tmp_path / "Doe_Jane.hip", steps=1, learning_rate=1e-5)
    tuned.fit(make_film_set()).save(tmp_path / "tuned.hip")
    assert tuned.score(films) == 1
    assert not any(text in (tmp_path / "tuned.hip").read_bytes() for text in (b"Doe_Jane", b"patient-"))


def test_interrupted_training_resumes_to_same_weights(tmp_path, monkeypatch):
    iterate_training, steps = fitting.iterate_training, []

    def interrupt_once(*arguments):
        for state, loss in iterate_training(*arguments):
            steps.append(state.step)
            if len(steps) == 4:
                raise KeyboardInterrupt
            yield state, loss

    expected = make_tiny_detector(steps=6).fit(make_film_set()).trained_.arrays
    monkeypatch.setattr(fitting, "iterate_training", interrupt_once)
    monkeypatch.setattr(fitting, "_CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        make_tiny_detector(steps=6).fit(make_film_set(), checkpoint=tmp_path / "checkpoint")
    actual = make_tiny_detector(steps=6).fit(make_film_set(), checkpoint=tmp_path / "checkpoint").trained_.arrays
    assert steps == [1, 2, 3, 4, 4, 5, 6]
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=1e-6)
    with pytest.raises(ValueError, match="not a checkpoint of these films"):
        make_tiny_detector(steps=6).fit(make_film_set(seed=50), checkpoint=tmp_path / "checkpoint")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lesion": "cyst"}, "lesion must be"),
        ({"steps": 1.5}, "steps must be an integer"),
        ({"batch_size": 10**6}, "batch_size"),
        ({"validation_fraction": 0}, "between 0 and 1"),
        ({"positive": "calc"}, "not 'calc'"),
        ({"init": "masses"}, "not both"),
    ],
)
def test_fit_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        make_tiny_detector(**options).fit(make_film_set(2))


def test_fit_names_film_whose_box_lies_outside_it():
    films = make_film_set(3)
    with pytest.raises(ValueError, match=r"film \d: the box .* lies outside"):
        make_tiny_detector().fit(hj.FilmSet(films.images, films.table.assign(top=500, bottom=520)))


def test_clone_is_not_fitted():
    with pytest.raises(NotFittedError):
        hj.detect(clone(fit_tiny_detector()), make_film()[0])
