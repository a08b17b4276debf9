from dataclasses import replace
from math import inf, nan

import numpy as np
from jax.sharding import PartitionSpec as P

from tests.operators import cases
from tests.operators.cases.reduction import DATA
from tests.support import ALL_FLOATS, reference

from .record import Record, Tier, array


def _sample(make):
    return {"tree": list(make.floats(w=(4, 6), b=(8,)).values())}


def _norm(*leaves):
    return reference.euclidean_norm(reference.joined(leaves))


def _clipped(w, b, max_norm):
    return [leaf * min(1, max_norm / _norm(w, b)) for leaf in (w, b)], _norm(w, b)


def _draw_tree(draw):
    count = draw.integer(1, 2 if draw.backend.interpreted else 6)
    leaves = tuple((draw.shape(draw.integer(0, 2)), draw.dtype()) for _ in range(count))
    return cases.Tree(leaves, draw.choice(DATA), seed=draw.seed())


def _draw_clip(draw):
    tree, max_norm = _draw_tree(draw), draw.choice([1.0, 0.0, 1e-30, 30.0, 1e30, inf])
    return cases.Clip(tree.leaves, tree.data, max_norm, seed=tree.seed)


_MIXED = {"w": [array(6, dtype="float16"), array(6, dtype="int8")]}
_GLOBAL_NORM = Record(
    name="global_norm",
    tier=Tier.CORE,
    dtypes=ALL_FLOATS,
    rare_dtypes=("complex64", "float8_e4m3fn"),
    sample=_sample,
    reference=_norm,
    errors=[(TypeError, {"tree": _MIXED}, "['w'][1]", "int8", "float32")],
    differentiable=("tree",),
    specs=(P("x", "y"), P("x")),
    combines=True,
    kernels=("euclidean_norm",),
    gradient_kernels=("euclidean_norm",),
    draw=_draw_tree,
    examples=3,
)
_TREE_L2_LOSS = replace(
    _GLOBAL_NORM,
    name="tree_l2_loss",
    tier=Tier.VARIANT,
    reference=lambda *leaves: reference.l2_loss(reference.joined(leaves))[0],
    degree=2,
    kernels=("l2_loss",),
    gradient_kernels=("l2_loss",),
)
_CLIP = replace(
    _GLOBAL_NORM,
    name="clip_by_global_norm",
    tier=Tier.DISTINCT,
    sample=lambda make: _sample(make) | {"max_norm": np.float32(make.random.uniform(0.5, 1))},
    reference=_clipped,
    errors=[
        (ValueError, {"max_norm": -1}, "-1", "at least 0"),
        (ValueError, {"max_norm": nan}, "nan", "at least 0"),
        (ValueError, {"max_norm": array(2)}, "(2,)", "scalar"),
        (TypeError, {"max_norm": None}, "None", "scalar"),
    ],
    differentiable=("tree", "max_norm"),
    specs=(*_GLOBAL_NORM.specs, P()),
    draw=_draw_clip,
    examples=6,
)
RECORDS = (_GLOBAL_NORM, _TREE_L2_LOSS, _CLIP)
