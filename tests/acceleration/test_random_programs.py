"""Wrapping changes no value and no gradient, wherever `grad` and `vmap` stand."""

import re

import jax
import numpy as np
import pytest

from tests.transformations.meshes import EXPLICIT, mesh_of, placed

from .harness import assert_equal, floats_of, forced, left, replaced, with_vjp
from .programs import STEPS, WRAPPERS, batched, pick

_QUICK, _DEFAULT, _ALL = 14, 42, 420
_LEFT = {310}
"""Its outermost `vmap` shares the table, which puts an axis of entries before the batch's."""
_EXCUSES = re.compile(
    "pools numbers of its dtype|only in the mode 'drop'|nothing differentiates it"
)
"""For sums of integer windows, the derivative of a clipped maximum, and a gather of a tangent."""


def in_float64(function, arrays):
    """The results are rounded to their usual dtypes."""
    types = jax.eval_shape(function, *arrays)
    with jax.enable_x64():
        wide = [np.float64(a) if a.dtype == np.float32 else a for a in arrays]
        results = jax.device_get(jax.jit(function)(*wide))
    return jax.tree.map(lambda result, type_: result.astype(type_.dtype), results, types)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(
            n, marks=[pytest.mark.quick] * (n < _QUICK) + [pytest.mark.slow] * (n >= _DEFAULT)
        )
        for n in range(_ALL)
    ],
)
def test_random_program(seed):
    random = np.random.default_rng(seed)
    function, arrays = STEPS[seed % len(STEPS)](random)
    differentiable = bool(floats_of(arrays))
    layers = []
    for _ in range(random.integers(4)):
        if random.integers(3):
            name = pick(random, list(WRAPPERS))
            # JAX itself has no forward mode of a `custom_vjp`.
            refused = name == "custom_jvp" and WRAPPERS["custom_vjp"] in layers
            layers.append(WRAPPERS[name if differentiable and not refused else "jit"])
        else:
            vmap, arrays = batched(random, arrays)
            layers.append(vmap)
    layers += [with_vjp] * differentiable

    def built(layers, program=function):
        for layer in layers:
            program = layer(program)
        return program

    place = random.integers(len(layers) + 1)
    fast = built([*layers[:place], forced, *layers[place:]])
    results, plain = jax.jit(fast)(*arrays), jax.jit(built(layers))(*arrays)
    try:
        assert_equal(results, plain, unit=1)
    except AssertionError:
        # JAX's long sums drift, most of all in the gradient of a scatter max, whose terms cancel.
        # Ours must then be about as near as JAX's to the exact answer.
        exact = in_float64(built(layers), arrays)
        for ours, jaxs, wanted in zip(*map(jax.tree.leaves, (results, plain, exact)), strict=True):
            drift = np.max(np.abs(jaxs - wanted), where=np.isfinite(wanted), initial=0)
            assert_equal(ours, wanted, unit=1 + 4 * drift / 1e-5)
    if not replaced(fast, *arrays):
        reasons = left(fast, *arrays).values()
        assert reasons and (seed in _LEFT or all(map(_EXCUSES.search, reasons)))


def split_at_one_length(random, arrays):
    """Shards the first axis of each array that has a length drawn from among theirs."""
    length = pick(random, [n for array in arrays for n in array.shape if n % 2 == 0] or [None])
    axes = [array.shape.index(length) if length in array.shape else None for array in arrays]
    return [jax.P() if axis is None else jax.P(*[None] * axis, "x") for axis in axes]


@pytest.mark.parametrize("first", [0, 21])
def test_random_programs_on_explicit_axes(first):
    """JAX refuses many such programs. Each of the others must work when it is wrapped."""
    mesh, compared = mesh_of(EXPLICIT), 0
    for seed in range(first, first + 21):
        random = np.random.default_rng(seed)
        function, arrays = STEPS[seed % len(STEPS)](random)
        vmap, arrays = batched(random, arrays)
        arrays = placed(mesh, arrays, split_at_one_length(random, arrays))
        with jax.set_mesh(mesh):
            try:
                wanted = jax.jit(vmap(function))(*arrays)
            except Exception:
                continue
            assert_equal(jax.jit(forced(vmap(function)))(*arrays), wanted, unit=1)
            compared += 1
    assert compared >= 4
