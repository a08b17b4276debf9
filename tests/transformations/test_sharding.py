"""Every operator, sharded over batch and channels in each of JAX's three ways."""

from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jax_ops
from tests.support import normal, only, require_native

from .cases import CASES
from .harness import (
    CORE,
    DISTINCT,
    FAMILIES,
    assert_matches,
    cases,
    collectives,
    differentiated,
    dispatch,
    every_case,
    everywhere,
    expected,
    expected_with_gradient,
    floats_of,
    of_floats,
    stacked,
    with_gradient,
)
from .meshes import AUTO, EXPLICIT, mesh_of, placed, run


def assert_stays_sharded(case, mesh, implementation):
    """Returns the program, having checked its results and that it gathers nothing."""
    function, arrays = with_gradient(case.function(implementation)), case.arrays()
    results, lowered = run(mesh, function, arrays, case.specs)
    assert_matches(results, expected_with_gradient(case))
    allowed = {"all-reduce"} if case.combines else set()
    assert {name for name, _ in collectives(lowered)} == allowed
    return lowered, results


def kernels_in(lowered):
    text = lowered.as_text(debug_info=True)
    traces = {"native": "custom_call @jax_ops", "pallas": "pallas_call"}
    return {name for name, trace in traces.items() if trace in text} or {"xla"}


@everywhere(native=CASES, xla=FAMILIES, gpu=FAMILIES, tpu=FAMILIES, quick=["scatter_nd_max"])
def test_explicit_axes(case, backend):
    mesh = mesh_of(EXPLICIT)
    lowered, (_, gradient) = assert_stays_sharded(case, mesh, dispatch(backend))
    assert kernels_in(lowered) == {backend.dispatch.implementation}
    operands = floats_of(placed(mesh, case.arrays(), case.specs))
    assert list(map(jax.typeof, gradient)) == list(map(jax.typeof, operands))


@cases()
def test_auto_axes_run_on_xla(case):
    lowered, _ = assert_stays_sharded(case, mesh_of(AUTO), None)
    assert kernels_in(lowered) == {"xla"}


@every_case(CORE)
def test_explicit_beside_auto_axes(case):
    assert_stays_sharded(case, mesh_of(EXPLICIT, AUTO), None)


@pytest.mark.quick
@only("native", "gpu", "tpu")
@cases(FAMILIES)
def test_named_kernel_refuses_auto_axes(case, backend):
    arrays = placed(mesh_of(AUTO), case.arrays(), case.specs)
    with pytest.raises(NotImplementedError, match=r"Auto axes.*shard_map"):
        jax.jit(case.function(dispatch(backend))).lower(*arrays)


@everywhere(
    native=DISTINCT, xla=FAMILIES[:1], gpu=FAMILIES[::3], tpu=FAMILIES[::3], quick=["threshold"]
)
def test_shard_map(case, backend):
    """Each device has an example of its own, and the gradient is taken from outside."""
    mesh, spec = mesh_of(AUTO), P(("x", "y"))

    @partial(jax.shard_map, in_specs=spec, out_specs=spec)
    def on_shard(*shards):
        results = case.function(dispatch(backend))(*(shard[0] for shard in shards))
        return jax.tree.map(lambda result: result[None], results)

    seeds = (0, 1, 1, 0)
    batch = stacked(map(case.arrays, seeds))
    results, lowered = run(mesh, with_gradient(on_shard), batch, [spec] * len(batch))
    assert_matches(results, stacked([expected_with_gradient(case, seed) for seed in seeds]))
    assert not collectives(lowered)
    assert kernels_in(lowered) == {backend.dispatch.implementation}


@pytest.mark.parametrize("check_vma", [True, False])
@cases(["threshold_grad", "global_norm", "max_pool3d_grad_with_argmax", "scatter_nd_max"])
def test_shard_map_sums_the_gradient_of_a_replicated_operand(case, check_vma):
    """Only the last operand differs between devices."""
    *shared, _ = case.arrays()
    lasts = [case.arrays(seed)[-1] for seed in range(4)]
    specs = (*[P()] * len(shared), P(("x", "y")))

    @partial(jax.shard_map, in_specs=specs, out_specs=specs[-1], check_vma=check_vma)
    def on_shard(*shards):
        return case.function(None)(*shards[:-1], shards[-1][0])[None]

    (results, gradient), _ = run(
        mesh_of(EXPLICIT), with_gradient(on_shard), [*shared, np.stack(lasts)], specs
    )
    wanted, slopes = stacked([differentiated(case, [*shared, last]) for last in lasts])
    assert_matches([results, gradient[0]], [wanted, slopes[0].sum(0)])


@every_case(CORE)
def test_vmap_over_an_explicit_axis(case):
    """Only the last operand is batched."""
    *shared, _ = case.arrays()
    lasts = [case.arrays(seed)[-1] for seed in range(2)]
    function = jax.vmap(with_gradient(case.function(None)), (*[None] * len(shared), 0))
    specs = [P(*(axis if axis == "y" else None for axis in spec)) for spec in case.specs]
    specs[-1] = P("x", *specs[-1])
    results, lowered = run(mesh_of(EXPLICIT), function, [*shared, np.stack(lasts)], specs)
    assert_matches(results, stacked([differentiated(case, [*shared, last]) for last in lasts]))
    assert {name for name, _ in collectives(lowered)} <= {"all-reduce"}


@every_case((*FAMILIES, "l2_loss"))
def test_forward_over_reverse_on_explicit_axes(case):
    """The direction is the operands themselves, along which they only grow."""
    arrays = case.arrays()

    def curvature(*arrays):
        function = of_floats(with_gradient(case.function(None)), arrays)
        return jax.jvp(function, [floats_of(arrays)], [floats_of(arrays)])[1][1]

    results, lowered = run(mesh_of(EXPLICIT), curvature, arrays, case.specs)
    # A loss of degree n in the operands has a gradient of degree n - 1.
    factor = 5 if case.name.endswith("l2_loss") else 2
    assert_matches(results, [factor * slope for slope in expected_with_gradient(case)[1]])
    assert {name for name, _ in collectives(lowered)} <= {"all-reduce"}


@cases(FAMILIES)
def test_eager_call_needs_no_mesh_context(case):
    require_native()
    arrays = placed(mesh_of(EXPLICIT), case.arrays(), case.specs)
    assert_matches(case.function("native")(*arrays), expected(case, case.arrays()))


def test_auto_axes_of_length_one_keep_the_kernel():
    require_native()
    mesh = mesh_of(EXPLICIT, AUTO, shape=(4, 1))
    lowered, _ = assert_stays_sharded(CASES["euclidean_norm"], mesh, None)
    assert kernels_in(lowered) == {"native"}


def test_pmap():
    case = CASES["max_pool3d"]
    seeds = (0, 1, 1, 0)
    results = jax.pmap(with_gradient(case.function(None)), devices=jax.devices("cpu"))(
        *stacked(map(case.arrays, seeds))
    )
    assert_matches(results, stacked([expected_with_gradient(case, seed) for seed in seeds]))


def test_partial_sums_in_shard_map_are_refused():
    @partial(jax.shard_map, mesh=mesh_of(EXPLICIT), in_specs=P("x"), out_specs=P(unreduced={"x"}))
    def on_shard(shard):
        return jax_ops.relu(jax.lax.pcast(shard, "x", to="unreduced"))

    with pytest.raises(NotImplementedError, match="unreduced"):
        jax.eval_shape(on_shard, *placed(mesh_of(EXPLICIT), [normal(4)], [P("x")]))
