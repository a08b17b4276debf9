"""The order in which a TPU stores an array's axes."""

from itertools import permutations
from math import prod

from ..profile import Profile, Shape, round_up
from ..view import View

_WORD_BYTES = 4


def as_stored(view: View, profile: Profile, itemsize: int) -> View:
    """Merges axes in that order, but keeps apart the two that the blocks of memory span."""
    shape = view.shape
    if len(shape) < 2:
        return view.merged()
    kinds = [view.unit_kind if n == 1 else kind for n, kind in zip(shape, view.kinds, strict=True)]
    order = _resting_order(shape, profile, itemsize)
    apart = 1 if shape[order[-2]] % profile.block[0] == 0 else 2

    def along(axes: Shape) -> View:
        return View(
            tuple(shape[a] for a in axes), tuple(kinds[a] for a in axes), view.unit_kind, order
        )

    outer, inner = along(order[:-apart]).merged(), along(order[-apart:])
    if outer.shape == (1,):
        return inner
    return inner._replace(shape=outer.shape + inner.shape, kinds=outer.kinds + inner.kinds)


def stored_elements(shape: Shape, block: Shape, itemsize: int) -> int:
    """The size of an array that is stored with its axes in this order, padding included."""
    (*outer, rows, columns), (sublanes, lanes) = shape, block
    # A few rows take a block of fewer sublanes, each of which packs a word.
    height = min(sublanes, max(1 << (rows - 1).bit_length(), _WORD_BYTES // itemsize))
    return prod(outer) * round_up(rows, height) * round_up(columns, lanes)


def _resting_order(shape: Shape, profile: Profile, itemsize: int) -> Shape:
    """The order in which XLA stores the axes on a TPU: last come the two that pad least."""

    def padded_size(inner: Shape) -> tuple[int, int, int]:
        blocks = prod(n for axis, n in enumerate(shape) if axis not in inner)
        stored = stored_elements((blocks, *(shape[a] for a in inner)), profile.block, itemsize)
        return stored, -inner[1], -inner[0]

    inner = min(permutations(range(len(shape)), 2), key=padded_size)
    return (*(axis for axis in range(len(shape)) if axis not in inner), *inner)
