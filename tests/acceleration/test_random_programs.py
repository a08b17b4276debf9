"""Wrapping changes no value and no gradient, wherever `grad` and `vmap` stand."""

import jax
import numpy as np
import pytest

from jax_ops import accelerate

from .harness import assert_equal, floats_of, replaced, with_vjp
from .programs import STEPS, WRAPPERS, batched, pick

_QUICK, _ALL = 14, 420
_LEFT = {310}
"""Its outermost `vmap` shares the table, which puts an axis of entries before the batch's."""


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
        pytest.param(n, marks=pytest.mark.quick if n < _QUICK else pytest.mark.slow)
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
    fast = built([*layers[:place], accelerate, *layers[place:]])
    results = jax.jit(fast)(*arrays)
    try:
        assert_equal(results, jax.jit(built(layers))(*arrays), unit=1)
    except AssertionError:
        # JAX's gradient of a scatter max has errors of 1e-4. Ours shares them only where it runs
        # JAX's own steps, and must otherwise have the exact answer.
        assert_equal(results, in_float64(built(layers), arrays), unit=1)
    is_integer_sum = getattr(function, "keywords", {}).get("computation") is jax.lax.add
    if differentiable or not is_integer_sum:
        assert bool(replaced(fast, *arrays)) == (seed not in _LEFT)
