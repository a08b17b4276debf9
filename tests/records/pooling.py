from dataclasses import replace
from functools import partial

import numpy as np

from tests.operators import cases
from tests.support import ALL_FLOATS, reference

from .record import TRACED, Record, Tier, array
from .windows import ORDERED, Pooling, draw_pool

_FORWARD, _BACKWARD = "max_pool3d_with_argmax", "max_pool3d_grad_with_argmax"
_TIERS = {"max_pool3d": Tier.FAMILY, _BACKWARD: Tier.CORE}
_ERRORS = {
    "max_pool3d": [
        (ValueError, {"x": array(4, 4, 4)}, "(4, 4, 4)", "rank 5"),
        (ValueError, {"x": array(1, 1, 4, 0, 4)}, "(1, 1, 4, 0, 4)", "non-empty"),
        (ValueError, {"kernel_size": (2, 2)}, "(2, 2)", "length 1 or 3"),
        (ValueError, {"kernel_size": ()}, "()", "length 1 or 3"),
        (ValueError, {"kernel_size": 0}, "0", "at least 1"),
        (ValueError, {"kernel_size": 4}, "4", "length 3", "at least 1"),
        (ValueError, {"kernel_size": 2**63}, str(2**63), "length 3"),
        (TypeError, {"kernel_size": True}, "True", "integer"),
        (TypeError, {"kernel_size": 2.5}, "2.5", "integer"),
        (TypeError, {"kernel_size": np.float32([2, 2, 2])}, "2.0", "integer"),
        (TypeError, {"kernel_size": None}, "None", "integer"),
        (TypeError, {"kernel_size": TRACED}, "traced", "static"),
        (ValueError, {"stride": (1, 0, 1)}, "(1, 0, 1)", "at least 1"),
        (ValueError, {"stride": -(2**63)}, str(-(2**63)), "at least 1"),
        (TypeError, {"stride": TRACED}, "traced", "static"),
        (ValueError, {"dilation": 0}, "0", "at least 1"),
        (ValueError, {"dilation": 3}, "spans 4", "length 3"),
        (ValueError, {"padding": -1}, "-1", "at least 0"),
        (ValueError, {"padding": 2}, "2", "half of kernel_size"),
        (ValueError, {"padding": "full"}, "'full'", "'SAME'"),
        (ValueError, {"padding": [(1, 1, 1)] * 3}, "(1, 1, 1)", "(low, high) pair"),
        (ValueError, {"padding": [(1, 1)] * 2}, "(1, 1)", "length 1 or 3"),
        (ValueError, {"padding": [(0, -1)]}, "(0, -1)", "at least 0"),
        (ValueError, {"padding": [(0, 2**40)]}, "at most", "elements"),
        (TypeError, {"padding": [(0, 0.5)]}, "0.5", "integer"),
        (TypeError, {"padding": TRACED}, "traced", "static"),
        (ValueError, {"padding": "SAME", "ceil_mode": True}, "'SAME'", "ceil_mode"),
        (ValueError, {"padding": "VALID", "ceil_mode": True}, "'VALID'", "ceil_mode"),
        (TypeError, {"ceil_mode": "NDHWC"}, "'NDHWC'", "True or False"),
        (TypeError, {"ceil_mode": TRACED}, "traced", "static"),
        (ValueError, {"data_format": "CDHWN"}, "'CDHWN'", "'NCDHW' or 'NDHWC'"),
    ],
    "max_pool2d": [
        (ValueError, {"data_format": "NCDHW"}, "'NCDHW'", "'NCHW' or 'NHWC'"),
        (ValueError, {"kernel_size": (2, 2, 2)}, "(2, 2, 2)", "length 1 or 2"),
        (ValueError, {"x": array(4, 4)}, "(4, 4)", "rank 4"),
    ],
    "max_pool1d": [
        (ValueError, {"stride": (2, 2)}, "(2, 2)", "length 1"),
        (ValueError, {"padding": (0, 1)}, "pass [(0, 1)]"),
        (ValueError, {"padding": [(2**62, 0)], "stride": 2**61, "dilation": 2**60 + 1}, "2⁵⁵"),
    ],
    _FORWARD: [
        (TypeError, {"index_dtype": np.int64}, "int64", "jax_enable_x64"),
        (TypeError, {"index_dtype": np.uint32}, "uint32", "int32"),
        (TypeError, {"index_dtype": None}, "None", "int32"),
    ],
    _BACKWARD: [
        (ValueError, {"grad": array(2, 2, 2, 1, 3)}, "(2, 2, 2, 1, 3)", "(2, 2, 2, 1, 2)"),
        (ValueError, {"argmax": array(2, 2, 1, 2, dtype="i4")}, "(2, 2, 1, 2)", "(2, 2, 2, 1, 2)"),
        (TypeError, {"grad": array(2, 2, 2, 1, 2, dtype="float16")}, "float16", "float32"),
        (TypeError, {"argmax": array(2, 2, 2, 1, 2)}, "float32", "int32"),
    ],
}


def _pool(name, pooling):
    return Record(
        name=name,
        tier=_TIERS.get(name, Tier.VARIANT),
        dtypes=ORDERED,
        sample=partial(pooling.sample, names=["x"]),
        attributes=pooling.attributes,
        reference=lambda x: pooling.pooled(x)[0],
        errors=_ERRORS.get(name, ()),
        differentiable=("x",),
        specs=(pooling.spec,),
        kernels=("max_pool3d",),
        gradient_kernels=(_FORWARD, _BACKWARD),
        draw=partial(draw_pool, cases.Pool, pooling.rank),
        examples=12,
    )


def _records(rank):
    """The samples take the two layouts in turn."""
    pooling, other = Pooling(rank, rank == 2), Pooling(rank, rank != 2)
    yield _pool(f"max_pool{rank}d", pooling)
    yield replace(
        _pool(f"max_pool{rank}d_with_argmax", other), reference=other.pooled, kernels=(_FORWARD,)
    )
    yield replace(
        _pool(f"max_pool{rank}d_grad_with_argmax", pooling),
        dtypes=ALL_FLOATS,
        sample=partial(pooling.sample, names=["x", "grad", "argmax"]),
        reference=lambda x, *rest: reference.max_pool_grad(x.shape, *rest, **pooling.layout),
        indices="argmax",
        differentiable=("grad",),
        linear=("grad",),
        specs=(pooling.spec,) * 3,
        kernels=(_BACKWARD,),
        gradient_kernels=(_BACKWARD,),
        draw=partial(draw_pool, cases.PoolGrad, rank),
        examples=8,
    )


RECORDS = (*_records(3), *_records(2), *_records(1))
