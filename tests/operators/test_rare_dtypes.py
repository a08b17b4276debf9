"""Complex, float8, float0 and sub-byte integers, in the threshold, the norms and the trees."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_ops import (
    clip_by_global_norm,
    euclidean_norm,
    explain,
    global_norm,
    l2_loss,
    relu,
    threshold,
    threshold_grad,
    tree_l2_loss,
)
from jax_ops.ops.arguments import FLOAT8S
from tests.support import assert_close, assert_same, normal, only, reference

HARDWARE_FLOAT8S = ("float8_e4m3fn", "float8_e5m2")


def complex_normal(shape, seed=0):
    return normal(shape, seed=seed) + 1j * normal(shape, seed=seed + 100)


def every_value(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype)


def assert_close_complex(actual, expected, dtype="complex64", magnitude=0):
    assert actual.dtype == dtype
    for part in (np.real, np.imag):
        assert_close(part(np.asarray(actual)), part(expected), magnitude=magnitude)


@only("xla", "native")
@pytest.mark.parametrize("axis", [0, 1, None])
def test_the_norm_of_complex_numbers_across_the_range(backend, axis):
    units = np.float32([1, 1e25, 1e-25, 0, 2e37])
    x = complex_normal((5, 37)) * units[:, None]
    x = x.T if axis == 0 else x[:4] if axis is None else x
    expected = np.sqrt(np.sum(abs(reference.wide(x)) ** 2, axis, keepdims=True))

    @jax.jit
    def with_gradient(x):
        norm = partial(euclidean_norm, axis=axis, keepdims=True, implementation=backend.tiny())
        return norm(x), jax.grad(lambda x: norm(x).sum())(x)

    norm, gradient = with_gradient(x)
    assert_close(norm, expected, "float32")
    assert_close_complex(gradient, x.conj() / np.where(expected == 0, 1, expected))


@only("xla", "native")
def test_complex_derivatives_follow_jaxs_convention(backend):
    def ours(tree):
        options = {"implementation": backend.dispatch}
        clipped, norm = clip_by_global_norm(tree, 0.5, **options)
        single = l2_loss(tree[0], **options)[0] + euclidean_norm(tree[0], **options)
        return clipped, norm * global_norm(tree, **options), tree_l2_loss(tree, **options), single

    def plain(tree):
        squares = [jnp.sum(abs(leaf) ** 2) for leaf in tree]
        total = sum(squares)
        clipped = [leaf * 0.5 / total**0.5 for leaf in tree]
        return clipped, total, total / 2, squares[0] / 2 + squares[0] ** 0.5

    def derivatives(function, tree, tangent):
        def gradient(tree):
            results, pull_back = jax.vjp(function, tree)
            return pull_back(results)

        return jax.jvp(function, [tree], [tangent]), jax.jvp(gradient, [tree], [tangent])

    tree, tangent = ([complex_normal(3, seed), normal(2, seed=seed + 2)] for seed in range(2))
    both = jax.jit(lambda *trees: [derivatives(f, *trees) for f in (ours, plain)])(tree, tangent)
    for got, wanted in zip(*map(jax.tree.leaves, both), strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_clipping_complex_numbers_scales_each_part():
    clipped, norm = clip_by_global_norm({"w": jnp.array([3 + 4j])}, 1.0)
    assert_close_complex(clipped["w"], np.array([0.6 + 0.8j]))
    assert_same(norm, 5, "float32")
    infinite = np.complex64([complex(np.inf, 1)])
    assert_same(clip_by_global_norm(infinite, np.inf)[0], infinite)


def test_complex128_gives_float64(x64):
    x = np.array([3e200 + 4e200j])
    assert_close(global_norm([x, np.ones(2, np.float32)]), 5e200, "float64")
    assert_close_complex(jax.grad(euclidean_norm)(x), np.array([0.6 - 0.8j]), "complex128")


@only("native")
@pytest.mark.parametrize("dtype", HARDWARE_FLOAT8S)
def test_a_kernel_reads_every_float8_value(backend, dtype):
    x = every_value(dtype)
    wide = np.tile(x[:, None], 37)

    @jax.jit
    def losses(wide):
        loss = partial(l2_loss, dtype="float32", implementation=backend.dispatch)
        return [jax.vmap(loss)(wide[:, :n])[:, 0] for n in (1, 3, 37)]

    for n, loss in zip((1, 3, 37), losses(wide), strict=True):
        assert_close(loss, n * reference.wide(x) ** 2 / 2, "float32")


def test_float8_is_summed_in_float32():
    tree = [np.full(1024, 3, dtype) for dtype in FLOAT8S]
    norm = 96 * len(tree) ** 0.5

    @jax.jit
    def results(tree):
        return clip_by_global_norm(tree, norm / 2), jax.grad(tree_l2_loss)(tree)

    (clipped, got), gradients = results(tree)
    assert_close(got, norm, "float32")
    for leaf, half, gradient in zip(tree, clipped, gradients, strict=True):
        assert_same(half, np.full(1024, 1.5), leaf.dtype)
        assert_same(gradient, leaf)


@only("xla", "native")
def test_the_norm_of_a_float8_array_is_rounded_once(backend):
    norm = partial(euclidean_norm, implementation=backend.dispatch)
    value, gradient = jax.jit(jax.value_and_grad(norm))(np.full(1024, 3, "float8_e4m3fn"))
    assert_same(value, 96, "float8_e4m3fn")
    assert_same(gradient, np.full(1024, 1 / 32), "float8_e4m3fn")


def test_a_float0_leaf_counts_as_zero_and_passes_through():
    def step(parameters):
        gradients = jax.grad(lambda p: tree_l2_loss(p["w"]), allow_int=True)(parameters)
        return clip_by_global_norm(gradients, 1.0), tree_l2_loss(gradients)

    parameters = {"w": np.float32([3, 4]), "count": np.int32([7, 8, 9])}
    for function in (step, jax.jit(step)):
        (clipped, norm), loss = function(parameters)
        assert_same([norm, loss], [5, 12.5], "float32")
        assert_close(clipped["w"], [0.6, 0.8])
        assert (clipped["count"].dtype, clipped["count"].shape) == (jax.dtypes.float0, (3,))
    assert_same(global_norm([np.zeros(3, jax.dtypes.float0)]), 0, "float32")
    batch = jax.tree.map(lambda leaf: np.stack([leaf, 2 * leaf]), parameters)
    assert_same(jax.jit(jax.vmap(step))(batch)[0][1], [5, 10], "float32")


@pytest.mark.parametrize("dtype", HARDWARE_FLOAT8S)
def test_the_threshold_of_every_float8_value(dtype):
    x = every_value(dtype)

    @jax.jit
    def results(x):
        y, pull_back = jax.vjp(partial(threshold, threshold=0.3, value=2), x)
        return y, *pull_back(x[::-1])

    y, gradient = results(x)
    assert_same(y, reference.threshold(x, 0.3, 2), dtype)
    assert_same(gradient, reference.threshold_grad(x[::-1], x, 0.3), dtype)


def test_the_threshold_of_sub_byte_integers():
    assert relu(np.array([-8, 0, 7], "int4")).tolist() == [0, 0, 7]
    assert threshold_grad(15, np.array([0, 8, 9], "uint4"), 8.5).tolist() == [0, 0, 15]


@pytest.mark.parametrize("device", ["cpu", "h100", "tpu-v5e"])
@pytest.mark.parametrize(
    ("operator", "dtype"),
    [(relu, "int4"), (relu, "float8_e5m2"), (l2_loss, "float8_e3m4"), (l2_loss, "complex128")],
)
def test_a_dtype_that_no_kernel_has_runs_on_xla_with_a_reason(x64, device, operator, dtype):
    (entry,) = explain(operator, np.zeros(8, dtype), device=device)
    if (device, dtype) == ("cpu", "complex128"):
        assert entry.implementation == "native"
    else:
        assert entry.implementation == "xla" and dtype in entry.reason
