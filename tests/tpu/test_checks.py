"""The checks of the TPU interpreter fire. The other tests rely on them to stand in for a TPU."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import NamedSharding, PartitionSpec

import jax_ops
from jax_ops.core.dispatch import DispatchOptions
from jax_ops.pallas.tpu.launch import launch
from jax_ops.tiling import PROFILES
from jax_ops.tiling.problems.elementwise import ElementwiseProblem

X = np.arange(16 * 128, dtype=np.float32).reshape(16, 128)
PLAN = ElementwiseProblem((X.shape,), 4).plan(PROFILES["tpu-v5e"])


def plain(source, result, spare, semaphore):
    result[...] = source[...]


def copy(kernel=plain, *, read=lambda i: (i, 0), written=lambda i: (i, 0), cores=1):
    """Copies two tiles, unless an argument spoils it."""

    def run(x):
        return launch(
            kernel,
            [(x, pl.BlockSpec((8, 128), read))],
            [(jax.ShapeDtypeStruct(x.shape, x.dtype), pl.BlockSpec((8, 128), written))],
            name="copy",
            tiles=(2,),
            scratch=[pltpu.VMEM((8, 128), x.dtype), pltpu.SemaphoreType.DMA],
            plan=replace(PLAN, cores=cores),
            execution="checked",
        )

    with jax.default_device(jax.devices("cpu")[0]):
        return np.asarray(jax.jit(run)(X)[0])


def test_two_cores_that_write_one_block_fail_and_others_do_not():
    with pytest.raises(jax.errors.JaxRuntimeError, match="RACE DETECTED"):
        copy(written=lambda i: (0, 0), cores=2)
    np.testing.assert_array_equal(copy(cores=2), X)


@pytest.mark.quick
def test_a_read_that_races_with_a_transfer_fails():
    def impatient(source, result, spare, semaphore):
        transfer = pltpu.async_copy(source, spare, semaphore)
        result[...] = spare[...]
        transfer.wait()

    with pytest.raises(jax.errors.JaxRuntimeError, match="RACE DETECTED"):
        copy(impatient)


def test_a_block_out_of_bounds_fails():
    with pytest.raises(jax.errors.JaxRuntimeError, match="Out-of-bounds"):
        copy(read=lambda i: (i + 1, 0))


@pytest.mark.parametrize("shift", [1, -1])
def test_a_load_out_of_bounds_fails(shift):
    def shifted(source, result, spare, semaphore):
        result[...] = source[pl.ds(pl.program_id(0) * shift, 8)]

    with pytest.raises(jax.errors.JaxRuntimeError, match="Out-of-bounds"):
        copy(shifted)


def test_memory_that_was_never_written_reads_as_nan():
    def forgetful(source, result, spare, semaphore):
        result[...] = source[...] + spare[...]

    assert np.isnan(copy(forgetful)).all()


def test_several_devices_take_turns_in_the_interpreter():
    mesh = jax.make_mesh((4,), ("x",), devices=jax.devices("cpu"))
    dispatch = DispatchOptions("pallas", PROFILES["tpu-v5e"], checked=True)
    x = jax.device_put(X - 1000, NamedSharding(mesh, PartitionSpec("x")))
    with jax.set_mesh(mesh):
        result = jax_ops.relu(x, implementation=dispatch)
    np.testing.assert_array_equal(result, np.maximum(X - 1000, 0))
