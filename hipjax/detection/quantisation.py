"""Weights as entropy-coded integers, for detectors that must be small."""

import zlib

import numpy as np

from hipjax.detection.layers import Weights

_MIN_SIZE = 2**14  # smaller arrays are stored exactly
_RELATIVE_STEP = 1 / 8  # costs about 5 bits a weight


def quantise_weights(weights: Weights) -> dict[str, np.ndarray]:
    """Round each large array to steps of `_RELATIVE_STEP` times the root mean square of its output channel.

    `dequantise_weights` reads the result.
    """
    arrays = {}
    for name, values in weights.items():
        values = np.asarray(values)
        if values.size < _MIN_SIZE or not name.endswith(("kernel", "positions")):
            arrays[name] = values
            continue
        input_axes = tuple(range(name.startswith("blocks/"), values.ndim - 1))  # stacked blocks have their own steps
        deviations, peaks = (
            np.sqrt(np.square(values).mean(input_axes, keepdims=True)),
            np.abs(values).max(input_axes, keepdims=True),
        )
        candidates: np.ndarray = np.stack([_RELATIVE_STEP * deviations, peaks / 127])
        steps = candidates.max(0).clip(np.finfo(np.float32).tiny)
        compressor = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
        coded = compressor.compress(np.round(values / steps).astype(np.int8).tobytes()) + compressor.flush()
        arrays |= {
            f"{name}:integers": np.frombuffer(coded, np.uint8),
            f"{name}:steps": steps,
            f"{name}:shape": np.array(values.shape),
        }
    return arrays


def dequantise_weights(arrays: dict[str, np.ndarray]) -> Weights:
    weights: Weights = {name: values for name, values in arrays.items() if ":" not in name}
    for name in (key.removesuffix(":shape") for key in arrays if key.endswith(":shape")):
        shape = arrays[f"{name}:shape"]
        integers = zlib.decompressobj().decompress(arrays[f"{name}:integers"].tobytes(), max_length=shape.prod())
        weights[name] = np.frombuffer(integers, np.int8).reshape(shape) * arrays[f"{name}:steps"]
    return weights
