"""Stepwise EM, checkpoints, and several devices and hosts."""

import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import hipjax as hj
from hipjax.learning import steps
from tests.variants import BATCH, GRAPHS, regions

pytestmark = pytest.mark.xdist_group("hip")

GRAPH = GRAPHS["hip"]


def fit(images=None, **options):
    return hj.fit(GRAPH, images or regions(24), **{"batch_pixels": BATCH, "tolerance": 0} | options)


def test_stepwise_em_gets_further_in_few_passes():
    full, stepwise = (hj.score(fit(max_iterations=2, minibatch=size)[0], regions(24)).sum() for size in (None, 4))
    assert stepwise > full + 20


@pytest.mark.parametrize("minibatch", [None, 3])
def test_files_that_fit_in_memory_are_decoded_once(minibatch, tmp_path, monkeypatch):
    images, paths, read = regions(8), [tmp_path / f"{index}.npy" for index in range(8)], []
    for path, image in zip(paths, images, strict=True):
        np.save(path, image)
    monkeypatch.setattr("hipjax.learning.training_set.CACHE_BYTES", sum(image.nbytes for image in images[:3]))
    monkeypatch.setattr("hipjax.data.images.read_image", lambda path, **_: read.append(path) or np.load(path))
    actual, expected = (fit(x, max_iterations=2, minibatch=minibatch)[0] for x in (paths, images))
    assert [read.count(path) == 1 for path in paths] == [True] * 3 + [False] * 5
    assert jax.tree.all(jax.tree.map(np.array_equal, actual, expected))


def interrupt_after(call_count, name, monkeypatch):
    original, calls = getattr(steps, name), []

    def count_calls(*arguments):
        calls.append(1)
        if len(calls) > call_count:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(steps, name, count_calls)
    monkeypatch.setattr("hipjax.learning.checkpoints._WORK_PER_WRITE", 0)
    return calls


def have_equal_contents(first, second):
    return first.to_contents().compute_digest() == second.to_contents().compute_digest()


@pytest.mark.parametrize(("minibatch", "name"), [(None, "step"), (8, "run_stepwise_pass")])
def test_stopped_fit_resumes_to_the_same_model(minibatch, name, tmp_path, monkeypatch):
    options = {"max_iterations": 5, "minibatch": minibatch}
    expected, report = fit(**options)
    calls = interrupt_after(3, name, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=tmp_path / "progress", **options)
    calls.clear()
    model, resumed = fit(checkpoint=tmp_path / "progress", **options)
    assert len(calls) == 2
    assert have_equal_contents(model, expected)
    np.testing.assert_array_equal(resumed.objective, report.objective)


def test_checkpoint_refuses_any_changed_input(tmp_path):
    options = {
        "images": regions(),
        "validation": regions()[:2],
        "max_iterations": 3,
        "checkpoint": tmp_path / "progress",
    }
    expected, _ = fit(**options)
    stored = options["checkpoint"].read_bytes()
    for change in [
        {"images": [image[::-1] for image in regions()]},
        {"images": [image.reshape(16, 64) for image in regions()]},
        {"weights": range(6)},
        {"validation": regions()[2:4]},
        {"validation": None},
        {"seed": 1},
        {"max_iterations": 2},
        {"tolerance": 1.0},
    ]:
        with pytest.raises(ValueError, match="choose another checkpoint path"):
            fit(**options | change)
    assert options["checkpoint"].read_bytes() == stored
    assert have_equal_contents(fit(**options)[0], expected)


@pytest.mark.parametrize("is_written_during_fit", [False, True])
def test_checkpoint_replaces_no_other_file(is_written_during_fit, tmp_path):
    def write_notes(*_):
        (tmp_path / "notes").write_text("results")

    if not is_written_during_fit:
        write_notes()
    with pytest.raises(ValueError, match="cannot be read as a checkpoint"):
        fit(regions(), max_iterations=2, checkpoint=tmp_path / "notes", callback=write_notes)
    assert (tmp_path / "notes").read_text() == "results"


def test_stopped_search_resumes_to_the_same_model(tmp_path, monkeypatch):
    graph, options = (
        hj.graphs.single_label(transform=hj.Packet(depth=1), context=None),
        {"max_size": 2, "max_iterations": 4, "tolerance": 0},
    )
    monkeypatch.setattr("hipjax.learning.selection.release_programs", lambda: None)
    expected = hj.select(graph, regions(), **options)[1]
    calls = interrupt_after(6, "step", monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        hj.select(graph, regions(), checkpoint=tmp_path / "progress", **options)
    calls.clear()
    resumed = hj.select(graph, regions(), checkpoint=tmp_path / "progress", **options)[1]
    assert len(calls) == 2
    assert all(map(have_equal_contents, resumed.models, expected.models, strict=True))


WORKER = """
import sys, jax
directory, hosts, host, port = sys.argv[1], *map(int, sys.argv[2:])
jax.config.update("jax_num_cpu_devices", 2 // hosts)
if hosts > 1:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, hosts, host, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
import hipjax as hj
# Other hosts' files do not exist here, so reading one would fail.
paths = [f"{directory}/{index if index % hosts == host else 'absent'}.npy" for index in range(7)]
graph = hj.load(f"{directory}/expected.hip").graph
model, _ = hj.fit(graph, paths, devices=jax.devices(), max_iterations=3, tolerance=0, batch_pixels=2**12)
model.save(f"{directory}/{host}.hip")
"""


@pytest.mark.parametrize("hosts", [1, 2], ids=["two devices", "two hosts"])
def test_sharing_the_work_gives_the_same_model(hosts, tmp_path):
    images = [hj.phantoms.phantom("mass", (120, 70) if index == 2 else (32, 32), index) for index in range(7)]
    expected = fit(images, max_iterations=3)[0]
    expected.save(tmp_path / "expected.hip")
    for index, image in enumerate(images):
        np.save(tmp_path / f"{index}.npy", image)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    commands = [[sys.executable, "-c", WORKER, *map(str, (tmp_path, hosts, host, port))] for host in range(hosts)]
    workers = [subprocess.Popen(command, env=environment | {"JAX_PLATFORMS": "cpu"}) for command in commands]
    try:
        assert [worker.wait(240) for worker in workers] == [0] * hosts
    finally:
        for worker in workers:
            worker.kill()
    for host in range(hosts):
        pairs = zip(*(jax.tree.leaves(x) for x in (hj.load(tmp_path / f"{host}.hip"), expected)), strict=True)
        for actual, expected_values in pairs:
            np.testing.assert_allclose(actual, expected_values, rtol=2e-3, atol=2e-3)
