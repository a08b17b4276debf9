"""Scatter max and min."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..common import numerics
from ..core.backends import Backend
from ..core.kernel import Arrays, Cotangents, Types
from ..core.primitive import register
from ..core.sharding import MeshAxes
from ..core.signature import Signature
from ..tiling.problems.scatter import ScatterProblem
from .indexed import Indexed
from .ties import GatherTies, ShareTies


@register
@dataclass(frozen=True)
class Scatter(Indexed):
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
        (share,) = ShareTies(self.dispatch, self.update_rank).bind(
            cotangents[0], *rivals, result, indices, updates
        )
        (of_updates,) = GatherTies(self.dispatch, self.update_rank).bind(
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
