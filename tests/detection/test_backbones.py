"""The expected features were computed by timm and by transformers, in PyTorch, from the same seeded weights."""

import json
import zlib
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

from hipjax.detection.backbones.pretrained import read_backbone

CASES = json.loads((Path(__file__).parent / "backbone-outputs.json").read_text())


def make_tensor(name, shape):
    values = np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape)
    if len(shape) > 1:
        return (values / np.sqrt(np.prod(shape[1:]))).astype("f")
    return (np.exp(values / 4) if name.endswith(("weight", "var")) else values / 4).astype("f")


@pytest.mark.parametrize("name", CASES)
def test_backbone_from_directory_equals_pytorch(name, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CASES[name]["config"]))
    tensors = {key: make_tensor(key, shape) for key, shape in CASES[name]["shapes"].items()}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    backbone, weights = read_backbone(tmp_path)
    tiles = np.random.default_rng(0).random((1, 56, 56), dtype=np.float32)
    with jax.default_matmul_precision("highest"):
        features = jax.jit(backbone.compute_features)(weights, tiles, None)
    assert tuple(level.shape[-1] for level in features) == backbone.channel_counts
    np.testing.assert_allclose(features[-1][0, -1, 0, -24:], CASES[name]["features"], atol=2e-3)


def test_unsupported_architecture_and_missing_directory_are_named(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "swin"}')
    with pytest.raises(ValueError, match="'swin'; supported are"):
        read_backbone(tmp_path)
    with pytest.raises(FileNotFoundError, match="neither a directory nor a hub name"):
        read_backbone(str(tmp_path / "absent"))
