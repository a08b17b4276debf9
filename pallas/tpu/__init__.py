"""Kernels for TPUs, compiled by Mosaic. docs/tpu.md describes them."""

from ...common import costs
from ...common.backend import Backend, Entry, needing_whole_rows
from . import (
    avg_pooling,
    elementwise,
    limits,
    normalization,
    pooling,
    pooling_grad,
    reduction,
    scatter,
)

_NORMALIZE = Entry(
    normalization.normalize, needing_whole_rows(limits.of_any_kernel), costs.of_normalize
)

BACKEND = Backend(
    "pallas",
    {
        "threshold": Entry(elementwise.threshold, limits.of_any_kernel),
        "sum_squares": Entry(reduction.sum_squares, limits.of_any_kernel, costs.of_sum_squares),
        "normalize": _NORMALIZE,
        "normalize_grad": _NORMALIZE,
        "pool": Entry(pooling.pool, limits.of_pooling, costs.of_pool),
        "pool_grad": Entry(pooling_grad.pool_grad, limits.of_pooling),
        "avg_pool": Entry(avg_pooling.avg_pool, limits.of_pooling, costs.of_pool),
        "avg_pool_grad": Entry(avg_pooling.avg_pool_grad, limits.of_pooling, costs.of_pool),
        "scatter": Entry(scatter.scatter, limits.of_scatter),
        "count_ties": Entry(scatter.count_ties, limits.of_scatter),
        "gather_ties": Entry(scatter.gather_ties, limits.of_scatter),
    },
)
