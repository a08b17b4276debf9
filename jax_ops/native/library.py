"""Finds the compiled C++ kernels and registers them with XLA."""

import ctypes
import warnings
from functools import cache
from importlib import metadata

MISSING = "the native library is not built: install jax-ops on a machine with a C++ compiler"


@cache
def load() -> ctypes.CDLL | None:
    """Looks in the installed distribution, since a checkout may shadow it on `sys.path`."""
    for distribution in metadata.distributions(name="jax-ops"):
        for file in distribution.files or ():
            if file.name.startswith("jax_ops_cpu."):
                return ctypes.CDLL(str(file.locate()))
    return None


def warn_if_cause_of(fallback_reason: str | None) -> None:
    if fallback_reason == MISSING:
        _warn_once()


@cache
def _warn_once() -> None:
    warnings.warn(f"jax-ops runs on plain XLA, because {MISSING}", RuntimeWarning, stacklevel=2)
