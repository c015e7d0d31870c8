import json

import numpy as np
import pandas as pd
import pytest

import hipjax as hj
from tests.detection.phantoms import fit_tiny_detector, make_film

pytestmark = pytest.mark.xdist_group("detector")


def test_detect_gives_every_film_a_row_and_writes_coco_results(hipjax, tmp_path):
    fit_tiny_detector().save("detector")
    film, (top, left, bottom, right) = make_film(100)
    for name, image in {"a/film.png": film, "b/film.png": film[::-1], "blank.png": 0 * film}.items():
        hj.write_image(tmp_path / "films" / name, image)
    (tmp_path / "films/broken.png").write_text("not an image")
    assert "1 films could not be searched" in hipjax("detect detector films --spacing 1 --marks 1")[1]
    table = pd.read_csv("marks/marks.csv")
    assert table["rank"].fillna(0).tolist() == [1, 1, 0, 0]
    assert table.error.notna().tolist() == [False, False, False, True]
    assert sorted(path.name for path in tmp_path.glob("marks/*.png")) == sorted(table.overlay.dropna())
    first, second = json.loads((tmp_path / "marks/marks.json").read_text())
    x, y, width, height = first["bbox"]
    assert left < x + width / 2 < right and top < y + height / 2 < bottom
    assert (first["image_id"], second["image_id"], first["score"]) == (1, 2, pytest.approx(table.probability[0]))
    assert "exists" in hipjax("detect detector films")[1]


def test_detect_keeps_identifiers_of_coco_input(hipjax, tmp_path):
    fit_tiny_detector().save("detector.hip")
    np.save("film.npy", make_film(100)[0])
    images, categories = [{"id": 42, "file_name": "film.npy", "spacing": 1}], [{"id": 7, "name": "mass"}]
    (tmp_path / "set.json").write_text(json.dumps({"images": images, "categories": categories, "annotations": []}))
    assert hipjax("detect set.json --model detector.hip --no-overlays")[1] == 0
    results = json.loads((tmp_path / "marks/marks.json").read_text())
    assert {(result["image_id"], result["category_id"]) for result in results} == {(42, 7)}


def test_detect_reports_missing_film_of_findings_table_in_its_row(hipjax, tmp_path):
    fit_tiny_detector().save("detector.hip")
    np.save("film.npy", make_film(100)[0])
    (tmp_path / "findings.csv").write_text("path,row,col,radius\nabsent.dcm,9,9,3\nfilm.npy,9,9,3\n")
    assert "1 films could not be searched" in hipjax("detect detector.hip findings.csv --spacing 1 --marks 1")[1]
    table = pd.read_csv("marks/marks.csv")
    assert "absent.dcm" in table.error[0] and table["rank"][1] == 1
