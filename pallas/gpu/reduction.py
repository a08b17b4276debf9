"""The sum of squares: a program for each tile of the outputs, and each group of its steps."""

from functools import partial
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from ...numerics import Finish, finished, pick_scale, sum_dtype
from ...tiling.profile import Shape, ceil_div
from ...tiling.reduction import LeavesPlan, ReductionPlan
from .. import Execution
from ..reduction import Axes, add_compensated, combine, leaf_by_leaf, scaled_squares
from .launch import launch
from .memory import Buffer, all_of
from .tile import Index, Tile, repeat, share, threads_for, unravel

_PLAIN_STEPS = 64
"""A running float32 sum of this many terms is within 4e-6; more are added with compensation."""


def sum_squares(
    *operands: Array,
    axes: tuple[Axes, ...],
    finish: Finish,
    dtype: np.dtype,
    plan: ReductionPlan | LeavesPlan,
    execution: Execution,
) -> list[Array]:
    if isinstance(plan, LeavesPlan):
        of_leaf = partial(sum_squares, execution=execution)
        return leaf_by_leaf(of_leaf, operands, axes, finish, dtype, plan)
    (x,) = operands
    wide = sum_dtype(dtype, x.dtype)
    shape = tuple(n for axis, n in enumerate(x.shape) if axis - x.ndim not in axes[0])

    def run(finish: Finish, results: list[ShapeDtypeStruct]) -> list[Array]:
        return launch(
            partial(_program, plan, wide, finish),
            [x],
            results,
            name="sum_squares",
            programs=plan.tasks,
            threads=threads_for(plan.shape, plan.tile, x.dtype.itemsize, vectors=4),
            execution=execution,
        )

    if plan.groups > 1:
        partials = run("sums", [ShapeDtypeStruct((plan.groups, *shape), wide)] * 2)
        return finished(*combine(*partials), finish, dtype)
    if finish == "sums":
        return run(finish, [ShapeDtypeStruct(shape, wide)] * 2)
    return run(finish, [ShapeDtypeStruct(shape, dtype)])


def _program(
    plan: ReductionPlan, wide: np.dtype, finish: Finish, number: Array, x: Buffer, *results: Buffer
) -> None:
    task = _Task(plan, number)
    total, scale = task.sum_in_range(x, wide)
    offsets = task.first.offsets(task.outputs) + task.group * prod(task.outputs)
    values = finished(total, scale, finish, results[0].dtype)
    for result, value in zip(results, values, strict=True):
        result.store(offsets, value, task.first.inside(task.outputs))


class _Task:
    """One program's work: a run of the steps that add to one tile of the outputs."""

    def __init__(self, plan: ReductionPlan, number: Array) -> None:
        self.plan = plan
        self.outputs = self._only(plan.shape, reduced=False)
        kept_grid = self._only(plan.grid, reduced=False)
        self.group, *position = unravel(number, (plan.groups, *kept_grid))
        self.first = Tile(plan.shape, plan.tile, position)
        self.start, self.steps = share(plan.steps, plan.groups, self.group)
        self.most_steps = ceil_div(plan.steps, plan.groups)

    def sum_in_range(self, x: Buffer, wide: np.dtype) -> tuple[Array, Array]:
        """Sums unscaled; if an output leaves the safe range, once more with the scale it needs."""
        one = lax.full(self.first.lanes(self.outputs), 1, wide)
        if not _squares_may_leave_range(x.dtype, wide):
            return self._sum(x, one), one

        def attempt(state: tuple[Array, ...]) -> tuple[Array, ...]:
            attempts, _, _, scale = state
            total = self._sum(x, scale)
            _, needed = pick_scale(total, total, total)
            unsafe = all_of(needed != 1, self.first.inside(self.outputs))
            assert unsafe is not None
            return (attempts - 1) * jnp.max(unsafe.astype(np.int32)), total, scale, needed

        start: tuple[Array, ...] = (lax.full((), 2, np.int32), one, one, one)
        _, total, scale, _ = lax.while_loop(lambda state: state[0] > 0, attempt, start)
        return total, scale

    def _sum(self, x: Buffer, scale: Array) -> Array:
        if self.most_steps <= _PLAIN_STEPS:
            return self._plain_sum(x, scale, self.start, self.steps)

        def add_run(run: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            done = run * _PLAIN_STEPS
            steps = jnp.minimum(self.steps - done, _PLAIN_STEPS)
            return add_compensated(*sums, self._plain_sum(x, scale, self.start + done, steps))

        zero = jnp.zeros_like(scale)
        return repeat(ceil_div(self.most_steps, _PLAIN_STEPS), add_run, (zero, zero))[0]

    def _plain_sum(self, x: Buffer, scale: Array, start: Index, steps: Index) -> Array:
        """Each lane keeps its own sum, so that threads meet only at the end."""
        plan = self.plan

        def add_tile(step: Array, sums: Array) -> Array:
            along_reduced = unravel(start + step, self._only(plan.grid, reduced=True))
            position = [a + b for a, b in zip(self.first.position, along_reduced, strict=True)]
            tile = Tile(plan.shape, plan.tile, position)
            values = tile.with_mask(lambda inside: x.load(tile.offsets(), inside()))
            return sums + scaled_squares(values, scale)

        sums = repeat(steps, add_tile, lax.full(self.first.lanes(), 0, scale.dtype))
        reduced = (axis for axis, flag in enumerate(plan.reduced) if flag)
        return jnp.sum(sums, self.first.dimensions(reduced), keepdims=True)

    def _only(self, sizes: Shape, *, reduced: bool) -> Shape:
        """`sizes`, with 1 for the axes of the other kind."""
        kinds = self.plan.reduced
        return tuple(n if kind == reduced else 1 for n, kind in zip(sizes, kinds, strict=True))


def _squares_may_leave_range(dtype: np.dtype, wide: np.dtype) -> bool:
    """False for float16 and int32, whose squares float32 holds with room to spare."""
    return jnp.issubdtype(dtype, np.floating) and jnp.finfo(dtype).maxexp == jnp.finfo(wide).maxexp
