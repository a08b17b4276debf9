"""Deals a tile out to the threads of one program, a cell at a time."""

from collections.abc import Callable
from dataclasses import replace
from math import gcd, prod
from typing import TypeVar

from ..plan import Plan, count_tiles
from ..profile import WARPGROUP_THREADS, Profile, Shape, power_of_two_up_to
from ..tiler import Tiler

AnyPlan = TypeVar("AnyPlan", bound=Plan)

_VECTOR_BYTES = 16
"""The widest access to memory."""
_ACCESS_BYTES = 8
"""However little an access moves, its address takes two registers."""


def vector_width(itemsize: int, *lengths: int) -> int:
    """The most elements that one access can move, if it must divide each of `lengths`."""
    return gcd(max(1, _VECTOR_BYTES // itemsize), *lengths)


def row_cell(shape: Shape, itemsize: int, *, remainder: bool = False) -> Shape:
    """One vector along the last axis.

    With `remainder`, the kernel takes what follows the last whole vector of a flat array apart.
    """
    length = power_of_two_up_to(shape[0]) if remainder and len(shape) == 1 else shape[-1]
    return (*(1 for _ in shape[1:]), vector_width(itemsize, length))


def held_bytes(itemsize: int, cell: Shape) -> int:
    """The scratch that an element takes while it is loaded."""
    return max(itemsize, _ACCESS_BYTES // cell[-1])


def tiler(
    shape: Shape,
    profile: Profile,
    itemsize: int,
    cost: Callable[[Shape], int],
    cores: int,
    cell: Shape,
) -> Tiler:
    """Its tile is whole cells. It won't leave threads idle in order to give more cores work."""
    return Tiler(shape, profile, itemsize, cost, cores, cell, profile.threads * prod(cell))


def dealt_out(plan: AnyPlan, profile: Profile, cell: Shape, sharers: int = 1) -> AnyPlan:
    """The plan with its threads, `sharers` of which work on each cell."""
    wanted = max(WARPGROUP_THREADS, sharers * count_tiles(plan.tile, cell))
    return replace(plan, threads=min(profile.threads, wanted), cell=cell)
