"""Every kernel in plain JAX: the definition that the other back ends follow, and the fallback.

Batch and channel axes are never reshaped, so the compiler can shard them without communication.
"""

from .elementwise import threshold
from .pooling import pool, pool_grad, take_at_argmax
from .reduction import sum_squares
from .scatter import count_ties, gather_ties, scatter, scatter_across_devices, sum_ties

__all__ = [
    "count_ties",
    "gather_ties",
    "pool",
    "pool_grad",
    "scatter",
    "scatter_across_devices",
    "sum_squares",
    "sum_ties",
    "take_at_argmax",
    "threshold",
]
