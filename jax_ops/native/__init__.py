"""The C++ kernels of `cpu/`, as XLA custom calls. Each file here hands one family its plan."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..common.backend import Backend, Entry
from ..tiling import PROFILES, Plan
from . import elementwise, library, pooling, reduction, scatter, unpooling


def _unsupported(plan: Plan, arrays: Sequence[Any]) -> str | None:
    if any(array.dtype == np.float64 for array in arrays):
        return "the native kernels have no float64"
    return None if library.load() else library.MISSING


def _unsupported_pool(plan: Plan, arrays: Sequence[Any]) -> str | None:
    if arrays[0].dtype in (np.int64, np.uint64):
        return f"the native pooling kernel has no {arrays[0].dtype}"
    return _unsupported(plan, arrays)


BACKEND = Backend(
    "native",
    {
        "threshold": Entry(elementwise.threshold, _unsupported),
        "sum_squares": Entry(reduction.sum_squares, _unsupported),
        "norm_grad": Entry(reduction.norm_grad, _unsupported),
        "pool": Entry(pooling.pool, _unsupported_pool),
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
