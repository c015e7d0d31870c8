"""Matplotlib figures of images and models. `hipjax.plots` publishes them."""
