"""The native kernels' special paths, at lengths on both sides of every vector width."""

import itertools

import pytest

from tests.support import FLOATS, only

from .cases import Norm, Pool, Scatter, ThresholdGrad, check
from .cases.reduction import DATA

pytestmark = only("native")

LENGTHS = [*range(1, 18), 24, 31, 32, 33, 63, 64, 65, 127, 129, 257]


def sweep(dtypes, dtype):
    """float32 meets every length. The other dtypes share the same templates, and take turns."""
    return LENGTHS if dtype == "float32" else LENGTHS[dtypes.index(dtype) % 3 :: 3]


GATE_DTYPES = (*FLOATS, "int8", "uint8", "int32")


@pytest.mark.parametrize("dtype", GATE_DTYPES)
def test_threshold(backend, dtype):
    shapes = [
        [((n,), (n,)), ((n,), (19, n)), ((19, n), (19, 1)), ((19, 1), (n,))][i % 4 : i % 4 + 2]
        for i, n in enumerate(sweep(GATE_DTYPES, dtype))
    ]
    cases = [ThresholdGrad(*pair, dtype, gradients=False) for pair in itertools.chain(*shapes)]
    check(backend.route, *cases)


@pytest.mark.parametrize("dtype", [*FLOATS, "int32"])
def test_norms_of_short_rows_and_columns(backend, dtype):
    kinds = [(lambda n: (67, n), 1), (lambda n: (67, n), 0), (lambda n: (n, 67), 0)]
    combinations = itertools.product(sweep([*FLOATS, "int32"], dtype), kinds)
    cases = [
        Norm(shape(n), axis, dtype, data, gradients=False, seed=n)
        for (n, (shape, axis)), data in zip(combinations, itertools.cycle(DATA))
    ]
    check(backend.route, *cases)


WINDOWS = [(2, 2, 0, 1), (3, 2, 1, 1), (3, 1, 1, 1), (4, 3, 2, 1), (3, 1, 1, 2)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_pooling(backend, dtype, data_format):
    def case(n, window):
        shape = (2, 5, n * window[1] + 2) if data_format == "NCHW" else (5, 9, n)
        return Pool(shape, *window, n % 2 == 0, data_format, dtype, seed=n)

    windows = itertools.cycle(WINDOWS)
    check(backend.route, *(case(n, next(windows)) for n in sweep(FLOATS, dtype)))


def test_pooling_of_whole_rows_planes_and_volumes(backend):
    windows = {
        (5, 3, 37): (2, 2, 37),
        (5, 7, 5): (2, 7, 5),
        (3, 5, 7): (3, 5, 7),
        (4, 1, 67): (1, 1, 67),
    }
    cases = [Pool((2, 3, *space), size, 1, 0, seed=1) for space, size in windows.items()]
    check(backend.route, *cases)
    check(backend.tiny(), *cases)


SCATTER_DTYPES = (*FLOATS, "int8", "uint8", "int16", "uint16", "int32", "uint32", "bool")


@pytest.mark.parametrize("dtype", SCATTER_DTYPES)
def test_scatter(backend, dtype):
    modes = itertools.cycle(["max", "min"])
    cases = [
        Scatter((11, n), (37, 1), dtype, next(modes), seed=n) for n in sweep(SCATTER_DTYPES, dtype)
    ]
    check(backend.route, *cases)
