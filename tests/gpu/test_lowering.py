"""Every kernel lowers for CUDA, which refuses much that the interpreter accepts."""

from functools import partial

import jax
import numpy as np
import pytest

import jax_ops

from . import nvidia
from .cases import CASES, every_case_and_dtype, precision_for

_QUICK = {"threshold_grad", "l2_loss", "pool, last", "pool_grad, last", "scatter, gradient"}


def quick(case, dtype):
    return [pytest.mark.quick] if case.name in _QUICK and dtype == "float32" else []


@every_case_and_dtype(quick)
def test_the_default_on_cuda_is_the_kernel(case, dtype, compiler):
    with precision_for(dtype):
        call = case.call(dtype)
        text = nvidia.lower(call.function, *call.types)
    assert nvidia.kernels_in(text) == call.kernels
    assert nvidia.compilers_in(text) == {compiler}
    assert "callback" not in text


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_x64_changes_no_kernel(case, compiler):
    with jax.enable_x64(True):
        call = case.call("bfloat16" if "bfloat16" in case.dtypes else "float32")
        assert nvidia.kernels_in(nvidia.lower(call.function, *call.types)) == call.kernels


def test_the_program_does_not_grow_with_the_window(compiler):
    def length(size):
        def value_and_gradient(x):
            y, pull_back = jax.vjp(lambda x: jax_ops.max_pool3d(x, size, 1, 1), x)
            return pull_back(y)

        return len(nvidia.lower(value_and_gradient, jax.ShapeDtypeStruct((64,) * 5, np.float32)))

    assert length(15) < 1.1 * length(5)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (jax_ops.l2_loss, [(2**31,)]),
        (jax_ops.threshold_grad, [(2**16, 1), (1, 2**15)]),
        (partial(jax_ops.max_pool3d, kernel_size=(1, 1, 2**30)), [(1, 1, 1, 2**30 + 1)]),
    ],
    ids=["operand", "result", "window"],
)
def test_what_would_overflow_an_offset_is_refused(function, shapes):
    types = [jax.ShapeDtypeStruct(shape, np.float16) for shape in shapes]
    (choice,) = jax_ops.explain(function, *types, device="h100")
    assert choice.implementation == "xla" and "2³¹" in choice.reason
    assert not nvidia.kernels_in(nvidia.lower(function, *types))
    with pytest.raises(NotImplementedError, match="2³¹"):
        nvidia.lower(partial(function, implementation="pallas"), *types)
