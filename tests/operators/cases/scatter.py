from dataclasses import dataclass

import numpy as np

import jax_ops
from tests.support import assert_close, assert_same, hostile, reference

from .base import Case, cotangents, terms, wild_indices

ORDERS = ("random", "sorted", "equal", "dropped", "hub")


def drawn_indices(shape, bounds, dtype, order, random):
    indices = wild_indices(shape, bounds, dtype, random, 0.9 if order == "dropped" else 0.1)
    if order == "equal":
        indices[...] = wild_indices(shape[-1:], bounds, dtype, random, 0)
    if order == "hub":
        indices[random.random(shape[:-1]) < 0.5] = wild_indices(
            shape[-1:], bounds, dtype, random, 0
        )
    return np.sort(indices, axis=0) if order == "sorted" else indices


def nan_rate(updates, rows):
    """Keeps NaN from taking over every result where many updates meet."""
    return 0.3 / max(1, updates / max(1, rows))


def assert_zeros_are_operands(result, ref, indices, updates):
    """Either zero may win where both meet, but a zero result has the sign of one that landed."""
    for negative in (False, True):
        wide = [np.asarray(array).astype(np.float64) for array in (result, ref, updates)]
        returned, of_ref, of_updates = ((a == 0) & (np.signbit(a) == negative) for a in wide)
        landed = reference.scatter("max", of_ref, indices, of_updates)
        assert not (returned & ~landed).any(), "a zero has a sign that no operand gave it"


@dataclass(frozen=True)
class Scatter(Case):
    ref_shape: tuple
    indices_shape: tuple
    dtype: str = "float32"
    mode: str = "max"
    index_dtype: str = "int32"
    order: str = "random"

    def values(self, shape, random, rate=0.2):
        return (terms if self.mode == "add" else hostile)(shape, self.dtype, random, rate)

    def inputs(self, random):
        *numbered, depth = self.indices_shape
        bounds, columns = self.ref_shape[:depth], self.ref_shape[depth:]
        rate = nan_rate(np.prod(numbered), 1 if self.order == "equal" else np.prod(bounds))
        return (
            self.values(self.ref_shape, random),
            drawn_indices(self.indices_shape, bounds, self.index_dtype, self.order, random),
            self.values((*numbered, *columns), random, rate),
            cotangents(self.ref_shape, self.dtype, random),
        )

    def compute(self, dispatch, ref, indices, updates, cotangent):
        scatter = getattr(jax_ops, f"scatter_nd_{self.mode}")
        return self.differentiate(
            lambda ref, updates: scatter(ref, indices, updates, implementation=dispatch),
            [ref, updates],
            cotangent,
        )

    def verify(self, results, *inputs):
        result, gradients = results
        assert_same(result, reference.scatter(self.mode, *inputs[:3]), self.dtype)
        if self.mode != "add":
            assert_zeros_are_operands(result, *inputs[:3])
        if gradients:
            expected = reference.scatter_grad(self.mode, *inputs)
            for gradient, wanted in zip(gradients, expected, strict=True):
                assert_close(gradient, wanted, self.dtype)
