"""Kernels for TPUs, compiled by Mosaic. docs/tpu.md describes them."""

from .elementwise import threshold
from .limits import refusal
from .pooling import pool
from .pooling_grad import pool_grad
from .reduction import sum_squares
from .scatter import count_ties, gather_ties, scatter

__all__ = [
    "count_ties",
    "gather_ties",
    "pool",
    "pool_grad",
    "refusal",
    "scatter",
    "sum_squares",
    "threshold",
]
