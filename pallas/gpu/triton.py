"""The only import of Pallas's Triton back end, which JAX has deprecated and may remove."""

from typing import Any

api: Any
"""None if this JAX has no such back end."""

try:
    import jax.experimental.pallas.triton as api
except ImportError:
    api = None
