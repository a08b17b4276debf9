"""The C++ kernels of `cpu/`, as XLA custom calls. Each file here hands one family its plan."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..tiling import Plan
from . import library
from .elementwise import threshold
from .pooling import pool, pool_grad
from .reduction import norm_grad, sum_squares
from .scatter import count_ties, gather_ties, scatter, share_ties
from .unpooling import unpool, unpool_grad

__all__ = [
    "count_ties",
    "gather_ties",
    "norm_grad",
    "pool",
    "pool_grad",
    "refusal",
    "scatter",
    "share_ties",
    "sum_squares",
    "threshold",
    "unpool",
    "unpool_grad",
]

library.load()  # On import, so that a deserialised `jax.export` program finds its kernels.


def refusal(plan: Plan, arrays: Sequence[Any]) -> str | None:
    if any(array.dtype == np.float64 for array in arrays):
        return "the native kernels have no float64"
    return None if library.load() else library.MISSING
