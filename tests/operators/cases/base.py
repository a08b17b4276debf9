from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

import jax_ops
from tests.support import hostile, jit_quickly, whole_numbers


@dataclass(frozen=True)
class Case:
    """Has `inputs(random)`, `compute(dispatch, *inputs)` and `verify(results, *inputs)`."""

    seed: int = field(default=0, kw_only=True)
    gradients: bool = field(default=True, kw_only=True)

    def differentiate(self, function, primals, cotangent):
        """The value, and a gradient for each primal, or None if there are none to check."""
        if not self.gradients or not is_float(jax.tree.leaves(primals)[0].dtype):
            return function(*primals), None
        value, pullback = jax.vjp(function, *primals)
        return value, pullback(cotangent)


def check(dispatch, *cases):
    """Runs the cases as one program, since compiling is most of their cost."""
    assert cases
    function, inputs = program(dispatch, cases)
    results = jit_quickly(function, dispatch)(inputs)
    for case, arguments, result in zip(cases, inputs, jax.device_get(results), strict=True):
        try:
            case.verify(result, *arguments)
        except AssertionError as error:
            error.add_note(f"in {case}, with plans {[str(p) for p in plans(dispatch, case)]}")
            raise


def plans(dispatch, *cases):
    return [entry.plan for entry in jax_ops.explain(*program(dispatch, cases))]


def program(dispatch, cases):
    """A function that computes all the cases, and its argument."""

    def function(inputs):
        return [case.compute(dispatch, *arrays) for case, arrays in zip(cases, inputs, strict=True)]

    return function, [case.inputs(np.random.default_rng(case.seed)) for case in cases]


def is_float(dtype):
    return jnp.issubdtype(np.dtype(dtype), jnp.floating)


def terms(shape, dtype, random, rate):
    """Values whose sum is the same in any order. Those of integers wrap."""
    if is_float(dtype):
        return cotangents(shape, dtype, random, rate / 4)
    return hostile(shape, dtype, random, rate)


def cotangents(shape, dtype, random, rate=0.02):
    """Their sums are exact in float32 but not in bfloat16. A few spoil whatever they touch."""
    values = whole_numbers(shape, dtype, random, most=100)
    if is_float(dtype):
        spoiled = random.choice([np.nan, np.inf, -np.inf], shape).astype(dtype)
        values = np.where(random.random(shape) < rate, spoiled, values)
    return values


def wild_indices(shape, bounds, dtype, random, rate):
    """Indices under `bounds`; at `rate`, ones just outside, or that a careless cast wraps in."""
    info = np.iinfo(dtype)
    bounds = np.broadcast_to(bounds, shape)
    inside = random.integers(0, np.clip(bounds, 1, min(info.max, 2**62)), shape)
    exact = [
        bounds.astype(object),
        -1 - inside.astype(object),
        np.full(shape, info.min, object),
        np.full(shape, info.max, object),
        *(inside.astype(object) + 2**bits for bits in (7, 8, 16, 30, 31, 32, 63)),
    ]
    outside = np.choose(random.integers(0, len(exact), shape), exact)
    outside = np.clip(outside, info.min, info.max).astype(dtype)
    return np.where(random.random(shape) < rate, outside, inside.astype(dtype))
