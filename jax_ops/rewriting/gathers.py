"""The rule for a gather of rows. XLA keeps it, since it fuses. Our kernel takes its gradient."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn
from jax.lax import GatherScatterMode

from ..core.dispatch import DispatchOptions
from ..primitives.clamped_gather import GatherClamped
from .rows import Rows, mapped, rows_of_gather
from .rule import Left, Producers, Replacement, Rule, types_of


class Gather(NamedTuple):
    layout: Rows
    slice_sizes: tuple[int, ...]
    fill_value: Any

    @classmethod
    def of(cls, equation: JaxprEqn) -> "Gather":
        params = equation.params
        return cls(rows_of_gather(equation), params["slice_sizes"], params["fill_value"])

    def as_in_jax(self, operand: Array, indices: Array) -> Array:
        numbers, mode = self.layout.numbers, self.layout.mode
        return lax.gather(
            operand, indices, numbers, self.slice_sizes, mode=mode, fill_value=self.fill_value
        )


def _rule(equation: JaxprEqn, _: Producers) -> Replacement:
    gather, (operand, _) = Gather.of(equation), types_of(equation.invars)
    layout = gather.layout
    if not jnp.issubdtype(operand.dtype, jnp.floating):
        raise Left("it has no gradient that a kernel serves")
    if any(operand.sharding.spec[len(layout.batch) : operand.ndim - len(layout.columns)]):
        raise Left("its rows are sharded")
    (result,) = types_of(equation.outvars)
    return Replacement(_gather, (gather, result.shape), equation.invars)


def _gather(attributes: tuple[Gather, tuple[int, ...]], operand: Array, indices: Array) -> Array:
    (layout, _, fill_value), shape = attributes
    kernel = GatherClamped(DispatchOptions(), len(layout.entries))
    gather = mapped(
        lambda *operands: kernel.bind(*operands)[0],
        [True] * len(layout.batch),
        layout.has_own_indices,
    )
    rows = gather(operand, layout.clipped(indices))
    if layout.mode == GatherScatterMode.FILL_OR_DROP:
        inside = lax.expand_dims(layout.is_inside(indices), range(-len(layout.columns), 0))
        rows = jnp.where(inside, rows, jnp.array(fill_value, rows.dtype))
    return rows.reshape(shape)


RULES: dict[str, Rule] = {"gather": _rule}
