"""The density as a prior: denoising, linear inverse problems and NumPyro. See docs/restoration.md."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
