"""Keeps a replaced step in the jaxpr, where `checkify` checks it, but out of the compiled program.

Plain dead code would not do, since JAX removes that when it differentiates a `jit` or a loop.
"""

from collections.abc import Sequence
from typing import Any

from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def with_shadow(result: Array, shadow: Array) -> Array:
    """`result`. JAX takes `shadow` to be read too, and XLA finds it unread and removes it."""
    return _with_shadow.bind(result, shadow)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Any]:
    return with_shadow(*primals), tangents[0]


def _batch(_: Any, arrays: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int | None]:
    return with_shadow(*arrays), axes[0]


_with_shadow = Primitive("jax_ops_with_shadow")
_with_shadow.def_impl(lambda result, shadow: result)
_with_shadow.def_abstract_eval(lambda result, shadow: result)
ad.primitive_jvps[_with_shadow] = _jvp
ad.primitive_transposes[_with_shadow] = lambda cotangent, *_: [cotangent, None]
batching.fancy_primitive_batchers[_with_shadow] = _batch
mlir.register_lowering(_with_shadow, lambda context, result, shadow: [result])
