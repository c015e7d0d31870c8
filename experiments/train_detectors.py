"""Train the shipped detectors on four fifths of `cbis-films`' patients, and write them to the output directory."""

import shutil

import numpy as np
import pandas as pd
import safetensors.numpy
from common import parse_arguments
from huggingface_hub import hf_hub_download
from simulated_clusters import SPACING, simulate_film

import hipjax as hj
from hipjax._utils.threads import map_in_threads
from hipjax.data.images import SpacedImages

BACKBONE, BLOCK_COUNT = "facebook/dinov2-small", 8


def split_patients(films):
    """Every fifth patient, in a fixed random order, is for testing and takes no part in any training."""
    patients = np.random.default_rng(0).permutation(sorted(set(films.groups)))
    is_test = np.isin(films.groups, patients[::5])
    return films[~is_test], films[is_test]


def simulate_film_set(films):
    """The films with synthetic clusters as their only findings."""

    def simulate(index):
        return simulate_film(films.images[index], np.random.default_rng(index))

    images, boxes = zip(*map_in_threads(simulate, range(len(films))), strict=True)
    rows = [[index, "calcification", *box] for index, film_boxes in enumerate(boxes) for box in film_boxes]
    table = pd.DataFrame(rows, columns=["film", "label", "top", "left", "bottom", "right"])
    return hj.FilmSet(SpacedImages(images, np.full((len(images), 2), SPACING)), table, films.groups)


def write_truncated_backbone(directory):
    """DINOv2's first blocks, which keep the file under 15 MB and a film under two seconds."""
    directory.mkdir(exist_ok=True)
    shutil.copyfile(hf_hub_download(BACKBONE, "config.json"), directory / "config.json")
    tensors = safetensors.numpy.load_file(hf_hub_download(BACKBONE, "model.safetensors"))
    kept = {name: x for name, x in tensors.items() if ".layer." not in name or int(name.split(".")[2]) < BLOCK_COUNT}
    safetensors.numpy.save_file(kept, directory / "model.safetensors")
    return directory


if __name__ == "__main__":
    options = parse_arguments(__doc__, detectors=["masses", "calcifications"])
    films, _ = split_patients(hj.read_detection_dataset(options.data / "cbis-films"))
    if "masses" in options.detectors:
        backbone = write_truncated_backbone(options.output / "backbone")
        detector = hj.LesionDetector(backbone=backbone, validation_fraction=0.08)
        detector.fit(films, checkpoint=options.output / "masses-checkpoint.hip")
        detector.save(options.output / "masses.hip", quantise=True)
    if "calcifications" in options.detectors:
        detector = hj.LesionDetector(validation_fraction=0.06).fit(simulate_film_set(films[::2]))
        detector.save(options.output / "calcifications.hip")
