import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

import hipjax as hj
from hipjax._utils import container
from tests import oracles
from tests.variants import BATCH, GRAPHS, make_one_tree_image, random_model, regions

GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.fixture
def saved(tmp_path):
    random_model(GRAPHS["hip"]).save(tmp_path / "model.hip")
    return tmp_path / "model.hip"


@pytest.mark.parametrize("graph", [*GRAPHS.values(), GRAPHS["hip"].replace(channels=2, padding="reflect")])
def test_model_round_trips(graph, tmp_path):
    model = random_model(graph)
    model.save(tmp_path / "model.hip")
    assert jax.tree.all(jax.tree.map(np.array_equal, hj.load(tmp_path / "model.hip"), model))


def test_version_1_file_gives_its_recorded_score_with_reflected_padding():
    model, image = hj.load(GOLDEN / "model-v1.hip"), np.load(GOLDEN / "image.npy")
    expected = float((GOLDEN / "model-v1.txt").read_text())
    assert float(model.with_reflected_padding().log_prob(image)) == pytest.approx(expected, rel=1e-5)
    small = make_one_tree_image(model.graph)
    expected = oracles.enumerate_labels(model, small).log_prob
    assert float(model.unchecked().log_prob(small)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["model-hmt", "model-tied", "model-zones", "model-lifting"])
def test_stored_keys_are_those_of_version_1(name):
    path = GOLDEN / f"{name}-v1.hip"
    assert hj.load(path).to_contents().compute_digest() == container.read_container(path).compute_digest()


def test_grown_model_scores_identically_in_a_new_process(tmp_path):
    model, _ = hj.select(GRAPHS["hmt"], [image.astype(float) ** 9 / 1e27 for image in regions()], max_size=2)
    assert max(map(max, model.graph.sizes.values())) == 2
    model.save(tmp_path / "model.hip")
    np.save(tmp_path / "image.npy", regions()[0].astype(float) ** 9 / 1e27)
    scores = f"hj.score(hj.load('model.hip'), ['image.npy'], batch_pixels={BATCH})"
    code = f"import hipjax as hj; print({scores}[0].hex())"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True, env=environment)
    assert float.fromhex(output) == hj.score(model, [tmp_path / "image.npy"], batch_pixels=BATCH)[0]


def test_any_flipped_bit_or_truncation_is_refused(saved):
    original = saved.read_bytes()
    rng = np.random.default_rng(0)
    for position in rng.integers(0, len(original), 300):
        flipped = bytearray(original)
        flipped[position] ^= 1 << rng.integers(8)
        for damaged in (flipped, original[:position]):
            saved.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"damaged|newer"):
                hj.load(saved)


def test_newer_or_foreign_file_is_refused(saved, monkeypatch):
    model = hj.load(saved)
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", 99)
        model.save(saved)
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        hj.load(saved)
    safetensors.numpy.save_file({"weights": np.ones(3)}, saved)
    with pytest.raises(ValueError, match="not a hipjax file"):
        hj.load(saved)


def test_interrupted_save_leaves_the_old_file_intact(saved, monkeypatch):
    before = saved.read_bytes()

    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        random_model(GRAPHS["hmt"]).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
