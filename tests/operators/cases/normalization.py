from dataclasses import dataclass
from functools import partial

import numpy as np

import jax_ops
from tests.support import assert_close, reference, whole_numbers

from .base import Case
from .reduction import summands


@dataclass(frozen=True)
class Normalize(Case):
    shape: tuple
    axis: int | tuple | None = -1
    dtype: str = "float32"
    data: str = "mixed"
    eps: float = 0.0

    def inputs(self, random):
        x = summands(self.shape, self.dtype, self.data, random, self.axis)
        return x, whole_numbers(self.shape, self.dtype, random)

    def compute(self, dispatch, x, cotangent):
        function = partial(jax_ops.normalize, axis=self.axis, eps=self.eps, implementation=dispatch)
        return self.differentiate(function, [x], cotangent)

    def verify(self, results, x, cotangent):
        unit, gradients = results
        assert_close(unit, reference.normalize(x, self.axis, self.eps), self.dtype)
        for gradient in gradients or ():
            expected, magnitude = reference.normalize_grad(x, cotangent, self.axis, self.eps)
            # It is unspecified for a row that has an inf or NaN in it.
            specified = np.isfinite(magnitude)
            assert_close(gradient[specified], expected[specified], self.dtype, magnitude[specified])
