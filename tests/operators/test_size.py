"""More than 2³¹ elements, and sums of 2²⁸ terms."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ops
from tests.support import assert_close, assert_same, normal, only, reference

pytestmark = pytest.mark.slow

ROWS, WIDTH = 2**15 + 3, 2**16 + 1
"""Past 2³¹ elements by a few rows."""
native = only("native")


def filled(shape, dtype, value, marks=()):
    """A constant array with some elements changed, made on the device with no copy."""
    array = jnp.full(shape, value, dtype)
    mark = jax.jit(jax.lax.dynamic_update_slice, donate_argnums=0)
    for index, other in dict(marks).items():
        array = mark(array, jnp.full((1,) * len(shape), other, dtype), index)
    return array


def unusual(array, usual):
    """The elements that differ from `usual`, by their flat index."""
    flat, found = np.asarray(array).reshape(-1), {}
    bits = flat.view(f"u{flat.itemsize}")
    usual = np.array(usual, flat.dtype).view(bits.dtype)
    for start in range(0, flat.size, 2**26):
        indices = start + np.flatnonzero(bits[start : start + 2**26] != usual)[:100]
        found.update(zip(indices.tolist(), flat[indices].astype(float).tolist(), strict=True))
    return found


LAST = ROWS * WIDTH - 1


@native
@pytest.mark.parametrize("grad_shape", [(ROWS, WIDTH), (WIDTH,), (ROWS, 1)], ids=str)
def test_threshold(backend, grad_shape):
    x = filled((ROWS, WIDTH), "int8", 0, {(0, 1): 2, (ROWS - 1, WIDTH - 1): 2})
    grad = filled(grad_shape, "int8", 7)
    result = jax_ops.threshold_grad(grad, x, implementation=backend.dispatch)
    assert unusual(result, 0) == {1: 7, LAST: 7}


@native
def test_reductions(backend):
    x = filled((ROWS, WIDTH), "bfloat16", 1, {(ROWS - 1, WIDTH - 1): 2**15})
    dispatch = {"implementation": backend.dispatch}
    assert_close(jax_ops.l2_loss(x, dtype="float32", **dispatch), [(LAST + 2**30) / 2])
    assert_close(jax_ops.global_norm([x, x], **dispatch), (2 * (LAST + 2**30)) ** 0.5)
    for axis, (terms, sums) in enumerate([(ROWS, WIDTH), (WIDTH, ROWS)]):
        expected = np.sqrt([terms] * (sums - 1) + [terms - 1 + 2**30])
        assert_close(jax_ops.euclidean_norm(x, axis, **dispatch), expected)


@native
@pytest.mark.parametrize("axis", [0, 1])
def test_gradient_of_the_norm(backend, axis):
    x = filled((ROWS, WIDTH), "bfloat16", 0, {(0, 1): -3, (ROWS - 1, WIDTH - 1): 2})
    norm = partial(jax_ops.euclidean_norm, axis=axis, implementation=backend.dispatch)
    assert unusual(jax.jit(jax.grad(lambda x: norm(x).sum()))(x), 0) == {1: -1, LAST: 1}


@native
@pytest.mark.parametrize("channels", [1, WIDTH])
def test_unpooling(backend, channels, x64):
    volume = ROWS * WIDTH // channels
    y, argmax = (
        jnp.zeros((2, channels), "bfloat16").at[:, -1].set(5),
        np.full((2, channels), volume - 1),
    )
    attributes = {"output_size": volume, "data_format": "NWC", "implementation": backend.dispatch}
    result, pullback = jax.vjp(lambda y: jax_ops.max_unpool1d(y, argmax, 2, **attributes), y)
    assert unusual(result, 0) == {LAST: 5}
    assert unusual(*pullback(result), 0) == {y.size - 1: 5}


@native
@pytest.mark.parametrize(
    ("shape", "data_format", "index_dtype"),
    [
        ((ROWS, 4, 2**14), "NCHW", "int32"),
        ((ROWS, 4, 2**10, 16), "NHWC", "int32"),
        ((1, ROWS * 4, 2**14), "NCHW", "int64"),
    ],
    ids=["many planes", "channels last", "one volume"],
)
def test_pooling(backend, shape, data_format, index_dtype, x64):
    attributes = {"kernel_size": 4, "data_format": data_format, "implementation": backend.dispatch}
    x = filled(shape, "bfloat16", 0, {tuple(n - 1 for n in shape): 5})
    y, argmax = jax_ops.max_pool2d_with_argmax(x, **attributes, index_dtype=index_dtype)
    assert unusual(y, 0) == {y.size - 1: 5}
    assert np.asarray(argmax).flat[-1] == shape[1] * shape[2] - 1

    x.delete()
    pool_grad = partial(jax_ops.max_pool2d_grad_with_argmax, **attributes)
    gradient = jax.jit(lambda y, argmax: pool_grad(jnp.zeros(shape, y.dtype), y, argmax))(y, argmax)
    assert unusual(gradient, 0) == {gradient.size - 1: 5}


@native
@pytest.mark.parametrize(
    ("shape", "index", "width"),
    [
        ((ROWS, WIDTH), np.int32([ROWS - 1, WIDTH - 1]), ()),
        ((ROWS * WIDTH,), np.int64([LAST]), ()),
        ((ROWS * WIDTH,), np.uint32([LAST]), ()),
        ((ROWS, WIDTH), np.int32([ROWS - 1]), (WIDTH,)),
    ],
    ids=["two coordinates", "int64", "uint32", "rows"],
)
def test_scatter_into_a_huge_ref(backend, shape, index, width, x64):
    updates = np.zeros((1, *width), np.int8)
    updates.flat[-1] = 9
    scatter = partial(jax_ops.scatter_nd_max, implementation=backend.dispatch)
    result = jax.jit(scatter, donate_argnums=0)(filled(shape, "int8", 1), index[None], updates)
    assert unusual(result, 1) == {LAST: 9}


@native
@pytest.mark.parametrize("shape", [(ROWS, WIDTH), (ROWS * WIDTH,)], ids=["rows", "elements"])
def test_scatter_of_huge_updates(backend, shape, x64):
    updates = filled(shape, "int8", 1, {tuple(n - 1 for n in shape): 9})
    indices = filled((shape[0], 1), "int8", 0, {(shape[0] - 1, 0): 2})
    ref = np.zeros((3, *shape[1:]), np.int8)
    expected = ref.copy()
    expected[::2], expected.flat[-1] = 1, 9
    assert_same(
        jax_ops.scatter_nd_max(ref, indices, updates, implementation=backend.dispatch), expected
    )


@pytest.mark.parametrize(
    ("backend", "dtype", "data"),
    [
        ("native", "float32", "constant"),
        ("native", "float32", "random"),
        ("native", "bfloat16", "constant"),
        ("xla", "float32", "constant"),
    ],
    indirect=["backend"],
)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2**28,), 0), ((2**28, 2), 0), ((2, 2**28), 1), ((2**14, 2, 2**14), (0, 2))],
    ids=str,
)
def test_sums_keep_their_accuracy(backend, shape, axis, data, dtype):
    # The array repeats a block along its first reduced axis, so its sums are the block's multiples.
    along = np.min(axis)
    repeats = [2**10 if a == along else 1 for a in range(len(shape))]
    block_shape = np.floor_divide(shape, repeats)
    block = np.full(block_shape, 0.1, dtype) if data == "constant" else normal(block_shape, dtype)
    x = jnp.tile(block, repeats)
    norm = jax_ops.euclidean_norm(x, axis, implementation=backend.dispatch)
    assert_close(norm, 2**5 * reference.euclidean_norm(block, axis), dtype)
    loss = jax_ops.l2_loss(x, dtype="float32", implementation=backend.dispatch)
    assert_close(loss, 2**10 * reference.l2_loss(block))
