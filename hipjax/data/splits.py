"""Splits of a data set that keep each patient, and all copies of an image, on one side."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Int
from numpy.typing import ArrayLike
from scipy import sparse

from hipjax.data.dataset import Dataset
from hipjax.data.formats.frame import is_grey
from hipjax.data.images import ImageLike, load_images
from hipjax.data.tables import normalise_key

_PREVIEW_STRIDE = 8


def _serialise_values(image: np.ndarray) -> bytes:
    return f"{image.shape}".encode() + np.add(image, 0.0, dtype=float).tobytes()  # the sum turns -0.0 into 0.0


def _hash_values(image: np.ndarray) -> str:
    return hashlib.sha256(_serialise_values(image)).hexdigest()[:32]


def _compute_fingerprint(image: np.ndarray) -> str:
    if image.ndim == 3 and is_grey(image):  # grey saved as colour is a copy of the grey image
        image = image[:, :, 0]
    views = [view[::rows, ::cols] for view in (image, image.swapaxes(0, 1)) for rows in (1, -1) for cols in (1, -1)]
    # A subsample usually singles out one of the eight orientations, so that only one is hashed.
    previews = [_serialise_values(view[::_PREVIEW_STRIDE, ::_PREVIEW_STRIDE]) for view in views]
    candidates = [view for view, preview in zip(views, previews, strict=True) if preview == min(previews)]
    return f"{_hash_values(image)}:{min(map(_hash_values, candidates))}"


def _get_invariant_hashes(fingerprints: np.ndarray) -> np.ndarray:
    return np.array([fingerprint.rpartition(":")[2] for fingerprint in fingerprints])


def compute_fingerprints(images: Iterable[ImageLike], channels: int | None = 1) -> np.ndarray:
    """Two hashes of each image's values, whatever its name, format or type, as "exact:invariant".

    The first orders images by content. The second is invariant to flips and quarter turns, and so identifies copies.
    """
    return np.array([_compute_fingerprint(image) for image in load_images(images, channels=channels)])


def normalise_identifiers(groups: ArrayLike) -> np.ndarray:
    """Patient identifiers as text keys under which 7, 7.0 and "007" are equal. A missing one raises `ValueError`."""
    keys = np.array([normalise_key(value) for value in np.ma.asarray(groups, object).ravel().tolist()], str)
    for index in np.flatnonzero(np.isin(keys, ("", "nan")))[:1]:
        raise ValueError(f"groups has no patient identifier for image {index}")
    return keys


def assign_cases(fingerprints: np.ndarray, groups: ArrayLike | None) -> Int[np.ndarray, " images"]:
    """Number the cases: sets of images that are connected by a shared patient or by being copies.

    Cases are ordered by their smallest fingerprint, so neither the images' order nor the patients' names matter.
    """
    distinct, image_nodes = np.unique(fingerprints, return_inverse=True)
    node_count, neighbours = len(distinct), []
    for keys in [_get_invariant_hashes(fingerprints), *([] if groups is None else [normalise_identifiers(groups)])]:
        if len(keys) != len(fingerprints):
            raise ValueError(f"there are {len(fingerprints)} images, but groups has {len(keys)} entries")
        _, first_indices, key_indices = np.unique(keys, return_index=True, return_inverse=True)
        neighbours.append(image_nodes[first_indices[key_indices]])
    endpoints = np.tile(image_nodes, len(neighbours)), np.concatenate(neighbours)
    edges = sparse.coo_array((np.ones(len(endpoints[0])), endpoints), (node_count, node_count))
    return sparse.csgraph.connected_components(edges, directed=False)[1][image_nodes]


def assign_folds(labels: np.ndarray, cases: np.ndarray, fold_count: int, seed: int) -> Int[np.ndarray, " images"]:
    """Each image's fold. Cases stay whole, and every class is in at least two folds and spread evenly over all."""
    classes, class_indices = np.unique(labels, return_inverse=True)
    _, case_indices = np.unique(cases, return_inverse=True)
    counts = np.zeros((case_indices.max() + 1, len(classes)))
    np.add.at(counts, (case_indices, class_indices), 1)
    for name in classes[np.count_nonzero(counts, axis=0) < 2]:
        raise ValueError(f"class {str(name)!r} needs distinct images from at least two patients, to hold some out")
    case_shares = counts / counts.sum(0)
    fold_shares, case_folds = np.zeros((fold_count, len(classes))), np.zeros(len(case_shares), int)
    for case in np.random.default_rng(seed).permutation(len(case_shares)):
        # Prefer a fold that lacks the case's rarest class, then the least overlap in classes, then the smallest.
        has_rarest_class = fold_shares[:, case_shares[case].argmax()] > 0
        case_folds[case] = np.lexsort((fold_shares.sum(1), fold_shares @ case_shares[case], has_rarest_class))[0]
        fold_shares[case_folds[case]] += case_shares[case]
    return case_folds[case_indices]


def check_disjoint(
    split_name: str, key_name: str, keys: np.ndarray, is_training: Bool[np.ndarray, " images"], names: Sequence[str]
) -> None:
    """Reject a split in which one key, such as a normalised patient identifier, is on both sides."""
    for key in np.intersect1d(keys[is_training], keys[~is_training])[:1]:
        first, second = (names[int(np.argmax((keys == key) & side))] for side in (is_training, ~is_training))
        raise ValueError(f"{split_name} has {key_name} on both sides: {first} for training and {second} for testing")


def check_no_shared_images(
    split_name: str, fingerprints: np.ndarray, is_training: Bool[np.ndarray, " images"], names: Sequence[str]
) -> None:
    """Reject a split that has copies of one image on both sides."""
    key_name = "an identical image (up to flips and rotations)"
    check_disjoint(split_name, key_name, _get_invariant_hashes(fingerprints), is_training, names)


def get_supplied_splits(data: Dataset, fingerprints: np.ndarray) -> dict[str, Bool[np.ndarray, " images"]]:
    """The training mask of each of the data set's own splits, checked for leakage."""
    assert data.splits is not None
    if data.groups is None:
        raise ValueError("splits.csv is by patient, but the labels have no patient column")
    table, patients = data.splits.rename(index=normalise_key), normalise_identifiers(data.groups)
    for patient in table.index[table.groupby(level=0).transform("nunique").gt(1).any(axis=1)][:1]:
        raise ValueError(f"splits.csv has patient {patient!r} on both sides of a split")
    table = table[~table.index.duplicated()]
    if missing := sorted(set(data.groups[~np.isin(patients, table.index)].astype(str))):
        raise ValueError(f"splits.csv lacks {len(missing)} patients: {', '.join(missing[:10])}")
    masks = {str(name): (table.loc[patients, name] == "train").to_numpy() for name in table.columns}
    for name, is_training in masks.items():
        check_no_shared_images(name, fingerprints, is_training, data.names)
    return masks
