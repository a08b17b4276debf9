"""What `accelerate` replaces, what it leaves, and what it says of each."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from jax_ops import accelerate, explain
from tests.support import whole_numbers
from tests.transformations.harness import collectives, equations, kernels_in, primitives
from tests.transformations.meshes import AUTO, EXPLICIT, mesh_of, run

from .harness import (
    EDGES,
    IMAGES,
    NODES,
    WIDTH,
    assert_equal,
    check,
    convolve,
    graph,
    left,
    pool,
    replaced,
    with_vjp,
)
from .programs import WRAPPERS

X = whole_numbers(IMAGES)


@pytest.mark.quick
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("grad", ["outside", "inside"])
def test_no_window_is_missed(wrapper, grad):
    function = WRAPPERS[wrapper](pool)
    fast = accelerate(with_vjp(function)) if grad == "inside" else with_vjp(accelerate(function))
    assert not [name for name in primitives(fast, X) if "window" in name or "select_and" in name]
    assert "max_pool3d_grad_with_argmax" in {entry.operator for entry in explain(fast, X)}


def test_while_loop():
    def spread(nodes, *edges):
        def step(state):
            return state[0] + 1, convolve(state[1], *edges) % 5

        return lax.while_loop(lambda state: state[0] < 3, step, (0, nodes))[1]

    assert check(spread, *graph(), outside=jax.jit) == {"scatter-add"}


def test_forward_mode_and_second_derivatives():
    def curvature(function):
        def of(x, *rest):
            gradient = jax.grad(lambda x: (function(x, *rest) ** 2).sum())
            return jax.jvp(gradient, [x], [x[::-1]])

        return of

    # JAX's forward mode may pick any of a window's equal maxima, so there are none here.
    distinct = np.float32(np.random.default_rng(0).permutation(X.size).reshape(IMAGES))
    assert check(pool, distinct, outside=curvature) == {"reduce_window_max"}
    assert "select_and_gather_add" in check(curvature(pool), distinct, outside=jax.jit)
    assert check(convolve, *graph(), outside=curvature) == {"scatter-add"}


@pytest.mark.parametrize("grad", ["outside", "inside"])
@pytest.mark.parametrize("take", [lambda x, i: x[i], partial(jnp.take, axis=0)], ids=["[]", "take"])
def test_messages_are_made_only_for_a_stray_source(take, grad):
    def function(nodes, senders, receivers):
        return jax.ops.segment_sum(take(nodes, senders), receivers, NODES)

    fast = accelerate(with_vjp(function)) if grad == "inside" else with_vjp(accelerate(function))

    def largest(jaxpr):
        """On the path that is taken when every index is in range."""
        for equation in jaxpr.eqns:
            yield from (variable.aval.size for variable in equation.outvars)
            inner = [*jax.extend.core.jaxprs_in_params(equation.params)]
            yield from (size for first in inner[:1] for size in largest(first))

    assert max(largest(jax.make_jaxpr(fast)(*graph()).jaxpr)) < EDGES * WIDTH


def test_a_source_that_is_filled_with_nan_spoils_its_segment():
    def function(nodes, senders, receivers):
        return jax.ops.segment_sum(jnp.take(nodes, senders, 0), receivers, NODES)

    nodes, senders, receivers = graph()
    senders[5] = NODES
    spoiled = np.isnan(jax.jit(accelerate(function))(nodes, senders, receivers)).all(1)
    assert np.flatnonzero(spoiled).tolist() == [receivers[5]]


@pytest.mark.parametrize(
    ("taps", "winner"), [([np.nan, 1, np.nan, 2], 2), ([-np.inf] * 4, 0), ([1, 3, 3, 3], 1)]
)
def test_a_windows_winner_is_the_one_that_the_reference_names(taps, winner):
    def function(x):
        return lax.reduce_window(x, -np.inf, lax.max, (4,), (4,), "VALID")

    x, fast = np.tile(np.float32(taps), 1024), accelerate(function)
    value, tangent = jax.jit(partial(jax.jvp, fast))([x], [np.arange(4096, dtype=np.float32)])
    np.testing.assert_equal(float(value[0]), taps[winner])
    assert tangent[0] == winner
    assert jax.jit(jax.grad(lambda x: fast(x)[0]))(x).argmax() == winner


def test_a_message_that_is_dropped_passes_no_nan_to_its_weight():
    nodes, senders, receivers = graph()
    nodes, receivers[senders == 0] = nodes.at[0].set(np.nan), NODES

    def function(weights):
        return jax.ops.segment_sum(weights[:, None] * nodes[senders], receivers, NODES).sum()

    ours, plain = (jax.jit(jax.grad(f))(jnp.ones(EDGES)) for f in (accelerate(function), function))
    assert np.isnan(plain).any()
    assert_equal(ours, jnp.nan_to_num(plain))


def test_vmap_outside_keeps_one_branch_and_one_table():
    nodes, *edges = graph()
    edges = [np.stack([e, e[::-1]]) for e in edges]
    assert "cond" in primitives(jax.vmap(accelerate(convolve), (None, 0, 0)), nodes, *edges)
    lookup = with_vjp(jax.vmap(accelerate(lambda table, i: table[i]), (None, 0)))
    shapes = {v.aval.shape for e in equations(lookup, nodes, edges[0]) for v in e.outvars}
    assert (2, NODES, WIDTH) not in shapes


def test_a_weak_type_is_kept():
    def function(ids):
        return jnp.full((NODES, WIDTH), 0.0).at[ids].add(1.0) * jnp.ones((), jnp.bfloat16)

    assert check(function, graph()[1], outside=lambda f: f) == {"scatter-add"}


def _window(x, start=-np.inf, sizes=(1, 2, 2, 1), **options):
    return lax.reduce_window(x, start, lax.max, sizes, sizes, **({"padding": "VALID"} | options))


@pytest.mark.parametrize(
    ("function", "primitive", "reason"),
    [
        (lambda x: _window(x[:1, :4, :4]), "reduce_window_max", "too small"),
        (partial(_window, start=0.0), "reduce_window", "identity"),
        (partial(_window, sizes=(2, 2, 2, 2)), "reduce_window_max", "three axes"),
        (partial(_window, base_dilation=(1, 2, 1, 1)), "reduce_window_max", "dilated"),
        (partial(_window, padding=[(0, 0), (-1, 0)] * 2), "reduce_window_max", "at least 0"),
        (lambda x: x.at[np.zeros(64, int), :9].add(x[0, :9]), "scatter-add", "whole rows"),
        (lambda x: x.at[np.zeros(64, int)].mul(x[0]), "scatter-mul", "add, max and min"),
        (lambda x: (x * 1j).at[np.zeros(64, int)].add(x[0]), "scatter-add", "complex64"),
    ],
)
def test_a_step_that_is_left_is_unchanged_and_has_a_reason(function, primitive, reason):
    x = jnp.array(X)
    (entry,) = explanation = explain(jax.jit(accelerate(function)), x)
    assert (entry.operator, entry.implementation) == (primitive, "xla")
    assert reason in entry.reason and reason in str(explanation)
    assert primitives(accelerate(function), x) == primitives(function, x)


def test_a_step_is_replaced_only_on_a_device_whose_kernel_serves_it():
    fast, x = jax.jit(accelerate(pool)), X.astype(np.float16)
    assert replaced(fast, x) == replaced(fast, x, device="h100") == {"reduce_window_max"}
    assert "float16" in left(fast, x, device="tpu-v5e")["reduce_window_max"]
    assert "replaces reduce_window_max" in str(explain(fast, x))
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 32, 32, 16"), np.float32)
    assert "symbolic" in left(fast, symbolic)["reduce_window_max"]


def test_wrapping_twice_is_wrapping_once():
    once = accelerate(convolve)
    assert primitives(accelerate(once), *graph()) == primitives(once, *graph())


@pytest.mark.quick
@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
def test_a_sharded_pool_stays_sharded(axis_type):
    mesh, specs = mesh_of(axis_type), [P("x", None, None, "y")]

    def gradient(function):
        return jax.value_and_grad(lambda x: (function(x) ** 2).sum())

    results, lowered = run(mesh, gradient(accelerate(pool)), [X], specs)
    assert_equal(results, run(mesh, gradient(pool), [X], specs)[0])
    assert kernels_in(lowered) == {"native"}
    assert set(collectives(lowered)) == {("all-reduce", 1)}


@pytest.mark.parametrize("how", ["auto", "explicit", "shard_map inside", "shard_map outside"])
def test_sharded_edges(how):
    mesh = mesh_of(EXPLICIT if how == "explicit" else AUTO)
    specs = (P(), P(("x", "y")), P(("x", "y")))
    mapped = partial(jax.shard_map, in_specs=specs, out_specs=P())

    def summed(*arrays):
        return lax.psum(convolve(*arrays), ("x", "y"))

    def explicit(nodes, senders, receivers):
        messages = nodes.at[senders].get(out_sharding=specs[1])
        return jax.ops.segment_sum(messages, receivers, NODES, out_sharding=P())

    fast = {
        "auto": lambda: accelerate(convolve),
        "explicit": lambda: accelerate(explicit),
        "shard_map inside": lambda: accelerate(mapped(summed)),
        "shard_map outside": lambda: mapped(accelerate(summed)),
    }[how]
    nodes, *edges = graph()
    arrays = [nodes, *(np.tile(e, 4) for e in edges)]
    with jax.set_mesh(mesh):
        function = with_vjp(fast())
    results, lowered = run(mesh, function, arrays, specs)
    assert_equal(jax.device_get(results), jax.device_get(with_vjp(convolve)(*arrays)))
    assert kernels_in(lowered) == {"native"}
