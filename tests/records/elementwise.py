from dataclasses import replace
from functools import partial
from math import inf, nan

import numpy as np
from jax.sharding import PartitionSpec as P

from tests.operators import cases
from tests.support import ALL_FLOATS, ALL_INTEGERS, reference

from .record import TRACED, Record, Tier, array

_DTYPES = (*ALL_FLOATS, *ALL_INTEGERS)
_RARE = ("float8_e4m3fn", "int4")
_SPEC = P("x", None, "y")
_INT8 = array(6, dtype="int8")
_THRESHOLDS = [1, 0, -0.0, 0.1, -0.5, 2.5, -3, 127, -128, -129, 255]
_THRESHOLDS += [1, 65504, 2**31 - 1, -(2**31), 3e9, 2**63, 1e39, inf, -inf, nan]


def _draw_threshold(draw):
    dtype = draw.dtype()
    value = draw.choice([5, 0, 127] + [-0.1, -0.0, nan, -inf] * (dtype in ALL_FLOATS))
    return cases.Threshold(draw.shape(), dtype, draw.choice(_THRESHOLDS), value, seed=draw.seed())


def _draw_threshold_grad(draw):
    def operand(shape):
        return tuple(draw.choice([n, n, 1]) for n in shape)[draw.choice([0, 0, 0, 1, 2]) :]

    shape, dtype, limit = draw.shape(), draw.dtype(), draw.choice(_THRESHOLDS)
    return cases.ThresholdGrad(operand(shape), operand(shape), dtype, limit, seed=draw.seed())


_THRESHOLD_GRAD = Record(
    name="threshold_grad",
    tier=Tier.CORE,
    dtypes=_DTYPES,
    rare_dtypes=_RARE,
    sample=lambda make: make.floats(grad=(4, 1, 6), x=(4, 2, 6)),
    attributes={"threshold": 0.25},
    reference=partial(reference.threshold_grad, threshold=0.25),
    errors=[
        (TypeError, {"x": array(6, dtype="float16")}, "float16", "float32", "astype"),
        (TypeError, {"x": _INT8 > 0, "grad": _INT8 > 0}, "bool", "uint8"),
        (ValueError, {"x": array(4, 5)}, "(4, 5)", "(4, 1, 6)"),
        (TypeError, {"threshold": TRACED}, "traced", "static"),
        (TypeError, {"threshold": "1"}, "'1'", "real number"),
        (TypeError, {"threshold": 1j}, "1j", "real number"),
        (TypeError, {"threshold": np.ones(2)}, "[1., 1.]", "real number"),
    ],
    differentiable=("grad",),
    linear=("grad",),
    specs=(_SPEC, _SPEC),
    kernels=("threshold_grad",),
    gradient_kernels=("threshold_grad", "threshold_grad"),
    draw=_draw_threshold_grad,
    examples=32,
)
_THRESHOLD = Record(
    name="threshold",
    tier=Tier.FAMILY,
    dtypes=_DTYPES,
    rare_dtypes=_RARE,
    sample=lambda make: make.floats(x=(4, 2, 6)),
    attributes={"threshold": 0.25, "value": 1},
    reference=partial(reference.threshold, threshold=0.25, value=1),
    errors=[
        (ValueError, {"value": 0.5, "x": _INT8}, "0.5", "int8"),
        (ValueError, {"value": 128, "x": _INT8}, "128", "int8"),
        (ValueError, {"value": -1, "x": array(6, dtype="uint8")}, "-1", "uint8"),
        (ValueError, {"value": nan, "x": _INT8}, "nan", "int8"),
        (TypeError, {"value": TRACED}, "traced", "static"),
        (TypeError, {"value": None}, "None", "real number"),
    ],
    differentiable=("x",),
    specs=(_SPEC,),
    kernels=("threshold",),
    gradient_kernels=("threshold", "threshold_grad"),
    draw=_draw_threshold,
    examples=16,
)
_RELU = replace(
    _THRESHOLD,
    name="relu",
    tier=Tier.VARIANT,
    attributes={},
    reference=partial(reference.threshold, threshold=0),
    errors=[(TypeError, {"x": _INT8 > 0}, "bool", "float32")],
    draw=lambda draw: cases.Relu(draw.shape(), draw.dtype(), seed=draw.seed()),
    examples=3,
)
RECORDS = (_THRESHOLD_GRAD, _THRESHOLD, _RELU)
