"""The kernels of the scatter's derivative.

The scatter's result stands in for ref. A *tie* is an update that equals the result where it lands.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..common import numerics
from ..core.backends import Backend
from ..core.kernel import Arrays, Cotangents, Shortcut, Types
from ..core.primitive import register
from ..core.sharding import Splits, splitting
from ..core.signature import Labels, Signature
from ..tiling.problems.scatter import ScatterProblem
from .indexed import AxisLabels, Indexed


@register
@dataclass(frozen=True)
class CountTies(Indexed):
    """Of (result, indices, updates). How many updates tie at each element, in int32."""

    name = "scatter_nd_count_ties"

    def signature(self, types: Types) -> Signature:
        ref, indices, updates = self._like(types)
        return Signature(
            [ref.labels, indices, updates.labels], [ref._replace(dtype=np.dtype("i4"))]
        )

    def problem(self, types: Types) -> ScatterProblem:
        return self._problem(types, result_itemsize=4)

    def compute(self, backend: Backend, operands: Arrays) -> Arrays:
        return [backend.count_ties(*operands, batch_rank=self._batch_rank(operands))]


@register
@dataclass(frozen=True)
class ShareTies(Indexed, Shortcut):
    """Of (cotangent, [ref], result, indices, updates). The cotangent over the number of ties.

    If ref is given, it ties too where it equals the result.
    """

    name = "scatter_nd_share_ties"
    linear = True

    def signature(self, types: Types) -> Signature:
        ref, indices, updates = self._like(types)
        return Signature([*[ref.labels] * (len(types) - 2), indices, updates.labels], [ref])

    def problem(self, types: Types) -> ScatterProblem | None:
        # The kernel counts in the result's memory, which a half is too narrow for.
        return self._problem(types, result_itemsize=4) if types[0].dtype == np.float32 else None

    def compute(self, backend: Backend, operands: Arrays) -> Arrays:
        return [backend.share_ties(*operands, batch_rank=self._batch_rank(operands))]

    def decompose(self, *operands: Array) -> Arrays:
        return self._shared(
            CountTies(self.dispatch, self.update_rank).bind(*operands[-3:]), operands
        )

    def on_shard(self, splits: Splits, shards: Arrays) -> Arrays:
        labels = self._labels(shards)
        if not splitting(splits, labels.rows + labels.updates):
            return self.bind(*shards)
        count = CountTies(self.dispatch, self.update_rank)
        return self._shared(count.on_shard(splits, shards[-3:]), shards)

    def backward(self, types: Types, residuals: Arrays, cotangents: Arrays) -> Cotangents:
        return [*self.bind(*cotangents, *residuals), *[None] * len(residuals)]

    @staticmethod
    def _shared(counted: Arrays, operands: Arrays) -> Arrays:
        (ties,), (cotangent, *rivals, result, _, _) = counted, operands
        for ref in rivals:
            ties += (ref == result).astype(ties.dtype)
        wide = numerics.sum_dtype(result.dtype)
        return [(cotangent.astype(wide) / jnp.maximum(ties, 1).astype(wide)).astype(result.dtype)]


@register
@dataclass(frozen=True)
class GatherTies(Indexed):
    """Of (share, result, indices, updates). Each tie gets the share where it lands, others zero."""

    name = "scatter_nd_gather_ties"
    linear = True

    def signature(self, types: Types) -> Signature:
        ref, indices, updates = self._like(types)
        return Signature([ref.labels, ref.labels, indices, updates.labels], [updates])

    def problem(self, types: Types) -> ScatterProblem:
        return self._problem(types, types[0].dtype.itemsize, gathers=True)

    def compute(self, backend: Backend, operands: Arrays) -> Arrays:
        return [backend.gather_ties(*operands, batch_rank=self._batch_rank(operands))]

    def backward(self, types: Types, residuals: Arrays, cotangents: Arrays) -> Cotangents:
        return [
            *SumTies(self.dispatch, self.update_rank).bind(*cotangents, *residuals),
            None,
            None,
            None,
        ]

    def _reduced(self, labels: AxisLabels) -> Labels:
        return labels.rows


@register
@dataclass(frozen=True)
class SumTies(Indexed):
    """Of (tangent, result, indices, updates). The transpose of `GatherTies`."""

    name = "scatter_nd_sum_ties"
    linear = True

    def signature(self, types: Types) -> Signature:
        ref, indices, updates = self._like(types)
        return Signature([updates.labels, ref.labels, indices, updates.labels], [ref])

    def compute(self, backend: Backend, operands: Arrays) -> Arrays:
        return [backend.sum_ties(*operands, batch_rank=self._batch_rank(operands))]

    def backward(self, types: Types, residuals: Arrays, cotangents: Arrays) -> Cotangents:
        gather = GatherTies(self.dispatch, self.update_rank)
        return [*gather.bind(*cotangents, *residuals), None, None, None]
