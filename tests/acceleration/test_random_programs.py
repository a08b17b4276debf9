"""Wrapping changes no value and no gradient, wherever `grad` and `vmap` stand."""

import jax
import numpy as np
import pytest

from jax_ops import accelerate

from .harness import assert_equal, floats_of, replaced, with_vjp
from .programs import STEPS, WRAPPERS, batched, pick

_QUICK, _ALL = 14, 420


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
            layers.append(WRAPPERS[name if differentiable else "jit"])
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
    assert_equal(jax.jit(fast)(*arrays), jax.jit(built(layers))(*arrays), unit=1)
    is_integer_sum = getattr(function, "keywords", {}).get("computation") is jax.lax.add
    if differentiable or not is_integer_sum:
        assert replaced(fast, *arrays)
