"""Compression: lossless, with a bound on every pixel's error, and lossy. See docs/codec.md."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
