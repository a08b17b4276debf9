"""The gather of JAX's `x[i]`, with our scatter add for its transpose."""

from dataclasses import dataclass
from typing import Any

from jax import Array

from ..common.indexing import gather_nearest_rows
from ..core.kernel import Arrays, Types
from ..core.primitive import register
from .indexed import AxisLabels
from .scatter_add import GatherRows


@register
@dataclass(frozen=True)
class GatherClamped(GatherRows):
    """As in JAX, an index outside ref reads the nearest row, and sends back no gradient."""

    def problem(self, types: Types) -> None:
        """It is always XLA's, which can fuse it with whatever reads the rows."""
        return None

    def decompose(self, *operands: Array) -> Arrays:
        ref, indices = operands
        return [gather_nearest_rows(ref, indices, self._batch_rank(indices))]

    def _labels(self, ref: Any, indices: Any) -> AxisLabels:
        """The rows stay whole, since a shard of them would clamp to its own ends."""
        return super()._labels(ref, indices)._replace(rows=(None,) * indices.shape[-1])
