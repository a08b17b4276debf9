"""Average pooling and its gradient, on the loops of max pooling, with margins of zeros."""

from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...common.windows import divisor_of, has_tap
from ...tiling.adaptive import AnyWindow, Divisor
from ...tiling.problems.pooling import PoolPlan
from .launch import Execution, Ref
from .loops import Index
from .staging import Step, launch_pooling
from .strips import Read, Sent, Taps, add_terms, sum_windows


def _means(plan: PoolPlan, block: Ref, y: Ref, staged: Ref, sums: Ref) -> None:
    step = Step(plan)
    step.stage(block, staged, outside=0)

    def sum_strip(corner: list[Index]) -> None:
        taps = Taps(plan, step, corner)
        step.add(sums, taps.strip, corner, add_terms(plan, taps.ranges, partial(taps.read, staged)))

    step.for_each_strip(sum_strip)
    y[...] = _divided(plan, step, sums, step.corner).astype(y.dtype)


def _shares(plan: PoolPlan, block: Ref, result: Ref, staged: Ref, sums: Ref) -> None:
    step, windows = Step(plan), plan.problem.windows
    step.stage(_divided(plan, step, block, step.starts), staged, outside=0)

    def sent_to(firsts: list[Index], positions: list[Array]) -> Sent:
        def sent(outputs: Sequence[Index], read: Read) -> Array:
            share = read(staged)
            for window, output, first, every in zip(
                windows, outputs, firsts, positions, strict=True
            ):
                # A lone window is read for every input. Several have one phase for a whole strip.
                if window.outputs == 1 and not window.covers_axis:
                    share = jnp.where(
                        has_tap(window, 0, jnp.broadcast_to(every, share.shape)), share, 0
                    )
                elif window.dilation > 1:
                    share = jnp.where(has_tap(window, output, jnp.asarray(first)), share, 0)
            return share

        return sent

    result[...] = sum_windows(plan, step, sums, sent_to).astype(result.dtype)


def _divided(plan: PoolPlan, step: Step, pooled: Ref, corner: Sequence[Index]) -> Array:
    """A box of windows, each divided by its divisor."""
    problem, outputs = plan.problem, step.positions(corner, (1, 1, 1), pooled.shape)
    divisor = divisor_of(problem.windows, problem.divisors, outputs, np.dtype(np.float32))
    return pooled[...].astype(np.float32) / divisor


def _run(
    kernel: Callable[..., None],
    name: str,
    x: Array,
    *,
    windows: tuple[AnyWindow, ...],
    divisors: tuple[Divisor, ...],
    channels_last: bool,
    plan: PoolPlan,
    execution: Execution,
) -> Array:
    (result,) = launch_pooling(
        partial(kernel, plan),
        [x],
        [x.dtype],
        name=name,
        holds_tile=True,
        channels_last=channels_last,
        plan=plan,
        execution=execution,
    )
    return result


avg_pool = partial(_run, _means, "avg_pool")
avg_pool_grad = partial(_run, _shares, "avg_pool_grad")
