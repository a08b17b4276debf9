from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np

import jax_ops
from tests.support import assert_close, hostile, normal, reference, whole_numbers

from .base import Case, is_float

DATA = ("ordinary", "huge", "tiny", "mixed", "hostile")

_NEGLIGIBLE = 1e-30
"""A millionth of this: an element's ratio to the norm may be flushed where it is subnormal."""


def summands(shape, dtype, data, random, axis=None):
    """For "mixed" and "hostile", the sums along `axis` differ: each needs a path of its own."""
    sums = reference.euclidean_norm(np.zeros(shape), axis, keepdims=True).shape[: len(shape)]
    if not is_float(dtype):
        if data == "hostile":
            return hostile(shape, dtype, random, rate=0.02)
        return whole_numbers(shape, dtype, random, most=40 if data == "ordinary" else 50_000)
    if data == "hostile":
        return hostile(shape, dtype, random, rate=min(0.3, np.prod(sums) / max(1, np.prod(shape))))
    info = jnp.finfo(dtype)
    low, high = info.minexp + 2, info.maxexp - 3
    exponents = {
        "ordinary": 0,
        "huge": random.integers(high // 2 - 8, high),
        "tiny": random.integers(low, low // 2 + 6),
        "mixed": random.integers(low, high, sums) - random.integers(0, 8, shape),
    }
    values = np.ldexp(normal(shape, "float64", random), exponents[data])
    if data == "mixed":
        values = values * (random.random(sums) < 0.9)
    if info.dtype != np.float16:  # Other subnormals may be flushed to zero.
        values = np.where(np.abs(values) < float(info.tiny), 0, values)
    return np.asarray(values).astype(dtype)


@dataclass(frozen=True)
class L2Loss(Case):
    shape: tuple
    dtype: str = "float32"
    data: str = "ordinary"
    result_dtype: str | None = None

    def inputs(self, random):
        cotangent = np.array([-0.75], self.result_dtype or self.dtype)
        return summands(self.shape, self.dtype, self.data, random), cotangent

    def compute(self, dispatch, x, cotangent):
        function = partial(jax_ops.l2_loss, dtype=self.result_dtype, implementation=dispatch)
        return self.differentiate(function, [x], cotangent)

    def verify(self, results, x, cotangent):
        loss, gradients = results
        assert_close(loss, reference.l2_loss(x), cotangent.dtype)
        _assert_no_negative_zero(loss)
        for gradient in gradients or ():
            assert_close(gradient, -0.75 * reference.wide(x), self.dtype)


@dataclass(frozen=True)
class Norm(Case):
    shape: tuple
    axis: int | tuple | None = None
    dtype: str = "float32"
    data: str = "mixed"
    keepdims: bool = False

    def inputs(self, random):
        x = summands(self.shape, self.dtype, self.data, random, self.axis)
        shape = reference.euclidean_norm(x, self.axis, self.keepdims).shape
        return x, whole_numbers(shape, self.dtype, random)

    def compute(self, dispatch, x, cotangent):
        function = partial(
            jax_ops.euclidean_norm, axis=self.axis, keepdims=self.keepdims, implementation=dispatch
        )
        norm, gradients = self.differentiate(function, [x], cotangent)
        # Under differentiation the kernel returns its sums, and leaves the root to XLA.
        return (norm, function(x), gradients) if gradients else (norm, None)

    def verify(self, results, x, cotangent):
        *norms, gradients = results
        expected = reference.euclidean_norm(x, self.axis, self.keepdims)
        for norm in norms:
            (assert_close if is_float(self.dtype) else _assert_truncated)(
                norm, expected, self.dtype
            )
        _assert_no_negative_zero(norms)
        for gradient in gradients or ():
            expected = reference.euclidean_norm_grad(x, cotangent, self.axis)
            # It is unspecified for a norm that has an inf or NaN in it.
            spoiled = np.where(np.isfinite(x), 0, np.nan)
            spoiled = spoiled + reference.euclidean_norm(spoiled, self.axis, keepdims=True)
            specified = spoiled.reshape(x.shape) == 0
            assert_close(gradient[specified], expected[specified], self.dtype, _NEGLIGIBLE)


def _assert_no_negative_zero(sums_of_squares):
    sums = np.asarray(sums_of_squares).astype(np.float64)
    assert not np.signbit(sums[sums == 0]).any(), "a sum of squares is -0"


def _assert_truncated(norm, expected, dtype):
    assert (norm.shape, norm.dtype) == (expected.shape, dtype)
    slack = np.where(expected < 2**11, 0, 1e-5 * expected)
    lowest, highest = (np.minimum(np.floor(expected + s), 2**31 - 1) for s in (-slack, slack))
    assert np.all((lowest <= norm) & (norm <= highest)), (norm, expected)


@dataclass(frozen=True)
class Tree(Case):
    """`tree_l2_loss` and `global_norm` of leaves, each given as (shape, dtype)."""

    leaves: tuple
    data: str = "ordinary"

    @property
    def dtype(self):
        return "float64" if any(dtype == "float64" for _, dtype in self.leaves) else "float32"

    def inputs(self, random):
        return [summands(shape, dtype, self.data, random) for shape, dtype in self.leaves]

    def compute(self, dispatch, *leaves):
        return [
            self.differentiate(
                partial(f, implementation=dispatch), [leaves], np.array(2, self.dtype)
            )
            for f in (jax_ops.tree_l2_loss, jax_ops.global_norm)
        ]

    @np.errstate(over="ignore")
    def verify(self, results, *leaves):
        (loss, of_loss), (norm, of_norm) = results
        joined = reference.joined(leaves)
        assert_close(loss, reference.l2_loss(joined)[0], self.dtype)
        assert_close(norm, reference.euclidean_norm(joined), self.dtype)
        _assert_no_negative_zero([loss, norm])
        if self.gradients:
            directions = _like(leaves, reference.euclidean_norm_grad(joined, 2.0))
            for x, a, b, direction in zip(leaves, *of_loss, *of_norm, directions, strict=True):
                assert_close(a, 2 * reference.wide(x), x.dtype)
                if np.isfinite(joined).all():
                    assert_close(b, direction, x.dtype, _NEGLIGIBLE)


@dataclass(frozen=True)
class Clip(Tree):
    max_norm: float = 1.0

    def inputs(self, random):
        return np.float32(self.max_norm), *super().inputs(random)

    def compute(self, dispatch, max_norm, *leaves):
        return jax_ops.clip_by_global_norm(leaves, max_norm, implementation=dispatch)

    def verify(self, results, max_norm, *leaves):
        clipped, norm = results
        joined, max_norm = reference.joined(leaves), float(max_norm)
        assert_close(norm, expected := reference.euclidean_norm(joined), self.dtype)
        if np.isfinite(joined).all():
            if expected > max_norm:
                joined = reference.euclidean_norm_grad(joined, max_norm)
            lost = _NEGLIGIBLE * min(expected, max_norm)
            for x, leaf, wanted in zip(leaves, clipped, _like(leaves, joined), strict=True):
                assert_close(leaf, wanted, x.dtype, magnitude=lost)


def _like(leaves, joined):
    pieces = np.split(joined, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return [piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves, strict=True)]
