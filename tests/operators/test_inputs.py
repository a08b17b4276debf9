"""Inputs as people pass them give the result of the clean call."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ops
from tests.support import INTEGERS, assert_same, only

from .calls import CALLS

# The arguments are put in a standard form before any back end sees them.
pytestmark = only("native")

ONE_OF_EACH_KIND = [
    *("l2_loss", "euclidean_norm", "threshold_grad", "relu", "clip_by_global_norm"),
    *("max_pool2d_with_argmax", "max_pool3d_grad_with_argmax", "max_unpool1d"),
    *("scatter_nd_min", "segment_max"),
]


def strided(array):
    return np.flip(np.repeat(np.flip(array), 2, axis=-1))[..., ::2]


def read_only(array):
    return np.broadcast_to(array, array.shape)


def unaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(
        array.shape
    )


def big_endian(array):
    return array.astype(array.dtype.newbyteorder())


def of_64_bits(array):
    return array.astype(f"{array.dtype.kind}8")


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_numpy_arrays_in_any_layout(backend, name):
    call, dispatch = CALLS[name], backend.dispatch
    clean = call(**jax.tree.map(jnp.asarray, call.arrays), implementation=dispatch)
    for disguise in (np.asfortranarray, strided, read_only, unaligned, big_endian, of_64_bits):
        arrays = {argument: disguise(array.copy()) for argument, array in call.arrays.items()}
        jax.tree.map(assert_same, call(**arrays, implementation=dispatch), clean)
        jax.tree.map(np.testing.assert_array_equal, arrays, call.arrays)


def test_ml_dtypes_arrays_and_scalars(backend):
    x = np.array([[-1, 2], [3, 0.5]], jnp.bfloat16)
    y = jax_ops.threshold(unaligned(x).T, x[1, 1], x[0, 0], implementation=backend.dispatch)
    assert_same(y, [[-1, 3], [2, -1]], "bfloat16")
    assert_same(jax_ops.relu(x[0, 1], implementation=backend.dispatch), 2, "bfloat16")


def test_python_scalars(backend):
    dispatch = backend.dispatch
    assert_same(jax_ops.l2_loss(3.0, implementation=dispatch), [4.5], "float32")
    assert_same(jax_ops.euclidean_norm(-3, implementation=dispatch), 3, "int32")
    assert_same(jax_ops.global_norm([3.0, 4.0], implementation=dispatch), 5, "float32")

    def threshold(grad, x):
        return jax_ops.threshold_grad(grad, x, implementation=dispatch)

    halves = np.float16([0, 2])
    for function in (threshold, jax.jit(threshold)):
        assert_same(function(3, halves), [0, 3], "float16")
        assert_same(function(halves, 1.5), halves)
        assert_same(function(3, np.uint8([0, 2])), [0, 3], "uint8")
        assert_same(function(2.5, 3), 2.5, "float32")
        assert_same(function(3, 2.5), 3, "float32")


def test_indices_of_every_integer_dtype(backend):
    call = CALLS["segment_max"]
    clean = call(fill_value=0, implementation=backend.dispatch)
    for dtype in (*INTEGERS, "int64", "uint64"):
        ids = call.arrays["segment_ids"].astype(dtype)
        assert_same(call(segment_ids=ids, fill_value=0, implementation=backend.dispatch), clean)


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("scatter_nd_min", "indices"),
        ("segment_max", "segment_ids"),
        ("max_pool3d_grad_with_argmax", "argmax"),
        ("max_unpool1d", "argmax"),
    ],
)
def test_an_index_too_large_for_int32_is_dropped(backend, name, argument):
    call = CALLS[name]
    usual = call.arrays[argument]
    dropped = call(**{argument: np.full_like(usual, -1)}, implementation=backend.dispatch)
    assert not np.array_equal(call(implementation=backend.dispatch), dropped)
    for offset in (np.int64(2**32), np.int64(-(2**63)), np.uint64(2**63)):
        wrapping = usual.astype(offset.dtype) + offset
        assert_same(call(**{argument: wrapping}, implementation=backend.dispatch), dropped)


def test_attributes_as_lists_numpy_scalars_and_arrays(backend):
    def same(name, clean, *others):
        expected = CALLS[name](**clean, implementation=backend.dispatch)
        for other in others:
            result = CALLS[name](**{**clean, **other}, implementation=backend.dispatch)
            jax.tree.map(assert_same, result, expected)

    twos = [[2], (2, 2, 2), np.int8(2), np.array(2), np.uint64([2, 2, 2]), jnp.array([2, 2, 2])]
    twos += [[np.int64(2), jnp.array(2), 2], range(2, 3)]
    same(
        "max_pool3d_with_argmax",
        {"kernel_size": 2, "stride": 2, "padding": 1, "dilation": 2, "ceil_mode": True},
        *({name: two} for name in ("kernel_size", "stride", "dilation") for two in twos),
        *({"stride": empty} for empty in (None, (), [], np.array([], int))),
        *({"padding": np.int16([1])}, {"ceil_mode": np.True_}, {"ceil_mode": 1}),
        *({"index_dtype": dtype} for dtype in ("int32", np.int32, np.dtype("i4"))),
        {"data_format": np.str_("NCDHW")},
    )
    same("euclidean_norm", {"axis": 1}, *({"axis": a} for a in ([-1], np.int8(1), jnp.array([1]))))
    same("euclidean_norm", {"axis": None}, *({"axis": a} for a in ([], np.array([]), range(2))))
    same("threshold", {"threshold": 2}, *({"threshold": t} for t in (np.float16(2), jnp.array(2))))
    same("segment_min", {"num_segments": 5}, {"num_segments": jnp.array(4).max() + 1})
