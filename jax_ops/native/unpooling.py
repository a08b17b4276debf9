"""Calls `cpu/unpooling/`."""

from functools import partial
from typing import Any

from jax import Array

from ..tiling.problems.unpooling import UnpoolPlan
from ..tiling.profile import Shape
from .library import batches, call


def _call(
    kernel: str, values: Array, argmax: Array, *, batch: Shape, shape: Shape, plan: UnpoolPlan
) -> Array:
    attributes: dict[str, Any] = {
        "writers": plan.problem.writers,
        **batches(len(batch), values=values, argmax=argmax),
    }
    return call(kernel, [values, argmax], [(shape, values.dtype)], plan, **attributes)[0]


unpool, unpool_grad = partial(_call, "unpool"), partial(_call, "unpool_grad")
