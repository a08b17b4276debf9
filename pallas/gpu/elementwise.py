"""The threshold and its gradient: a program for each tile of the result."""

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from ...tiling.problems.elementwise import ElementwisePlan
from ..elementwise import thresholded
from .launch import Execution, launch
from .program import Buffer, Program, register_dtype
from .tile import Tile, unravel


def threshold(
    *operands: Array,
    limit: np.ndarray,
    fill: np.ndarray,
    plan: ElementwisePlan,
    execution: Execution,
) -> Array:
    limit, fill = (constant.astype(register_dtype(constant.dtype)) for constant in (limit, fill))

    def body(program: Program, *buffers: Buffer) -> None:
        *sources, result = buffers
        tile = Tile(program, plan.shape, plan.tile, plan.cell, unravel(program.number, plan.grid))
        values = list(map(tile.load, sources, plan.operand_shapes))
        result.store(tile.offsets(), thresholded(values[0], values[-1], limit, fill), tile.inside())

        if rest := tile.remainder():
            offsets, mask = rest
            values = [source.load(offsets * (source.size > 1), mask) for source in sources]
            result.store(offsets, thresholded(values[0], values[-1], limit, fill), mask)

    shape = jnp.broadcast_shapes(*(x.shape for x in operands))
    (result,) = launch(
        body,
        operands,
        [ShapeDtypeStruct(shape, operands[0].dtype)],
        name="threshold",
        programs=plan.tiles,
        threads=plan.threads,
        execution=execution,
    )
    return result
