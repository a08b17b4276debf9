"""The only import of Pallas's Triton back end, which JAX 0.12.2 no longer has."""

from typing import Any

import jax

api: Any
"""None if this JAX has no such back end."""

try:
    import jax.experimental.pallas.triton as api
except ImportError:
    api = None

ABSENCE = None if api else f"JAX {jax.__version__} has no Triton back end for Pallas"
