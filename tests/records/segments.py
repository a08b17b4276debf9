from functools import partial
from math import inf, prod

import numpy as np
from jax.sharding import PartitionSpec as P

from tests.operators import cases
from tests.support import reference

from .record import ALL_FLOATS, TRACED, Record, Tier, array
from .scatter import ALL_INTEGERS, TIE_KERNELS, draw_attributes, draw_axes

_ERRORS = [
    (ValueError, {"data": array()}, "scalar", "rank 1 or more"),
    (ValueError, {"segment_ids": array(3, dtype="int32")}, "(3,)", "(8,)"),
    (ValueError, {"num_segments": -1}, "-1", "at least 0"),
    (ValueError, {"num_segments": 2**63}, str(2**63), "at most"),
    (ValueError, {"num_segments": 2**63, "data": array(8, 0)}, str(2**63), "at most"),
    (TypeError, {"num_segments": None}, "None", "integer"),
    (TypeError, {"num_segments": TRACED}, "traced", "static"),
    (ValueError, {"fill_value": array(4)}, "(4,)", "scalar"),
    (ValueError, {"fill_value": inf, "data": array(8, 4, dtype="int8")}, "inf", "int8"),
    (TypeError, {"fill_value": np.float16(0)}, "float16", "float32"),
]


def _sample(make):
    operands = make.floats(data=(8, 4)) | {"segment_ids": make.indices(8, 5)[:, 0]}
    return operands | make.floats(fill_value=())


def _reference(mode, data, ids, fill):
    start = np.full((5, 4), -inf if mode == "max" else inf)
    result = reference.scatter(mode, start, ids[:, None], data)
    return np.where(np.isinf(result), fill, result)


def _draw_segment(mode, draw):
    (segments,), updates, columns = draw_axes(draw, 1)
    attributes = draw_attributes(draw) | {"fill_value": draw.choice([None, 0, 1])}
    return cases.Segment((prod(updates), *columns), segments, mode=mode, **attributes)


def _segment(mode, tier):
    kernels = (f"scatter_nd_{mode}", "scatter_nd_max")  # The second finds the empty segments.
    return Record(
        name=f"segment_{mode}",
        tier=tier,
        dtypes=(*ALL_FLOATS, *ALL_INTEGERS, "bool"),
        sample=_sample,
        attributes={"num_segments": 5},
        reference=partial(_reference, mode),
        errors=_ERRORS,
        indices="segment_ids",
        differentiable=("data", "fill_value"),
        specs=(P("x", "y"), P("x"), P()),
        combines=True,
        kernels=kernels,
        gradient_kernels=(*kernels, *TIE_KERNELS),
        draw=partial(_draw_segment, mode),
        examples=6,
    )


RECORDS = (_segment("max", Tier.VARIANT), _segment("min", Tier.DISTINCT))
