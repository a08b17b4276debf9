"""Kernels for NVIDIA GPUs, compiled by Mosaic GPU or Triton. docs/gpu.md describes them."""

from collections.abc import Sequence
from math import prod

from jax.core import ShapedArray

from ...common import costs
from ...common.backend import Backend, Entry, needing_whole_rows
from ...common.numerics import is_common
from ...tiling import Plan
from ...tiling.problems.pooling import PoolPlan
from . import (
    avg_pooling,
    compilers,
    edges,
    elementwise,
    normalization,
    pooling,
    pooling_grad,
    reduction,
    scatter,
)


def _too_large(plan: Plan, arrays: Sequence[ShapedArray]) -> str | None:
    if (largest := max(prod(array.shape) for array in arrays)) >= 2**31:
        return f"the GPU kernels take arrays of under 2³¹ elements, and this call has {largest:,}"
    return None


def _uncommon_or_too_large(plan: Plan, arrays: Sequence[ShapedArray]) -> str | None:
    for array in arrays:
        if not is_common(array.dtype):
            return f"the GPU kernels have no {array.dtype}"
    return _too_large(plan, arrays)


def _too_large_a_pool(plan: PoolPlan, arrays: Sequence[ShapedArray]) -> str | None:
    windows = plan.problem.windows
    if any(window.extent >= 2**31 for window in windows):
        return (
            "the GPU kernels take axes of under 2³¹ elements, padding and window included, and"
            " adaptive ones whose two lengths have a least common multiple under about 2³⁰"
        )
    return _too_large(plan, arrays)


_NORMALIZE = Entry(
    normalization.normalize, needing_whole_rows(_uncommon_or_too_large), costs.of_normalize
)

BACKEND = Backend(
    "pallas",
    {
        "threshold": Entry(elementwise.threshold, _uncommon_or_too_large),
        "sum_squares": Entry(reduction.sum_squares, _uncommon_or_too_large, costs.of_sum_squares),
        "normalize": _NORMALIZE,
        "normalize_grad": _NORMALIZE,
        "pool": Entry(pooling.pool, _too_large_a_pool, costs.of_pool),
        "pool_grad": Entry(pooling_grad.pool_grad, _too_large_a_pool),
        "avg_pool": Entry(avg_pooling.avg_pool, _too_large_a_pool, costs.of_pool),
        "avg_pool_grad": Entry(avg_pooling.avg_pool_grad, _too_large_a_pool, costs.of_pool),
        "scatter": Entry(scatter.scatter, _too_large),
        "count_ties": Entry(scatter.count_ties, _too_large),
        "gather_ties": Entry(scatter.gather_ties, _too_large),
        "propagate": Entry(edges.propagate, _too_large),
        "edge_dot": Entry(edges.edge_dot, _too_large),
    },
    compiler=lambda profile, asked: compilers.choose(profile.compute_capability, asked),
)
