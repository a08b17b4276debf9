"""Puts compiled kernels in the interpreter's place, so that any test on a CPU runs their PTX."""

from contextlib import contextmanager
from functools import partial
from unittest import mock

import jax
import numpy as np

from jax_ops.pallas.gpu import interpreter
from jax_ops.pallas.gpu.launch import launch

from . import ptx


@contextmanager
def emulating(toolchain):
    """Yields a list, which gains the name of each kernel that runs."""
    ran = []
    with mock.patch.object(interpreter, "launch", partial(_launch, toolchain, ran)):
        yield ran


def _launch(toolchain, ran, body, operands, results, name, programs, threads):
    in_place = {i: result for i, result in enumerate(results) if isinstance(result, jax.Array)}
    types = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]

    def alone(operands, in_place):
        results = [in_place.get(i, type_) for i, type_ in enumerate(types)]
        options = {"programs": programs, "threads": threads, "execution": toolchain.compiler}
        return launch(body, operands, results, name=name.removeprefix("jax_ops_"), **options)

    (kernel,) = toolchain.compile(alone, [operands, in_place], donate=1).kernels

    def run(operands, in_place):
        read = [ptx.Allocation(np.array(x)) for x in operands]
        updated = {i: ptx.Allocation(np.array(x), writable=True) for i, x in in_place.items()}
        written = [
            updated.get(i) or ptx.Allocation(np.empty(t.shape, t.dtype), True, filled=False)
            for i, t in enumerate(types)
        ]
        # XLA lists the operands and then the results, so what is updated in place comes twice.
        if kernel.parameters is None:
            arguments = [*updated.values(), *read, *written]
        else:
            fresh = [allocation for allocation in written if not allocation.filled]
            buffers = [*read, *updated.values(), *fresh, *updated.values()]
            arguments = [buffers[i] for i in kernel.parameters]
        ptx.run(
            kernel.ptx,
            arguments,
            programs=programs,
            threads=threads,
            shared_bytes=kernel.shared_bytes,
        )
        ran.append(kernel.name)
        return [allocation.array for allocation in written]

    return jax.pure_callback(run, types, operands, in_place)
