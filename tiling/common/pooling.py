"""Tiles what a pooling kernel writes, so that no element has two writers."""

from collections.abc import Callable

from ..problems.pooling import AXES, PoolPlan, PoolProblem
from ..profile import Profile, Shape, ceil_div
from ..tiler import Tiler

_SUM_BYTES = 4

Grow = Callable[[PoolProblem, Profile, str, int, Shape | None], Tiler]
"""Makes the tile of a strategy, for some cores, and cut at multiples of some periods."""


def _grow(
    problem: PoolProblem, profile: Profile, strategy: str, cores: int, periods: Shape | None
) -> Tiler:
    if problem.backward:
        written, read = (
            [max(_SUM_BYTES, problem.itemsize)],
            [problem.itemsize, problem.index_itemsize],
        )
    else:
        written, read = [problem.itemsize, problem.index_itemsize], [problem.itemsize]
    # A lone channel is no axis in memory: rows then run along W.
    rank = 5 if problem.channels > 1 else 4

    def cost(tile: Shape) -> int:
        held = [(tile, itemsize) for itemsize in written if itemsize]
        if profile.staged and strategy != "gather":
            held += [(problem.reach(tile), itemsize) for itemsize in read if itemsize]
        return profile.reserved_bytes + sum(profile.footprint(t[:rank], n) for t, n in held)

    tiler = Tiler(problem.written_shape, profile, problem.itemsize, cost, cores, periods)
    tiler.grow()
    return tiler


def plan_pool(
    problem: PoolProblem, profile: Profile, forced: str | None, grow: Grow = _grow
) -> PoolPlan:
    """Takes the first strategy whose tiles fit the scratch and are enough for the cores."""
    possible = ["planes", *["aligned"] * problem.windows_are_apart, "halo", "gather"]
    if _suits_gather(problem):
        possible.insert(0, "gather")
    possible = [strategy for strategy in possible if strategy in profile.strategies]
    if forced in possible:
        possible.insert(0, forced)
    cores = profile.cores_for(problem.traffic)
    for strategy in possible:
        periods = _periods(problem, strategy)
        tiler = grow(problem, profile, strategy, 1 if strategy == "planes" else cores, periods)
        enough = tiler.tiles >= profile.tiles_for(cores)
        # A cache moves a contiguous run much faster than some channels of each position.
        strided = not profile.staged and tiler.tile[4] < problem.channels
        if tiler.fits and ((enough and not strided) or strategy in (forced, "halo", "gather")):
            break
    if strategy != "gather":
        strategy = _name_of(problem, tiler.tile)
    fields = tiler.plan_fields()
    fields["cores"] = min(cores, tiler.tiles)
    return PoolPlan(**fields, strategy=strategy, axes=AXES, problem=problem)


def _periods(problem: PoolProblem, strategy: str) -> Shape | None:
    if strategy == "planes":
        return (1, *problem.written_shape[1:4], 1)
    if strategy == "aligned" and problem.backward:
        return (1, *(window.stride for window in problem.windows), 1)
    return None


def _name_of(problem: PoolProblem, tile: Shape) -> str:
    """The strictest strategy that is true of the tile, whichever one made it."""
    for strategy in ["planes", *["aligned"] * problem.windows_are_apart]:
        periods = _periods(problem, strategy) or tile
        sides = zip(problem.written_shape, tile, periods, strict=True)
        if all(side >= length or side % period == 0 for length, side, period in sides):
            return strategy
    return "halo"


def _suits_gather(problem: PoolProblem) -> bool:
    windows = problem.windows
    pooled_whole = all(ceil_div(w.size, w.stride) >= w.outputs for w in windows[1:])
    return problem.channels > 1 or pooled_whole or any(w.dilation > 1 for w in windows)
