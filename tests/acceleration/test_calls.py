"""How the wrapped function is called."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_ops import accelerate
from tests.support import whole_numbers

from .harness import IMAGES, assert_equal, convolve, graph, pool

X = whole_numbers(IMAGES)
pytestmark = pytest.mark.quick


def test_pytrees_keywords_and_leaves_that_are_not_arrays():
    def function(module, /, *, x, times=1, **others):
        """Its own words."""
        assert module["training"] is True and list(others) == ["z", "a"]
        return {"y": [module["pool"](x)] * times, "name": module["name"], "none": None}

    fast, module = accelerate(function), {"pool": pool, "name": "block", "training": True}
    result = fast(module, x=X, times=2, z=jax.random.key(0), a=None)
    assert (result["name"], result["none"]) == ("block", None)
    assert_equal(result["y"], [pool(X)] * 2)
    assert (fast.__doc__, inspect.signature(fast)) == (
        function.__doc__,
        inspect.signature(function),
    )


def test_a_second_eager_call_compiles_nothing():
    jitted = jax.jit(convolve)
    fast, compiled = accelerate(lambda x, *graph: (pool(x), jitted(*graph))), []

    def listen(event, duration, **_):
        compiled.extend([event] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        fast(X, *graph())
        first = len(compiled)
        fast(X, *graph())
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(compiled) == first > 0


def test_effects_happen_once_and_in_order():
    seen, total = [], jax.new_ref(jnp.zeros(()))

    def function(x):
        jax.debug.callback(lambda: seen.append("before"), ordered=True)
        total[...] += pool(x).sum()
        jax.debug.callback(lambda: seen.append("after"), ordered=True)

    jax.jit(accelerate(jax.jit(function)))(X)
    jax.effects_barrier()
    assert (seen, total[...]) == (["before", "after"], pool(X).sum())


def test_a_function_that_cannot_be_traced_runs_as_it_is():
    with pytest.warns(RuntimeWarning, match="runs as it is.*TracerBoolConversionError"):
        assert accelerate(lambda x: x if x > 0 else -x)(jnp.array(-2.0)) == 2


def test_a_write_to_an_argument_is_not_lost():
    counts = {"calls": np.zeros(())}
    with pytest.warns(RuntimeWarning, match="writes to a dict"):
        accelerate(lambda counts: counts.update(calls=counts["calls"] + 1))(counts)
    assert counts["calls"] == 1


def test_errors():
    with pytest.raises(TypeError, match="accelerate: fn must be a function, got int"):
        accelerate(3)
    with pytest.raises(ZeroDivisionError):
        accelerate(lambda: 1 / 0)()
