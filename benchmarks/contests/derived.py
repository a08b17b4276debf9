"""Makes one contest, or one form, of another."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..case import Contest, Function
from ..data import normal
from ..optional import torch


def with_vjp(contest: Contest, wrt: tuple[int, ...] = (0,)) -> Contest:
    """The value, and the gradients of the operands `wrt` for a random cotangent."""
    result = jax.eval_shape(contest.ours, *contest.operands)
    return replace(
        contest,
        operands=(*contest.operands, normal(result.shape, result.dtype, seed=3)),
        ours=partial(_jax_vjp, contest.ours, wrt),
        jax=[partial(_jax_vjp, form, wrt) for form in contest.jax],
        torch=[partial(_torch_vjp, form, wrt) for form in contest.torch],
        tolerance=contest.tolerance or None,
    )


def with_jvp(contest: Contest) -> Contest:
    """Of a contest of one operand, which is its own tangent."""

    def forward_mode(function: Function, x: Any, **options: Any) -> Any:
        return jax.jvp(partial(function, **options), (x,), (x,))

    ours, *forms = (partial(forward_mode, form) for form in (contest.ours, *contest.jax))
    return replace(contest, ours=ours, jax=forms, torch=())


def widened_first(form: Function, dtype: str) -> list[Function]:
    """JAX's forms of a sum: for 16-bit floats in float32, which is right, and as they are."""

    def widened(*operands: Array) -> Array:
        return form(*(x.astype(jnp.float32) if x.dtype == dtype else x for x in operands)).astype(
            dtype
        )

    return [widened, form] if dtype in ("float16", "bfloat16") else [form]


def _jax_vjp(function: Function, wrt: tuple[int, ...], *arguments: Any, **options: Any) -> Any:
    *operands, cotangent = arguments

    def of_varied(varied: dict[int, Any]) -> Any:
        return function(*(varied.get(i, x) for i, x in enumerate(operands)), **options)

    value, pullback = jax.vjp(of_varied, {i: operands[i] for i in wrt})
    return value, pullback(cotangent)


def _torch_vjp(form: Function, wrt: tuple[int, ...], *arguments: Any) -> Any:
    *operands, cotangent = arguments
    varied = [operands[i].requires_grad_() for i in wrt]
    value = form(*operands)
    return value, torch.autograd.grad(value, varied, cotangent)
