"""Under `vmap`, an operand that is not mapped is read where it lies."""

from functools import partial

import jax
import numpy as np
import pytest
from jax import ShapeDtypeStruct as Type

import jax_ops
from tests.support import assert_close, assert_same, jit_quickly, only, reference, whole_numbers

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


@only("native")
@pytest.mark.parametrize("scatter", [jax_ops.scatter_nd_max, jax_ops.scatter_nd_add])
@pytest.mark.parametrize("axes", [(None, None, 0), (None, 0, None)], ids=str)
def test_a_scatter_repeats_neither_indices_nor_updates(backend, scatter, axes):
    shapes = [((40, 40, 40), "float32"), ((10**6, 3), "int32"), ((10**6,), "float32")]
    types = [
        Type(shape if axis is None else (64, *shape), dtype)
        for axis, (shape, dtype) in zip(axes, shapes, strict=True)
    ]
    function = jax.jit(jax.vmap(scatter, axes))
    assert function.lower(*types).compile().memory_analysis().temp_size_in_bytes < 10**6


@pytest.mark.parametrize("mode", ["max", "add"])
def test_indices_and_updates_are_each_shared_along_an_axis_of_their_own(backend, mode):
    count = 700 if backend.name == "native" else 9  # Several batches of hits.
    ref, updates = whole_numbers((5, 3), most=2), whole_numbers((3, count, 3), seed=1, most=2)
    indices = np.random.default_rng(0).integers(-1, 6, (2, count, 1), np.int32)
    cotangent = whole_numbers((2, 3, 5, 3), seed=2)

    def step(on, updates):
        scatter = partial(getattr(jax_ops, f"scatter_nd_{mode}"), ref, implementation=on)
        both = jax.vmap(jax.vmap(scatter, (None, 0)), (0, None))
        result, pullback = jax.vjp(partial(both, indices), updates)
        return result, *pullback(cotangent)

    pairs = [[(ref, i, u) for u in updates] for i in indices]
    wanted = [[reference.scatter(mode, *one) for one in row] for row in pairs]
    slopes = [
        [reference.scatter_grad(mode, *one, c)[1] for one, c in zip(*row, strict=True)]
        for row in zip(pairs, cotangent, strict=True)
    ]
    tiny = [backend.tiny(7, strategy=s) for s in ("rows", "sorted") if backend.name == "native"]
    for on in [dispatch(backend), *tiny]:
        result, gradient = jit_quickly(partial(step, on), backend.dispatch)(updates)
        assert_same(result, wanted, "float32")
        assert_close(gradient, np.sum(slopes, 0), "float32", magnitude=1)
