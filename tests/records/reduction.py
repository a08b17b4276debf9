from functools import partial

import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

from tests.operators import cases
from tests.operators.cases.reduction import DATA
from tests.support import ALL_FLOATS, reference

from .record import TRACED, Record, Tier, array


def _draw_l2_loss(draw):
    data, result_dtype = draw.choice(DATA[::-1]), draw.dtype() if draw.flag() else None
    return cases.L2Loss(draw.shape(), draw.dtype(), data, result_dtype, seed=draw.seed())


def _draw_shape_and_axes(draw):
    shape = draw.shape()
    rank = max(1, len(shape))
    return shape, draw.shuffled([axis - rank * draw.flag() for axis in range(rank) if draw.flag()])


def _draw_norm(draw):
    sizes, data = _draw_shape_and_axes(draw), draw.choice(DATA[::-1])
    return cases.Norm(*sizes, draw.dtype(), data, draw.flag(), seed=draw.seed())


def _draw_normalize(draw):
    sizes, data = _draw_shape_and_axes(draw), draw.choice(DATA[::-1])
    eps = draw.choice([0, 0, 1e-12, 1.7, 1e-30, 1e25])
    return cases.Normalize(*sizes, draw.dtype(), data, eps, seed=draw.seed())


_NORM = Record(
    name="euclidean_norm",
    tier=Tier.FAMILY,
    dtypes=(*ALL_FLOATS, "int32"),
    rare_dtypes=("complex64", "float8_e4m3fn"),
    sample=lambda make: make.floats(x=(4, 2, 6)),
    attributes={"axis": 1},
    reference=partial(reference.euclidean_norm, axis=1),
    errors=[
        (TypeError, {"x": array(4, 6, dtype="int8")}, "int8", "int32"),
        (ValueError, {"axis": 3}, "3", "from -3 to 2"),
        (ValueError, {"axis": (0, -4)}, "-4", "from -3 to 2"),
        (ValueError, {"axis": 2**64}, str(2**64), "from -3 to 2"),
        (ValueError, {"axis": 1, "x": array()}, "1", "from -1 to 0"),
        (ValueError, {"axis": (1, -2)}, "(1, -2)", "repeats"),
        (TypeError, {"axis": 1.0}, "1.0", "integer"),
        (TypeError, {"axis": True}, "True", "integer"),
        (TypeError, {"axis": TRACED}, "traced", "static"),
        (TypeError, {"keepdims": "no"}, "'no'", "True or False"),
    ],
    differentiable=("x",),
    specs=(P("x", None, "y"),),
    kernels=("euclidean_norm",),
    gradient_kernels=("euclidean_norm",),
    named_native_kernels=("euclidean_norm_grad",),
    draw=_draw_norm,
    examples=38,
)
_L2_LOSS = Record(
    name="l2_loss",
    tier=Tier.CORE,
    dtypes=ALL_FLOATS,
    rare_dtypes=("complex64", "float8_e4m3fn"),
    sample=lambda make: make.floats(x=(4, 6)),
    reference=reference.l2_loss,
    errors=[
        (TypeError, {"x": array(4, 6, dtype="int8")}, "int8", "bfloat16"),
        (TypeError, {"dtype": jnp.int32}, "int32", "float32"),
        (TypeError, {"dtype": "no such"}, "'no such'", "float32"),
        (TypeError, {"dtype": np.float64}, "float64", "jax_enable_x64"),
    ],
    differentiable=("x",),
    degree=2,
    specs=(P("x", "y"),),
    combines=True,
    kernels=("l2_loss",),
    gradient_kernels=("l2_loss",),
    draw=_draw_l2_loss,
    examples=10,
)
_NORMALIZE = Record(
    name="normalize",
    tier=Tier.FAMILY,
    dtypes=ALL_FLOATS,
    sample=lambda make: make.floats(x=(4, 4, 6)),
    attributes={"axis": 1},
    reference=partial(reference.normalize, axis=1),
    errors=[
        (TypeError, {"x": array(4, 6, dtype="int16")}, "int16", "astype(float32)"),
        (ValueError, {"axis": 3}, "3", "from -3 to 2"),
        (ValueError, {"axis": (1, -2)}, "(1, -2)", "repeats"),
        (TypeError, {"axis": 2.0}, "2.0", "integer"),
        (ValueError, {"eps": -1e-12}, "-1e-12", "at least 0"),
        (ValueError, {"eps": np.nan}, "nan", "at least 0"),
        (ValueError, {"eps": 1e38}, "1e+38", "at most 8.5e+37"),
        (TypeError, {"eps": TRACED}, "traced", "static"),
        (TypeError, {"eps": None}, "None", "real number"),
    ],
    differentiable=("x",),
    degree=0,
    specs=(P("x", None, "y"),),
    kernels=("normalize",),
    gradient_kernels=("normalize", "normalize_grad"),
    draw=_draw_normalize,
    examples=24,
)
RECORDS = (_NORM, _L2_LOSS, _NORMALIZE)
