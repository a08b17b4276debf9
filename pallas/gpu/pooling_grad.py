"""The gradient of max pooling. An input adds those of its windows whose argmax names it."""

from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from ...common.batches import own_example
from ...common.numerics import sum_dtype
from ...tiling.adaptive import AnyWindow
from ...tiling.problems.pooling import PoolPlan
from ...tiling.profile import Shape
from .covers import Covers
from .launch import Execution, launch
from .program import Buffer, Mask, Program
from .tile import ravel


def pool_grad(
    grad: Array,
    argmax: Array,
    *,
    windows: tuple[AnyWindow, ...],
    channels_last: bool,
    plan: PoolPlan,
    execution: Execution,
) -> Array:
    shape = plan.result_shape(lax.broadcast_shapes(grad.shape, argmax.shape), channels_last)
    (result,) = launch(
        partial(_body, plan, [x.shape[: -3 - channels_last] for x in (argmax, grad)]),
        [grad, argmax],
        [ShapeDtypeStruct(shape, grad.dtype)],
        name="pool_grad",
        programs=plan.tiles,
        threads=plan.threads,
        execution=execution,
    )
    return result


def _body(
    plan: PoolPlan,
    batches: list[Shape],
    program: Program,
    grad: Buffer,
    argmax: Buffer,
    result: Buffer,
) -> None:
    covers, batch = Covers(plan, program), lax.broadcast_shapes(*batches)
    of_argmax, of_grad = (own_example(covers.example, batch, own) for own in batches)

    def sent(outputs: Sequence[Array], mask: Mask) -> list[Array]:
        named = covers.load(argmax, of_argmax, outputs, mask)  # Neither load waits for the other.
        value = covers.load(grad, of_grad, outputs, mask).astype(sum_dtype(grad.dtype))
        distance = named - jnp.asarray(ravel(covers.firsts, covers.volume), named.dtype)
        if plan.problem.channels == 1:
            distance -= covers.tile.elements().astype(distance.dtype)
        offsets = (ravel(row, covers.volume) for row in covers.rows)
        return [jnp.where(distance == offset, value, jnp.zeros_like(value)) for offset in offsets]

    covers.store_sums(sent, result)
