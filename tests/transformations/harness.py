"""Runs a test on operators and back ends, and judges its results by NumPy."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import jax_ops
from tests.support import BACKENDS, assert_same, reference

from .cases import CASES

FAMILIES = ("threshold", "euclidean_norm", "max_pool3d", "scatter_nd_max")
"""With their gradients, these reach every function of a back end."""
CORE = (*FAMILIES, "threshold_grad", "l2_loss", "max_pool3d_grad_with_argmax", "global_norm")
"""One operator for each kernel class and each form of plan."""
DISTINCT = (*CORE, "clip_by_global_norm", "max_unpool2d", "segment_min")
"""Every other operator differs from one of these only in its attributes."""


def everywhere(quick=(), **chosen):
    """Gives a test each `case` on each `backend`. Those not `chosen` for a back end are slow.

    `quick` names cases of the first back end that is given.
    """

    def marks(name, backend):
        if name in quick and backend == next(iter(chosen)):
            return [pytest.mark.quick]
        return [] if name in chosen.get(backend, ()) else [pytest.mark.slow]

    pairs = [
        pytest.param(case, backend, id=f"{name}-{backend}", marks=marks(name, backend))
        for name, case in CASES.items()
        for backend in BACKENDS
    ]
    return pytest.mark.parametrize(("case", "backend"), pairs, indirect=["backend"])


def cases(names=CASES):
    return pytest.mark.parametrize("case", [CASES[name] for name in names], ids=list(names))


def every_case(chosen):
    """Those not `chosen` are slow."""
    marks = {name: [] if name in chosen else [pytest.mark.slow] for name in CASES}
    return pytest.mark.parametrize(
        "case", [pytest.param(case, id=name, marks=marks[name]) for name, case in CASES.items()]
    )


def dispatch(backend):
    """Without the interpreters' checks, whose callbacks some transformations refuse."""
    return replace(backend.dispatch, checked=False)


def is_float(array):
    return jnp.issubdtype(array.dtype, jnp.floating)


def floats_of(tree):
    return [leaf for leaf in jax.tree.leaves(tree) if is_float(leaf)]


def of_floats(function, arrays):
    """`function` with the integer operands filled in. It takes a list of the others."""

    def restricted(floats):
        floats = iter(floats)
        return function(*(next(floats) if is_float(array) else array for array in arrays))

    return restricted


def loss(results):
    """Cubic, so that every cotangent differs, and no derivative up to the third is zero."""
    return sum((result * result * result).sum() for result in floats_of(results))


def with_gradient(function):
    """Also returns the gradient of `loss` for each float operand."""

    def both(*arrays):
        def scored(floats):
            results = of_floats(function, arrays)(floats)
            return loss(results), results

        gradient, results = jax.grad(scored, has_aux=True)(floats_of(arrays))
        return results, gradient

    return both


def numpy_loss(case, arrays):
    """Of the float operands, joined in one float64 vector. Returns that too."""
    floats = floats_of(arrays)
    ends = np.cumsum([array.size for array in floats])

    def of_vector(vector):
        parts = map(np.reshape, np.split(vector, ends[:-1]), map(np.shape, floats))
        return loss(of_floats(case.reference, arrays)(parts))

    return of_vector, joined(floats)


def joined(arrays):
    return np.concatenate([reference.wide(array).ravel() for array in arrays])


def expected(case, arrays):
    return case.reference(*map(reference.wide, arrays))


@cache
def expected_with_gradient(case, seed=0):
    return differentiated(case, case.arrays(seed))


def differentiated(case, arrays, step=1e-5):
    """What `with_gradient` should return, by central differences in float64."""
    function, point = numpy_loss(case, arrays)
    slopes = [function(point + h) - function(point - h) for h in step * np.eye(point.size)]
    floats = floats_of(arrays)
    parts = np.split(np.array(slopes) / (2 * step), np.cumsum([a.size for a in floats])[:-1])
    return expected(case, arrays), list(map(np.reshape, parts, map(np.shape, floats)))


def stacked(trees, axis=0):
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *trees)


def assert_matches(actual, wanted):
    """Each float32 array is within 1e-5 of the largest value wanted of it; integers are equal."""
    for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(wanted), strict=True):
        if is_float(want):
            assert (got.shape, got.dtype) == (np.shape(want), np.float32)
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.max(np.abs(want)))
        else:
            assert_same(got, want, np.int32)


def kernels(function, *arrays):
    return Counter(entry.operator for entry in jax_ops.explain(function, *arrays))


def equations(function, *arrays):
    def walk(jaxpr):
        for equation in jaxpr.eqns:
            yield equation
            for inner in jaxprs_in_params(equation.params):
                yield from walk(inner)

    return walk(jax.make_jaxpr(function)(*arrays).jaxpr)


def primitives(function, *arrays):
    return Counter(equation.primitive.name for equation in equations(function, *arrays))


def collectives(lowered):
    """Each collective in the compiled program, as (its name, the elements in its result)."""
    names = "all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter"
    found = re.findall(rf"= (.*?) ({names})(?:-start)?\(", lowered.compile().as_text())
    return [
        (name, sum(_size(shape) for shape in re.findall(r"\[([\d,]*)\]", result)))
        for result, name in found
    ]


def _size(shape):
    return int(np.prod([int(n) for n in shape.split(",") if n]))


def custom_calls(text):
    return set(re.findall(r'custom_call @"?([\w.$]+)', text))


def exported(function, arrays):
    """With the safety check off for each custom call in the program, and in its gradient."""
    programs = (jax.jit(f).lower(*arrays).as_text() for f in (function, with_gradient(function)))
    targets = custom_calls("".join(programs))
    checks = [jax.export.DisabledSafetyCheck.custom_call(target) for target in targets]
    return jax.export.export(jax.jit(function), disabled_checks=checks)(*arrays)
