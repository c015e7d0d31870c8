"""The marks of many films as a table, COCO results and overlays. Every film has a row."""

import io
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from hipjax._utils.paths import OutputPaths, write_atomic
from hipjax._utils.progress import make_progress_bar
from hipjax.data.coco import format_coco_results, read_category_ids
from hipjax.data.film_sets import find_findings_table, read_detection_dataset
from hipjax.data.images import ImageFiles, check_item, resolve_spacings
from hipjax.data.region_sets import find_images
from hipjax.data.tables import write_table
from hipjax.detection.marks import detect

_SAVE_INTERVAL_SECONDS = 30


class Film(NamedTuple):
    files: ImageFiles  # of this film alone, with its spacing and reading options
    image_id: object  # these two are the COCO annotations' where the input was those
    category_id: int

    @property
    def path(self) -> Path:
        return self.files.paths[0]


def list_films(sources: Sequence[Path], output_directory: Path, label: str, reading: Mapping[str, Any]) -> list[Film]:
    """The films in any mix of files, directories and film sets, without an earlier run's overlays."""
    films: list[Film] = []
    for source in sources:
        image_ids, category_id = {}, 1
        if table_path := find_findings_table(source):
            film_set = read_detection_dataset(table_path, missing_ok=True, **reading)
            assert isinstance(files := film_set.images, ImageFiles)
            if table_path.suffix.lower() == ".json":
                image_ids = film_set.table.groupby("film").image_id.first().to_dict()
                category_id = read_category_ids(table_path).get(label, 1)
        else:
            files = find_images([source], **reading)[0]
        for index, path in enumerate(files.paths):
            if not (
                source.is_dir()
                and path.name.endswith("-marks.png")
                and path.parent.resolve() == output_directory.resolve()
            ):
                films.append(Film(files[[index]], image_ids.get(index, len(films) + 1), category_id))
    return films


def write_marks(
    detector: object,
    films: Sequence[Film],
    output_directory: Path,
    outputs: OutputPaths,
    label: object,
    max_marks: int,
    draw_overlays: bool,
) -> int:
    """Run `detect` on each film, saving the results as they come. Returns how many films failed."""
    table_path, coco_path = (outputs.claim(output_directory / name) for name in ("marks.csv", "marks.json"))
    tables: list[pd.DataFrame] = []

    def save_tables() -> None:
        table, sources = pd.concat(tables, ignore_index=True), [film.path for film in films]
        write_table(table_path, table.drop(columns=["image_id", "category_id"]).convert_dtypes(), sources)
        write_atomic(
            coco_path, format_coco_results(table.dropna(subset="score") if "score" in table else table[:0]), sources
        )

    failure_count, saved_at = 0, time.monotonic()
    try:
        for film in make_progress_bar(films, "searching", "film", True):
            details = {"image_id": film.image_id, "category_id": film.category_id}
            try:
                pixels = check_item(film.files, 0)
                marks = detect(
                    detector, pixels, positive=label, spacing=resolve_spacings(film.files), max_marks=max_marks
                )
                if draw_overlays:
                    from hipjax.evaluation import plots

                    plots.marks(pixels, marks).savefig(overlay := io.BytesIO(), format="png", dpi=128)
                    overlay_path = outputs.claim_unique(output_directory / f"{film.path.stem}-marks.png")
                    write_atomic(overlay_path, overlay.getvalue(), [film.path])
                    details["overlay"] = overlay_path.name
            except (ValueError, OSError) as error:
                marks, failure_count = pd.DataFrame({"error": [str(error)]}), failure_count + 1
            marks = marks.reindex(range(max(len(marks), 1)))  # a film without marks gets an empty row
            marks.insert(0, "path", str(film.path))
            tables.append(marks.assign(**details))
            if time.monotonic() > saved_at + _SAVE_INTERVAL_SECONDS:
                save_tables()
                saved_at = time.monotonic()
    finally:
        if tables:
            save_tables()
    return failure_count
