from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jax_ops
from tests.support import assert_close, assert_same, normal, only, reference

from .cases import CASES, SPACING
from .harness import (
    DISTINCT,
    FAMILIES,
    assert_matches,
    cases,
    dispatch,
    everywhere,
    expected_with_gradient,
    floats_of,
    joined,
    kernels,
    loss,
    numpy_loss,
    of_floats,
    primitives,
)


def scalar_function(case, implementation):
    """`loss` of the operator, and the point at which to differentiate it."""
    arrays = case.arrays()
    function = of_floats(case.function(implementation), arrays)
    return lambda floats: loss(function(floats)), floats_of(arrays)


@everywhere(native=CASES, xla=FAMILIES, gpu=FAMILIES, tpu=FAMILIES, quick=["max_pool3d"])
def test_check_grads_at_order_two(case, backend):
    arrays = case.arrays()
    function = of_floats(case.function(dispatch(backend)), arrays)

    def squares(floats):
        return [result * result for result in floats_of(function(floats))]

    # Step by step, each kernel is compiled once, and not once for each mix of modes.
    with jax.disable_jit():
        check_grads(squares, [floats_of(arrays)], 2, ("fwd", "rev"), eps=SPACING / 16)


@everywhere(native=DISTINCT, quick=["scatter_nd_max"])
def test_jacfwd_and_linearize(case, backend):
    function, point = scalar_function(case, dispatch(backend))

    def slopes(point):
        _, linear = jax.linearize(function, point)
        return jax.jacfwd(function)(point), jax.linear_transpose(linear, point)(np.float32(1))

    assert_matches(jax.jit(slopes)(point), [expected_with_gradient(case)[1]] * 2)


@everywhere(native=FAMILIES, quick=["euclidean_norm"])
def test_hessian_and_third_derivative(case, backend):
    function, point = scalar_function(case, dispatch(backend))
    lines = [normal((2, *np.shape(array)), seed=seed) for seed, array in enumerate(point)]

    def on_plane(t):
        return function([x + jnp.tensordot(t, d, 1) for x, d in zip(point, lines, strict=True)])

    def derivatives(t):
        return jax.hessian(on_plane)(t), jax.jacrev(jax.jacfwd(jax.grad(on_plane)))(t)

    def differences(function):
        steps = SPACING / 64 * np.array([joined(d[i] for d in lines) for i in range(2)])
        return lambda x: np.array([function(x + h) - function(x - h) for h in steps]) * 32 / SPACING

    exact, origin = numpy_loss(case, case.arrays())
    second = differences(differences(exact))
    wanted = second(origin), differences(second)(origin)
    for got, want in zip(jax.jit(derivatives)(np.zeros(2, np.float32)), wanted, strict=True):
        # Central differences of this order are themselves good to about 1e-4.
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-3 * np.abs(want).max())


@cases()
def test_gradient_holds_our_kernels(case):
    function, point = scalar_function(case, None)
    assert kernels(function, point) == Counter(case.kernels)
    assert kernels(jax.grad(function), point) == Counter(case.gradient_kernels)
    assert not primitives(jax.grad(function), point).keys() & {"scatter-add", "gather"}


@cases(FAMILIES)
def test_reverse_mode_goes_through_a_custom_vjp(case):
    assert primitives(case.function(None), *case.arrays())["custom_vjp_call"] == 1


@pytest.mark.parametrize("name", ["threshold_grad", "max_pool3d_grad_with_argmax"])
def test_gradient_operators_serve_in_a_custom_jvp(name):
    """JAX then has to transpose them."""
    case = CASES[name]
    arrays, linear = case.arrays(), int(name != "threshold_grad")

    def apply(operand):
        return case.function(None)(*arrays[:linear], operand, *arrays[linear + 1 :])

    custom = jax.custom_jvp(apply)
    custom.defjvp(lambda primals, tangents: (apply(*primals), jax.jit(apply)(*tangents)))
    results, gradient = expected_with_gradient(case)
    (transposed,) = jax.linear_transpose(apply, arrays[linear])(np.float32(3 * results**2))
    pulled = jax.jit(jax.grad(lambda operand: loss(custom(operand))))(arrays[linear])
    assert_matches([transposed, pulled], [gradient[linear]] * 2)


@pytest.mark.parametrize(
    "norm",
    [
        jax_ops.euclidean_norm,
        jax_ops.global_norm,
        lambda x: jax_ops.clip_by_global_norm(x, 1.0)[1],
    ],
    ids=["euclidean_norm", "global_norm", "clip_by_global_norm"],
)
def test_norm_of_zero_is_flat_at_every_order(norm):
    def derivatives(x):
        mixes = [(jax.jacfwd, jax.jacfwd, jax.jacrev), (jax.jacrev, jax.jacrev, jax.jacfwd)]
        return [third(second(first(norm)))(x) for first, second, third in mixes]

    for derivative in jax.jit(derivatives)(np.zeros(2, np.float32)):
        assert_same(derivative, np.zeros((2, 2, 2), np.float32))


@only("xla", "native")
def test_derivatives_of_the_norm_keep_its_range(backend):
    norm = partial(jax_ops.euclidean_norm, implementation=backend.dispatch)

    def derivatives(x):
        return jax.jacfwd(norm)(x), jax.hessian(norm)(x)

    derivatives = jax.jit(derivatives)
    for unit in (1e-30, 1e-13, 1e-11, 1e11, 1e13, 1e30):
        slope, curvature = derivatives(np.float32([3, 4]) * np.float32(unit))
        assert_close(slope, [0.6, 0.8])
        assert_close(curvature, np.array([[0.64, -0.48], [-0.48, 0.36]]) / (5 * unit))


def test_ties_share_a_tangent_evenly():
    ref, updates = np.float32([2, 9]), np.float32([2, 2, 1, 2])
    scatter = partial(jax_ops.scatter_nd_max, indices=np.int32([[0], [0], [1], [-1]]))
    tangents = np.float32([3, 5]), np.float32([6, 12, 100, 100])
    _, pushed = jax.jvp(
        lambda ref, updates: scatter(ref, updates=updates), (ref, updates), tangents
    )
    assert_same(pushed, np.float32([7, 5]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@cases(FAMILIES)
def test_halves_keep_their_dtype_in_every_mode(case, dtype):
    function, point = scalar_function(case, None)
    point = [array.astype(dtype) for array in point]
    second = jax.eval_shape(jax.jacrev(jax.jacfwd(function)), point)
    assert {leaf.dtype for leaf in jax.tree.leaves(second)} == {np.dtype(dtype)}


def test_tangents_of_integers_alone_leave_an_outer_derivative_intact():
    ref, indices, updates = CASES["scatter_nd_max"].arrays()

    def inner(ref):
        scatter = jax.jit(lambda indices: jax_ops.scatter_nd_max(ref, indices, updates))
        return jax.jvp(scatter, [indices], [np.zeros(indices.shape, jax.dtypes.float0)])[0]

    _, pushed = jax.jvp(inner, [ref], [np.ones_like(ref)])
    assert_same(pushed, reference.scatter("max", ref, indices, updates) == ref, np.float32)


def test_gradient_over_a_tree_takes_few_steps_for_each_leaf():
    """The time to trace and compile follows the count. Plain `jnp` takes nine."""

    def steps(leaves):
        tree = [jax.ShapeDtypeStruct((3, 2), np.float32)] * leaves
        return primitives(jax.grad(jax_ops.global_norm), tree).total()

    assert steps(12) - steps(2) <= 4 * 10
