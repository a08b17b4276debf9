"""Scatter max and min, and the kernels of their derivative.

The last three operands of each are (ref, indices, updates), of shapes (*batch, *rows, *columns),
(*batch, *updates, len(rows)) and (*batch, *updates, *columns). For the derivative, the scatter's
result stands in for ref: a *tie* is an update that equals the result where it lands.
"""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .. import numerics
from ..core.backends import Backend
from ..core.kernel import Arrays, Cotangents, Kernel, Shortcut, Types
from ..core.primitive import register
from ..core.sharding import MeshAxes, Splits, splitting
from ..core.signature import Labels, Result, Signature, numbered
from ..tiling.scatter import ScatterProblem


class _AxisLabels(NamedTuple):
    batch: Labels
    rows: Labels
    updates: Labels
    columns: Labels


@dataclass(frozen=True)
class _Indexed(Kernel):
    update_rank: int
    """How many axes of `indices` number the updates."""

    def _labels(self, operands: Types | Arrays) -> _AxisLabels:
        ref, indices, _ = operands[-3:]
        batch, rows = self._batch_rank(operands), indices.shape[-1]
        return _AxisLabels(
            numbered("batch", batch),
            numbered("row", rows),
            numbered("update", self.update_rank),
            numbered("column", ref.ndim - batch - rows),
        )

    def _batch_rank(self, operands: Types | Arrays) -> int:
        return operands[-2].ndim - 1 - self.update_rank

    def _like(self, types: Types) -> tuple[Result, Labels, Result]:
        """Describes ref, indices and updates."""
        batch, rows, updates, columns = self._labels(types)
        return (
            Result(types[-3].shape, types[-3].dtype, batch + rows + columns),
            (*batch, *updates, None),
            Result(types[-1].shape, types[-1].dtype, batch + updates + columns),
        )

    def _problem(
        self, types: Types, result_itemsize: int, gathers: bool = False, fresh: bool = False
    ) -> ScatterProblem:
        ref, indices, _ = types[-3:]
        first_row = self._batch_rank(types)
        first_column = first_row + indices.shape[-1]
        return ScatterProblem(
            batch=prod(ref.shape[:first_row]),
            rows=prod(ref.shape[:first_column]),
            count=prod(indices.shape[:-1]),
            width=prod(ref.shape[first_column:]),
            itemsize=ref.dtype.itemsize,
            index_bytes=indices.shape[-1] * indices.dtype.itemsize,
            result_itemsize=result_itemsize,
            gathers=gathers,
            fresh=fresh,
        )

    def on_shard(self, splits: Splits, shards: Arrays) -> Arrays:
        *first, ref, indices, updates = shards
        labels = self._labels(shards)
        if splitting(splits, labels.rows):
            # Counted from this shard's first row, the other shards' indices fall outside.
            indices = indices.astype(np.int32) if indices.dtype.itemsize < 4 else indices
            starts = [
                lax.axis_index(splits[label]).astype(indices.dtype) * length
                if label in splits
                else 0
                for label, length in zip(labels.rows, ref.shape[len(labels.batch) :], strict=False)
            ]
            indices -= jnp.broadcast_to(jnp.array(starts, indices.dtype), indices.shape)
        (result,) = self.bind(*first, ref, indices, updates)
        mesh_axes = splitting(splits, self._reduced(labels))
        return [self._combine(result, mesh_axes) if mesh_axes else result]

    def _reduced(self, labels: _AxisLabels) -> Labels:
        return labels.updates

    def _combine(self, result: Array, mesh_axes: MeshAxes) -> Array:
        return lax.psum(result, mesh_axes)


@register
@dataclass(frozen=True)
class Scatter(_Indexed):
    """Of (ref, indices, updates)."""

    mode: numerics.Extreme
    ref_is_data: bool = True
    """False promises that ref holds only `numerics.identity(mode)`. It then takes no share of the
    gradient, and a kernel need not read it."""

    @property
    def name(self) -> str:
        return f"scatter_nd_{self.mode}"

    def signature(self, types: Types) -> Signature:
        ref, indices, updates = self._like(types)
        return Signature([ref.labels, indices, updates.labels], [ref])

    def problem(self, types: Types) -> ScatterProblem:
        return self._problem(types, types[0].dtype.itemsize, fresh=not self.ref_is_data)

    def compute(self, backend: Backend, operands: Arrays) -> Arrays:
        scatter = backend.scatter_across_devices if backend.partitioned else backend.scatter
        return [scatter(*operands, batch_rank=self._batch_rank(operands), mode=self.mode)]

    def forward(self, operands: Arrays) -> tuple[Arrays, Arrays]:
        results = self.bind(*operands)
        return results, [*results, *operands]

    def backward(self, types: Types, residuals: Arrays, cotangents: Arrays) -> Cotangents:
        result, ref, indices, updates = map(lax.stop_gradient, residuals)
        rivals = [ref] if self.ref_is_data else []
        (share,) = ShareTies(self.route, self.update_rank).bind(
            cotangents[0], *rivals, result, indices, updates
        )
        (of_updates,) = GatherTies(self.route, self.update_rank).bind(
            share, result, indices, updates
        )
        return [jnp.where(ref == result, share, 0) if self.ref_is_data else None, None, of_updates]

    def _combine(self, result: Array, mesh_axes: MeshAxes) -> Array:
        combine = lax.pmax if self.mode == "max" else lax.pmin
        if not jnp.issubdtype(result.dtype, jnp.floating):
            return combine(result, mesh_axes)
        # The collective drops NaN.
        any_nan = lax.pmax(jnp.isnan(result), mesh_axes)
        return jnp.where(any_nan, np.nan, combine(result, mesh_axes))


@register
@dataclass(frozen=True)
class CountTies(_Indexed):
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
class ShareTies(_Indexed, Shortcut):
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

    def long_way(self, *operands: Array) -> Arrays:
        return self._shared(CountTies(self.route, self.update_rank).bind(*operands[-3:]), operands)

    def on_shard(self, splits: Splits, shards: Arrays) -> Arrays:
        labels = self._labels(shards)
        if not splitting(splits, labels.rows + labels.updates):
            return self.bind(*shards)
        count = CountTies(self.route, self.update_rank)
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
class GatherTies(_Indexed):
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
            *SumTies(self.route, self.update_rank).bind(*cotangents, *residuals),
            None,
            None,
            None,
        ]

    def _reduced(self, labels: _AxisLabels) -> Labels:
        return labels.rows


@register
@dataclass(frozen=True)
class SumTies(_Indexed):
    """Of (tangent, result, indices, updates). The transpose of `GatherTies`."""

    name = "scatter_nd_sum_ties"
    linear = True

    def signature(self, types: Types) -> Signature:
        ref, indices, updates = self._like(types)
        return Signature([updates.labels, ref.labels, indices, updates.labels], [ref])

    def compute(self, backend: Backend, operands: Arrays) -> Arrays:
        return [backend.sum_ties(*operands, batch_rank=self._batch_rank(operands))]

    def backward(self, types: Types, residuals: Arrays, cotangents: Arrays) -> Cotangents:
        gather = GatherTies(self.route, self.update_rank)
        return [*gather.bind(*cotangents, *residuals), None, None, None]
