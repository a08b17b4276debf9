from collections import Counter

import jax
import numpy as np
import pytest

import jax_ops
from tests.records import CORE, DISTINCT, FAMILIES, RECORDS
from tests.records.marks import everywhere, for_records
from tests.support import assert_same, normal, reference

from .harness import (
    assert_matches,
    dispatch,
    equations,
    expected,
    expected_with_gradient,
    kernels,
    primitives,
    stacked,
    with_gradient,
)


@everywhere(native=RECORDS, xla=FAMILIES, gpu=FAMILIES, tpu=FAMILIES, quick=["scatter_nd_max"])
def test_nested_over_each_operand_alone(record, backend):
    """Each operand has a vmap of its own, over its last axis, in which the others are unbatched."""
    examples = [record.arrays(seed) for seed in range(2)]
    function, count = record.function(dispatch(backend)), len(examples[0])
    for operand in reversed(range(count)):
        function = jax.vmap(function, [-1 if i == operand else None for i in range(count)])

    def outer(*chosen):
        if len(chosen) == count:
            return expected(record, chosen)
        return stacked([outer(*chosen, example[len(chosen)]) for example in examples])

    assert_matches(jax.jit(function)(*stacked(examples, -1)), outer())


@everywhere(native=DISTINCT, quick=["max_pool3d"])
def test_gradient_of_each_example(record, backend):
    function, batch = record.function(dispatch(backend)), stacked(map(record.arrays, range(2)))
    both_ways = jax.jit(
        lambda *batch: (
            jax.vmap(with_gradient(function))(*batch),
            with_gradient(jax.vmap(function))(*batch),
        )
    )
    wanted = stacked([expected_with_gradient(record, seed) for seed in range(2)])
    assert_matches(both_ways(*batch), (wanted, wanted))


@for_records()
def test_still_one_call_of_each_kernel_and_no_loop(record):
    function = jax.vmap(jax.vmap(with_gradient(record.function(None))), -1)
    batch = stacked([stacked([record.arrays()] * 2)] * 3, -1)
    assert kernels(function, *batch) == Counter(record.gradient_kernels)
    assert not primitives(function, *batch).keys() & {"while", "scan"}


@pytest.mark.quick
def test_bad_indices_stay_inside_their_example(backend):
    ref, updates = np.zeros((3, 2, 2), np.float32), 1 + np.abs(normal((3, 5)))
    indices = np.tile(np.int32([[-1, 0], [2, 0], [0, 2], [1, -1], [1, 0]]), (3, 1, 1))
    indices[1, :2, 0] = -(2**31), 2**31 - 1

    def scatter(*arrays):
        return jax_ops.scatter_nd_max(*arrays, implementation=dispatch(backend))

    wanted = [reference.scatter("max", *one) for one in zip(ref, indices, updates, strict=True)]
    assert_same(jax.jit(jax.vmap(scatter))(ref, indices, updates), wanted, np.float32)


@for_records(CORE)
def test_empty_batch(record):
    batch = [array[:0] for array in stacked([record.arrays()])]
    results = jax.jit(jax.vmap(with_gradient(record.function(None))))(*batch)
    shapes = [(0, *np.shape(leaf)) for leaf in jax.tree.leaves(expected_with_gradient(record))]
    assert [leaf.shape for leaf in jax.tree.leaves(results)] == shapes


def test_elementwise_operands_are_neither_moved_nor_repeated():
    function = jax.vmap(jax_ops.threshold_grad, (1, None), 1)
    grad, x = normal((4, 3, 5)), normal((4, 5), seed=1)
    assert "transpose" not in primitives(function, grad, x)
    (call,) = (step for step in equations(function, grad, x) if "kernel" in step.params)
    assert [variable.aval.shape for variable in call.invars] == [(4, 3, 5), (4, 1, 5)]
    assert_same(function(grad, x), reference.threshold_grad(grad, x[:, None]), np.float32)
