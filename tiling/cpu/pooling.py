"""Tiles pooling and unpooling."""

from ..common import pooling
from ..plan import count_tiles
from ..problems.pooling import PoolPlan, PoolProblem
from ..problems.unpooling import UnpoolPlan, UnpoolProblem
from ..profile import Profile, ceil_div

_BLOCK_ELEMENTS = 4096
_BOUNDS_BYTES = 16
"""The owners of an example skip blocks of its argmax by their lowest and highest index."""
_BOUNDS_COST = 0.1
"""Finding those bounds, as a share of the rest of the work."""


def plan_pool(problem: PoolProblem, profile: Profile, forced: str | None) -> PoolPlan:
    """Rows that are pooled whole run on into each other, since short ones fill no vector."""
    problem = problem.with_unpooled_rows_as_channels().with_whole_axes_merged()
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
    blocks = batch * ceil_div(problem.writers, ceil_div(_BLOCK_ELEMENTS, channels))
    return UnpoolPlan(
        device=profile.name,
        strategy="volumes" if run == volume else "places",
        axes=("batch", "place", "channel"),
        shape=shape,
        tile=tile,
        cores=cores,
        scratch_bytes=0,
        workspace_bytes=cores * claims + (blocks * _BOUNDS_BYTES if run < volume else 0),
        problem=problem,
    )


def _count_owners(problem: UnpoolProblem, cores: int, forced: str | None) -> int:
    """How many tiles to cut an example into, so that the busiest core is done soonest."""

    def duration(owners: int) -> float:
        rounds = ceil_div(problem.batch * owners, cores)
        return rounds / owners * (1 if owners == 1 else 1 + _BOUNDS_COST)

    if forced == "volumes":
        return 1
    best = min(range(1, min(cores, problem.volume) + 1), key=duration)
    return max(best, 2) if forced == "places" else best
