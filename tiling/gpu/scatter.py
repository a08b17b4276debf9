"""Tiles a scatter's sorted updates. Each thread folds a chain of them."""

from math import prod

from ..common.scatter import by_updates, plan_of, settled
from ..plan import count_tiles
from ..problems.scatter import ENTRY_BYTES, ScatterPlan, ScatterProblem
from ..profile import Profile, Shape
from . import threads

_CHAIN_BYTES = 16
"""The registers that a thread spends on a chain's rows and its next update."""


def plan_scatter(problem: ScatterProblem, profile: Profile, forced: str | None) -> ScatterPlan:
    held = max(4, problem.result_itemsize) if problem.rounds else problem.result_itemsize
    shape, sizes = (problem.count, problem.width), (problem.itemsize, held)
    cell = threads.row_cell(shape, min(sizes))

    def cost(tile: Shape) -> int:
        values = prod(tile) * sum(max(size, 2) for size in sizes)  # Bytes are widened.
        return values + count_tiles(tile, cell) * _CHAIN_BYTES

    cores = profile.cores_for(problem.traffic)
    # A program takes a chain of tiles, and every core should have a program.
    chained = cores > 1 and not problem.gathers
    spread = max(1, chained * profile.chain // profile.tiles_per_core)
    tiler = threads.tiler(shape, profile, problem.itemsize, cost, cores * spread, cell)
    tiler.grow()
    left_over = problem.count // max(1, profile.chain - 1) * problem.width * sizes[1]
    widened_ref = problem.rows * problem.width * held if held > problem.result_itemsize else 0
    workspace_bytes = problem.count * ENTRY_BYTES + left_over + widened_ref
    plan = plan_of(
        problem,
        settled(problem, profile, forced) or by_updates(problem),
        **tiler.plan_fields(tasks=min(cores, tiler.tiles)),
        workspace_bytes=0 if problem.gathers else workspace_bytes,
        chain=profile.chain,
    )
    return threads.dealt_out(plan, profile, cell)
