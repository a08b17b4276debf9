"""The C++ kernels of `cpu/`, as XLA custom calls. Each file here hands one family its plan."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..common.backend import Backend, Entry, Refusal, needing_whole_rows
from ..common.numerics import is_common
from ..tiling import PROFILES, Plan
from . import elementwise, library, pooling, reduction, scatter, unpooling


def _unsupported(plan: Plan, arrays: Sequence[Any]) -> str | None:
    if any(array.dtype == np.float64 for array in arrays):
        return "the native kernels have no float64"
    return None if library.load() else library.MISSING


def _common_dtypes_and(*others: str) -> Refusal:
    def unsupported(plan: Plan, arrays: Sequence[Any]) -> str | None:
        for array in arrays:
            if not is_common(array.dtype) and array.dtype.name not in others:
                return f"this native kernel has no {array.dtype}"
        return None if library.load() else library.MISSING

    return unsupported


_SUMMABLE = _common_dtypes_and("complex64", "complex128", "float8_e4m3fn", "float8_e5m2")
_NORMALIZE = Entry(reduction.normalize, needing_whole_rows(_unsupported))

BACKEND = Backend(
    "native",
    {
        "threshold": Entry(elementwise.threshold, _common_dtypes_and()),
        "sum_squares": Entry(reduction.sum_squares, _SUMMABLE),
        "norm_grad": Entry(reduction.norm_grad, _common_dtypes_and()),
        "normalize": _NORMALIZE,
        "normalize_grad": _NORMALIZE,
        "pool": Entry(pooling.pool, _unsupported),
        "pool_grad": Entry(pooling.pool_grad, _unsupported),
        "unpool": Entry(unpooling.unpool, _unsupported),
        "unpool_grad": Entry(unpooling.unpool_grad, _unsupported),
        "scatter": Entry(scatter.scatter, _unsupported),
        "gather_rows": Entry(scatter.gather_rows, _unsupported),
        "count_ties": Entry(scatter.count_ties, _unsupported),
        "share_ties": Entry(scatter.share_ties, _unsupported),
        "gather_ties": Entry(scatter.gather_ties, _unsupported),
    },
    pallas_stand_in=PROFILES["h100"],
)

library.register(BACKEND.kernels)  # On import, so that a `jax.export` program finds its kernels.
