"""Deals a GPU's tile out to the threads of one program, a cell at a time."""

from math import gcd, prod

from .plan import count_tiles
from .profile import WARPGROUP_THREADS, Profile, Shape, power_of_two_up_to

_VECTOR_BYTES = 16
"""The widest access to memory."""
_ACCESS_BYTES = 8
"""However little an access moves, its address takes two registers."""


def vector_width(itemsize: int, *lengths: int) -> int:
    """The most elements that one access can move, if it must divide each of `lengths`."""
    return gcd(max(1, _VECTOR_BYTES // itemsize), *lengths)


def row_cell(shape: Shape, profile: Profile, itemsize: int, *, remainder: bool = False) -> Shape:
    """One vector along the last axis, or () on a device that has no threads.

    With `remainder`, the kernel takes what follows the last whole vector of a flat array apart.
    """
    if profile.backend != "gpu":
        return ()
    length = power_of_two_up_to(shape[0]) if remainder and len(shape) == 1 else shape[-1]
    return (*(1 for _ in shape[1:]), vector_width(itemsize, length))


def held_bytes(itemsize: int, cell: Shape) -> int:
    """The scratch that an element takes while it is loaded."""
    return max(itemsize, _ACCESS_BYTES // cell[-1]) if cell else itemsize


def count(profile: Profile, tile: Shape, cell: Shape, sharers: int = 1) -> int:
    """The threads of a program, `sharers` of which work on each cell; 0 on other devices."""
    if not cell:
        return 0
    return min(profile.threads, max(WARPGROUP_THREADS, sharers * count_tiles(tile, cell)))


def least_elements(profile: Profile, cell: Shape, sharers: int = 1) -> int:
    """A smaller tile would leave threads idle, so it is no use in giving more cores work."""
    return profile.threads * prod(cell) // sharers if cell else 0
