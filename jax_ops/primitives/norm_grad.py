"""The derivative of the Euclidean norm, from the sum and scale that its kernel leaves."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax
from jax.export import is_symbolic_dim

from ..core.kernel import Arrays, Cotangents, Kernel, Run, Types
from ..core.primitive import register
from ..core.sharding import MeshAxes
from ..core.signature import Result, Signature
from ..tiling.problems.elementwise import ElementwiseProblem

_LARGE_BYTES = 32 << 20
"""A smaller gradient reuses memory. XLA then writes it as fast, and can fuse it with others."""


@dataclass(frozen=True)
class _NormDerivative(Kernel):
    """Takes a tangent or cotangent, then (total, scale, x). The norms are `sqrt(total) / scale`."""

    axes: tuple[int, ...]
    """Counted from the end."""

    linear_in = (0,)

    def compute(self, run: Run, operands: Arrays) -> Arrays:
        return [run(*operands)]

    def _like(self, types: Types) -> tuple[Result, Result]:
        """Describes the totals and x."""
        _, total, _, x = types
        kept = tuple(axis for axis in range(-x.ndim, 0) if axis not in self.axes)
        return (
            Result(total.shape, total.dtype, kept),
            Result(x.shape, x.dtype, tuple(range(-x.ndim, 0))),
        )


@register
@dataclass(frozen=True)
class NormGrad(_NormDerivative):
    """The gradient of x, for a cotangent of the norms that has the totals' dtype."""

    name = "euclidean_norm_grad"
    key = "norm_grad"

    def signature(self, types: Types) -> Signature:
        total, x = self._like(types)
        return Signature([total.labels] * 3 + [x.labels], [x])

    def problem(self, types: Types) -> ElementwiseProblem | None:
        x = types[-1]
        large = not is_symbolic_dim(x.size) and x.size * x.dtype.itemsize >= _LARGE_BYTES
        if not (large or self.dispatch.implementation):
            return None
        norms = tuple(1 if axis in self.axes else x.shape[axis] for axis in range(-x.ndim, 0))
        return ElementwiseProblem((norms, x.shape), x.dtype.itemsize)

    def decompose(self, *operands: Array) -> Arrays:
        cotangent, total, scale, x = operands
        return pull_back([cotangent], total, scale, [x], [self.axes])

    def backward(self, types: Types, residuals: Arrays, cotangents: Arrays) -> Cotangents:
        return [
            *NormTangent(self.dispatch, self.axes).bind(*cotangents, *residuals),
            None,
            None,
            None,
        ]


@register
@dataclass(frozen=True)
class NormTangent(_NormDerivative):
    """The tangent of the norms. A primitive only so that transposing it gives `NormGrad` back."""

    name = "euclidean_norm_tangent"

    def signature(self, types: Types) -> Signature:
        total, x = self._like(types)
        return Signature([x.labels, total.labels, total.labels, x.labels], [total])

    def problem(self, types: Types) -> None:
        return None

    def decompose(self, *operands: Array) -> Arrays:
        tangent, total, scale, x = operands
        factor, divisor = split_norm(_root(total), lax.stop_gradient(scale))
        along = lax.mul(tangent.astype(total.dtype), _direction(x, self.axes, factor))
        return [jnp.where(total == 0, 0, jnp.sum(along, self.axes) / divisor)]

    def combine(self, partials: Arrays, shards: Arrays, combined: MeshAxes) -> Arrays:
        return lax.psum(partials, combined)

    def backward(self, types: Types, residuals: Arrays, cotangents: Arrays) -> Cotangents:
        return [*NormGrad(self.dispatch, self.axes).bind(*cotangents, *residuals), None, None, None]


def pull_back(
    cotangents: Arrays,
    total: Array,
    scale: Array,
    operands: Arrays,
    axes: Sequence[tuple[int, ...]],
) -> Arrays:
    """In plain JAX. The cotangents are of the norms, and perhaps also of the totals."""
    root, scale = _root(total), lax.stop_gradient(scale)
    length = jnp.where(total == 0, 0, cotangents[0].astype(total.dtype))
    for of_total in cotangents[1:2]:
        length += of_total * root * (2 * scale)
    factor, divisor = split_norm(root, scale)
    length /= divisor
    return [
        lax.mul(over(reduced, length), _direction(x, reduced, factor)).astype(x.dtype)
        for x, reduced in zip(operands, axes, strict=True)
    ]


def _root(total: Array) -> Array:
    """Of 1 in place of 0, which keeps every higher derivative finite at a norm of zero."""
    return jnp.sqrt(jnp.where(total == 0, 1, total))


def _direction(x: Array, axes: tuple[int, ...], factor: Array) -> Array:
    return lax.mul(x.astype(factor.dtype), over(axes, factor))


def split_norm(root: Array, scale: Array) -> tuple[Array, Array]:
    """Writes `1 / norm`, which may be out of range, as `factor / divisor`.

    The factor is a power of two that makes the divisor about 1, so `(x * factor) * (y / divisor)`
    stays in range. It also takes no division for each element, which is slow to compile and run.
    """
    limits = jnp.finfo(root.dtype)
    factor = lax.reduce_precision(1.5 * scale / lax.stop_gradient(root), limits.nexp, 0)
    factor = jnp.clip(factor, limits.tiny, 1 / limits.tiny)
    return factor, root * (factor / scale)


def over(axes: tuple[int, ...], reduced: Array) -> Array:
    """Broadcastable against the operand. A scalar already is, which saves a step for each leaf."""
    return jnp.expand_dims(reduced, axes) if reduced.ndim else reduced
