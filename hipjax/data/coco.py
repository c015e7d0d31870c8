"""COCO's JSON formats for object detection: annotations in, results out."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from hipjax._utils.paths import add_error_context


def read_coco(path: Path) -> pd.DataFrame:
    """A row per annotation, and per image without one. Further keys of `images`, such as `patient`, are columns."""
    with add_error_context(f"{path} is not a COCO file with images, annotations and categories"):
        content = json.loads(path.read_bytes())
        images = pd.DataFrame(content["images"], dtype=object).rename(columns={"id": "image_id", "file_name": "path"})
        names = {category["id"]: category["name"] for category in content["categories"]}
        rows = []
        for annotation in content["annotations"]:
            left, top, width, height = annotation["bbox"]
            rows.append(
                [annotation["image_id"], names[annotation["category_id"]], top, left, top + height, left + width]
            )
        findings = pd.DataFrame(rows, columns=["image_id", "label", "top", "left", "bottom", "right"], dtype=object)
        table = images.merge(findings, how="left", on="image_id", suffixes=("_of_image", ""), validate="one_to_many")
    for image_id in findings.image_id[~findings.image_id.isin(images.image_id)][:1]:
        raise ValueError(f"{path} has an annotation of image {image_id!r}, which is not among its images")
    return table


def read_category_ids(path: Path) -> dict[str, int]:
    """The identifier of each category name in a COCO annotation file."""
    return {category["name"]: category["id"] for category in json.loads(path.read_bytes())["categories"]}


def format_coco_results(marks: pd.DataFrame) -> bytes:
    """COCO results from marks with `image_id`, `category_id`, `path`, `row`, `col`, `radius` and `score`."""
    results = []
    for mark in marks.to_dict("records"):
        # COCO measures from a pixel's corner, and a mark from its centre.
        box = [mark["col"] + 0.5 - mark["radius"], mark["row"] + 0.5 - mark["radius"], *[2 * mark["radius"]] * 2]
        identifiers = {"image_id": mark["image_id"], "category_id": mark["category_id"], "file_name": mark["path"]}
        results.append(identifiers | {"bbox": np.round(box, 2).tolist(), "score": float(special.expit(mark["score"]))})
    return json.dumps(results, indent=1).encode()
