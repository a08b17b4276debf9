"""Tiles pooling with the channels on the lanes, and stages what a tile reads between margins."""

from bisect import bisect_left
from dataclasses import replace
from functools import partial
from math import prod

from ..common import pooling
from ..problems.pooling import PoolPlan, PoolProblem
from ..profile import Profile, Shape, ceil_div
from ..stage import Stage
from ..tiler import Tiler
from .layout import stored_elements

_FEW_CHANNELS = 32
_WIDE_BYTES = 4
_SMALL_BYTES = 16 << 20
"""Arrays that take less than this, padding included, may be mostly padding."""


def plan_pool(problem: PoolProblem, profile: Profile, forced: str | None) -> PoolPlan:
    joined = replace(
        problem, batch=1, channels=problem.batch * problem.channels, shares_operand=False
    )
    if problem.channels <= _FEW_CHANNELS or pads_too_much(problem, profile.block):
        problem = joined  # The batch joins the channels, to fill the lanes.
    plan = pooling.plan_pool(problem, profile, forced, _grow)
    space = _stages(problem, profile, plan.tile, _choose_pieces(problem, profile))
    return replace(plan, stages=tuple(space), strip=_choose_strip(profile, plan.tile, space))


def pads_too_much(problem: PoolProblem, block: Shape) -> bool:
    """Whether the kernel's layout would take over twice the memory of the data."""
    shapes = (problem.input_shape, problem.output_shape)
    stored = sum(stored_elements(shape, block, problem.itemsize) for shape in shapes)
    return stored > max(2 * sum(map(prod, shapes)), _SMALL_BYTES // problem.itemsize)


def _grow(
    problem: PoolProblem, profile: Profile, strategy: str, cores: int, periods: Shape | None
) -> Tiler:
    cost = partial(_scratch_bytes, problem, profile, pieces=_choose_pieces(problem, profile))
    tiler = Tiler(problem.written_shape, profile, problem.itemsize, cost, cores, periods)
    # A strided load takes rows of one vector's lanes at most. The examples of a shared operand
    # don't lie in order, so a block then holds only one.
    tiler.grow(range(problem.shares_operand, 4))
    return tiler


def _stages(problem: PoolProblem, profile: Profile, tile: Shape, pieces: Shape) -> list[Stage]:
    alignments = profile.multiples(len(tile), problem.itemsize)
    sides = zip(problem.windows, tile[1:4], pieces, alignments[1:4], strict=True)
    return [Stage(window, problem.backward, *sizes) for window, *sizes in sides]


def _scratch_bytes(problem: PoolProblem, profile: Profile, tile: Shape, pieces: Shape) -> int:
    """The blocks are double-buffered, and their widened copies are not."""
    space = _stages(problem, profile, tile, pieces)
    block = (tile[0], *(stage.block for stage in space), tile[4])
    widened = [(tile[0], *(stage.length for stage in space), tile[4])]
    pooled, unpooled = tile, block
    if problem.backward:
        pooled, unpooled = block, tile
        widened = [*widened * 2, (tile[0], *(s.phases * s.count for s in space), tile[4])]
    return (
        profile.footprint(pooled, problem.itemsize + problem.index_itemsize)
        + profile.footprint(unpooled, problem.itemsize)
        + sum(profile.footprint(shape, _WIDE_BYTES) for shape in widened) // 2
    )


def _choose_pieces(problem: PoolProblem, profile: Profile) -> Shape:
    """All the terms, if the smallest tile can hold them.

    Else depth is cut down first, then height, then width, which keeps the taps in their order.
    """
    shape = problem.written_shape
    tile = tuple(map(min, shape, profile.multiples(len(shape), problem.itemsize)))
    # A smaller piece wouldn't repay its grid step.
    budget = max(profile.scratch_bytes, profile.bytes_per_core)
    space = _stages(problem, profile, tile, (1, 1, 1))
    pieces = [stage.terms for stage in space]
    for axis, stage in enumerate(space):

        def overflows(piece: int, axis: int = axis) -> bool:
            resized = (*pieces[:axis], piece, *pieces[axis + 1 :])
            return _scratch_bytes(problem, profile, tile, resized) > budget

        if not overflows(stage.terms):
            break
        fitting = bisect_left(range(1, min(stage.terms, budget)), True, key=overflows)
        # A piece that spans less than a stride would have the same inputs fetched at every step.
        strided = stage.tile > 1 and not stage.backward
        least = ceil_div(stage.window.stride, stage.window.dilation) if strided else 1
        pieces[axis] = min(stage.terms, max(fitting, least))
    return tuple(pieces)


def _choose_strip(profile: Profile, tile: Shape, space: list[Stage]) -> Shape:
    """The part of one phase of a tile that is held in registers at a time. It takes whole rows."""
    *outer, row = (tile[0], *(stage.count for stage in space))
    room = profile.held_vectors // ceil_div(row, profile.block[0])
    strip: Shape = (row, tile[4])
    for length in reversed(outer):
        side = ceil_div(length, ceil_div(length, max(1, room)))
        strip, room = (side, *strip), room // side
    return strip
