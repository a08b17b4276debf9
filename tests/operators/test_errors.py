"""A wrong argument gets an error that names the operator, the argument, what it got and takes."""

from functools import partial

import jax
import numpy as np
import pytest

import jax_ops
from tests.records import RECORDS
from tests.records.marks import for_records
from tests.records.record import TRACED


def message(kind, function, *arguments, **changes):
    with pytest.raises(kind) as raised:
        function(*arguments, **changes)
    return str(raised.value)


def assert_refused(record, kind, changes, words):
    argument = next(iter(changes))
    if changes[argument] is TRACED:
        text = message(kind, jax.jit(lambda value: record.call(**{argument: value})), 1)
    else:
        text = message(kind, record.call, **changes)
        assert message(kind, record.eval_shape, **changes) == text
    assert text.startswith(f"{record.name}: ")
    assert all(word in text for word in (argument, *words)), text


def array_operands(record):
    """Each operand but the scalars, with its first array."""
    firsts = {name: jax.tree.leaves(tree)[0] for name, tree in record.operands().items()}
    return [(name, array) for name, array in firsts.items() if array.ndim]


@pytest.mark.parametrize(
    ("record", "kind", "changes", "words"),
    [
        pytest.param(record, kind, changes, words, id=f"{name}-{next(iter(changes))}-{words[0]}")
        for name, record in RECORDS.items()
        for kind, changes, *words in record.errors
    ],
)
def test_a_wrong_argument(record, kind, changes, words):
    assert_refused(record, kind, changes, words)


@for_records()
def test_every_operand_refuses_a_foreign_dtype(record):
    for argument, array in array_operands(record):
        for dtype in ("complex64", "float8_e4m3fn", "int4"):
            changes = {argument: np.zeros(array.shape, dtype)}
            assert_refused(record, TypeError, changes, [dtype, "astype"])


@for_records()
def test_every_operand_refuses_what_is_no_numeric_array(record):
    for argument, array in array_operands(record):
        wrong = ["1.0", array.astype(object), array.astype(str), np.ma.masked_array(array)]
        wrong += [] if argument == "tree" else [array.tolist()]
        wrong += [] if argument in ("tree", "sources", "weights") else [None]
        for value in wrong:
            text = message(TypeError, record.call, **{argument: value})
            assert text.startswith(f"{record.name}: {argument}")


@for_records()
def test_every_operator_refuses_an_unknown_implementation(record):
    assert_refused(record, ValueError, {"implementation": "cuda"}, ["'cuda'", "'pallas'"])


def test_a_python_scalar_must_fit_the_other_operand():
    assert "grad" in message(ValueError, jax_ops.threshold_grad, 300, np.int8([1, 2]))
    assert "0.5" in message(ValueError, jax_ops.threshold_grad, 0.5, np.int8([1, 2]))


def test_data_that_int32_would_wrap_is_refused():
    assert "x64" in message(ValueError, jax_ops.relu, np.int64([2**31]))


def test_a_broadcast_too_large_for_xla_is_refused():
    grad, x = (jax.ShapeDtypeStruct(shape, "float32") for shape in [(2**32, 1), (2**32,)])
    assert "at most" in message(ValueError, jax.eval_shape, jax_ops.threshold_grad, grad, x)


def pool_a_huge_volume(pool, **attributes):
    x = jax.ShapeDtypeStruct((1, 1, 2**11, 2**10, 2**10), "float16")
    return jax.eval_shape(partial(pool, kernel_size=2, **attributes), x)


def test_a_volume_that_int32_cannot_number_needs_x64():
    assert pool_a_huge_volume(jax_ops.max_pool3d).shape == (1, 1, 2**10, 2**9, 2**9)
    text = message(ValueError, pool_a_huge_volume, jax_ops.max_pool3d_with_argmax)
    assert "jax_enable_x64" in text


def test_a_volume_that_int32_cannot_number_needs_int64(x64):
    pool = jax_ops.max_pool3d_with_argmax
    assert "index_dtype must be int64" in message(ValueError, pool_a_huge_volume, pool)
    assert pool_a_huge_volume(pool, index_dtype=np.int64)[1].dtype == np.int64


def test_float64_and_float32_differ_once_x64_is_on(x64):
    assert_refused(RECORDS["threshold_grad"], TypeError, {"x": np.ones(6)}, ["float64", "float32"])
