"""Under `vmap`, pooling's gradient and unpooling read an unmapped operand where it lies."""

from functools import partial

import jax
import numpy as np
import pytest
from jax import ShapeDtypeStruct as Type

import jax_ops
from tests.support import assert_same, jit_quickly, only, reference, whole_numbers

from .harness import dispatch

LAST = {"data_format": "NWC"}


def pool_grad(grad, argmax, **options):
    x = np.zeros((*grad.shape[:-2], 2 * grad.shape[-2], grad.shape[-1]), grad.dtype)
    return jax_ops.max_pool1d_grad_with_argmax(x, grad, argmax, 2, **LAST, **options)


def unpool(y, argmax, **options):
    return jax_ops.max_unpool1d(y, argmax, 2, output_size=2 * y.shape[-2], **LAST, **options)


@pytest.mark.parametrize("operator", [pool_grad, unpool])
def test_each_operand_is_shared_along_an_axis_of_its_own(backend, operator):
    """With this many channels, a TPU keeps the batch apart from them."""
    values = whole_numbers((2, 2, 3, 33))
    argmax = 2 * np.int32([[0], [1], [2]]) + (whole_numbers((3, 2, 3, 33), seed=1) > 0)
    cotangent = whole_numbers((2, 3, 2, 6, 33), seed=2)

    def step(values, argmax, cotangent):
        inner = jax.vmap(partial(operator, implementation=dispatch(backend)), (None, 0))
        result, pullback = jax.vjp(lambda v: jax.vmap(inner, (0, None))(v, argmax), values)
        return result, *pullback(cotangent)

    result, gradient = jit_quickly(step, backend.dispatch)(values, argmax, cotangent)
    values, argmax = np.broadcast_arrays(values[:, None], argmax)
    assert_same(result, reference.max_pool_grad(cotangent.shape, values, argmax, **LAST), "float32")
    assert_same(gradient, reference.take_at_argmax(cotangent, argmax, **LAST).sum(1), "float32")


@only("native")
@pytest.mark.parametrize("operator", [pool_grad, unpool])
@pytest.mark.parametrize("axes", [(0, None), (None, 0)], ids=str)
def test_a_shared_operand_is_not_repeated(backend, operator, axes):
    shape = (2, 100, 8)
    types = [
        Type(shape if axis is None else (64, *shape), dtype)
        for axis, dtype in zip(axes, ["float32", "int32"], strict=True)
    ]
    function = jax.jit(jax.vmap(partial(operator, implementation=backend.dispatch), axes))
    assert function.lower(*types).compile().memory_analysis().temp_size_in_bytes < 4 * 1600
