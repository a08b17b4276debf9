"""What runs, what is refused, and what needs no kernel at all."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import jax_ops
from jax_ops.core.dispatch import DispatchOptions
from jax_ops.tiling import PROFILES
from tests.support import assert_close, implementations_in, only, require_native

from .calls import CALLS

every_call = pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))
one_call_of_each_family = pytest.mark.parametrize(
    "name", ["threshold", "euclidean_norm", "max_pool2d", "scatter_nd_max"]
)


def gradient_of(function):
    def total(arrays):
        return jax.tree.leaves(function(arrays))[0].sum()

    return jax.value_and_grad(total, allow_int=True)


def test_every_public_operator_has_a_call():
    assert {*CALLS, "explain"} == set(jax_ops.__all__)


@every_call
def test_eval_shape_needs_no_kernel(call):
    # This dispatch is refused as soon as a kernel is chosen.
    impossible = DispatchOptions("native", PROFILES["ascend950"])
    first, *_ = jax.tree.leaves(call.eval_shape(implementation=impossible))
    assert (first.shape, first.dtype) == (call.result, np.float32)
    with pytest.raises(NotImplementedError, match="CPU only"):
        call(implementation=impossible)


@every_call
def test_a_symbolic_batch_passes_through_the_shape_rules(call):
    (n,) = jax.export.symbolic_shape("n")
    arrays = {
        name: jax.ShapeDtypeStruct((n, *array.shape[1:]), array.dtype)
        for name, array in call.arrays.items()
    }
    if call.name == "threshold_grad":
        arrays["x"] = call.arrays["x"]
    first, *_ = jax.tree.leaves(call.eval_shape(**arrays))
    has_no_batch = any(word in call.name for word in ("loss", "segment")) or not call.result
    assert first.shape == (call.result if has_no_batch else (n, *call.result[1:]))


@every_call
def test_the_gradient_takes_the_same_implementation(backend, call):
    function, arrays = call.of_arrays(implementation=backend.dispatch)
    entries = jax_ops.explain(gradient_of(function), arrays)
    assert {entry.implementation for entry in entries} == {backend.dispatch.implementation}
    assert not any(entry.reason for entry in entries)


@pytest.mark.quick
@one_call_of_each_family
def test_the_program_holds_the_named_implementation(backend, name):
    function, arrays = CALLS[name].of_arrays(implementation=backend.dispatch)
    assert implementations_in(function, arrays) == {backend.dispatch.implementation}


@every_call
def test_the_default_is_the_platforms_kernel(call):
    if jax.default_backend() == "cpu":
        require_native()
    function, arrays = call.of_arrays()
    expected = "native" if jax.default_backend() == "cpu" else "pallas"
    assert implementations_in(gradient_of(function), arrays) == {expected}


@only("native")
@pytest.mark.parametrize(
    ("name", "kernels"),
    [("threshold", 2), ("euclidean_norm", 2), ("max_pool2d", 2), ("scatter_nd_max", 3)],
)
def test_the_backward_kernels_are_in_the_compiled_program(backend, name, kernels):
    function, arrays = CALLS[name].of_arrays(implementation=backend.dispatch)
    program = jax.jit(gradient_of(function)).lower(arrays).compile().as_text()
    assert program.count('custom_call_target="jax_ops') == kernels


@one_call_of_each_family
def test_pallas_by_name_runs_on_any_machine(name):
    assert_close(CALLS[name](implementation="pallas"), CALLS[name](implementation="xla"))


@one_call_of_each_family
@pytest.mark.parametrize(
    ("backend", "dtype"),
    [("native", "float64"), ("tpu", "float64"), ("tpu", "float16")],
    indirect=["backend"],
)
def test_a_refused_dtype_falls_back_only_by_default(backend, dtype, name, x64):
    assert not backend.serves(dtype)
    call = CALLS[name]
    arrays = {n: a.astype(dtype) if a.dtype.kind == "f" else a for n, a in call.arrays.items()}
    with pytest.raises(NotImplementedError, match=f"can't serve this call: .*({dtype}|64-bit)"):
        call(**arrays, implementation=backend.dispatch)

    default = replace(backend.dispatch, implementation=None)
    function, arrays = call.of_arrays(**arrays, implementation=default)
    assert implementations_in(function, arrays) == {"xla"}
    (entry,) = jax_ops.explain(function, arrays)
    assert entry.implementation == "xla"
    assert entry.reason
