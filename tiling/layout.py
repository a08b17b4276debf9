"""Views an array in as few axes as a kernel needs, without moving its data."""

from collections.abc import Iterable
from itertools import groupby, permutations
from math import prod
from typing import TypeVar

from .profile import Profile, Shape, round_up

Kind = TypeVar("Kind")

_WORD_BYTES = 4


def simplify(
    shape: Shape, kinds: Iterable[Kind], lone: Kind, profile: Profile, itemsize: int
) -> tuple[Shape, Shape, tuple[Kind, ...]]:
    """Returns an order of the axes, and the lengths and kinds of their runs in that order.

    Where memory is laid out in blocks, the two axes that the blocks span must stay apart.
    """
    if not profile.block or len(shape) < 2:
        return tuple(range(len(shape))), *_merge_runs(shape, kinds, lone)
    kinds = [lone if n == 1 else kind for n, kind in zip(shape, kinds, strict=True)]
    order = resting_order(shape, profile, itemsize)
    apart = 1 if shape[order[-2]] % profile.block[0] == 0 else 2
    outer = [axis for axis in order[:-apart] if shape[axis] != 1]
    lengths, runs = _merge_runs(tuple(shape[a] for a in outer), (kinds[a] for a in outer), lone)
    if not outer:
        lengths, runs = (), ()
    inner = order[-apart:]
    return order, (*lengths, *(shape[a] for a in inner)), (*runs, *(kinds[a] for a in inner))


def resting_order(shape: Shape, profile: Profile, itemsize: int) -> Shape:
    """The order in which XLA stores the axes on a TPU: last come the two that pad least."""
    sublanes, lanes = profile.block

    def padded_size(inner: Shape) -> tuple[int, int, int]:
        rows, columns = (shape[axis] for axis in inner)
        # A few rows take a block of fewer sublanes, each of which packs a word.
        height = min(sublanes, max(1 << (rows - 1).bit_length(), _WORD_BYTES // itemsize))
        blocks = prod(n for axis, n in enumerate(shape) if axis not in inner)
        return blocks * round_up(rows, height) * round_up(columns, lanes), -inner[1], -inner[0]

    inner = min(permutations(range(len(shape)), 2), key=padded_size)
    return (*(axis for axis in range(len(shape)) if axis not in inner), *inner)


def _merge_runs(shape: Shape, kinds: Iterable[Kind], lone: Kind) -> tuple[Shape, tuple[Kind, ...]]:
    """Drops axes of length 1 and merges neighbours of one kind; one element is of kind `lone`."""
    axes = [(kind, size) for kind, size in zip(kinds, shape, strict=True) if size != 1]
    runs = [(kind, prod(n for _, n in run)) for kind, run in groupby(axes, lambda axis: axis[0])]
    runs = runs or [(lone, 1)]
    return tuple(size for _, size in runs), tuple(kind for kind, _ in runs)
