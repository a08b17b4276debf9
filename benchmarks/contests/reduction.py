"""Sums of squares. Plain JAX squares 16-bit floats widened, which is right, and as they are."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

import jax_ops

from ..case import Contest, Function
from ..data import Shape, normal
from ..optional import torch
from .derived import widened_first


def l2_loss(shape: Shape, dtype: str = "float32") -> Contest:
    return Contest(
        # Scaled so that the sum fits float16.
        operands=(normal(shape, dtype, scale=1 / 64),),
        ours=jax_ops.l2_loss,
        jax=_widened_and_not(lambda x: jnp.sum(x * x).reshape(1) / 2, dtype),
        torch=[
            lambda x: (x.ravel().dot(x.ravel()) / 2).reshape(1),
            lambda x: (x.square().sum() / 2).reshape(1),
        ],
    )


def norm(shape: Shape, axis: int | Shape | None, dtype: str = "float32") -> Contest:
    def with_library_call(x: Any) -> Any:
        return torch.linalg.vector_norm(x if x.is_floating_point() else x.float(), dim=axis)

    return Contest(
        operands=(normal(shape, dtype),),
        ours=partial(jax_ops.euclidean_norm, axis=axis),
        jax=_widened_and_not(lambda x: jnp.sqrt(jnp.sum(x * x, axis)), dtype),
        torch=[
            lambda x: with_library_call(x).to(x.dtype),
            lambda x: x.square().sum(axis).sqrt().to(x.dtype),
        ],
    )


def normalize(shape: Shape, axis: int | Shape = -1, dtype: str = "float32") -> Contest:
    def divided(x: Array) -> Array:
        return x / jnp.maximum(jnp.linalg.vector_norm(x, axis=axis, keepdims=True), 1e-12)

    def multiplied(x: Array) -> Array:
        return x * lax.rsqrt(jnp.maximum(jnp.sum(x * x, axis, keepdims=True), 1e-24))

    def gradient_magnitude(x: Array, cotangent: Array) -> Array:
        norms = jnp.linalg.vector_norm(x.astype(jnp.float32), axis=axis, keepdims=True)
        return abs(cotangent) / jnp.maximum(norms, 1e-12)

    return Contest(
        operands=(normal(shape, dtype),),
        gradient_magnitude=gradient_magnitude,
        ours=partial(jax_ops.normalize, axis=axis, eps=1e-12),
        jax=[*_widened_and_not(divided, dtype), *_widened_and_not(multiplied, dtype)],
        torch=[lambda x: torch.nn.functional.normalize(x, dim=axis)],
    )


def _widened_and_not(form: Function, dtype: str) -> list[Function]:
    if dtype == "int32":
        return [lambda x: form(x.astype(jnp.float32)).astype(dtype)]
    return widened_first(form, dtype)
