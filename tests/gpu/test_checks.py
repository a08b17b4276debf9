"""The checks of the interpreter fire. The other tests rely on them to stand in for a GPU."""

import jax
import numpy as np
import pytest

from jax_ops.pallas.gpu.launch import launch

pytestmark = pytest.mark.quick

X = np.arange(1, 29, dtype=np.float32)


def copy(*, read=0, written=0, loaded=7, stored=7, stride=4, execution="checked"):
    """Two programs of four threads copy seven vectors, unless an argument spoils it."""

    def body(program, source, result):
        cells = program.number * stride + program.cell_numbers(4)
        values = source.load(4 * cells + read, cells < loaded, width=4)
        result.store(4 * cells + written, values, cells < stored)

    def run(x):
        results = [jax.ShapeDtypeStruct(x.shape, x.dtype)]
        return launch(body, [x], results, name="copy", programs=2, threads=4, execution=execution)

    with jax.default_device(jax.devices("cpu")[0]):
        return np.asarray(jax.jit(run)(X)[0])


@pytest.mark.parametrize("execution", ["checked", "interpreted"])
def test_masked_cells_are_free_to_point_anywhere(execution):
    np.testing.assert_array_equal(copy(execution=execution), X)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"loaded": 8}, "went out of bounds"),
        ({"read": -4}, "went out of bounds"),
        ({"stored": 8}, "went out of bounds"),
        ({"written": -4}, "went out of bounds"),
        ({"read": 2, "loaded": 6}, "accessed a misaligned vector"),
        ({"stride": 3}, "stored element 12 twice"),
        ({"stored": 6}, "never stored element 24"),
    ],
    ids=str,
)
def test_a_fault_is_reported(fault, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"jax_ops_copy {message}"):
        copy(**fault)
