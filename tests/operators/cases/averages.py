from dataclasses import dataclass
from functools import partial

import numpy as np

import jax_ops
from tests.support import assert_close, assert_same, hostile, normal, reference
from tests.support.means import Means

from .base import Case, cotangents


class _Averaging:
    """Has `means`, its reference, and `pool(dispatch, x)`."""

    def inputs(self, random):
        x = self._values(self.shape, random)
        return x, self._values(self.means.of(x).shape, random)

    def compute(self, dispatch, x, cotangent):
        return self.differentiate(partial(self.pool, dispatch), [x], cotangent)

    def verify(self, results, x, cotangent):
        (y, gradients), means = results, self.means
        assert_close(y, means.of(x), self.dtype, _finite(means.of(abs(x))))
        for gradient in gradients or ():
            size = _finite(means.gradient(abs(cotangent)))
            assert_close(gradient, means.gradient(cotangent), self.dtype, size)

    def _values(self, shape, random):
        """A few spoil every sum that they belong to, and must spoil no other."""
        spoiled = random.choice([np.nan, np.inf, -np.inf], shape).astype(self.dtype)
        ordinary = normal(shape, self.dtype, random)
        return np.where(random.random(shape) < self.special_rate, spoiled, ordinary)


def _finite(sizes):
    return np.nan_to_num(abs(sizes), posinf=0)


@dataclass(frozen=True)
class AvgPool(_Averaging, Case):
    shape: tuple
    kernel_size: int | tuple
    stride: int | tuple | None = None
    padding: int | tuple | str = 0
    dilation: int | tuple = 1
    ceil_mode: bool = False
    data_format: str = "NCDHW"
    dtype: str = "float32"
    count_include_pad: bool = True
    divisor_override: int | None = None
    special_rate: float = 0.002

    @property
    def attributes(self):
        """By position, as PyTorch takes them."""
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return *window, self.count_include_pad, self.divisor_override

    @property
    def means(self):
        return Means.sliding(self.shape, *self.attributes, **self._keywords)

    def pool(self, dispatch, x):
        function = getattr(jax_ops, f"avg_pool{len(self.data_format) - 2}d")
        return function(x, *self.attributes, **self._keywords, implementation=dispatch)

    @property
    def _keywords(self):
        return {"dilation": self.dilation, "data_format": self.data_format}


@dataclass(frozen=True)
class _Adaptive(Case):
    shape: tuple
    output_size: int | tuple
    data_format: str = "NCDHW"
    dtype: str = "float32"
    special_rate: float = 0.002

    def pool(self, dispatch, x):
        function = getattr(jax_ops, f"adaptive_{self.kind}_pool{len(self.data_format) - 2}d")
        return function(x, self.output_size, data_format=self.data_format, implementation=dispatch)


class AdaptiveAvgPool(_Averaging, _Adaptive):
    kind = "avg"

    @property
    def means(self):
        return Means.adaptive(self.shape, self.output_size, data_format=self.data_format)


class AdaptiveMaxPool(_Adaptive):
    kind = "max"

    def expected(self, x):
        return reference.adaptive_max_pool(x, self.output_size, data_format=self.data_format)

    def inputs(self, random):
        x = hostile(self.shape, self.dtype, random, self.special_rate)
        return x, cotangents(self.expected(x)[0].shape, self.dtype, random)

    def compute(self, dispatch, x, cotangent):
        pool = partial(self.pool, dispatch)
        return pool(x), *self.differentiate(pool, [x], cotangent)

    def verify(self, results, x, cotangent):
        (*values, gradients), (expected, argmax) = results, self.expected(x)
        for y in values:
            assert_same(y, expected, self.dtype)
        for gradient in gradients or ():
            added = reference.max_pool_grad(
                x.shape, cotangent, argmax, data_format=self.data_format
            )
            assert_same(gradient, added, self.dtype)
