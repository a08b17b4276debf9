"""Simplifies an index space by merging the axes that a kernel treats alike."""

from collections.abc import Iterable
from itertools import groupby
from math import prod
from typing import TypeVar

from .profile import Shape

Kind = TypeVar("Kind")


def merge_runs(shape: Shape, kinds: Iterable[Kind], lone: Kind) -> tuple[Shape, tuple[Kind, ...]]:
    """Drops axes of length 1 and merges neighbours of one kind; one element is of kind `lone`."""
    axes = [(kind, size) for kind, size in zip(kinds, shape, strict=True) if size != 1]
    runs = [(kind, prod(n for _, n in run)) for kind, run in groupby(axes, lambda axis: axis[0])]
    runs = runs or [(lone, 1)]
    return tuple(size for _, size in runs), tuple(kind for kind, _ in runs)
