"""Kernels for NVIDIA GPUs, compiled by Mosaic GPU or Triton. docs/gpu.md describes them."""

from collections.abc import Sequence
from math import prod

from jax.core import ShapedArray

from ...tiling import Plan
from ...tiling.problems.pooling import PoolPlan
from . import compilers
from .elementwise import threshold
from .pooling import pool
from .pooling_grad import pool_grad
from .reduction import sum_squares
from .scatter import count_ties, gather_ties, scatter

__all__ = [
    "compilers",
    "count_ties",
    "gather_ties",
    "pool",
    "pool_grad",
    "refusal",
    "scatter",
    "sum_squares",
    "threshold",
]


def refusal(plan: Plan, arrays: Sequence[ShapedArray]) -> str | None:
    if (largest := max(prod(array.shape) for array in arrays)) >= 2**31:
        return f"the GPU kernels take arrays of under 2³¹ elements, and this call has {largest:,}"
    for window in plan.problem.windows if isinstance(plan, PoolPlan) else ():
        if window.inputs + window.padding + window.span >= 2**31:
            return "the GPU kernels take axes of under 2³¹ elements, padding and window included"
    return None
