"""Differentiates an operator, judges its results by NumPy, and reads its program."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

import jax_ops
from tests.support import assert_same, reference
from tests.support.reference import joined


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
    cubes = [(result * result * result).sum() for result in floats_of(results)]
    return sum(cubes) if cubes else 0.0


def with_gradient(function):
    """Also returns the gradient of `loss` for each float operand."""

    def both(*arrays):
        def scored(floats):
            results = of_floats(function, arrays)(floats)
            return loss(results), results

        gradient, results = jax.grad(scored, has_aux=True)(floats_of(arrays))
        return results, gradient

    return both


def numpy_loss(record, arrays):
    """Of the float operands, joined in one float64 vector. Returns that too."""
    floats = floats_of(arrays)
    ends = np.cumsum([array.size for array in floats])

    def of_vector(vector):
        parts = map(np.reshape, np.split(vector, ends[:-1]), map(np.shape, floats))
        return loss(of_floats(record.reference, arrays)(parts))

    return of_vector, joined(floats)


def expected(record, arrays):
    return record.reference(*map(reference.wide, arrays))


@cache
def expected_with_gradient(record, seed=0):
    return differentiated(record, record.arrays(seed))


def differentiated(record, arrays, step=1e-5):
    """What `with_gradient` should return, by central differences in float64."""
    function, point = numpy_loss(record, arrays)
    slopes = [function(point + h) - function(point - h) for h in step * np.eye(point.size)]
    floats = floats_of(arrays)
    parts = np.split(np.array(slopes) / (2 * step), np.cumsum([a.size for a in floats])[:-1])
    return expected(record, arrays), list(map(np.reshape, parts, map(np.shape, floats)))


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
    return Counter(entry.operator for entry in jax_ops.explain(function, *arrays) if entry.plan)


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


def kernels_in(lowered):
    """The implementations in the compiled program. Before that, Auto axes show none."""
    text = lowered.compile().as_text()
    traces = {"native": 'custom_call_target="jax_ops', "pallas": r"/jax_ops_\w+/while/"}
    return {name for name, trace in traces.items() if re.search(trace, text)} or {"xla"}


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
