"""Calls `cpu/reduction/`."""

from typing import get_args

import numpy as np
from jax import Array

from ..common.numerics import Finish
from ..tiling.problems.elementwise import ElementwisePlan
from ..tiling.problems.reduction import LeavesPlan, ReductionPlan
from .library import call


def sum_squares(
    *operands: Array,
    axes: tuple[tuple[int, ...], ...],
    finish: Finish,
    dtype: np.dtype,
    plan: ReductionPlan | LeavesPlan,
) -> list[Array]:
    first = operands[0]
    kept = tuple(n for axis, n in enumerate(first.shape, -first.ndim) if axis not in axes[0])
    results = [(kept, dtype)] * (2 if finish == "sums" else 1)
    code = get_args(Finish).index(finish)
    if isinstance(plan, LeavesPlan):
        return call("sum_squares", operands, results, plan, finish=code)
    # The kernel loops over the last two axes, so there must be two.
    return call(
        "sum_squares",
        operands,
        results,
        plan,
        shape=(1, *plan.shape),
        tile=(1, *plan.tile),
        last_reduced=plan.reduced[-1],
        groups=plan.groups,
        finish=code,
    )


def norm_grad(
    cotangent: Array, total: Array, scale: Array, x: Array, *, plan: ElementwisePlan
) -> Array:
    (result,) = call(
        "norm_grad",
        [cotangent, total, scale, x],
        [(x.shape, x.dtype)],
        plan,
        shape=(1, *plan.shape),
        tile=(1, *plan.tile),
        norm_shape=(1, *plan.operand_shapes[0]),
    )
    return result


def normalize(*operands: Array, eps: float, plan: ReductionPlan) -> Array:
    x = operands[-1]
    (result,) = call(
        "normalize_grad" if len(operands) > 1 else "normalize",
        operands,
        [(x.shape, x.dtype)],
        plan,
        shape=(1, *plan.shape),
        tile=(1, *plan.tile),
        last_reduced=plan.reduced[-1],
        groups=plan.groups,
        eps=np.float64(eps).view(np.int64),
    )
    return result
