import jax
import numpy as np
import pytest

from jax_ops import segment_max, segment_min
from tests.support import assert_same, normal, only

from .cases import Segment, check

INF = np.inf


def test_the_fill_never_competes_with_data(backend):
    ids = np.int32([0, 0, 2, 2, 4, -1])

    def total(data, fill):
        result = segment_max(data, ids, 4, fill_value=fill, implementation=backend.dispatch)
        return result.sum(), result

    data = np.float32([-1, -3, -INF, -INF, 9, 9])
    (of_data, of_fill), result = jax.jit(jax.grad(total, (0, 1), has_aux=True))(data, 7.0)
    assert_same(result, [-1, 7, -INF, 7], "float32")
    assert_same(of_data, [1, 0, 0.5, 0.5, 0, 0], "float32")
    assert_same(of_fill, 2, "float32")


def test_an_empty_segment_gets_the_identity(backend):
    check(
        backend.dispatch,
        Segment((12, 3), 15, mode="min"),
        Segment((12,), 15, "int8", index_dtype="uint8"),
        Segment((12,), 15, "bool", "min"),
    )


def test_no_data_or_no_segments(backend):
    check(backend.dispatch, Segment((0, 3), 4, fill_value=1), Segment((5, 3), 0, fill_value=1))


@only("xla", "native")
@pytest.mark.parametrize(
    ("ours", "theirs"), [(segment_max, jax.ops.segment_max), (segment_min, jax.ops.segment_min)]
)
def test_it_replaces_jax_ops_segment_max(backend, ours, theirs):
    data, ids = normal((50, 2, 3)), np.random.default_rng(0).integers(-2, 32, 50)
    assert_same(ours(data, ids, 30, implementation=backend.dispatch), theirs(data, ids, 30))
