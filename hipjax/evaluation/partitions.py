"""The training and test sets of a comparison, checked so that no patient or image is in both."""

import dataclasses
import hashlib
import itertools
import numbers
from pathlib import Path

import numpy as np
from jaxtyping import Int, Shaped

from hipjax.data import splits
from hipjax.data.dataset import Dataset
from hipjax.data.films import BOX_COLUMNS
from hipjax.data.images import load_images, resolve_spacings
from hipjax.evaluation.hashing import compute_content_hash
from hipjax.evaluation.image_sets import ImageSet
from hipjax.evaluation.tasks.base import Cases, Task

MAX_SPLIT_COUNT = 1000

type Indices = Int[np.ndarray, " selected"]


@dataclasses.dataclass(frozen=True, eq=False)
class Partitions:
    """Every split of a comparison.

    Attributes:
        train_data: The set that training indices refer to.
        test_data: The set that test indices refer to: `train_data` itself, or the user's test set.
        indices: The training indices and test indices of each split, by its name.
        test_cases: For each image of `test_data`, a number shared by all images of its patient and by its copies.
        description: A sentence that says where the splits came from.
    """

    train_data: ImageSet
    test_data: ImageSet
    indices: dict[str, tuple[Indices, Indices]]
    test_cases: Cases
    description: str

    @property
    def source_paths(self) -> list[Path]:
        """The files that both data sets were read from."""
        return list(dict.fromkeys([*self.train_data.source_paths, *self.test_data.source_paths]))

    def count_tested_cases(self) -> int:
        """Return the number of cases that are in the test set of at least one split."""
        return len({case for _, test_indices in self.indices.values() for case in self.test_cases[test_indices]})

    def get_datasets(self, name: str) -> tuple[ImageSet, ImageSet]:
        """Return the training set and the test set of one split."""
        train_indices, test_indices = self.indices[name]
        return self.train_data[train_indices], self.test_data[test_indices]

    def compute_hashes(self) -> dict[str, str]:
        """Return, for each split, a hash of everything that a model can read from it."""
        train_hashes = _hash_rows(self.train_data)
        test_hashes = train_hashes if self.test_data is self.train_data else _hash_rows(self.test_data)
        return {
            name: compute_content_hash([train_hashes[train_indices], test_hashes[test_indices]])
            for name, (train_indices, test_indices) in self.indices.items()
        }


def _hash_rows(data: ImageSet) -> Shaped[np.ndarray, " images"]:
    """Hash the pixels as decoded and the spacing as resolved, which covers reading options and file headers."""
    if isinstance(data, Dataset):
        targets = [data.labels, data.centres]
    else:
        findings = dict(iter(data.findings.groupby("film")[["label", *BOX_COLUMNS]]))
        targets = [
            np.array([findings[film].to_csv(index=False) if film in findings else "" for film in range(len(data))])
        ]
    columns = [*targets, data.groups, resolve_spacings(data.images)]
    annotations = zip(*(column.tolist() for column in columns if column is not None), strict=True)
    return np.array(
        [
            hashlib.sha256(ascii([image.dtype, image.shape, annotation]).encode() + image.tobytes()).hexdigest()
            for image, annotation in zip(load_images(data.images, channels=None), annotations, strict=True)
        ]
    )


def split_dataset(task: Task, data: ImageSet, count: int | None) -> Partitions:
    """Use the first `count` of the data set's own splits if it has any, and otherwise let `task` draw them."""
    if count is not None and not (isinstance(count, numbers.Integral) and 1 <= count <= MAX_SPLIT_COUNT):
        raise ValueError(f"splits must be an integer from 1 to {MAX_SPLIT_COUNT}, got {count!r}")
    fingerprints = splits.compute_fingerprints(data.images, channels=None)
    cases = splits.assign_cases(fingerprints, data.groups)
    if isinstance(data, Dataset) and data.splits is not None:
        masks = dict(itertools.islice(splits.get_supplied_splits(data, fingerprints).items(), count))
        origin = "from the data set's splits.csv"
        for name, mask in masks.items():
            if mask.all() or not mask.any():
                raise ValueError(f"the split {name!r} has no {'test' if mask.all() else 'training'} images")
    else:
        drawn_masks, method = task.draw_splits(data, cases, count)
        masks = {f"split{index}": mask for index, mask in enumerate(drawn_masks)}
        origin = f"{method}, by {'image' if data.groups is None else 'patient'}"
    indices = {name: (np.flatnonzero(mask), np.flatnonzero(~mask)) for name, mask in masks.items()}
    return Partitions(data, data, indices, cases, f"Splits: {len(indices)}, {origin}.")


def pair_datasets(train: ImageSet, test: ImageSet, option: str = "test=") -> Partitions:
    """Make the one split that trains on all of `train` and tests on all of `test`. Errors name `option`."""
    fingerprints = [splits.compute_fingerprints(data.images, channels=None) for data in (train, test)]
    is_training, names = np.arange(len(train) + len(test)) < len(train), train.names + test.names
    splits.check_no_shared_images(option, np.concatenate(fingerprints), is_training, names)
    if train.groups is not None and test.groups is not None:
        patients = np.concatenate([splits.normalise_identifiers(groups) for groups in (train.groups, test.groups)])
        splits.check_disjoint(option, "a patient id", patients, is_training, names)
    indices = {"test": (np.arange(len(train)), np.arange(len(test)))}
    return Partitions(train, test, indices, splits.assign_cases(fingerprints[1], test.groups), "Tested on another set.")
