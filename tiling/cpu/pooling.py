"""Tiles pooling and unpooling."""

from ..common import pooling
from ..plan import count_tiles
from ..problems.pooling import PoolPlan, PoolProblem
from ..problems.unpooling import UnpoolPlan, UnpoolProblem
from ..profile import Profile, ceil_div

_LONG_ROW = 32
_MOST_OWNERS = 8
"""Each owner of an example reads all its argmax, which for more would outweigh what they write."""


def plan_pool(problem: PoolProblem, profile: Profile, forced: str | None) -> PoolPlan:
    """Axes that are pooled whole become one row, since short rows would not fill a vector."""
    merged = problem.with_whole_axes_merged()
    if not problem.backward and problem.channels == 1 and merged.windows[-1].inputs >= _LONG_ROW:
        problem = merged
    return pooling.plan_pool(problem, profile, forced)


def plan_unpool(problem: UnpoolProblem, profile: Profile, forced: str | None) -> UnpoolPlan:
    batch, volume, channels = shape = (problem.batch, problem.volume, problem.channels)
    example_bytes = (volume + 2 * problem.writers) * channels * problem.itemsize
    cores = profile.cores_for(batch * example_bytes)
    most_examples = min(profile.scratch_bytes // example_bytes, batch // profile.tiles_for(cores))
    run = ceil_div(volume, _count_owners(problem, cores, forced))
    tile = (max(1, most_examples), run, channels)
    cores = min(cores, count_tiles(shape, tile))
    claims = ceil_div(run * channels, 8) if problem.backward else 0  # A bit for each element.
    return UnpoolPlan(
        device=profile.name,
        strategy="volumes" if run == volume else "places",
        axes=("batch", "place", "channel"),
        shape=shape,
        tile=tile,
        cores=cores,
        scratch_bytes=0,
        workspace_bytes=cores * claims,
        problem=problem,
    )


def _count_owners(problem: UnpoolProblem, cores: int, forced: str | None) -> int:
    """How many tiles to cut an example into, so that the busiest core is done soonest."""

    def duration(owners: int) -> float:
        return ceil_div(problem.batch * owners, cores) * (problem.volume / owners + problem.writers)

    if forced == "volumes":
        return 1
    best = min(range(1, min(_MOST_OWNERS, problem.volume) + 1), key=duration)
    return max(best, 2) if forced == "places" else best
