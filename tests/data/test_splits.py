import numpy as np
import pandas as pd
import pytest

import hipjax as hj
from hipjax.data import splits
from tests.data.builders import COLOUR, DEEP, repeat_as_rgb


def test_patients_who_share_an_image_are_one_case():
    cases = splits.assign_cases(np.array(list("abbcd")), np.array(["p", "p", "q", "q", "r"]))
    assert cases.tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize("image", [DEEP, np.pad(DEEP[:3, :5], ((1, 5), (1, 3))), COLOUR])
def test_flipped_and_rotated_copies_are_one_case(image):
    copies = [np.rot90(view, turns) for view in (image, image[::-1].astype(float)) for turns in range(4)]
    fingerprints = splits.compute_fingerprints([*copies, np.roll(image, 1, 0)], channels=None)
    cases = splits.assign_cases(fingerprints, None)
    assert len(set(fingerprints)) == 9
    assert (cases == cases[0]).tolist() == [True] * 8 + [False]
    with pytest.raises(ValueError, match="0 for training and 1 for testing"):
        splits.check_no_shared_images("split", fingerprints, np.arange(9) == 0, range(9))


def test_grey_saved_as_colour_has_the_same_fingerprint():
    assert len(set(splits.compute_fingerprints([DEEP, repeat_as_rgb(DEEP)], channels=None))) == 1


def test_identifier_types_do_not_separate_a_patient():
    groups = pd.Series([7, "007", 7.0, "7.0", b"7", np.float32(7), "70", "7.5", "1.10", "1.1"], index=range(9, -1, -1))
    assert splits.assign_cases(np.array(list("abcdefghij")), groups).tolist() == [0] * 6 + [1, 2, 3, 4]


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, " "])
def test_missing_identifier_is_rejected(missing):
    with pytest.raises(ValueError, match="image 1"):
        splits.normalise_identifiers(["a", missing])


def test_supplied_splits_match_differently_typed_identifiers():
    table = pd.DataFrame({"first": ["train", "test"]}, index=["007", "8"])
    data = hj.Dataset([DEEP, DEEP + 1], ["a", "b"], [8.0, 7.0], splits=table)
    assert splits.get_supplied_splits(data, splits.compute_fingerprints(data.images))["first"].tolist() == [False, True]


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_cases_whole_and_spread_every_class(seed):
    rng = np.random.default_rng(seed)
    cases = rng.integers(0, 40, 200)
    labels = np.where(cases < 4, "rare", rng.choice(["a", "b"], 200))
    folds = splits.assign_folds(labels, cases, 2, seed)
    assert all(len(set(folds[cases == case])) == 1 for case in cases)
    assert all(set(folds[labels == name]) == {0, 1} for name in labels)
    assert 0.35 < folds.mean() < 0.65
