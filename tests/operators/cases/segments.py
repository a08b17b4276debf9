from dataclasses import dataclass
from math import prod

import numpy as np

import jax_ops
from tests.support import (
    assert_close,
    assert_same,
    hostile,
    normal,
    segment_reference,
    whole_numbers,
)

from .base import Case, cotangents, is_float, terms, wild_indices
from .scatter import assert_zeros_are_operands, drawn_indices, nan_rate


@dataclass(frozen=True)
class _Entries(Case):
    shape: tuple
    """That of the ids, which have `rank` axes, and then that of a row."""
    segments: int
    dtype: str = "float32"
    mode: str = "max"
    index_dtype: str = "int32"
    order: str = "random"
    rank: int = 1
    hint: bool = False

    def ids(self, random):
        count = prod(self.shape[: self.rank])
        ids = drawn_indices((count, 1), self.segments, self.index_dtype, self.order, random)
        return ids.reshape(self.shape[: self.rank])

    @property
    def row(self):
        return self.shape[self.rank :]

    @property
    def rate(self):
        return nan_rate(
            prod(self.shape[: self.rank]), 1 if self.order == "equal" else self.segments
        )

    def call(self, dispatch, data, ids, **options):
        options |= {"indices_are_sorted": self.hint, "unique_indices": self.hint}
        function = getattr(jax_ops, f"segment_{self.mode}")
        return function(data, ids, self.segments, **options, implementation=dispatch)


@dataclass(frozen=True)
class Segment(_Entries):
    fill_value: int | None = None
    nodes: int | None = None
    """If given, the entries have sources among so many rows."""
    heads: int | None = None
    """If given, the entries have weights, with so many axes of a row."""

    def inputs(self, random):
        entries, weighted = self.shape[: self.rank], self.heads is not None
        exact = weighted or self.mode in ("sum", "mean")
        shape = self.shape if self.nodes is None else (self.nodes, *self.row)
        sources = weights = None
        if self.nodes is not None:
            sources = wild_indices(entries, self.nodes, self.index_dtype, random, 0.1)
        if weighted:
            weights = whole_numbers(self.shape[: self.rank + self.heads], self.dtype, random, 3)
            weights[random.random(weights.shape) < self.rate / 8] = np.nan
        return (
            (terms if exact else hostile)(shape, self.dtype, random, self.rate),
            self.ids(random),
            sources,
            weights,
            cotangents((self.segments, *self.row), self.dtype, random),
        )

    def compute(self, dispatch, data, ids, sources, weights, cotangent):
        options = {} if self.fill_value is None else {"fill_value": self.fill_value}

        def reduce(data, weights=None):
            return self.call(dispatch, data, ids, sources=sources, weights=weights, **options)

        return self.differentiate(reduce, [data] if weights is None else [data, weights], cotangent)

    def verify(self, results, data, ids, sources, weights, cotangent):
        result, gradients = results
        exact = segment_reference.Reduction(
            self.mode, data, ids, self.segments, sources, weights, self.fill_value
        )
        (assert_close if self.mode == "mean" else assert_same)(result, exact.result(), self.dtype)
        if self.mode in ("max", "min"):
            filled = np.where(exact.counts == 0, exact.result(), exact.start)
            assert_zeros_are_operands(result, filled, exact.ids[:, None], exact.messages)
        if gradients:
            for gradient, (wanted, size) in zip(gradients, exact.gradients(cotangent), strict=True):
                assert_close(gradient, wanted, self.dtype, size)


@dataclass(frozen=True)
class SegmentArg(_Entries):
    mode: str = "argmax"

    def inputs(self, random):
        return hostile(self.shape, self.dtype, random, self.rate), self.ids(random)

    def compute(self, dispatch, data, ids):
        return self.call(dispatch, data, ids)

    def verify(self, result, data, ids):
        wanted = segment_reference.arg_extreme(self.mode, data, ids, self.segments)
        assert_same(result, wanted, np.int32)


@dataclass(frozen=True)
class Softmax(_Entries):
    mode: str = "softmax"

    def inputs(self, random):
        logits = normal(self.shape, self.dtype, random) + random.choice([0, 1000, -1000], self.row)
        special = random.choice([np.nan, -np.inf, -np.inf, -np.inf], self.shape)
        logits = np.where(random.random(self.shape) < self.rate, special, logits)
        return logits.astype(self.dtype), self.ids(random), normal(self.shape, self.dtype, random)

    def compute(self, dispatch, logits, ids, cotangent):
        assert is_float(self.dtype)
        return self.differentiate(lambda x: self.call(dispatch, x, ids), [logits], cotangent)

    def verify(self, results, logits, ids, cotangent):
        result, gradients = results
        wanted = segment_reference.softmax(logits, ids, self.segments)
        assert_close(result, wanted, self.dtype)
        for gradient in gradients or ():
            slopes = segment_reference.softmax(logits, ids, self.segments, cotangent)
            assert_close(gradient, slopes, self.dtype, 10 * np.nan_to_num(wanted))
