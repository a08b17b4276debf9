"""Inputs as people pass them give the result of the clean call."""

import jax
import jax.numpy as jnp
import numpy as np

import jax_ops
from tests.records import DISTINCT, RECORDS
from tests.records.marks import for_records, for_records_with
from tests.support import ALL_INTEGERS, assert_same, only, whole_numbers

# The arguments are put in a standard form before any back end sees them.
pytestmark = only("native")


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


@for_records()
def test_numpy_arrays_in_any_layout(backend, record):
    arrays, function = record.arrays(), record.function(backend.dispatch)
    clean = function(*map(jnp.asarray, arrays))
    for disguise in (np.asfortranarray, strided, read_only, unaligned, big_endian, of_64_bits):
        disguised = [disguise(array.copy()) if array.ndim else array for array in arrays]
        jax.tree.map(assert_same, function(*disguised), clean)
        jax.tree.map(np.testing.assert_array_equal, disguised, arrays)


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

    def masked(grad, x):
        return jax_ops.threshold_grad(grad, x, implementation=dispatch)

    x = np.float16([0, 2])
    for function in (masked, jax.jit(masked)):
        assert_same(function(3, x), [0, 3], "float16")
        assert_same(function(x, 1.5), x)
        assert_same(function(3, np.uint8([0, 2])), [0, 3], "uint8")
        assert_same(function(2.5, 3), 2.5, "float32")
        assert_same(function(3, 2.5), 3, "float32")


def with_indices(backend, record, indices):
    return record.call(**{record.indices: indices}, implementation=backend.dispatch)


@for_records_with("indices", among=DISTINCT)
def test_indices_of_every_integer_dtype(backend, record):
    usual = record.operands()[record.indices]
    clean = with_indices(backend, record, usual)
    for dtype in ALL_INTEGERS:
        assert_same(with_indices(backend, record, usual.astype(dtype)), clean)


@for_records_with("indices")
def test_an_index_too_large_for_int32_is_dropped(backend, record):
    usual = record.operands()[record.indices]
    dropped = with_indices(backend, record, np.full_like(usual, -1))
    assert not np.array_equal(with_indices(backend, record, usual), dropped)
    for offset in (np.int64(2**32), np.int64(-(2**63)), np.uint64(2**63)):
        assert_same(with_indices(backend, record, usual.astype(offset.dtype) + offset), dropped)


def test_attributes_as_lists_numpy_scalars_and_arrays(backend):
    def same(name, clean, *others):
        expected = RECORDS[name].call(**clean, implementation=backend.dispatch)
        for other in others:
            result = RECORDS[name].call(**{**clean, **other}, implementation=backend.dispatch)
            jax.tree.map(assert_same, result, expected)

    twos = [[2], (2, 2, 2), np.int8(2), np.array(2), np.uint64([2, 2, 2]), jnp.array([2, 2, 2])]
    twos += [[np.int64(2), jnp.array(2), 2], range(2, 3)]
    same(
        "max_pool3d_with_argmax",
        {"x": whole_numbers((2, 3, 4, 4, 4)), "data_format": "NCDHW", "ceil_mode": True}
        | {"kernel_size": 2, "stride": 2, "padding": 1, "dilation": 2},
        *({name: two} for name in ("kernel_size", "stride", "dilation") for two in twos),
        *({"stride": empty} for empty in (None, (), [], np.array([], int))),
        *({"padding": np.int16([1])}, {"ceil_mode": np.True_}, {"ceil_mode": 1}),
        *({"index_dtype": dtype} for dtype in ("int32", np.int32, np.dtype("i4"))),
        {"data_format": np.str_("NCDHW")},
    )
    same("euclidean_norm", {"axis": 1}, *({"axis": a} for a in ([-2], np.int8(1), jnp.array([1]))))
    same("euclidean_norm", {"axis": None}, *({"axis": a} for a in ([], np.array([]), range(3))))
    same("threshold", {"threshold": 2}, *({"threshold": t} for t in (np.float16(2), jnp.array(2))))
    same("segment_min", {"num_segments": 5}, {"num_segments": jnp.array(4).max() + 1})
