"""Calls `cpu/unpooling/`."""

from jax import Array

from ..tiling.problems.unpooling import UnpoolPlan
from .library import call


def unpool(y: Array, argmax: Array, *, shape: tuple[int, ...], plan: UnpoolPlan) -> Array:
    return call("unpool", [y, argmax], [(shape, y.dtype)], plan, writers=plan.problem.writers)[0]


def unpool_grad(grad: Array, argmax: Array, *, plan: UnpoolPlan) -> Array:
    result = (argmax.shape, grad.dtype)
    return call("unpool_grad", [grad, argmax], [result], plan, writers=plan.problem.writers)[0]
