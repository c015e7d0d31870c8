"""Model files and checkpoints of format version 1 must keep giving the same results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hipjax as hj
from hipjax.restoration.network import compute_score
from tests.user_parts import LEARNED_GRAPH

GOLDEN = Path(__file__).parents[1] / "golden"
EXPECTED = json.loads((GOLDEN / "models-v1.json").read_text())


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("model")])
def test_stored_model_gives_recorded_results(name):
    model = hj.load(GOLDEN / f"{name}-v1.hip")
    assert hj.score(model, [GOLDEN / "square.npy"])[0] == pytest.approx(EXPECTED[name]["log_prob"], rel=1e-5)
    assert model.parameter_count() == EXPECTED[name]["parameters"]


def test_stored_model_with_channels_and_user_parts_gives_recorded_results():
    model = hj.load(GOLDEN / "model-parts-v1.hip")
    assert model.graph == LEARNED_GRAPH.replace(channels=2)
    image = 100 + 5 * np.sin(np.arange(30.0)).reshape(3, 5, 2)
    assert float(model.log_prob(image)) == pytest.approx(-85.3423, rel=1e-5)


def test_stored_checkpoint_resumes(tmp_path):
    checkpoint = shutil.copy(GOLDEN / "checkpoint-v1.hip", tmp_path)
    graph, images = hj.graphs.hip(2, 2, 1, transform=hj.Packet("haar", depth=2)), np.load(GOLDEN / "training.npy")
    report = hj.fit(graph, list(images), max_iterations=4, tolerance=0, checkpoint=checkpoint)[1]
    np.testing.assert_allclose(report.objective, EXPECTED["checkpoint"]["objective"], rtol=1e-4)


def test_networks_and_novelty_calibration_give_their_recorded_results():
    model = hj.load(GOLDEN / "model-networks-v1.hip")
    image = 100 + 5 * np.sin(np.arange(256.0) ** 2).reshape(16, 16)
    score = compute_score(model, np.float32(image - 100) / 4, 0.2)
    results = model.log_prob(image), model.compute_novelty_map(image).mean(), score[3, 5]
    np.testing.assert_allclose(results, [-751.2328, 0.6838974, 2.80242], rtol=2e-4)
