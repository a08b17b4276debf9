"""When XLA is faster than a C++ kernel. Each function is a `Cost`."""

from collections.abc import Sequence
from math import prod
from typing import Any

from ..common import costs
from ..common.backend import Surroundings
from ..tiling.problems.edges import EdgeProblem
from ..tiling.problems.elementwise import ElementwiseProblem
from ..tiling.problems.pooling import PoolProblem
from ..tiling.problems.scatter import ScatterProblem

_FRESH_BYTES = 16 << 20
"""A smaller result reuses freed memory, and XLA then writes it as fast as a kernel does. A larger
one is mapped afresh, which a kernel does 2 to 4 times as fast by asking for huge pages."""
_SHARED_LOOP_BYTES = 256 << 10
"""From about this size XLA shares a loop among the cores. If they get unequal parts it takes one
element at a time, which is 5 to 20 times slower where it converts 16-bit floats or has several
norms."""
_EVEN_PARTS = 8
"""A first axis that this divides gives equal parts to 2, 4 or 8 cores."""
_WIDE_ROW_BYTES = 64
"""XLA gathers rows that are narrower than a cache line as fast as the kernel."""


def of_norm_grad(problem: ElementwiseProblem, *_: Any) -> str | None:
    norms, shape = problem.shapes
    size = prod(shape) * problem.itemsize
    is_scalar_loop = problem.itemsize == 2 or (prod(norms) != 1 and shape[0] % _EVEN_PARTS)
    if size < (_SHARED_LOOP_BYTES if is_scalar_loop else _FRESH_BYTES):
        return "XLA multiplies an array of this size as fast, and can fuse the product"
    return None


def of_gather(problem: ScatterProblem, _: Sequence[Any], around: Surroundings | None) -> str | None:
    if around or problem.row_bytes < _WIDE_ROW_BYTES or problem.traffic < _FRESH_BYTES:
        return "XLA gathers these rows as fast, and can fuse the gather with what reads them"
    return None


def of_pool(problem: PoolProblem, types: Sequence[Any], around: Surroundings | None) -> str | None:
    return costs.of_pool(problem)


def of_scatter(problem: ScatterProblem, types: Sequence[Any], around: Surroundings | None) -> str | None:
    return None


def of_edges(problem: EdgeProblem, types: Sequence[Any], around: Surroundings | None) -> str | None:
    return None
