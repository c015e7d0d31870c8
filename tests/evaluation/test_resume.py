"""A resumed comparison reuses exactly the trials whose inputs are unchanged."""

import dataclasses
import os
import subprocess
import sys
import threading

import jax
import numpy as np
import optax
import pandas as pd
import pydicom
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import hipjax as hj
from hipjax.evaluation.hashing import compute_content_hash

DATA = hj.phantoms.dataset(6, (16, 16))
SOURCE = """
import dataclasses, functools, jax, numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
GAIN, BANDS = 2, {"a", "b", "c"}

@jax.jit
def square(x):
    return x**2

@dataclasses.dataclass(frozen=True)
class Part:
    width: int = 3
    @property
    def area(self):
        return self.width * 4

def make_shift(offset):
    return lambda x: x + offset

class Base(TransformerMixin, BaseEstimator):
    limit = 5
    def transform(self, x, power=6):
        return np.mean([square(row) * GAIN for row in x]) ** power + len(BANDS)

class Features(Base):
    def __init__(self, part, shift):
        self.part, self.shift = part, shift

model = Features(Part(), functools.partial(make_shift(7), x=8))
"""


def hash_source(source):
    exec(source, variables := {"__name__": "notebook"})
    return compute_content_hash(variables["model"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 2,", "= 3,"),
        ('"c"', '"d"'),
        ("x**2", "x**3"),
        ("int = 3", "int = 2"),
        ("* 4", "* 5"),
        ("x + offset", "x - offset"),
        ("limit = 5", "limit = 6"),
        ("power=6", "power=7"),
        ("np.mean", "np.median"),
        ("shift(7)", "shift(8)"),
        ("x=8", "x=9"),
    ],
)
def test_an_edit_changes_the_hash(old, new):
    assert SOURCE.count(old) == 1
    assert hash_source(SOURCE.replace(old, new)) != hash_source(SOURCE)


def test_the_hash_is_the_same_in_another_process_and_after_a_new_comment():
    program = f"from hipjax.evaluation.hashing import *; exec({SOURCE!r}, v := {{'__name__': 'notebook'}})\n"
    command = [sys.executable, "-c", program + "print(compute_content_hash(v['model']))"]
    output = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONHASHSEED": "1"})
    assert output.strip() == hash_source("# a comment\n" + SOURCE)


@pytest.mark.parametrize(
    "make",
    [optax.adam, lambda x: jax.vmap(lambda y: x * y), lambda x: jax.random.key(int(x)), lambda x: pd.Series([x])],
)
def test_library_objects_are_hashed_by_their_values(make):
    assert compute_content_hash(make(1.0)) == compute_content_hash(make(1.0)) != compute_content_hash(make(2.0))


def test_the_hash_covers_named_files_and_imported_modules(tmp_path, monkeypatch):
    path, module_path = tmp_path / "init.hip", tmp_path / "user_features.py"
    monkeypatch.syspath_prepend(tmp_path)
    source = f"def model():\n    import user_features\n    return user_features.get_gain({str(path)!r})"
    hashes = set()
    for content, gain in [(b"a", 1), (b"b", 1), (b"b", 22)]:
        path.write_bytes(content)
        module_path.write_text(f"def get_gain(path): return {gain}")
        hashes.add(hash_source(source))
        del sys.modules["user_features"]
    assert len(hashes) == 3


def test_cached_properties_do_not_change_the_hash_of_a_graph():
    graph = hj.graphs.hip()
    before = compute_content_hash(graph)
    vars(graph).pop("layers", None)
    assert compute_content_hash(graph) == before != compute_content_hash(hj.graphs.hip(8))


@pytest.fixture
def count_fits(tmp_path):
    """Runs a resumable comparison and returns its number of fits. The counter is state that the estimator changes."""
    fit_sizes = []

    class CountingNB(GaussianNB):
        def fit(self, rows, labels):
            fit_sizes.append(len(rows))
            return super().fit(rows, labels)

    def run(data, splits=1, **parameters):
        previous_count = len(fit_sizes)
        model = make_pipeline(FunctionTransformer(lambda x: x.mean(1)), CountingNB(**parameters))
        hj.compare({"model": model}, data, splits=splits, resume=tmp_path / "trials")
        return len(fit_sizes) - previous_count

    return run


def test_only_missing_or_changed_trials_are_run(count_fits):
    assert [count_fits(DATA, 2), count_fits(DATA, 2), count_fits(DATA, 3)] == [2, 0, 1]
    assert count_fits(DATA, var_smoothing=0.1) == 1
    assert count_fits(dataclasses.replace(DATA, images=[image[::-1] for image in DATA.images])) == 1
    assert count_fits(dataclasses.replace(DATA, labels=DATA.labels[::-1])) == 1
    assert count_fits(dataclasses.replace(DATA, centres=np.full((12, 2), 8))) == 1


def test_headers_and_reading_options_are_inputs(count_fits, tmp_path):
    def read_dicom_files(spacing, **options):
        paths = [tmp_path / f"{index}.dcm" for index in range(len(DATA))]
        for path, image in zip(paths, DATA.images, strict=True):
            file = pydicom.Dataset()
            file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
            file.set_pixel_data(image, "MONOCHROME2", 12)
            file.PixelSpacing, file.WindowCenter, file.WindowWidth = [spacing, spacing], 2000, 300
            file.save_as(path, enforce_file_format=True)
        return hj.read_dataset(DATA.table.assign(path=list(map(str, paths))), **options)

    assert [count_fits(read_dicom_files(spacing)) for spacing in (0.1, 0.1, 0.2)] == [1, 0, 1]
    assert count_fits(read_dicom_files(0.2, window=True)) == 1


def test_a_resumed_result_equals_the_first(tmp_path):
    first, second = (hj.compare({"pixels": GaussianNB()}, DATA, splits=2, resume=tmp_path) for _ in range(2))
    for name in ("summary", "trials", "predictions"):
        pd.testing.assert_frame_equal(getattr(second, name), getattr(first, name))


def test_a_model_that_cannot_be_hashed_is_never_reused(tmp_path):
    lock = threading.Lock()
    model = make_pipeline(FunctionTransformer(lambda x: x.mean(1) + lock.locked()), GaussianNB())
    with pytest.warns(UserWarning, match="cannot detect changes to the model 'locked'"):
        hj.compare({"locked": model}, DATA, splits=1, resume=tmp_path)
    assert not list(tmp_path.iterdir())
