"""The frozen DINOv2 probe, as a scikit-learn pipeline. Needs `torch` and `transformers`."""

import functools
import hashlib

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler


@functools.cache
def _network():
    from transformers import AutoModel

    return AutoModel.from_pretrained("facebook/dinov2-small").eval()


def dinov2_features(images):
    """The last layer's mean over the whole map and over its central half, of standardised 224 x 224 regions."""
    import torch

    result = []
    for start in range(0, len(images), 16):
        batch = torch.tensor(np.asarray(images[start : start + 16], np.float32))[:, None]
        batch = (batch - batch.mean((2, 3), keepdim=True)) / batch.std((2, 3), keepdim=True)
        batch = torch.nn.functional.interpolate(batch, 224, mode="bilinear", antialias=True).expand(-1, 3, -1, -1)
        with torch.inference_mode():
            grid = _network()(pixel_values=batch).last_hidden_state[:, 1:].reshape(len(batch), 16, 16, -1)
        result.append(torch.cat([grid.mean((1, 2)), grid[:, 4:12, 4:12].mean((1, 2))], dim=1).numpy())
    return np.concatenate(result)


def remembered_features(images, store):
    """The network is frozen, so each image needs to pass through it only once for all splits and runs."""
    known = dict(np.load(store)) if store.exists() else {}
    keys = [hashlib.sha256(image.tobytes()).hexdigest() for image in images]
    if new := {key: image for key, image in zip(keys, images, strict=True) if key not in known}:
        known |= zip(new, dinov2_features(list(new.values())), strict=True)
        np.savez(store, **known)
    return np.stack([known[key] for key in keys])


def dinov2_probe(store):
    features = FunctionTransformer(remembered_features, kw_args={"store": store})
    logistic = LogisticRegressionCV(Cs=np.logspace(-4, 0, 9), scoring="roc_auc", max_iter=2000)
    return make_pipeline(features, StandardScaler(), logistic)
