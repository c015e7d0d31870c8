"""Brings the images that a user passes to one form: a data set whose files have a known number of channels."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hipjax.data.arrays import get_channel_count
from hipjax.data.dataset import Dataset
from hipjax.data.films import FilmSet
from hipjax.data.images import ImageFiles, ImageLike, check_item, get_image_paths, make_sequence
from hipjax.data.patients import read_pseudonyms

type ImageSet = Dataset | FilmSet


def has_labels(data: Dataset) -> bool:
    """Return whether any image of `data` has a label."""
    return bool((data.labels.astype(str) != "").any())


def make_unlabelled_dataset(images: Iterable[ImageLike], groups: ArrayLike | None = None) -> Dataset:
    """Wrap `images`, with empty labels. Without `groups`, DICOM files are grouped by their Patient ID."""
    images = make_sequence(images, channels=None)
    if not len(images):
        raise ValueError("the set of images is empty")
    paths = get_image_paths(images)
    data = Dataset(images, np.full(len(images), ""), read_pseudonyms(paths) if groups is None else np.asarray(groups))
    table = pd.DataFrame({"path": data.names} if any(paths) else {"index": range(len(images))})
    return dataclasses.replace(data, table=table if groups is None else table.assign(patient=data.groups))


def detect_channel_count(images: Sequence[ImageLike]) -> int:
    """Return the number of channels that all the images have, or 1 if they differ or are all grey saved as colour."""
    counts, has_colour = set(), False
    for index in range(len(images)):
        image = check_item(images, index, channels=None)
        counts.add(get_channel_count(image))
        if 1 in counts or len(counts) > 1:
            return 1
        has_colour = has_colour or bool((image != image[..., :1]).any())
    return counts.pop() if has_colour else 1


def set_file_channels[Data: ImageSet](data: Data, channel_count: int) -> Data:
    """Read the files of `data` with this many channels, so that every model and check sees the same pixels."""
    files = data.images
    if not isinstance(files, ImageFiles) or files.options.get("channels"):
        return data
    options = files.options | {"channels": channel_count}
    return dataclasses.replace(data, images=ImageFiles(files.paths, files.spacings, files.default_spacings, **options))
