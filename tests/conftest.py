import os

import matplotlib

matplotlib.use("Agg")
# Compilation is most of the tests' time, and their arrays are too small for optimisation to matter.
# Set XLA_FLAGS= to test the programs that users run.
FLAGS = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
os.environ.setdefault("XLA_FLAGS", FLAGS + " --xla_cpu_parallel_codegen_split_count=1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_configure(config):
    """The default chunk is many times the tests' images, so their time would go on padding."""
    from hipjax.model.batching import chunks

    chunks.get_default_batch_pixels = lambda: 2**14
