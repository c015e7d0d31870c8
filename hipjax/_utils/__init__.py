"""Threads, progress bars, atomic writes, the file container, and numerical primitives tuned for XLA."""
