"""Finds the compiled C++ kernels, and makes them XLA custom calls."""

import ctypes
import os
import warnings
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import metadata
from typing import Any

import jax
import numpy as np
from jax import Array

from ..tiling import Plan

MISSING = "the native library is not built: install jax-ops on a machine with a C++ compiler"

_INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
_CAP = "JAX_OPS_MAX_ISA"


@cache
def instruction_set() -> str | None:
    """The widest that the CPU has and the cap allows; None if there is no native library."""
    cap = os.environ.get(_CAP) or _INSTRUCTION_SETS[-1]
    if cap not in _INSTRUCTION_SETS:
        raise ValueError(f"{_CAP} must be one of {', '.join(_INSTRUCTION_SETS)}, got {cap!r}")
    if not _paths():
        return None
    widest = _ask(ctypes.CDLL(_paths()["baseline"]).jax_ops_widest_instruction_set)
    return min(cap, widest, key=_INSTRUCTION_SETS.index)


@cache
def load() -> str | None:
    """The prefix of the kernels' target names; None if there is no native library."""
    return f"jax_ops.{_ask(_library().jax_ops_build_id)}" if instruction_set() else None


def register(kernels: Iterable[str]) -> None:
    for kernel in kernels if load() else ():
        handler = jax.ffi.pycapsule(getattr(_library(), f"jax_ops_{kernel}"))
        jax.ffi.register_ffi_target(f"{load()}.{kernel}", handler, platform="cpu")


def call(
    kernel: str,
    operands: Sequence[Array],
    results: Sequence[tuple[tuple[int, ...], np.dtype]],
    plan: Plan,
    in_place: bool = False,
    **attributes: Any,
) -> list[Array]:
    """Each attribute is one or more integers. `in_place` overwrites the first operand."""
    attributes = {"shape": plan.shape, "tile": plan.tile, "cores": plan.cores} | attributes
    custom_call = jax.ffi.ffi_call(
        f"{load()}.{kernel}",
        [jax.ShapeDtypeStruct(*result) for result in results],
        input_output_aliases={0: 0} if in_place else None,
    )
    lists = {name: np.array(value, np.int64, ndmin=1) for name, value in attributes.items()}
    return list(custom_call(*operands, **lists))


def warn_if_cause_of(fallback_reason: str | None) -> None:
    if fallback_reason == MISSING:
        _warn_once()


@cache
def _warn_once() -> None:
    warnings.warn(f"jax-ops runs on plain XLA, because {MISSING}", RuntimeWarning, stacklevel=2)


@cache
def _paths() -> dict[str, str]:
    """Looks in the installed distribution, since a checkout may shadow it on `sys.path`."""
    for distribution in metadata.distributions(name="jax-ops"):
        files = [file for file in distribution.files or () if file.match("jax_ops_cpu_*")]
        if files:
            return {file.stem.removeprefix("jax_ops_cpu_"): str(file.locate()) for file in files}
    return {}


def _library() -> ctypes.CDLL:
    return ctypes.CDLL(_paths()[instruction_set() or ""])


def _ask(function: Any) -> str:
    function.restype = ctypes.c_char_p
    return function().decode()
