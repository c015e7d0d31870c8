"""Streams of format version 1 must decode to the same pixels in every release, under any JAX configuration."""

import contextlib
import hashlib
import json
from pathlib import Path

import jax
import pytest

import hipjax as hj
from hipjax.codec.stages import build_kernel

GOLDEN = Path(__file__).parents[1] / "golden"
EXPECTED = json.loads((GOLDEN / "streams-v1.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize(
    ("setting", "cpu_count"), [(contextlib.nullcontext, 2), (jax.disable_jit, 1), (jax.enable_x64, 2)]
)
def test_stored_stream_decodes_to_expected_pixels(name, setting, cpu_count, monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: cpu_count)
    build_kernel.cache_clear()
    with setting():
        model = hj.load(GOLDEN / "model-v1.hip") if name == "own-model" else None
        image = hj.decompress((GOLDEN / f"{name}-v1.hipz").read_bytes(), model)
    assert hashlib.sha256(image.astype("<i4").tobytes()).hexdigest() == EXPECTED[name]
