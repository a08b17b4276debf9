"""What the default replaces. The benchmark shows that these choices pay; nothing here is timed."""

import re
from importlib import import_module

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from benchmarks.contests.pitfalls import PROGRAMS
from jax_ops import accelerate, explain
from tests.support import require

from .harness import compiled, compiled_kernels, convolve, left, pool, replaced

pytestmark = pytest.mark.quick
GAIN = ("512 graphs", "GINE", "SchNet")


def floats(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


def ends(count):
    return [jax.ShapeDtypeStruct((count,), "int32")] * 2


def step(function):
    return jax.value_and_grad(lambda *arrays: (function(*arrays) ** 2).sum())


@pytest.mark.parametrize("name", [name for name in PROGRAMS if not name.startswith(GAIN)])
def test_a_program_on_which_a_kernel_loses_compiles_as_it_would_unwrapped(name):
    function, operands, trains, donates = PROGRAMS[name]()
    fast, plain = (jax.grad(f) if trains else f for f in (accelerate(function), function))
    options = {"donate_argnums": (0,) * donates}
    assert compiled(fast, *operands, **options) == compiled(plain, *operands, **options)
    assert left(fast, *operands) and all(left(fast, *operands).values())


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name.startswith(GAIN)])
def test_what_produces_a_kernels_operand_is_not_flattened_and_has_no_cond(name):
    function, operands, _, _ = PROGRAMS[name]()
    text = jax.jit(jax.grad(accelerate(function))).lower(*operands).compile().as_text()
    layouts = re.findall(r"jax_ops.*?operand_layout_constraints=(.*?)\}\}", text)
    assert layouts and not re.search(r"f32\[\d{6,}\]", "".join(layouts))
    assert " conditional(" not in text


def test_the_readmes_example_runs_on_the_kernels():
    def loss(weights, nodes, senders, receivers):
        return jnp.tanh(convolve(nodes @ weights, senders, receivers)).mean()

    arrays = floats(64, 64), floats(10_000, 64), *ends(100_000)
    assert compiled_kernels(jax.value_and_grad(accelerate(loss)), *arrays).count("propagate") == 2


def test_weighted_messages_are_fused_under_a_gradient():
    def attend(nodes, weights, senders, receivers):
        return jax.ops.segment_sum(nodes[senders] * weights, receivers, len(nodes))

    arrays = floats(10_000, 4, 16), floats(100_000, 4, 1), *ends(100_000)
    assert compiled_kernels(step(accelerate(attend)), *arrays).count("propagate") == 2


def test_a_graph_convolution_of_jraph_takes_under_half_the_temporary_memory():
    require("jraph")
    graphs = import_module("benchmarks.networks.graphs")
    loss, params, data = graphs.on_graph(graphs.convolution, 100_000, 1_000_000)
    ours, plain = (
        jax.jit(jax.value_and_grad(function)).lower(params, *data).compile().memory_analysis()
        for function in (accelerate(loss), loss)
    )
    assert ours.temp_size_in_bytes < plain.temp_size_in_bytes / 2


@pytest.mark.parametrize(
    "differentiated",
    [
        step,
        lambda function: step(jax.jit(function)),
        lambda function: step(jax.checkpoint(function)),
        lambda function: step(lambda x: lax.map(function, x[None])),
        lambda function: lambda x: jax.jvp(function, [x], [x]),
    ],
)
def test_a_pool_of_a_relu_is_replaced_only_if_something_differentiates_it(differentiated):
    def model(x):
        return pool(jax.nn.relu(x))

    fast, x = accelerate(model), floats(4, 64, 64, 32)
    assert "fuses" in left(fast, x)["reduce_window_max"]
    assert replaced(differentiated(fast), x) == {"reduce_window_max"}


def test_fusion_is_lost_only_if_the_operand_would_not_be_written_anyway():
    x = floats(4, 64, 64, 32)
    assert replaced(accelerate(pool), x)
    assert replaced(accelerate(lambda x: jax.jit(pool)(x @ x[0, 0, :32])), x)
    assert replaced(accelerate(lambda x: lax.map(pool, jnp.tanh(x)[None])), x)
    for inside in (accelerate(pool), accelerate(jax.jit(pool)), accelerate(jax.checkpoint(pool))):
        assert not replaced(lambda x, inside=inside: inside(jnp.tanh(x)), x)


def test_a_large_table_pays_only_while_no_gradient_must_write_it():
    def bags(table, ids, bag_ids):
        return jax.ops.segment_sum(table[ids], bag_ids, 1000)

    arrays = floats(10**6, 64), *ends(50_000)
    assert compiled_kernels(accelerate(bags), *arrays).count("propagate") == 1
    assert "propagate" not in compiled_kernels(step(accelerate(bags)), *arrays)
    computed = accelerate(lambda table, *ids: bags(jnp.tanh(table), *ids))
    assert "whole table" in left(computed, *arrays)["gather"]


@pytest.mark.parametrize(
    ("rows", "edges", "width", "dtype", "reason"),
    [
        (1000, 4000, 64, "float32", "too small"),
        (10**5, 10**5, 64, "float32", "for each row"),
        (10**4, 10**6, 8, "float32", "rows of under 16"),
        (10**4, 10**6, 8, "bfloat16", None),
    ],
)
def test_messages_must_be_many_and_wide(rows, edges, width, dtype, reason):
    entries = explain(accelerate(convolve), floats(rows, width, dtype=dtype), *ends(edges))
    assert reason in entries[0].reason if reason else entries[0].operator == "propagate_add"


def test_a_step_that_is_left_keeps_its_hints():
    def function(ref, ids, rows):
        return ref.at[ids].add(rows, indices_are_sorted=True, unique_indices=True)

    lowered = jax.jit(accelerate(function)).lower(floats(500, 8), ends(100)[0], floats(100, 8))
    assert re.search("indices_are_sorted = true.*unique_indices = true", lowered.as_text())
