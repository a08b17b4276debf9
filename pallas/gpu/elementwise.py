"""The threshold and its gradient: a program for each tile of the result."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from ...tiling.elementwise import ElementwisePlan
from .. import Execution
from ..elementwise import gated
from .launch import launch
from .memory import Buffer, Mask
from .tile import Tile, threads_for, unravel


def gate(
    *operands: Array,
    limit: np.ndarray,
    fill: np.ndarray,
    plan: ElementwisePlan,
    execution: Execution,
) -> Array:
    def program(number: Array, *buffers: Buffer) -> None:
        *sources, result = buffers
        tile = Tile(plan.shape, plan.tile, unravel(number, plan.grid))

        def work(inside: Callable[..., Mask]) -> None:
            values = [
                source.load(tile.offsets(shape), inside(shape))
                for source, shape in zip(sources, plan.operand_shapes, strict=True)
            ]
            result.store(tile.offsets(), gated(values[0], values[-1], limit, fill), inside())

        tile.with_mask(work)

    dtype = operands[0].dtype
    (result,) = launch(
        program,
        operands,
        [ShapeDtypeStruct(jnp.broadcast_shapes(*(x.shape for x in operands)), dtype)],
        name="gate",
        programs=plan.tiles,
        threads=threads_for(plan.shape, plan.tile, dtype.itemsize, vectors=2),
        execution=execution,
    )
    return result
