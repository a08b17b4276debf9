"""Tiles message passing. The edges are sorted by receiver, and each tile takes a run of them."""

from dataclasses import dataclass

from ..problems.edges import EdgeProblem
from ..problems.scatter import ENTRY_BYTES, ScatterPlan, ScatterProblem
from ..profile import Profile, ceil_div, round_up

_MOST_CHAIN = 512
_LEAST_CHAIN = 16
_SCRATCH_PER_RUNS = 8
"""The runs of a batch take this part of the scratch, which is about an L1 cache."""
_SORT_BYTES = 32
"""The traffic of sorting one edge."""
_DIGIT_TABLE_BYTES = 8 << 10


@dataclass(frozen=True, kw_only=True)
class SortedPlan(ScatterPlan):
    """For "sorted", a *step* is an edge or the end of a row, so a tile's work is fixed however the
    edges fall. It folds `chain` edges at a time. Before that, `sort_cores` cores sort the edges, a
    `chunk` for each task."""

    sort_cores: int


def plan_edges(problem: EdgeProblem, profile: Profile, forced: str | None) -> SortedPlan:
    return plan_sorted(problem, profile)


def plan_sorted(problem: ScatterProblem, profile: Profile) -> SortedPlan:
    held = max(4, problem.itemsize)
    room = profile.scratch_bytes // _SCRATCH_PER_RUNS // held
    writes_all = problem.fresh and not problem.gathers
    steps = problem.count + writes_all * problem.rows
    # A row that is read at random costs at least a cache line.
    traffic = problem.count * (max(problem.row_bytes, profile.alignment) + ENTRY_BYTES)
    cores = profile.cores_for(traffic + writes_all * problem.ref_bytes)

    columns = problem.width
    if not problem.gathers and columns * _LEAST_CHAIN > room:
        pieces = ceil_div(columns * _LEAST_CHAIN, max(1, room))
        columns = min(columns, round_up(ceil_div(columns, pieces), profile.alignment // held))
    across = ceil_div(problem.width, columns)
    length = ceil_div(steps, ceil_div(profile.tiles_for(cores), across))
    tiles = ceil_div(steps, length) * across
    chain = _MOST_CHAIN if problem.gathers else max(1, min(_MOST_CHAIN, room // columns))

    sort_cores = profile.cores_for(problem.count * _SORT_BYTES)
    chunks = min(profile.tiles_for(sort_cores), 2 * sort_cores)
    sorting = 2 * problem.count * ENTRY_BYTES + chunks * _DIGIT_TABLE_BYTES
    set_aside = 0 if problem.gathers else 2 * tiles * columns * 8
    return SortedPlan(
        device=profile.name,
        strategy="gather" if problem.gathers else "sorted",
        axes=("edge" if problem.gathers else "step", "column"),
        shape=(steps, problem.width),
        tile=(length, columns),
        cores=min(cores, tiles),
        scratch_bytes=0 if problem.gathers else chain * columns * held,
        workspace_bytes=sorting + set_aside,
        problem=problem,
        chunk=ceil_div(problem.count, chunks),
        chain=chain,
        sort_cores=sort_cores,
    )
