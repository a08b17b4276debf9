"""Times jax-ops beside plain JAX and PyTorch. Run `python -m benchmarks --help`."""

import os

# JAX would otherwise take most of a GPU's memory at start, and leave PyTorch too little.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
