import numpy as np
import pandas as pd
import pytest

import hipjax as hj


def make_problem(seed, film_count=12):
    """Random boxes and marks, with tied scores, normal films, films without marks and a second kind of finding."""
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 6, (14, 2))
    table = pd.DataFrame(np.c_[corners, corners + 4], columns=["top", "left", "bottom", "right"])
    table = table.assign(film=rng.integers(film_count, size=14), label=["mass"] * 11 + ["calc"] * 3)
    marks = pd.DataFrame(rng.integers(0, 10, (60, 3)), columns=["row", "col", "score"])
    films = hj.FilmSet(list(rng.normal(size=(film_count, 10, 10))), table, np.arange(film_count) // 2)
    return marks.assign(film=rng.integers(film_count - 1, size=60)), films


def sweep_thresholds(marks, films, rate):
    def is_hit(mark, box):
        return mark.film == box.film and box.top <= mark.row < box.bottom and box.left <= mark.col < box.right

    best, boxes = 0, list(films.findings.itertuples())
    for threshold in set(marks.score):
        kept = list(marks[marks.score >= threshold].itertuples())
        if sum(not any(is_hit(mark, box) for box in boxes) for mark in kept) <= rate * len(films):
            best = max(best, np.mean([any(is_hit(mark, box) for mark in kept) for box in boxes if box.label == "mass"]))
    return best


@pytest.mark.parametrize("seed", range(4))
def test_sensitivity_equals_sweep_over_thresholds(seed):
    marks, films = make_problem(seed)
    curve = hj.compute_froc(marks, films, positive="mass")
    for rate in (0, 0.5, 1, 2.25, 100):
        assert curve.get_sensitivity(rate) == pytest.approx(sweep_thresholds(marks, films, rate))


def test_interval_resamples_patients_not_films():
    """Each of 50 patients has four films that are all hit or all missed, so the error is that of 50 trials."""
    table = pd.DataFrame({"film": range(200), "label": "mass", "top": 0, "left": 0, "bottom": 2, "right": 2})
    films = hj.FilmSet(list(np.random.default_rng(0).normal(size=(200, 5, 5))), table, np.arange(200) // 4)
    curve = hj.compute_froc(pd.DataFrame({"film": range(100), "row": 1, "col": 1, "score": 1.0}), films)
    half_width = 1.96 * np.sqrt(0.25 / 50)
    assert curve.compute_interval() == pytest.approx((0.5 - half_width, 0.5 + half_width), abs=0.021)


def test_ambiguous_label_and_unknown_film_are_rejected():
    marks, films = make_problem(0)
    with pytest.raises(ValueError, match="choose one with positive="):
        hj.compute_froc(marks, films)
    with pytest.raises(ValueError, match="needs a film from 0 to 11"):
        hj.compute_froc(marks.assign(film=12), films, positive="mass")
