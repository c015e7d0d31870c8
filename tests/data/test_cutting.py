import numpy as np
import pandas as pd
import pytest

import hipjax as hj
from hipjax.data.images import resolve_spacings

FILM = np.arange(120 * 100, dtype=np.uint16).reshape(120, 100)


def make_mask(*squares):
    mask = np.zeros(FILM.shape, np.uint8)
    for top, left, side, value in squares:
        mask[top : top + side, left : left + side] = value
    return mask


@pytest.mark.parametrize(
    "mask", [make_mask((40, 20, 21, 255), (110, 90, 1, 255)), make_mask((40, 20, 3, 1), (49, 29, 3, 1), (58, 38, 3, 1))]
)
def test_stray_pixels_and_clusters_of_specks_are_one_finding(mask):
    table = hj.cut_regions([FILM], ["mass"], masks=[mask], size=64).table
    assert table[["film_row", "film_col"]].to_numpy().tolist() == [[50, 30]]


def test_boxes_are_read_by_column_name_from_colour_films():
    boxes = pd.DataFrame({"left": [20], "top": [40], "right": [41], "bottom": [61]}, index=[3])
    film = np.dstack([FILM, FILM + 1])
    data = hj.cut_regions([film], pd.Series(["mass"], index=[3]), boxes=boxes, size=16, channels=2)
    np.testing.assert_array_equal(data.images[0], film[42:58, 22:38])


def test_centres_boxes_and_masks_give_the_same_region():
    mask = np.zeros(FILM.shape)
    mask[40:61, 20:41] = 255
    for marks in ({"centres": [(50, 30)]}, {"boxes": [(40, 20, 61, 41)]}, {"masks": [mask]}):
        np.testing.assert_array_equal(hj.cut_regions([FILM], ["mass"], size=16, **marks).images[0], FILM[42:58, 22:38])


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({"masks": [np.ones((100, 120))]}, r"has shape \(100, 120\), but its film"),
        ({"masks": [np.zeros(FILM.shape)]}, "is empty"),
        ({"centres": [(30, 110)]}, "outside its film"),
        ({"boxes": [(40, 20, 21, 21)]}, "top, left, bottom, right"),
        ({"masks": [make_mask((10, 10, 20, 1), (80, 60, 20, 1))]}, "2 separate findings"),
        ({"masks": [make_mask((10, 10, 20, 1), (40, 40, 20, 3))]}, "2 separate findings"),
        ({}, "exactly one of"),
    ],
)
def test_invalid_marks_are_rejected(marks, message):
    with pytest.raises(ValueError, match=message):
        hj.cut_regions([FILM], ["mass"], **marks)


def test_cut_regions_are_saved_as_a_data_set(tmp_path):
    data = hj.cut_regions([FILM] * 2, ["a", "b"], centres=[(0, 0), (9, 9)], groups=["007", "7"], size=8, spacing=0.1)
    data[::-1].save(tmp_path)
    saved = hj.read_dataset(tmp_path)
    assert (list(saved.labels), list(saved.groups)) == (["b", "a"], ["7", "007"])
    np.testing.assert_array_equal(saved.images[1], data.images[0])
    np.testing.assert_array_equal(resolve_spacings(saved.images), 0.1)


def test_mias_counts_y_from_the_bottom_and_pairs_films(tmp_path):
    film = np.zeros((1024, 1024), np.uint8)
    film[100:900, 200:700] = 100
    film[300:321, 390:411] = 200
    for number in range(1, 5):
        hj.write_image(tmp_path / f"mdb00{number}.pgm", film)
    lines = ["REFNUM BG CLASS", "mdb001 G CIRC B 400 714 10", "mdb002 F CIRC B", "mdb002 F CALC M *NOTE 3*"]
    (tmp_path / "INFO.TXT").write_text("\r\n".join([*lines, "mdb003\tD NORM ", "mdb004 D SPIC M 400 714 9"]))
    with pytest.warns(UserWarning, match="1 findings that have no coordinates"):
        data = hj.read_mias(tmp_path, size=128)
    assert list(zip(data.labels, data.groups, strict=True)) == [("mass", "p001"), ("normal", "p002"), ("mass", "p002")]
    assert [image[64, 64] for image in data.images] == [200] * 3
