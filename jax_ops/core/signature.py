"""How the axes of a kernel's operands and results correspond."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

Labels = tuple[Hashable, ...]


class Result(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    labels: Labels


class Signature(NamedTuple):
    """A label for each axis, as in einsum.

    Axes with one label are sharded alike, and None marks an axis that can't be split. A label that
    no result has is reduced away, so its shards must be combined: see `Kernel.on_shard`.
    """

    operands: Sequence[Labels]
    results: Sequence[Result]


def numbered(name: str, count: int) -> Labels:
    return tuple((name, axis) for axis in range(count))
