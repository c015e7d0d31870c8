import os

import numpy as np
import pandas as pd
import pytest

import hipjax as hj
from hipjax.data.images import resolve_spacings
from tests.data.builders import DEEP, write_dicom

CLEAN = "path,label,patient,row,col\nmass/a.png,mass,007,1,2.5\nmass/b.png,mass,7,3,4\nnormal/c.png,normal,007,5,6\n"


@pytest.fixture
def directory(tmp_path):
    for value, name in enumerate(["mass/a.png", "mass/b.png", "normal/c.png"]):
        hj.write_image(tmp_path / name, np.full((8, 8), value, np.uint8))
    return tmp_path


def assert_expected_rows(data):
    assert [image[0, 0] for image in data.images] == [0, 1, 2]
    assert list(data.labels) == ["mass", "mass", "normal"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("2.5", "2,5"),
        CLEAN.replace(",", "\t"),
        "Regions, second reading\n,,,,\n" + CLEAN.replace("\nnormal", "\n\n,,,,\nnormal"),
        CLEAN.replace("path,label", " Path , LABEL").replace("b.png,mass", "b.png, Mass "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("b.png,mass", "b.png,mass."),
        CLEAN.replace("\n", ",,\n"),
    ],
)
def test_table_variants_give_the_same_rows(directory, text):
    (directory / "labels.csv").write_bytes(text.encode())
    data = hj.read_dataset(directory)
    assert_expected_rows(data)
    assert list(data.groups) == ["007", "7", "007"]
    assert data.centres.tolist() == [[1, 2.5], [3, 4], [5, 6]]
    assert list(data.table.columns) == ["path", "label", "patient", "row", "col"]


def test_class_directories_skip_files_that_are_not_images(directory):
    for name in (".DS_Store", "mass/._a.png", "mass/Thumbs.db", "README", "normal/notes.txt"):
        (directory / name).write_bytes(b"\0other")
    (directory / "normal/c.png").rename(directory / os.fsdecode(b"normal/C\xfc"))
    data = hj.read_dataset(directory)
    assert_expected_rows(data)
    assert data.groups is None


def test_data_frame_with_path_template_and_other_headers(directory):
    table = pd.DataFrame(
        {"dir": ["mass", "mass", "normal"], "id": list("abc"), "kind": ["B", "M", 0], "case": [1, 2, 3]}
    )
    data = hj.read_dataset(
        table,
        root=directory,
        path_template="{dir}/{id}.png",
        columns={"label": "kind", "patient": "case"},
        labels={"B": "mass", "M": "mass", 0: "normal"},
        spacing=0.2,
    )
    assert_expected_rows(data)
    assert list(data[1:].groups) == ["2", "3"]
    assert (resolve_spacings(data[1:].images) == 0.2).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace("a.png", "x.png").replace("c.png", "y.png"),
            r"(?s)2 files are missing.*x\.png.*y\.png",
        ),
        (CLEAN.replace("label", "kind"), "no column 'label'"),
        (CLEAN.replace(",7,", ",,"), "line 3: the patient is empty"),
        (CLEAN.replace("2.5", "left"), "line 2: col is 'left'"),
        (CLEAN.replace("2.5", '"1,250"'), "'1,250'"),
        (CLEAN.replace("2.5", "2,5"), "line 2: 6 cells"),
        (CLEAN.replace("patient", "Label"), "two columns"),
        ("path,label\n", "no images"),
        ("", "no column 'path'"),
        (CLEAN.replace("path", "image"), "no column 'path'"),
        ("image,kind\nmass/a.png,mass\n", "no column 'path'"),
        ('path,label,note\nmass/a.png,mass,"5 mm\nmass/b.png,mass,x\n', "line 2: a quotation mark is not closed"),
        (CLEAN.replace(",", ";").replace("2.5", "1.300"), "'1.300'; that is ambiguous"),
        (CLEAN.replace(",7,", ",#N/A,"), "line 3: patient is '#N/A'"),
        ("path,label,row\nmass/a.png,mass,1\n", "no column 'col'"),
        ("path,label,spacing\nmass/a.png,mass,0\n", "line 2: spacing is '0'"),
    ],
)
def test_invalid_table_names_the_cause(directory, text, message):
    (directory / "labels.csv").write_text(text)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        hj.read_dataset(directory)


