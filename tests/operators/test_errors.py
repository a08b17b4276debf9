"""A wrong argument gets an error that names the operator, the argument, what it got and takes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ops

from .calls import CALLS, floats, indices

TRACED = object()
HALVES, BYTES = floats(4, 6).astype("float16"), floats(4, 6).astype("int8")

# For each operator: the error, the arguments that change, and what else the message must hold.
ERRORS = {
    "l2_loss": [
        (TypeError, {"x": BYTES}, "int8", "bfloat16"),
        (TypeError, {"dtype": jnp.int32}, "int32", "float32"),
        (TypeError, {"dtype": "no such"}, "'no such'", "float32"),
        (TypeError, {"dtype": np.float64}, "float64", "jax_enable_x64"),
    ],
    "threshold_grad": [
        (TypeError, {"x": HALVES}, "float16", "float32", "astype"),
        (TypeError, {"x": BYTES.astype("int16"), "grad": BYTES.astype("int16")}, "int16", "uint8"),
        (ValueError, {"x": floats(4, 5)}, "(4, 5)", "(3, 1, 6)"),
        (TypeError, {"threshold": TRACED}, "traced", "static"),
        (TypeError, {"threshold": "1"}, "'1'", "real number"),
        (TypeError, {"threshold": 1j}, "1j", "real number"),
        (TypeError, {"threshold": np.ones(2)}, "[1., 1.]", "real number"),
    ],
    "threshold": [
        (ValueError, {"value": 0.5, "x": BYTES}, "0.5", "int8"),
        (ValueError, {"value": 128, "x": BYTES}, "128", "int8"),
        (ValueError, {"value": -1, "x": BYTES.astype("uint8")}, "-1", "uint8"),
        (ValueError, {"value": np.nan, "x": BYTES}, "nan", "int8"),
        (TypeError, {"value": TRACED}, "traced", "static"),
        (TypeError, {"value": None}, "None", "real number"),
    ],
    "relu": [(TypeError, {"x": BYTES > 0}, "bool", "float32")],
    "euclidean_norm": [
        (TypeError, {"x": BYTES}, "int8", "int32"),
        (ValueError, {"axis": 2}, "2", "from -2 to 1"),
        (ValueError, {"axis": (0, -3)}, "-3", "from -2 to 1"),
        (ValueError, {"axis": 2**64}, str(2**64), "from -2 to 1"),
        (ValueError, {"axis": 1, "x": floats()}, "1", "from -1 to 0"),
        (ValueError, {"axis": (1, -1)}, "(1, -1)", "repeats"),
        (TypeError, {"axis": 1.0}, "1.0", "integer"),
        (TypeError, {"axis": True}, "True", "integer"),
        (TypeError, {"axis": TRACED}, "traced", "static"),
        (TypeError, {"keepdims": "no"}, "'no'", "True or False"),
    ],
    "max_pool3d": [
        (TypeError, {"x": indices(2, 4, 4, 4)}, "int32", "float32"),
        (ValueError, {"x": floats(4, 4, 4)}, "(4, 4, 4)", "rank 5"),
        (ValueError, {"x": floats(1, 1, 1, 4, 4, 4)}, "(1, 1, 1, 4, 4, 4)", "rank 5"),
        (ValueError, {"x": floats(1, 1, 4, 0, 4)}, "(1, 1, 4, 0, 4)", "non-empty"),
        (ValueError, {"kernel_size": (2, 2)}, "(2, 2)", "length 1 or 3"),
        (ValueError, {"kernel_size": ()}, "()", "length 1 or 3"),
        (ValueError, {"kernel_size": 0}, "0", "at least 1"),
        (ValueError, {"kernel_size": 5}, "5", "length 4", "at least 1"),
        (ValueError, {"kernel_size": 2**63}, str(2**63), "length 4"),
        (TypeError, {"kernel_size": True}, "True", "integer"),
        (TypeError, {"kernel_size": 2.5}, "2.5", "integer"),
        (TypeError, {"kernel_size": np.float32([2, 2, 2])}, "2.0", "integer"),
        (TypeError, {"kernel_size": None}, "None", "integer"),
        (TypeError, {"kernel_size": TRACED}, "traced", "static"),
        (ValueError, {"stride": (1, 0, 1)}, "(1, 0, 1)", "at least 1"),
        (ValueError, {"stride": -(2**63)}, str(-(2**63)), "at least 1"),
        (TypeError, {"stride": TRACED}, "traced", "static"),
        (ValueError, {"dilation": 0}, "0", "at least 1"),
        (ValueError, {"dilation": 4}, "spans 5", "length 4"),
        (ValueError, {"padding": -1}, "-1", "at least 0"),
        (ValueError, {"padding": 2}, "2", "half of kernel_size"),
        (ValueError, {"padding": "same"}, "'same'", "'SAME'"),
        (TypeError, {"padding": [(1, 1)] * 3}, "(1, 1)", "integer"),
        (ValueError, {"padding": "SAME", "ceil_mode": True}, "'SAME'", "ceil_mode"),
        (ValueError, {"padding": "VALID", "ceil_mode": True}, "'VALID'", "ceil_mode"),
        (TypeError, {"ceil_mode": "NDHWC"}, "'NDHWC'", "True or False"),
        (TypeError, {"ceil_mode": TRACED}, "traced", "static"),
        (ValueError, {"data_format": "ncdhw"}, "'ncdhw'", "'NCDHW' or 'NDHWC'"),
    ],
    "max_pool2d": [
        (ValueError, {"data_format": "NCDHW"}, "'NCDHW'", "'NCHW' or 'NHWC'"),
        (ValueError, {"kernel_size": (2, 2, 2)}, "(2, 2, 2)", "length 1 or 2"),
        (ValueError, {"x": floats(4, 4)}, "(4, 4)", "rank 4"),
    ],
    "max_pool1d": [(ValueError, {"stride": (2, 2)}, "(2, 2)", "length 1")],
    "max_pool3d_with_argmax": [
        (TypeError, {"index_dtype": np.int64}, "int64", "jax_enable_x64"),
        (TypeError, {"index_dtype": np.uint32}, "uint32", "int32"),
        (TypeError, {"index_dtype": None}, "None", "int32"),
    ],
    "max_pool3d_grad_with_argmax": [
        (ValueError, {"grad": floats(2, 3, 2, 2, 3)}, "(2, 3, 2, 2, 3)", "(2, 3, 2, 2, 2)"),
        (ValueError, {"argmax": indices(3, 2, 2, 2)}, "(3, 2, 2, 2)", "(2, 3, 2, 2, 2)"),
        (TypeError, {"grad": floats(2, 3, 2, 2, 2).astype("float16")}, "float16", "float32"),
        (TypeError, {"argmax": floats(2, 3, 2, 2, 2)}, "float32", "int32"),
    ],
    "max_unpool2d": [
        (ValueError, {"argmax": indices(2, 3, 2, 1)}, "(2, 3, 2, 1)", "(2, 3, 2, 2)"),
        (ValueError, {"output_size": (2, 3, 4, 4)}, "(2, 3, 4, 4)", "2 spatial sizes"),
        (ValueError, {"output_size": (4, 0)}, "(4, 0)", "at least 1"),
        (ValueError, {"output_size": None, "padding": "SAME"}, "None", "'SAME'"),
        (ValueError, {"output_size": 2**62}, str(2**62), "at most"),
        (ValueError, {"output_size": 2**16}, "int32", "jax_enable_x64"),
        (TypeError, {"output_size": TRACED}, "traced", "static"),
    ],
    "scatter_nd_max": [
        (ValueError, {"indices": indices(4)}, "(4,)", "indices[:, None]"),
        (ValueError, {"indices": indices(4, 0)}, "(4, 0)", "from 1 to 3"),
        (ValueError, {"indices": indices(4, 4)}, "(4, 4)", "from 1 to 3"),
        (ValueError, {"ref": floats()}, "()", "rank 1 or more"),
        (TypeError, {"indices": floats(4, 2)}, "float32", "int32"),
        (TypeError, {"indices": indices(4, 2) > 0}, "bool", "int32"),
        (ValueError, {"updates": floats(4, 1)}, "(4, 1)", "(4, 6)"),
        (TypeError, {"updates": HALVES}, "float16", "float32"),
        (TypeError, {"use_locking": "yes"}, "'yes'", "True or False"),
    ],
    "segment_min": [
        (ValueError, {"data": floats()}, "scalar", "rank 1 or more"),
        (ValueError, {"segment_ids": indices(3)}, "(3,)", "(4,)"),
        (ValueError, {"num_segments": -1}, "-1", "at least 0"),
        (ValueError, {"num_segments": 2**63}, str(2**63), "at most"),
        (ValueError, {"num_segments": 2**63, "data": floats(4, 0)}, str(2**63), "at most"),
        (TypeError, {"num_segments": None}, "None", "integer"),
        (TypeError, {"num_segments": TRACED}, "traced", "static"),
        (ValueError, {"fill_value": floats(6)}, "(6,)", "scalar"),
        (ValueError, {"fill_value": np.inf, "data": BYTES}, "inf", "int8"),
        (TypeError, {"fill_value": np.float16(0)}, "float16", "float32"),
    ],
    "global_norm": [(TypeError, {"tree": {"w": [HALVES, BYTES]}}, "['w'][1]", "int8", "float32")],
    "clip_by_global_norm": [
        (ValueError, {"max_norm": -1}, "-1", "at least 0"),
        (ValueError, {"max_norm": np.nan}, "nan", "at least 0"),
        (ValueError, {"max_norm": floats(2)}, "(2,)", "scalar"),
        (TypeError, {"max_norm": None}, "None", "scalar"),
    ],
}


def message(kind, function, *arguments, **changes):
    with pytest.raises(kind) as raised:
        function(*arguments, **changes)
    return str(raised.value)


def assert_refused(call, kind, changes, words):
    argument = next(iter(changes))
    if changes[argument] is TRACED:
        text = message(kind, jax.jit(lambda value: call(**{argument: value})), 1)
    else:
        text = message(kind, call, **changes)
        assert message(kind, call.eval_shape, **changes) == text
    assert text.startswith(f"{call.name}: ")
    assert all(word in text for word in (argument, *words)), text


@pytest.mark.parametrize(
    ("name", "kind", "changes", "words"),
    [
        pytest.param(name, kind, changes, words, id=f"{name}-{next(iter(changes))}-{words[0]}")
        for name, errors in ERRORS.items()
        for kind, changes, *words in errors
    ],
)
def test_a_wrong_argument(name, kind, changes, words):
    assert_refused(CALLS[name], kind, changes, words)


@pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))
def test_every_operand_refuses_a_foreign_dtype(call):
    for argument, array in call.arrays.items():
        for dtype in ("complex64", "float8_e4m3fn", "int4"):
            assert_refused(
                call, TypeError, {argument: np.zeros(array.shape, dtype)}, [dtype, "astype"]
            )


@pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))
def test_every_operand_refuses_what_is_no_numeric_array(call):
    for argument, array in call.arrays.items():
        wrong = ["1.0", array.astype(object), array.astype(str), np.ma.masked_array(array)]
        for value in wrong + [array.tolist(), None] * (argument != "tree"):
            assert message(TypeError, call, **{argument: value}).startswith(
                f"{call.name}: {argument}"
            )


@pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))
def test_every_operator_refuses_an_unknown_implementation(call):
    assert_refused(call, ValueError, {"implementation": "cuda"}, ["'cuda'", "'pallas'"])


def test_a_python_scalar_must_fit_the_other_operand():
    assert "grad" in message(ValueError, jax_ops.threshold_grad, 300, BYTES)
    assert "0.5" in message(ValueError, jax_ops.threshold_grad, 0.5, BYTES)


def test_data_that_int32_would_wrap_is_refused():
    assert "x64" in message(ValueError, jax_ops.relu, np.int64([2**31]))


def test_a_broadcast_too_large_for_xla_is_refused():
    grad, x = (jax.ShapeDtypeStruct(shape, "float32") for shape in [(2**32, 1), (2**32,)])
    assert "at most" in message(ValueError, jax.eval_shape, jax_ops.threshold_grad, grad, x)


HUGE = jax.ShapeDtypeStruct((1, 1, 2**11, 2**10, 2**10), "float16")


def test_a_volume_that_int32_cannot_number_needs_x64():
    assert CALLS["max_pool3d"].eval_shape(x=HUGE).shape == (1, 1, 2**10, 2**9, 2**9)
    assert "jax_enable_x64" in message(
        ValueError, CALLS["max_pool3d_with_argmax"].eval_shape, x=HUGE
    )


def test_a_volume_that_int32_cannot_number_needs_int64(x64):
    pool = CALLS["max_pool3d_with_argmax"]
    assert "index_dtype must be int64" in message(ValueError, pool.eval_shape, x=HUGE)
    assert pool.eval_shape(x=HUGE, index_dtype=np.int64)[1].dtype == np.int64


def test_float64_and_float32_differ_once_x64_is_on(x64):
    assert_refused(CALLS["threshold_grad"], TypeError, {"x": np.ones(6)}, ["float64", "float32"])
