"""Tiles pooling so that each thread fetches what its own cells need."""

from math import prod

from ..plan import count_tiles
from ..problems.pooling import AXES, PoolPlan, PoolProblem
from ..profile import Profile, Shape, ceil_div, power_of_two_from, power_of_two_up_to
from ..tiler import Tiler
from . import threads

_NOMINEE_BYTES = 4
_NARROWEST_BYTES = 2
"""A whole vector of narrower elements would take too many registers once it is widened."""
_WARP_THREADS = 32
_SECTOR_BYTES = 32
_TAPS_TO_SHARE_IF_IDLE = 64
_TAPS_TO_SHARE_IF_APART = 16
_LEAST_STEPS = 4
"""With fewer, picking among the threads' winners costs more than finding them."""
_POSITION_BYTES = 16
"""The registers that say where a cell lies, and which of its taps are inside."""
_MOST_CELL_BYTES = 128


def plan_pool(problem: PoolProblem, profile: Profile, strategy: str | None) -> PoolPlan:
    cores = profile.cores_for(problem.traffic)
    if problem.backward:
        return _plan_backward(problem, profile, cores)
    return _plan_forward(problem.with_whole_axes_merged(), profile, cores)


def _plan_forward(problem: PoolProblem, profile: Profile, cores: int) -> PoolPlan:
    shape, itemsize = problem.output_shape, problem.itemsize
    cell = threads.row_cell(shape, max(itemsize, _NARROWEST_BYTES))
    taps = prod(window.most_taps for window in problem.windows)
    wanted = _sharers_wanted(problem, profile, cores, cell, taps)
    tap_vector = _tap_vector(problem) if wanted > 1 else 1
    # Each element keeps its best value and where that was.
    cell_bytes = cell[-1] * tap_vector * (max(itemsize, 4) + 4) + _POSITION_BYTES

    # Those that share a window, and a run of its channels, must be threads of one program.
    run = min(power_of_two_from(shape[-1]), max(_WARP_THREADS, profile.alignment // itemsize))
    room = min(profile.threads, profile.scratch_bytes // cell_bytes) * cell[-1] // run
    sharers = power_of_two_up_to(min(wanted, room, taps // tap_vector // _LEAST_STEPS))

    def cost(tile: Shape) -> int:
        return sharers * count_tiles(tile, cell) * cell_bytes

    least = profile.threads * prod(cell) // sharers
    tiler = Tiler(shape, profile, itemsize, cost, cores, cell, least)
    tiler.grow([4], most_elements=least if sharers > 1 else None)
    tiler.grow(range(4))
    side_by_side, groups = sharers * tap_vector, 1
    if sharers > 1:
        most_groups = ceil_div(taps, side_by_side) // _LEAST_STEPS
        groups = max(1, min(most_groups, profile.tiles_for(cores) // tiler.tiles))
    plan = PoolPlan(
        **tiler.plan_fields(tasks=groups * tiler.tiles),
        strategy="gather",
        axes=AXES,
        workspace_bytes=groups * prod(shape) * _NOMINEE_BYTES if groups > 1 else 0,
        problem=problem,
        taps=side_by_side,
        tap_vector=tap_vector,
        groups=groups,
    )
    return threads.dealt_out(plan, profile, cell, sharers)


def _plan_backward(problem: PoolProblem, profile: Profile, cores: int) -> PoolPlan:
    """A cell is a few rows of one vector, which share the loads from the windows over them."""
    shape, itemsize = problem.input_shape, problem.itemsize
    cell = [*threads.row_cell(shape, itemsize)]
    axes = [axis for axis in (3, 2, 1) if problem.windows[axis - 1].dilation == 1]
    if problem.channels == 1 and 3 in axes:
        cell[axes.pop(0)] = threads.vector_width(itemsize, shape[3])
    loaded_bytes = cell[-1] * (itemsize + problem.index_itemsize)

    def cell_bytes(elements: int) -> int:
        return elements * max(itemsize, 4) + loaded_bytes + _POSITION_BYTES

    for axis in axes:
        window = problem.windows[axis - 1]
        shares_loads = window.outputs_over_cell(2) < 2 * window.outputs_over_cell(1)
        if shares_loads and shape[axis] > 1 and cell_bytes(2 * prod(cell)) <= _MOST_CELL_BYTES:
            cell[axis] = 2

    def cost(tile: Shape) -> int:
        return count_tiles(tile, box) * cell_bytes(prod(box))

    box = tuple(cell)
    tiler = threads.tiler(shape, profile, itemsize, cost, cores, box)
    tiler.grow()
    plan = PoolPlan(**tiler.plan_fields(), strategy="gather", axes=AXES, problem=problem)
    return threads.dealt_out(plan, profile, box)


def _sharers_wanted(
    problem: PoolProblem, profile: Profile, cores: int, cell: Shape, taps: int
) -> int:
    """How many threads should share a window, since they would idle or read far apart."""
    wanted, row = 1, problem.windows[-1]
    if taps >= _TAPS_TO_SHARE_IF_IDLE:
        cells = count_tiles(problem.output_shape, cell)
        wanted = profile.threads * profile.tiles_for(cores) // cells
    apart = row.outputs == 1 or row.stride * problem.itemsize >= _SECTOR_BYTES
    if taps >= _TAPS_TO_SHARE_IF_APART and problem.channels == 1 and apart:
        wanted = max(wanted, _WARP_THREADS)
    return wanted


def _tap_vector(problem: PoolProblem) -> int:
    """Neighbouring taps are read as one vector if every window's rows are whole and aligned."""
    row = problem.windows[-1]
    if problem.channels > 1 or row.dilation > 1 or not row.is_always_inside:
        return 1
    return threads.vector_width(
        max(problem.itemsize, _NARROWEST_BYTES), row.inputs, row.size, row.stride
    )
