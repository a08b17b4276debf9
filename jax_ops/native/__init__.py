"""The C++ kernels of `cpu/`, as XLA custom calls. Each file here hands one family its plan."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..common.backend import Backend, Entry, Refusal, needing_whole_rows
from ..common.numerics import is_common
from ..tiling import PROFILES, Plan
from ..tiling.problems.scatter import ScatterPlan
from . import edges, elementwise, library, pooling, reduction, scatter, unpooling


def _unsupported(plan: Plan, arrays: Sequence[Any]) -> str | None:
    if any(array.dtype == np.float64 for array in arrays):
        return "this native kernel has no float64"
    return library.absence()


def _beyond_int32(plan: ScatterPlan, arrays: Sequence[Any]) -> str | None:
    if plan.problem.count >= 2**31:
        return "the native kernel takes under 2³¹ entries"
    return _unsupported(plan, [])


def _too_wide_to_rank(plan: ScatterPlan, arrays: Sequence[Any]) -> str | None:
    if plan.problem.itemsize > 4:
        return "a 64-bit value leaves no room for its position in the native kernel's ranks"
    return _beyond_int32(plan, arrays)


def _unsupported_pool(plan: Plan, arrays: Sequence[Any]) -> str | None:
    if arrays[0].dtype in (np.int64, np.uint64):
        return f"the native pooling kernel has no {arrays[0].dtype}"
    return _unsupported(plan, arrays)



def _common_dtypes_and(*others: str) -> Refusal:
    def unsupported(plan: Plan, arrays: Sequence[Any]) -> str | None:
        for array in arrays:
            if not is_common(array.dtype) and array.dtype.name not in others:
                return f"this native kernel has no {array.dtype}"
        return library.absence()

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
        "pool": Entry(pooling.pool, _unsupported_pool),
        "pool_grad": Entry(pooling.pool_grad, _unsupported),
        "unpool": Entry(unpooling.unpool, _unsupported),
        "unpool_grad": Entry(unpooling.unpool_grad, _unsupported),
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
