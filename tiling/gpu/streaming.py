"""Tiles the kernels that read each element once: the threshold and the sum of squares."""

from math import prod

from ..common import elementwise, reduction
from ..problems.elementwise import ElementwisePlan, ElementwiseProblem
from ..problems.reduction import ReductionPlan, ReductionProblem
from ..profile import Profile, Shape, power_of_two_from
from . import threads

_THREAD_SUM_BYTES = 12
"""A sum, its rounding error and its scale."""
_SHORT_ROW = 8
"""One thread sums a row this short alone, rather than exchange sums with others."""


def plan_elementwise(
    problem: ElementwiseProblem, profile: Profile, strategy: str | None
) -> ElementwisePlan:
    view, itemsize = problem.view.merged(), problem.itemsize
    cell = threads.row_cell(view.shape, itemsize, remainder=True)

    def cost(tile: Shape) -> int:
        return (len(problem.shapes) + 1) * prod(tile) * threads.held_bytes(itemsize, cell)

    cores = profile.cores_for(problem.traffic)
    tiler = threads.tiler(view.shape, profile, itemsize, cost, cores, cell)
    return threads.dealt_out(elementwise.grown(view, tiler), profile, cell)


def plan_reduction(
    problem: ReductionProblem, profile: Profile, strategy: str | None
) -> ReductionPlan:
    view, itemsize = problem.view.merged(), problem.itemsize
    to_scalar, along_rows = all(view.kinds), view.kinds[-1]
    cell = threads.row_cell(view.shape, itemsize, remainder=to_scalar)
    held = threads.held_bytes(itemsize, cell)
    if along_rows and not to_scalar and view.shape[-1] < _SHORT_ROW:
        cell = (*cell[:-1], power_of_two_from(view.shape[-1]))

    def cost(tile: Shape) -> int:
        # Every thread has sums of its own, even if others have the same outputs.
        in_threads = min(prod(tile), profile.threads * (1 if along_rows else cell[-1]))
        sums = max(reduction.count_outputs(tile, view), in_threads)
        return prod(tile) * held + sums * _THREAD_SUM_BYTES

    cores = profile.cores_for(problem.traffic)
    tiler = threads.tiler(view.shape, profile, itemsize, cost, cores, cell)
    return threads.dealt_out(reduction.grown(problem, view, tiler, strategy), profile, cell)
