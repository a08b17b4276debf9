from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

import jax_ops
from tests.support import assert_identical, assert_same, hostile, reference, whole_numbers

from .base import Case, cotangents, is_float, wild_indices


@dataclass(frozen=True)
class Pool(Case):
    """The pool with and without argmax, in as many dimensions as `data_format` has."""

    shape: tuple
    kernel_size: int | tuple
    stride: int | tuple | None = None
    padding: int | tuple | str = 0
    dilation: int | tuple = 1
    ceil_mode: bool = False
    data_format: str = "NCDHW"
    dtype: str = "float32"
    index_dtype: str = "int32"
    special_rate: float = 0.1

    @property
    def window(self):
        return self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode

    def operator(self, name, dispatch):
        function = getattr(jax_ops, name.format(len(self.data_format) - 2))
        return partial(function, data_format=self.data_format, implementation=dispatch)

    def expected(self, x):
        return reference.max_pool(x, *self.window, data_format=self.data_format)

    def inputs(self, random):
        x = hostile(self.shape, self.dtype, random, self.special_rate)
        if self.special_rate > 0.5:  # Leaves whole windows of the lowest value.
            lowest = -np.inf if is_float(self.dtype) else x.min(initial=0)
            x = np.where(random.random(self.shape) < 0.8, np.array(lowest, self.dtype), x)
        return x, cotangents(self.expected(x)[0].shape, self.dtype, random)

    def compute(self, dispatch, x, cotangent):
        def with_argmax(x):
            pool = self.operator("max_pool{}d_with_argmax", dispatch)
            return pool(x, *self.window, index_dtype=self.index_dtype)

        no_cotangent = np.zeros(cotangent.shape, jax.dtypes.float0)
        alone = self.operator("max_pool{}d", dispatch)(x, *self.window)
        return alone, *self.differentiate(with_argmax, [x], (cotangent, no_cotangent))

    def verify(self, results, x, cotangent):
        alone, (y, argmax), gradients = results
        expected_y, expected_argmax = self.expected(x)
        assert_same(alone, expected_y, self.dtype)
        # With no argmax either zero may win a tie, but only one that is in the window.
        for negative in (False, True):
            wide = (np.asarray(array).astype(np.float64) for array in (alone, x))
            returned, zeros = ((a == 0) & (np.signbit(a) == negative) for a in wide)
            assert not returned.any() or self.expected(zeros.astype(float))[0][returned].all()
        assert_identical(y, expected_y, self.dtype)
        assert_same(argmax, expected_argmax, self.index_dtype)
        for gradient in gradients or ():
            assert_same(gradient, self.added(cotangent, expected_argmax), self.dtype)

    def added(self, grad, argmax):
        return reference.max_pool_grad(self.shape, grad, argmax, data_format=self.data_format)

    def space(self, shape):
        end = len(shape) - self.data_format.endswith("C")
        return shape[end - len(self.data_format) + 2 : end]


@dataclass(frozen=True)
class PoolGrad(Pool):
    """The gradient operator by itself, with some of argmax outside the volume."""

    def inputs(self, random):
        x, grad = super().inputs(random)
        argmax, volume = self.expected(x)[1], np.prod(self.space(self.shape))
        assert volume <= np.iinfo(self.index_dtype).max
        wild = wild_indices(argmax.shape, volume, self.index_dtype, random, rate=0.2)
        argmax = np.where((wild < 0) | (wild >= volume), wild, argmax.astype(wild.dtype))
        return x, grad, argmax, whole_numbers(self.shape, self.dtype, random)

    def compute(self, dispatch, x, grad, argmax, cotangent):
        pool_grad = self.operator("max_pool{}d_grad_with_argmax", dispatch)
        return self.differentiate(
            lambda x, grad: pool_grad(x, grad, argmax, *self.window), [x, grad], cotangent
        )

    def verify(self, results, x, grad, argmax, cotangent):
        result, gradients = results
        assert_same(result, self.added(grad, argmax), self.dtype)
        if gradients:
            taken = reference.take_at_argmax(cotangent, argmax, data_format=self.data_format)
            assert_same(gradients[0], np.zeros_like(x))
            assert_same(gradients[1], taken, self.dtype)


@dataclass(frozen=True)
class Unpool(Pool):
    """Writes a pool's result back into `shape`, at indices that collide and stray."""

    def inputs(self, random):
        x, pooled = super().inputs(random)
        volume = np.prod(self.space(self.shape))
        argmax = wild_indices(pooled.shape, volume, self.index_dtype, random, rate=0.2)
        return hostile(pooled.shape, self.dtype, random), argmax, x

    def compute(self, dispatch, y, argmax, cotangent):
        unpool = self.operator("max_unpool{}d", dispatch)
        attributes = (*self.window[:3], self.space(self.shape))
        return self.differentiate(lambda y: unpool(y, argmax, *attributes), [y], cotangent)

    def verify(self, results, y, argmax, cotangent):
        result, gradients = results
        expected, of_y = reference.max_unpool(
            self.shape, y, argmax, cotangent, data_format=self.data_format
        )
        assert_identical(result, expected, self.dtype)
        for gradient in gradients or ():
            assert_same(gradient, of_y, self.dtype)
