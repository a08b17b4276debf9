"""Average and adaptive pooling, on the inputs and windows of a `Pool`."""

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jax_ops

from ..case import Contest, Function
from ..data import Shape
from .derived import widened_first
from .pooling import Pool


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _first_maximum(x: Array, axis: int) -> Array:
    """`jnp.max` would share the gradient among ties."""
    return jnp.max(x, axis)


@_first_maximum.defjvp
def _tangent_of_first(axis: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x,), (tangent,) = primals, tangents
    wins = lax.broadcasted_iota(np.int32, x.shape, axis) == jnp.argmax(x, axis, keepdims=True)
    return jnp.max(x, axis), jnp.where(wins, tangent, 0).sum(axis)


@dataclass(frozen=True)
class AvgPool(Pool):
    def means(self) -> Contest:
        """PyTorch has no dilation."""
        size, stride, padding, dilation = self._window

        def in_jax(x: Array) -> Array:
            return self._reduce_window(x, lax.add, 0) / prod(size)

        def in_torch(x: Any) -> Any:
            pool = self._in_torch("avg_pool{}d")
            return self._from_torch(pool(self._to_torch(x), size, stride, padding))

        # Its 3-D pool has no 16-bit floats on a CPU.
        torch_serves = not self._dilated and (self._rank < 3 or "16" not in self.dtype)
        window = {"kernel_size": size, "stride": stride, "padding": padding, "dilation": dilation}
        return Contest(
            operands=(self._input(),),
            ours=self._by_keyword("avg_pool{}d", **window),
            jax=widened_first(in_jax, self.dtype),
            torch=[in_torch] * torch_serves,
        )

    def adaptive(self, kind: str, outputs: Shape) -> Contest:
        """`kind` is "avg" or "max". The window's attributes play no part."""
        name = f"adaptive_{kind}_pool{{}}d"

        def in_torch(x: Any) -> Any:
            return self._from_torch(self._in_torch(name)(self._to_torch(x), outputs))

        in_jax = partial(self._adaptive_in_jax, kind, outputs)
        return Contest(
            operands=(self._input(),),
            ours=self._by_keyword(name, output_size=outputs),
            jax=widened_first(in_jax, self.dtype) if kind == "avg" else [in_jax],
            torch=[in_torch],
            tolerance=None if kind == "avg" else 0,
        )

    def _by_keyword(self, name: str, **attributes: Any) -> Function:
        function = getattr(jax_ops, name.format(self._rank))
        return partial(function, **attributes, data_format=self.layout)

    def _adaptive_in_jax(self, kind: str, outputs: Shape, x: Array) -> Array:
        """A reshape where the sizes divide, and otherwise a slice for each window."""
        reduce: Any = jnp.mean if kind == "avg" else _first_maximum
        first = 1 if self._channels_last else 2
        if set(outputs) == {1}:
            return reduce(lax.collapse(x, first, first + self._rank), first).reshape(
                self._shape(outputs)
            )
        for axis, (n, o) in reversed([*enumerate(zip(self.space, outputs, strict=True), first)]):
            if n % o == 0:
                x = reduce(x.reshape(*x.shape[:axis], o, n // o, *x.shape[axis + 1 :]), axis + 1)
            else:
                ends = [(i * n // o, -(-(i + 1) * n // o)) for i in range(o)]
                windows = [lax.slice_in_dim(x, a, b, axis=axis) for a, b in ends]
                x = jnp.stack([reduce(window, axis) for window in windows], axis)
        return x
