from dataclasses import dataclass
from functools import partial

import numpy as np

import jax_ops
from tests.support import assert_identical, assert_same, hostile, reference

from .base import Case, cotangents


@dataclass(frozen=True)
class Threshold(Case):
    shape: tuple
    dtype: str = "float32"
    threshold: float = 1
    value: float = 5

    def inputs(self, random):
        return hostile(self.shape, self.dtype, random), hostile(self.shape, self.dtype, random)

    def compute(self, dispatch, x, cotangent):
        function = partial(
            jax_ops.threshold, threshold=self.threshold, value=self.value, implementation=dispatch
        )
        return self.differentiate(function, [x], cotangent)

    def verify(self, results, x, cotangent):
        y, gradients = results
        assert_identical(y, reference.threshold(x, self.threshold, self.value), self.dtype)
        for gradient in gradients or ():
            expected = reference.threshold_grad(cotangent, x, self.threshold)
            assert_identical(gradient, expected, self.dtype)


@dataclass(frozen=True)
class Relu(Threshold):
    threshold: float = 0
    value: float = 0

    def compute(self, dispatch, x, cotangent):
        return self.differentiate(partial(jax_ops.relu, implementation=dispatch), [x], cotangent)


@dataclass(frozen=True)
class ThresholdGrad(Case):
    grad_shape: tuple
    x_shape: tuple
    dtype: str = "float32"
    threshold: float = 1

    def inputs(self, random):
        return (
            hostile(self.grad_shape, self.dtype, random),
            hostile(self.x_shape, self.dtype, random),
            cotangents(np.broadcast_shapes(self.grad_shape, self.x_shape), self.dtype, random),
        )

    def compute(self, dispatch, grad, x, cotangent):
        function = partial(
            jax_ops.threshold_grad, threshold=self.threshold, implementation=dispatch
        )
        return self.differentiate(function, [grad, x], cotangent)

    @np.errstate(invalid="ignore")
    def verify(self, results, grad, x, cotangent):
        y, gradients = results
        assert_identical(y, reference.threshold_grad(grad, x, self.threshold), self.dtype)
        if gradients:
            passed = reference.threshold_grad(cotangent, x, self.threshold)
            padded = (1,) * (passed.ndim - grad.ndim) + grad.shape
            repeated = tuple(axis for axis, n in enumerate(padded) if n == 1)
            assert_same(gradients[0], passed.sum(repeated).reshape(grad.shape), self.dtype)
            assert_same(gradients[1], np.zeros_like(x))
