"""Max unpooling, and the gather that is its transpose. Both are defined by a scatter."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..common.combiners import MAX
from ..core.kernel import Arrays, Cotangents, Kernel, Run, Types
from ..core.primitive import register
from ..core.signature import Result, Signature
from ..tiling.problems.unpooling import UnpoolProblem
from .scatter import Scatter


@dataclass(frozen=True)
class _Unpooling(Kernel):
    """Takes arrays (..., *space), or (..., *space, C). Argmax's dtype can number any volume."""

    sizes: tuple[int, ...]
    """The lengths of the unpooled space."""
    channels_last: bool

    linear_in = (0,)

    def _space(self, rank: int) -> slice:
        end = rank - self.channels_last
        return slice(end - len(self.sizes), end)

    def _unpooled(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        space = self._space(len(shape))
        return (*shape[: space.start], *self.sizes, *shape[space.stop :])

    def _signature(self, types: Types, shape: tuple[int, ...]) -> Signature:
        space = self._space(len(shape))
        labels = tuple(None if space.start <= a < space.stop else a for a in range(len(shape)))
        return Signature([labels, labels], [Result(shape, types[0].dtype, labels)])

    def _problem(self, types: Types, backward: bool) -> UnpoolProblem:
        shape = types[1].shape
        space = self._space(len(shape))
        return UnpoolProblem(
            batch=prod(shape[: space.start]),
            writers=prod(shape[space]),
            volume=prod(self.sizes),
            channels=prod(shape[space.stop :]),
            itemsize=types[0].dtype.itemsize,
            backward=backward,
        )

    def _on_each_volume(self, function: Callable[..., Array], operands: Arrays) -> Arrays:
        if self.channels_last:
            function = jax.vmap(function, -1, -1)
        for _ in range(self._space(operands[0].ndim).start):
            function = jax.vmap(function)
        return [function(*operands)]

    def _winning_indices(self, argmax: Array) -> Array:
        """The flat index of the last writer of each element, and -1 for the other writers."""
        indices, dtype = argmax.ravel(), argmax.dtype
        writers = lax.iota(dtype, argmax.size)
        nobody = jnp.full(prod(self.sizes), MAX.identity(dtype))
        scatter = Scatter(self.dispatch, 1, MAX, ref_is_data=False)
        (last,) = scatter.bind(nobody, indices[:, None], writers)
        won = last.at[indices].get(mode="clip", wrap_negative_indices=False) == writers
        return jnp.where(won, indices, -1)


@register
@dataclass(frozen=True)
class Unpool(_Unpooling):
    """Writes each y at its argmax, in order, into zeros. It takes (y, argmax)."""

    name = "max_unpool"
    key = "unpool"

    def signature(self, types: Types) -> Signature:
        return self._signature(types, self._unpooled(types[0].shape))

    def problem(self, types: Types) -> UnpoolProblem:
        return self._problem(types, backward=False)

    def compute(self, run: Run, operands: Arrays) -> Arrays:
        return [run(*operands, shape=self._unpooled(operands[0].shape))]

    def decompose(self, *operands: Array) -> Arrays:
        def write(y: Array, argmax: Array) -> Array:
            targets = jnp.zeros(prod(self.sizes), y.dtype).at[self._winning_indices(argmax)]
            return targets.set(
                y.ravel(), mode="drop", unique_indices=True, wrap_negative_indices=False
            ).reshape(self.sizes)

        return self._on_each_volume(write, operands)

    def backward(self, types: Types, residuals: Arrays, cotangents: Arrays) -> Cotangents:
        gradient = UnpoolGrad(self.dispatch, self.sizes, self.channels_last)
        return [*gradient.bind(*cotangents, *residuals), None]


@register
@dataclass(frozen=True)
class UnpoolGrad(_Unpooling):
    """Gives the last writer of an element its grad, and others zero. It takes (grad, argmax)."""

    name = "max_unpool_grad"
    key = "unpool_grad"

    def signature(self, types: Types) -> Signature:
        return self._signature(types, types[1].shape)

    def problem(self, types: Types) -> UnpoolProblem:
        return self._problem(types, backward=True)

    def compute(self, run: Run, operands: Arrays) -> Arrays:
        return [run(*operands)]

    def decompose(self, *operands: Array) -> Arrays:
        def read(grad: Array, argmax: Array) -> Array:
            sources = grad.ravel().at[self._winning_indices(argmax)]
            read = sources.get(mode="fill", fill_value=0, wrap_negative_indices=False)
            return read.reshape(argmax.shape)

        return self._on_each_volume(read, operands)

    def backward(self, types: Types, residuals: Arrays, cotangents: Arrays) -> Cotangents:
        unpool = Unpool(self.dispatch, self.sizes, self.channels_last)
        return [*unpool.bind(*cotangents, *residuals), None]
