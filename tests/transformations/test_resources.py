"""Memory, as the compiled program reports it, and the work that an eager call repeats."""

from functools import partial

import jax
import numpy as np
import pytest
from jax import ShapeDtypeStruct, lax
from jax.sharding import NamedSharding

import jax_ops
from jax_ops.core import lowering
from tests.records import DISTINCT, FAMILIES
from tests.records.marks import everywhere, for_records
from tests.support import only

from .harness import assert_matches, dispatch, expected, floats_of, of_floats
from .meshes import EXPLICIT, mesh_of

REF, INDICES, UPDATES = map(ShapeDtypeStruct, [(4096, 64), (8, 1), (8, 64)], ["f4", "i4", "f4"])
REF_BYTES = 4 * REF.size


def assert_in_place(function, ref, *rest):
    compiled = jax.jit(function, donate_argnums=0).lower(ref, *rest).compile()
    memory, shard = compiled.memory_analysis(), REF_BYTES // (4 if ref.sharding else 1)
    assert memory.alias_size_in_bytes == shard
    assert memory.temp_size_in_bytes < shard / 8


@pytest.mark.quick
@only("native", "xla")
@pytest.mark.parametrize("operator", [jax_ops.scatter_nd_max, jax_ops.scatter_nd_min])
def test_scatter_into_a_donated_ref_is_in_place(operator, backend):
    assert_in_place(partial(operator, implementation=backend.dispatch), REF, INDICES, UPDATES)


@only("native", "xla")
def test_scatter_is_in_place_in_a_loop_under_vmap_and_on_shards(backend):
    scatter = partial(jax_ops.scatter_nd_max, implementation=backend.dispatch)

    def repeated(ref, indices, updates):
        return lax.fori_loop(0, 3, lambda i, ref: scatter(ref, indices + i, updates), ref)

    assert_in_place(repeated, REF, INDICES, UPDATES)
    batched = ShapeDtypeStruct((2, 2048, 64), "f4")
    assert_in_place(jax.vmap(scatter, (0, None, None)), batched, INDICES, UPDATES)
    rows = NamedSharding(mesh_of(EXPLICIT), jax.P(("x", "y")))
    assert_in_place(scatter, REF.update(sharding=rows), INDICES, UPDATES)


@pytest.mark.quick
@only("native")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("shape", "layout"), [((6, 1, 64, 64), "NCHW"), ((6, 64, 64, 1), "NHWC")])
def test_a_pool_of_one_channel_is_not_copied(backend, dtype, shape, layout):
    def pool(x):
        return jax_ops.avg_pool2d(x, 2, data_format=layout, implementation=backend.dispatch)

    compiled = jax.jit(pool).lower(ShapeDtypeStruct(shape, dtype)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes == 0


@pytest.mark.quick
@pytest.mark.parametrize("operator", [jax_ops.max_pool3d, jax_ops.max_pool3d_with_argmax])
def test_differentiated_pool_keeps_argmax_and_not_x(operator, backend):
    x = ShapeDtypeStruct((1, 2, 4, 8, 8), np.float32)

    def pullback(x):
        pool = partial(operator, kernel_size=2, implementation=dispatch(backend))
        return jax.vjp(lambda x: jax.tree.leaves(pool(x))[0], x)[1]

    lowered = jax.jit(pullback).lower(x)
    kept = [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(lowered.out_info)]
    assert kept == [((1, 2, 2, 4, 4), np.int32)]
    if not backend.interpreted:
        assert lowered.compile().memory_analysis().output_size_in_bytes == 4 * x.size // 8


@pytest.fixture
def work(monkeypatch):
    """Each time that JAX traces, lowers or compiles, and that we route and plan."""
    events, route = [], lowering.route

    def listener(event, *_, **__):
        events.append(event.rpartition("/")[2])

    monkeypatch.setattr(lowering, "route", lambda *call: events.append("plan") or route(*call))
    jax.monitoring.register_event_duration_secs_listener(listener)
    yield events
    jax.monitoring.unregister_event_duration_listener(listener)


@everywhere(native=DISTINCT, xla=["threshold"], gpu=["threshold"], quick=["max_pool3d"])
def test_second_eager_call_does_not_trace_or_plan(record, backend, work):
    first, second = (jax.device_put(record.arrays(seed)) for seed in range(2))
    record.function(dispatch(backend))(*first)
    work.clear()
    results = record.function(dispatch(backend))(*second)
    assert not work
    assert_matches(results, expected(record, record.arrays(1)))


@for_records(FAMILIES)
def test_second_eager_gradient_does_not_trace_or_plan(record, work):
    for seed in range(2):
        arrays = jax.device_put(record.arrays(seed))
        work.clear()
        results, pullback = jax.vjp(of_floats(record.function(None), arrays), floats_of(arrays))
        pullback(results)
    assert not work


def test_a_new_shape_is_traced_and_planned_once(work):
    x = jax.device_put(np.ones((7, 11, 13), np.float32))
    jax_ops.threshold(x, 0.123)
    assert "jaxpr_trace_duration" in work
    assert work.count("plan") == 1