def test_numeric_labels_have_one_spelling_and_match_numeric_keys(directory):
    (directory / "labels.csv").write_text("path,label\nmass/a.png,1.0\nmass/b.png,1\nnormal/c.png,0.0\n")
    assert len(set(hj.read_dataset(directory).labels)) == 2
    assert_expected_rows(hj.read_dataset(directory, labels={0: "normal", 1.0: "mass"}))


def test_table_of_paths_alone_needs_missing_ok(directory):
    (directory / "labels.csv").write_text("path\nmass/a.png\n")
    assert len(hj.read_dataset(directory, missing_ok=True)) == 1
    with pytest.raises(ValueError, match="no column 'label'"):
        hj.read_dataset(directory)


def test_paths_match_in_either_unicode_normal_form(directory):
    (directory / "mass/a.png").rename(directory / "mass/a\u0308.png")
    (directory / "labels.csv").write_text(CLEAN.replace("a.png", "\xe4.png"), encoding="utf-8")
    assert_expected_rows(hj.read_dataset(directory))


def test_splits_ignore_notes_and_reject_other_entries(directory):
    (directory / "labels.csv").write_text(CLEAN)
    (directory / "splits.csv").write_text("patient,note,first\n007,checked,Train\n8,,test\n")
    assert hj.read_dataset(directory).splits.to_dict() == {"first": {"007": "train", "8": "test"}}
    (directory / "splits.csv").write_text("patient,first\n007,train\n8,tset\n")
    with pytest.raises(ValueError, match="line 3: the entry 'tset'"):
        hj.read_dataset(directory)


def test_path_template_formats_integers(tmp_path):
    hj.write_image(tmp_path / "007.png", DEEP)
    (tmp_path / "labels.csv").write_text("film,kind\n7.0,mass\n")
    assert hj.read_dataset(tmp_path, path_template="{film:03d}.png", columns={"label": "kind"}).names == ["007.png"]


def test_misspelt_option_is_rejected_at_once(directory):
    with pytest.raises(TypeError, match="spacings_mm"):
        hj.read_dataset(directory, spacings_mm=1)


def test_spacing_comes_from_table_then_header_then_keyword(directory):
    write_dicom(directory / "a.dcm", PixelSpacing=[0.07, 0.08])
    (directory / "labels.csv").write_text("path,label,spacing\na.dcm,a,0.5\na.dcm,a,\nmass/a.png,a,\n")
    expected = [[0.5, 0.5], [0.07, 0.08], [0.2, 0.2]]
    assert resolve_spacings(hj.read_dataset(directory, spacing=0.2).images).tolist() == expected
    assert resolve_spacings(hj.read_dataset(directory).images, 0.2).tolist() == expected


@pytest.mark.parametrize(
    ("patients_by_directory", "message"),
    [
        ({"a": ["1", "1"], "b": ["2", "2"]}, "one patient"),
        ({"Phantom, Synthetic": ["1"], "b": ["2", "3"]}, "one patient"),
        ({"patient_01": ["1", "2"], "patient_02": ["3", "4"]}, "one patient"),
        ({"Train": ["1", "2"], "test": ["3", "4"]}, "splits, not classes"),
    ],
)
def test_directories_that_are_not_classes_are_rejected(tmp_path, patients_by_directory, message):
    for name, patients in patients_by_directory.items():
        for index, patient in enumerate(patients):
            write_dicom(tmp_path / name / f"{index}.dcm", PatientID=patient)
    with pytest.raises(ValueError, match=message):
        hj.read_dataset(tmp_path)


def test_dicom_files_are_grouped_by_a_hash_of_the_patient_id(tmp_path):
    for index, (label, patient) in enumerate(
        zip("aabb", ["MRN-X", "Mass-Test_P_00001_LEFT_CC", "Calc-Training_P_00001_RIGHT_MLO_1", "MRN-Z"], strict=True)
    ):
        write_dicom(tmp_path / label / f"{index}.dcm", DEEP + index, PatientID=patient)
    data = hj.read_dataset(tmp_path)
    assert pd.factorize(data.groups)[0].tolist() == [0, 1, 1, 2]
    assert "mrn" not in f"{data.groups}{data.table}".lower()
