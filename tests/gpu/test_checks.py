"""The checks of the interpreter fire. The other tests rely on them to stand in for a GPU."""

import jax
import numpy as np
import pytest
from jax import lax

from jax_ops.pallas.gpu.launch import launch

pytestmark = pytest.mark.quick

X = np.arange(1, 8, dtype=np.float32)


def copy(*, read=0, written=0, loaded=7, stored=7, stride=4, execution="checked"):
    """Two programs of four lanes copy seven elements, unless an argument spoils it."""

    def program(number, source, result):
        lanes = number * stride + lax.iota(np.int32, 4)
        result.store(lanes + written, source.load(lanes + read, lanes < loaded), lanes < stored)

    def run(x):
        results = [jax.ShapeDtypeStruct(x.shape, x.dtype)]
        return launch(
            program, [x], results, name="copy", programs=2, threads=1, execution=execution
        )

    with jax.default_device(jax.devices("cpu")[0]):
        return np.asarray(jax.jit(run)(X)[0])


@pytest.mark.parametrize("execution", ["checked", "interpreted"])
def test_masked_lanes_are_free_to_point_anywhere(execution):
    np.testing.assert_array_equal(copy(execution=execution), X)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"loaded": 8}, "went out of bounds"),
        ({"read": -1}, "went out of bounds"),
        ({"stored": 8}, "went out of bounds"),
        ({"written": -1}, "went out of bounds"),
        ({"stride": 3}, "stored element 3 twice"),
        ({"stored": 6}, "never stored element 6"),
    ],
    ids=str,
)
def test_a_fault_is_reported(fault, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"the copy kernel {message}"):
        copy(**fault)
