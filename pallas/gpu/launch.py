"""Runs a kernel's programs: on the GPU, or in the interpreter."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.experimental import pallas as pl
from jax.sharding import ManualAxisType

from .. import Execution
from . import triton
from .memory import Buffer, CheckedBuffer, InterpretedBuffer

Program = Callable[..., None]
"""Takes its number, and a `Buffer` for each operand and then each result."""

Results = Sequence[ShapeDtypeStruct | Array]
"""A type for a result that is written whole; an array for one that is updated in place."""

_THREADS_PER_WARP = 32
_MOST_WARPS = 16
"""More would leave a thread under 128 registers."""


def launch(
    program: Program,
    operands: Sequence[Array],
    results: Results,
    *,
    name: str,
    programs: int,
    threads: int,
    execution: Execution,
) -> list[Array]:
    """Runs `programs` programs in no order, each on about `threads` threads."""
    warps = min(max(1, threads // _THREADS_PER_WARP), _MOST_WARPS)
    call = partial(
        _call,
        name=f"jax_ops_{name}",
        grid=(programs,),
        interpret=execution != "compiled",
        compiler_params=triton.api.CompilerParams(num_warps=warps, num_stages=1),
    )
    if execution == "checked":
        return _run_checked(call, program, operands, results, name)
    buffer = Buffer if execution == "compiled" else InterpretedBuffer
    return call(lambda *refs: program(pl.program_id(0), *map(buffer, refs)), operands, results)


def _call(
    kernel: Callable[..., None], operands: Sequence[Array], results: Results, **options: Any
) -> list[Array]:
    """Gives `kernel` a flat ref to each operand and result. Flattening moves no data."""
    in_place = {i: result for i, result in enumerate(results) if isinstance(result, Array)}

    def without_aliases(*refs: Any) -> None:
        kernel(*refs[len(in_place) :])

    # Triton's kernel takes this function's name.
    without_aliases.__name__ = options["name"]
    # Inside `shard_map`, Pallas insists on being told that the results don't vary over the mesh.
    local = ManualAxisType()
    flat = pl.pallas_call(
        without_aliases,
        [ShapeDtypeStruct((prod(r.shape),), r.dtype, manual_axis_type=local) for r in results],
        input_output_aliases=dict(enumerate(in_place)),
        **options,
    )(*(array.reshape(-1) for array in (*in_place.values(), *operands)))
    return [array.reshape(result.shape) for array, result in zip(flat, results, strict=True)]


def _run_checked(
    call: Callable[..., list[Array]],
    program: Program,
    operands: Sequence[Array],
    results: Results,
    name: str,
) -> list[Array]:
    """The findings are extra results, so that a launch takes one host callback."""
    count = len(results)
    findings = [*(jnp.zeros(prod(r.shape), np.int32) for r in results), jnp.zeros(1, np.bool_)]

    def kernel(*refs: Any) -> None:
        data, (*stores, strayed) = refs[: -len(findings)], refs[-len(findings) :]
        counters = [None] * len(operands) + stores
        buffers = (CheckedBuffer(r, strayed, c) for r, c in zip(data, counters, strict=True))
        program(pl.program_id(0), *buffers)

    *outputs, strayed = call(kernel, operands, [*results, *findings])
    whole = [not isinstance(result, Array) for result in results]
    jax.debug.callback(partial(_report, name, whole), strayed, outputs[count:])
    return outputs[:count]


def _report(name: str, written_whole: list[bool], strayed: Array, stores: list[Array]) -> None:
    if np.any(np.asarray(strayed)):
        raise AssertionError(f"the {name} kernel went out of bounds")
    for whole, counts in zip(written_whole, map(np.asarray, stores), strict=True):
        if counts.max() > 1:
            raise AssertionError(f"the {name} kernel stored element {counts.argmax()} twice")
        if whole and counts.min() < 1:
            raise AssertionError(f"the {name} kernel never stored element {counts.argmin()}")
