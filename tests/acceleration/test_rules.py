"""A rule's samples fire and equal plain JAX, and its near misses are left with their reasons."""

import inspect
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_ops import explain
from jax_ops.rewriting.rules import RULES
from tests.support import normal
from tests.transformations.harness import equations, floats_of, of_floats, primitives
from tests.transformations.meshes import EXPLICIT, mesh_of, placed

from .harness import forced

ROWS, EDGES, WIDTH = 37, 120, 10
SHAPES = {
    "images": (2, 9, 11, 5),
    "sharded_images": (2, 9, 11, 5),
    "table": (ROWS, WIDTH),
    "ref": (ROWS, WIDTH),
    "updates": (EDGES, WIDTH),
    "weights": (EDGES,),
}
MODES = ("fill", "clip", "promise_in_bounds")
DEFAULT_MODES = {"read": "promise_in_bounds", "write": "drop"}
DATA = ("in range", "ties", "out of range", "NaN")


def operands(sample, dtype="float32", data="in range"):
    """Fractional values, and indices. Even those that are in range leave the last rows out."""
    random, arrays = np.random.default_rng(0), []
    for name in inspect.signature(sample).parameters:
        if name in SHAPES:
            values = normal(SHAPES[name], seed=random)
            if data == "ties":
                values = np.round(values) * 0.7 + 0.3
            if data == "NaN":
                spoiled = values[0] if name == "images" else values
                spoiled[random.random(spoiled.shape) < 0.03] = np.nan
            arrays.append(values.astype(dtype))
        elif name not in DEFAULT_MODES:
            low, high = (-ROWS - 9, ROWS + 9) if data == "out of range" else (0, ROWS - 3)
            arrays.append(random.integers(low, high, EDGES, np.int32))
    return arrays


def with_modes(sample, modes):
    """A function of the arrays alone."""
    names = [*inspect.signature(sample).parameters]
    modes = {name: mode for name, mode in (DEFAULT_MODES | modes).items() if name in names}
    arrays = [name for name in names if name not in modes]
    return lambda *values: sample(
        **dict(zip(arrays, map(jnp.asarray, values), strict=True)), **modes
    )


def vjp(function, *arrays):
    result, pull_back = jax.vjp(of_floats(function, arrays), floats_of(arrays))
    return pull_back(normal(result.shape, result.dtype, seed=1))[0]


def jvp(function, *arrays):
    floats = floats_of(arrays)
    tangents = [normal(x.shape, x.dtype, seed=2) for x in floats]
    return jax.jvp(of_floats(function, arrays), [floats], [tangents])[1]


def value_vjp_jvp(function):
    return jax.jit(lambda *a: [function(*a), jvp(function, *a), *vjp(function, *a)])


def outcome(rule, function, arrays):
    """Whether the rule fired, and the reasons that `explain` gives for what was left."""
    entries = explain(function, *arrays)
    fired = any(
        e.runs_kernel and e.replaces in rule.primitives and e.operator.startswith(rule.operators)
        for e in entries
    )
    return fired, {entry.reason for entry in entries if not entry.replaces}


def assert_close(ours, plain, where):
    """JAX rounds each of a 16-bit sum's few terms, and the kernels round once."""
    assert (ours.shape, ours.dtype) == (plain.shape, plain.dtype)
    share = max(1e-5, 4 * float(jnp.finfo(plain.dtype).eps))
    ours, plain = (np.asarray(x, np.float64)[where] for x in (ours, plain))
    largest = np.max(np.abs(plain), where=np.isfinite(plain), initial=1)
    np.testing.assert_allclose(ours, plain, rtol=0, atol=share * largest)


def comparable(rule, data, function, arrays, results):
    """For the value, the JVP and each VJP: the elements outside the documented differences."""
    where = [np.ones(result.shape, bool) for result in results]
    is_derivative = any("select_and" in name for name in primitives(function, *arrays))
    if rule.family == "max_pool" and data == "NaN":
        # A window that holds a NaN has another winner. All the NaNs are in the first example.
        for mask in where:
            mask[0] = False
        where[0] |= np.isnan(np.float32(results[0])) & (not is_derivative)
    if rule.family == "max_pool" and data == "ties":
        # JAX's tangent is that of any of the equal maxima, and a second derivative holds a tangent.
        where = [mask & (not is_derivative and i != 1) for i, mask in enumerate(where)]
    if rule.family == "messages":
        # JAX multiplies the NaN of a message that doesn't count by 0, and the kernel skips it.
        where[1:] = [~np.isnan(np.float32(result)) for result in results[1:]]
    return where


def cases():
    """Every mode in float32, and the default modes in 16 bits."""
    for rule in RULES:
        for number, sample in enumerate(rule.samples):
            names = [name for name in inspect.signature(sample).parameters if name in DEFAULT_MODES]
            every = [
                dict(zip(names, modes, strict=True)) for modes in product(MODES, repeat=len(names))
            ]
            for dtype, modes in [*product(["float32"], every), ("bfloat16", {}), ("float16", {})]:
                name = "-".join([rule.name, str(number), dtype, *modes.values()])
                is_quick = not number and dtype == "float32" and len({*modes.values()}) <= 1
                marks = [pytest.mark.quick] * is_quick
                yield pytest.param(rule, sample, dtype, modes, id=name, marks=marks)


@pytest.mark.parametrize(("rule", "sample", "dtype", "modes"), [*cases()])
def test_a_sample_fires_and_has_jaxs_value_vjp_and_jvp(rule, sample, dtype, modes):
    function, arrays = with_modes(sample, modes), operands(sample, dtype)
    fired, reasons = outcome(rule, partial(vjp, forced(function)), arrays)
    if not fired:
        excuses = [c.reason for c in rule.conditions if c.derivative_only or "16-bit" in c.reason]
        assert reasons & {*excuses}
        assert dtype != "float32" or outcome(rule, forced(function), arrays)[0]

    ours, plain = value_vjp_jvp(forced(function)), value_vjp_jvp(function)
    for data in DATA:
        arrays = operands(sample, dtype, data)
        wanted = plain(*arrays)
        where = comparable(rule, data, function, arrays, wanted)
        for compared in zip(ours(*arrays), wanted, where, strict=True):
            assert_close(*compared)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("rule", "condition"),
    [pytest.param(r, c, id=f"{r.name}-{c.reason}") for r in RULES for c in r.conditions],
)
def test_a_near_miss_is_left_with_its_reason(rule, condition):
    function, arrays = with_modes(condition.near_miss, {}), operands(condition.near_miss)
    if "sharded_images" in inspect.signature(condition.near_miss).parameters:
        arrays[:1] = placed(mesh_of(EXPLICIT), arrays[:1], [jax.P("x")])
    fast = forced(function)
    needs_derivative = condition.derivative_only or rule.primitives == ("gather",)
    fired, reasons = outcome(rule, partial(vjp, fast) if needs_derivative else fast, arrays)
    assert not fired and condition.reason in reasons
    if max(v.aval.size for e in equations(function, *arrays) for v in e.outvars) < 10**6:
        assert_close(jax.jit(fast)(*arrays), jax.jit(function)(*arrays), ...)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_rule_has_samples_and_a_reason_of_its_own_for_each_condition(rule):
    reasons = [condition.reason for condition in rule.conditions]
    assert rule.samples and len({*reasons}) == len(reasons)
