"""The `hipjax` command: a thin layer over the public functions."""

from hipjax.cli.app import main

__all__ = ["main"]
