"""The C++ kernels of `cpu/`, as XLA custom calls. Each file here hands one family its plan."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..common.backend import Backend, Entry
from ..common.numerics import is_common
from ..tiling import PROFILES, Plan
from ..tiling.problems.scatter import ScatterPlan
from . import edges, elementwise, library, pooling, reduction, scatter, unpooling


def _absent(plan: Plan, arrays: Sequence[Any]) -> str | None:
    return library.absence()


def _unsupported(plan: Plan, arrays: Sequence[Any]) -> str | None:
    if any(array.dtype == np.float64 for array in arrays):
        return "the native kernels have no float64"
    return library.absence()


def _beyond_int32(plan: ScatterPlan, arrays: Sequence[Any]) -> str | None:
    if plan.problem.count >= 2**31:
        return "the native kernel takes under 2³¹ entries"
    return _unsupported(plan, [])


def _too_wide_to_rank(plan: ScatterPlan, arrays: Sequence[Any]) -> str | None:
    if plan.problem.itemsize > 4:
        return "a 64-bit value leaves no room for its position in the native kernel's ranks"
    return _beyond_int32(plan, arrays)


def _common_dtypes_and(*others: str) -> Callable[[Plan, Sequence[Any]], str | None]:
    def unsupported(plan: Plan, arrays: Sequence[Any]) -> str | None:
        for array in arrays:
            if not is_common(array.dtype) and array.dtype.name not in others:
                return f"this native kernel has no {array.dtype}"
        return _unsupported(plan, arrays)

    return unsupported


_SUMMABLE = _common_dtypes_and("complex64", "float8_e4m3fn", "float8_e5m2")

BACKEND = Backend(
    "native",
    {
        "threshold": Entry(elementwise.threshold, _common_dtypes_and()),
        "sum_squares": Entry(reduction.sum_squares, _SUMMABLE),
        "norm_grad": Entry(reduction.norm_grad, _common_dtypes_and()),
        "pool": Entry(pooling.pool, _absent),
        "pool_grad": Entry(pooling.pool_grad, _absent),
        "avg_pool": Entry(pooling.avg_pool, _absent),
        "avg_pool_grad": Entry(pooling.avg_pool_grad, _absent),
        "unpool": Entry(unpooling.unpool, _absent),
        "unpool_grad": Entry(unpooling.unpool_grad, _absent),
        "scatter": Entry(scatter.scatter, _unsupported),
        "gather_rows": Entry(scatter.gather_rows, _unsupported),
        "count_ties": Entry(scatter.count_ties, _unsupported),
        "share_ties": Entry(scatter.share_ties, _unsupported),
        "gather_ties": Entry(scatter.gather_ties, _unsupported),
        "scatter_arg": Entry(scatter.scatter_arg, _too_wide_to_rank),
        "propagate": Entry(edges.propagate, _beyond_int32),
        "edge_dot": Entry(edges.edge_dot, _beyond_int32),
    },
    pallas_stand_in=PROFILES["h100"],
)

# On import, so that a `jax.export` program finds its kernels.
library.register([*BACKEND.kernels, "sort_edges"])
