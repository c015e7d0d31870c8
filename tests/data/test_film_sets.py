import json

import numpy as np
import pandas as pd
import pytest

import hipjax as hj

HEADER = "path,patient,label,top,left,bottom,right,spacing\n"
ROWS = (
    "a.png,p1,mass,10,20,31,41,0.3\nb.png,p2,normal,,,,,0.2\na.png,p1,mass,60,5,81,26,\nc.png,p3,mass,0,0,21,21,0.3\n"
)
BOXES = [[[10, 20, 31, 41], [60, 5, 81, 26]], [], [[0, 0, 21, 21]]]


@pytest.fixture(autouse=True)
def write_films(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("abc"):
        hj.write_image(f"{name}.png", np.random.default_rng(seed).integers(256, size=(100, 80), dtype=np.uint8))


def read_text(tmp_path, text, **options):
    (tmp_path / "findings.csv").write_text(text)
    return hj.read_detection_dataset(tmp_path, **options)


def list_boxes(films):
    return [boxes.tolist() for boxes in films.get_boxes()]


def test_rows_are_grouped_by_film_and_follow_indexing(tmp_path):
    films = read_text(tmp_path, HEADER + ROWS)
    assert list_boxes(films) == BOXES
    assert films.groups.tolist() == ["p1", "p2", "p3"]
    assert films.images.spacings[:, 0].tolist() == [0.3, 0.2, 0.3]
    assert list_boxes(films[[2, 0, 2]]) == [BOXES[2], BOXES[0], BOXES[2]]
    assert films[films.groups != "p1"].table.path.tolist() == ["b.png", "c.png"]


def test_circles_masks_and_coco_give_same_boxes(tmp_path):
    circles = "file;ROW;col;radius\na.png;20;30;10\nb.png;;;\na.png;70;15;10,0\nc.png;10;10;10\n"
    assert list_boxes(read_text(tmp_path, circles)) == BOXES
    for name, boxes in zip("abc", BOXES, strict=True):
        mask = np.zeros((100, 80), np.uint8)
        for top, left, bottom, right in boxes:
            mask[top:bottom:2, left:right:2] = 255  # separate specks of one finding
        hj.write_image(f"{name}-mask.png", mask)
    table = pd.DataFrame({"path": [f"{name}.png" for name in "abc"], "mask": [f"{name}-mask.png" for name in "abc"]})
    assert list_boxes(hj.read_detection_dataset(table)) == BOXES
    coco = {
        "images": [{"id": 7 + index, "file_name": f"{name}.png", "patient": name} for index, name in enumerate("abc")],
        "categories": [{"id": 3, "name": "mass"}],
        "annotations": [
            {"image_id": 7 + index, "category_id": 3, "bbox": [left, top, right - left, bottom - top]}
            for index, boxes in enumerate(BOXES)
            for top, left, bottom, right in boxes
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    films = hj.read_detection_dataset("coco.json")
    assert (list_boxes(films), films.groups.tolist(), films.resolve_label()) == (BOXES, list("abc"), "mass")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a.png,p1,mass,,,,,\n", "line 2: label is 'mass'; a row with no box"),
        (HEADER + "a.png,p1,normal,1,1,5,5,\n", "line 2: label is 'normal'"),
        (HEADER + "a.png,p1,mass,1,1,,5,\n", "line 2: the bottom is empty"),
        (HEADER + "a.png,p1,mass,9,1,5,5,\n", "line 2: bottom is '5'"),
        (HEADER + ROWS + "./a.png,p2,mass,1,1,5,5,\n", "line 6: patient is 'p2'"),
        (HEADER + ROWS + "a.png,p1,mass,1,1,5,5,0.1\n", "line 6: spacing is '0.1'"),
        ("path,top,left,bottom\na.png,1,1,5\n", "no column 'right'"),
        ("path,x,y\na.png,1,1\n", "no column 'top', 'radius' or 'mask'"),
    ],
)
def test_ambiguous_table_is_rejected_with_its_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_text(tmp_path, text)


@pytest.mark.parametrize("seed", range(5))
def test_split_keeps_patients_and_flipped_copies_together(seed):
    images = list(np.random.default_rng(0).normal(size=(12, 6, 6)))
    images[11] = images[0][::-1]
    table = pd.DataFrame({"film": [0, 4, 6], "label": "mass", "top": 0, "left": 0, "bottom": 2, "right": 2})
    training, test = hj.FilmSet(images, table, np.arange(12) // 2).split(0.3, seed)
    assert len(training) + len(test) == 12 and len(training.findings) and len(test.findings)
    assert not set(training.groups) & set(test.groups)
    assert (0 in test.groups) == (5 in test.groups)
