"""What DICOM headers say about which images belong to one patient. No name or identifier leaves this module."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hipjax.data.files import detect_file_format
from hipjax.data.tables import normalise_key, normalise_text

_PATIENT_DIRECTORY = re.compile(r"(patient|subject|sub)[-_ ]?\d+|(p|pat|case)[-_ ]?\d{3,}")
_PSEUDONYM_DIGITS = 12
# CBIS-DDSM gives each film its own Patient ID and name, such as Mass-Test_P_00173_RIGHT_CC.
_CBIS_FILM_ID = re.compile(r"(?:Mass|Calc)-(?:Training|Test)_(P_\d{5})_\w+")


class _Patient(NamedTuple):
    identifier: str
    name: str


def _read_patient(path: Path | None) -> _Patient | None:
    """None unless `path` is a readable DICOM image that names a patient."""
    try:
        if path is None or detect_file_format(path) != "dicom":
            return None
        from hipjax.data.formats.dicom import read_patient

        patient = _Patient(*(_CBIS_FILM_ID.sub(r"\1", text) for text in read_patient(path)))
    except Exception:  # a missing or damaged file is reported when its pixels are read
        return None
    return patient if any(patient) else None


def read_pseudonyms(paths: Iterable[Path | None]) -> np.ndarray | None:
    """A hash of each file's Patient ID, for use as `groups`.

    Returns None unless all files are DICOM images with a Patient ID, and these are not all one placeholder.
    """
    pseudonyms = []
    for patient in map(_read_patient, paths):
        if patient is None or not patient.identifier:
            return None
        digest = hashlib.sha256(normalise_key(patient.identifier).encode()).hexdigest()
        pseudonyms.append(f"dicom-{digest[:_PSEUDONYM_DIGITS]}")
    return np.array(pseudonyms) if len(set(pseudonyms)) > 1 else None


def _find_sole_patient(paths: Sequence[Path]) -> _Patient | None:
    patients = filter(None, map(_read_patient, paths))
    first = next(patients, None)
    return first if all(patient == first for patient in patients) else None


def _split_words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", normalise_text(text)))


def find_patient_directory(paths_by_directory: Mapping[str, Sequence[Path]]) -> str | None:
    """The name of a directory that stands for one patient, going by that name or by its files' headers."""
    patients = {name: _find_sole_patient(paths) for name, paths in paths_by_directory.items()}
    has_one_patient_each = len(patients) > 1 and len(set(patients.values()) - {None}) == len(patients)
    for name, patient in patients.items():
        is_named_after_patient = any(
            words and words <= _split_words(name) for words in map(_split_words, patient or ())
        )
        if has_one_patient_each or is_named_after_patient or _PATIENT_DIRECTORY.fullmatch(normalise_text(name)):
            return name
    return None
