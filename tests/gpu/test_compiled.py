"""Compiles every kernel for an H100, with no GPU, and reads what the compilers made of it."""

import re
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_ops
from jax_ops.pallas.gpu.launch import launch

from . import hopper
from .cases import every_case_and_dtype, precision_for

pytestmark = pytest.mark.slow

LARGE = 2**20


def size_of(type_):
    return type_.size * type_.dtype.itemsize


def spilled_bytes(kernel):
    return kernel.count("bytes spill stores") + kernel.count("bytes stack frame")


def unsafe_instructions(kernel):
    """A float maximum drops NaN, and atomics land in no fixed order."""
    return re.findall(r"\b(?:(?:max|min)(?:\.ftz)?\.b?f\d+|atom\.|red\.)", kernel.ptx)


def large_rearrangements(program):
    pattern = r"= \w+\[([\d,]+)\]\S* (pad|transpose|copy|concatenate)\("
    found = re.findall(pattern, program.executable.as_text())
    sized = [(name, prod(map(int, shape.split(",")))) for shape, name in found]
    return [(name, size) for name, size in sized if size >= LARGE]


def programs_in_first_launch(program):
    calls = [line for line in program.executable.as_text().splitlines() if "grid_x" in line]
    return int(re.search(r"grid_x\W+(\d+)", calls[0])[1])


@every_case_and_dtype()
def test_the_machine_code_is_sound(case, dtype, tmp_path):
    with precision_for(dtype):
        call = case.call(dtype)
        program = hopper.compile_(call.function, call.types, tmp_path, call.donated)
        results = jax.tree.leaves(jax.eval_shape(call.function, *call.types))
        plans = [c.plan for c in jax_ops.explain(call.function, *call.types, device="h100")]

    assert {kernel.name for kernel in program.kernels} == call.kernels
    for kernel in program.kernels:
        assert spilled_bytes(kernel) == 0
        assert unsafe_instructions(kernel) == []
    for name in call.kernels if case.streams else ():
        passes = [kernel for kernel in program.kernels if kernel.name == name]
        assert any(128 in kernel.access_bits("ld") for kernel in passes)
        if max(result.size for result in results) >= LARGE:
            assert any(128 in kernel.access_bits("st") for kernel in passes)
    assert programs_in_first_launch(program) >= hopper.MULTIPROCESSORS

    # The scatter's gradient needs ref, so the result starts as a copy.
    ref = call.types[0] if "count_ties" in call.kernels else None
    assert large_rearrangements(program) in ([], ref and [("copy", ref.size)])
    memory = program.executable.memory_analysis()
    assert memory.alias_size_in_bytes == sum(size_of(call.types[i]) for i in call.donated)
    # A sort needs its input beside its output.
    allowed = 2 * sum(plan.workspace_bytes for plan in plans) + 4096
    if ref:  # A result, a share and a count of ties for each element.
        allowed += 2 * size_of(ref) + 4 * ref.size
    assert memory.temp_size_in_bytes <= allowed


def test_a_bad_kernel_would_be_noticed(tmp_path):
    def program(number, source, result):
        lanes = lax.iota(np.int32, 2**14)

        def step(i, best):
            return jnp.maximum(best, source.load(3 * lanes + i, None))

        result.store(lanes, lax.fori_loop(0, 100, step, jnp.zeros(lanes.shape)), None)

    def function(x):
        results = [jax.ShapeDtypeStruct((2**14,), x.dtype)]
        options = {"name": "bad", "programs": 1, "threads": 64, "execution": "compiled"}
        return launch(program, [x.T], results, **options)

    compiled = hopper.compile_(function, [jax.ShapeDtypeStruct((1024, 2048), np.float32)], tmp_path)
    (kernel,) = compiled.kernels
    assert spilled_bytes(kernel) > 0
    assert unsafe_instructions(kernel)
    assert kernel.access_bits("ld") == {32}
    assert large_rearrangements(compiled) == [("transpose", 1024 * 2048)]
    assert programs_in_first_launch(compiled) == 1
