"""Exact-likelihood, multi-scale image models in JAX. Research software, not a medical device."""

import importlib

__version__ = "0.1.0"

# Each subpackage lists its public names in `__init__.pyi`. They load on first use, so that `import hipjax` and
# `hipjax --help` do not import JAX.
_SUBPACKAGES = (
    "data",
    "wavelets",
    "model",
    "learning",
    "classification",
    "detection",
    "codec",
    "restoration",
    "evaluation",
)
_MODULES = {"graphs": "model.presets", "phantoms": "data.phantoms", "plots": "evaluation.plots"}
_SOURCES = {
    name: subpackage for subpackage in _SUBPACKAGES for name in importlib.import_module(f"hipjax.{subpackage}").__all__
} | {"load": "loading", "pretrained": "loading"}
__all__ = sorted(_MODULES | _SOURCES)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'hipjax' has no attribute {name!r}")
    module = importlib.import_module(f"hipjax.{(_MODULES | _SOURCES)[name]}")
    globals()[name] = value = module if name in _MODULES else getattr(module, name)
    return value


def __dir__() -> list[str]:
    return __all__
