"""Pretrained backbones from the Hugging Face hub or from a directory, without PyTorch."""

import json
import re
from pathlib import Path

import numpy as np
import safetensors.numpy

from hipjax._utils.paths import PathLike
from hipjax.detection.backbones.base import Backbone
from hipjax.detection.backbones.resnet import ResNet
from hipjax.detection.backbones.transformer import Transformer
from hipjax.detection.layers import Weights


def _find_file(source: PathLike, filename: str) -> Path:
    if Path(source).is_dir():
        return Path(source, filename)
    if not isinstance(source, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise FileNotFoundError(f"backbone {str(source)!r} is neither a directory nor a hub name such as 'owner/model'")
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(source, filename))


def read_backbone(source: PathLike) -> tuple[Backbone, Weights]:
    """The architecture and weights in a hub repository or directory with `config.json` and `model.safetensors`."""
    config = json.loads(_find_file(source, "config.json").read_bytes())
    architecture = config.get("architecture") or config.get("model_type")
    if architecture in ("resnet18", "resnet34"):
        family: type[ResNet | Transformer] = ResNet
    elif architecture == "dinov2" and not config.get("use_swiglu_ffn"):
        family = Transformer
    else:
        raise ValueError(
            f"backbone {str(source)!r} has the architecture {architecture!r}; supported are timm's resnet18 and "
            "resnet34, and dinov2 up to the large size"
        )
    tensors = safetensors.numpy.load_file(_find_file(source, "model.safetensors"))
    backbone, weights = family.convert({name: tensor.astype(np.float32) for name, tensor in tensors.items()})
    return backbone, {name: np.ascontiguousarray(values, np.float32) for name, values in weights.items()}
