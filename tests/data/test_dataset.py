import dataclasses

import numpy as np
import pandas as pd
import pytest

import hipjax as hj
from hipjax.data.images import resolve_spacings
from tests.data.builders import COLOUR, DEEP, SHALLOW, get_mode, limit_file_size, write_dicom


def make_numbered_dataset(count):
    return hj.Dataset([np.full((4, 4), index, np.uint8) for index in range(count)], [f"c{i}" for i in range(count)])


def get_rows(data):
    return [(int(image[0, 0]), str(label)) for image, label in zip(data.images, data.labels, strict=True)]


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_pandas_arguments_are_taken_by_position():
    table = pd.DataFrame({"note": ["x", "y"]}, index=[9, 8])
    data = hj.Dataset([DEEP] * 2, pd.Series(["a", "b"], [1, 0]), pd.Series(["p", "q"], [0, 1]), table=table)
    subset = data[pd.Series([False, True], [1, 0])]
    assert (subset.labels[0], subset.groups[0], subset.table.note[0]) == ("b", "q", "y")
    with pytest.raises(ValueError, match="table has 2 rows"):
        hj.Dataset([DEEP], ["a"], table=table)


@pytest.mark.parametrize("key", [slice(None, None, -1), [4, 1, 1]])
def test_saving_in_place_changes_no_image(key, tmp_path):
    make_numbered_dataset(6).save(tmp_path)
    original = hj.read_dataset(tmp_path)
    original[key].save(tmp_path, overwrite=True)
    assert get_rows(hj.read_dataset(tmp_path)) == get_rows(make_numbered_dataset(6)[key])
    assert get_rows(original) == get_rows(make_numbered_dataset(6))


def test_overwriting_removes_only_the_superseded_set(tmp_path):
    splits = pd.DataFrame({"first": ["train"]}, index=["p"])
    dataclasses.replace(make_numbered_dataset(6), splits=splits).save(tmp_path)
    hj.write_image(tmp_path / "figure.png", SHALLOW)
    make_numbered_dataset(2)[::-1].save(tmp_path, overwrite=True)
    assert get_rows(hj.read_dataset(tmp_path)) == [(1, "c1"), (0, "c0")]
    assert sorted(read_directory(tmp_path)) == ["000006.png", "000007.png", "figure.png", "labels.csv"]


@pytest.mark.parametrize(
    "replacement", [hj.Dataset([SHALLOW[:2], DEEP], ["a", "b"]), hj.Dataset([SHALLOW[:2]], ["long" * 500])]
)
def test_failed_save_leaves_the_earlier_set(replacement, tmp_path):
    make_numbered_dataset(3).save(tmp_path)
    before = read_directory(tmp_path)
    with limit_file_size(1024), pytest.raises(OSError):
        replacement.save(tmp_path, overwrite=True)
    assert read_directory(tmp_path) == before


def test_everything_that_was_read_survives_a_round_trip(tmp_path):
    write_dicom(tmp_path / "a.dcm", PixelSpacing=[0.07, 0.14], RescaleIntercept=-1000)
    hj.write_image(tmp_path / "b.png", COLOUR)
    (tmp_path / "labels.csv").write_text(
        ",File,Class,case,Patient,Row,Col,Spacing,note\n"
        '0,a.dcm,+ve,007,x,0.1,2,,"=a, ""b""\nc"\n1,b.png,-ve,Ab,y,3,4,0.3,NA\n'
    )
    (tmp_path / "splits.csv").write_text("case,first\n007,train\nAb,test\n")
    original = hj.read_dataset(tmp_path, columns={"patient": "case"}, channels=None)
    original.save(tmp_path / "copy")
    saved = hj.read_dataset(tmp_path / "copy", channels=None)
    for name in ("labels", "groups", "centres"):
        np.testing.assert_array_equal(getattr(saved, name), getattr(original, name))
    for actual, expected in zip(saved.images, original.images, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert resolve_spacings(saved.images).tolist() == [[0.07, 0.14], [0.3, 0.3]]
    pd.testing.assert_frame_equal(saved.splits, original.splits)
    extra_columns = saved.table[["Unnamed: 0", "original_patient", "note"]]
    assert extra_columns.to_numpy().tolist() == [["0", "x", '=a, "b"\nc'], ["1", "y", "NA"]]


def test_labels_that_would_merge_are_not_saved(tmp_path):
    with pytest.raises(ValueError, match="one class"):
        hj.Dataset([DEEP] * 2, ["a", "A"]).save(tmp_path)


def test_saved_files_are_as_private_as_their_sources(tmp_path):
    (film := write_dicom(tmp_path / "input/mass/film.dcm")).chmod(0o600)
    regions = hj.cut_regions([film], ["mass"], centres=[(9, 9)], size=8)
    for name, data in {"copy": hj.read_dataset(tmp_path / "input"), "regions": regions[:1]}.items():
        data.save(tmp_path / name)
        assert [get_mode(path) for path in (tmp_path / name).iterdir()] == [0o600] * 2
