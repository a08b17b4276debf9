"""Hypothesis strategies for the cases."""

from math import inf, nan, prod

from hypothesis import strategies as st

from tests.support import FLOATS, INTEGERS

from . import cases
from .cases.base import is_float
from .cases.reduction import DATA
from .cases.scatter import ORDERS

_AROUND_VECTORS = [n + step for n in (4, 8, 16, 32, 64, 128, 256) for step in (-1, 0, 1)]
_LENGTHS = st.one_of(
    st.integers(2, 5), st.integers(1, 17), st.sampled_from(_AROUND_VECTORS), st.integers(1, 700)
)
_SEEDS = st.integers(0, 2**16)
_THRESHOLDS = st.sampled_from(
    [1, 0, -0.0, 0.1, -0.5, 2.5, -3, 127, -128, -129, 255]
) | st.sampled_from([1, 65504, 2**31 - 1, -(2**31), 2**63, 1e39, inf, -inf, nan])


class Draws:
    """Cases that `backend` serves, whose arrays have at most about `elements` elements."""

    def __init__(self, backend, elements, x64=False):
        self.backend, self.elements, self.x64 = backend, elements, x64

    def dtypes(self, usual, wide=()):
        names = [*wide * 3, *usual] if self.x64 else usual
        return st.sampled_from([name for name in names if self.backend.serves(name)])

    def dispatches(self):
        if not self.backend.profile:
            return st.just(self.backend.dispatch)
        tiny = st.builds(
            self.backend.tiny,
            cores=st.sampled_from([3, 1, 2, 64]),
            scratch_bytes=st.sampled_from([self.backend.tiny_scratch * n for n in (1, 2, 5, 32)]),
            strategy=st.sampled_from([None, *sorted(self.backend.profile.strategies)]),
        )
        return st.one_of(tiny, tiny, st.just(self.backend.dispatch))

    def _shape(self, draw, rank, elements=None, empty=True):
        shape = []
        for _ in range(rank):
            room = max(1, (elements or self.elements) // prod(shape))
            shape.append((draw(_LENGTHS) - 1) % room + 1)
        if shape and empty and draw(st.integers(0, 19)) == 19:
            shape[0] = 0
        return tuple(draw(st.permutations(shape)))

    def _any_shape(self, draw):
        return self._shape(draw, draw(st.sampled_from([2, 1, 3, 2, 3, 4, 5, 0, 9])))

    @st.composite
    def elementwise(draw, self):
        dtype = draw(self.dtypes((*FLOATS, "int8", "uint8", "int32"), ("float64", "int64")))
        shape, threshold, seed = self._any_shape(draw), draw(_THRESHOLDS), draw(_SEEDS)
        if draw(st.integers(0, 2)) == 2:
            values = [5, 0, 127] + [-0.1, nan, -inf] * is_float(dtype)
            return cases.Threshold(
                shape, dtype, threshold, draw(st.sampled_from(values)), seed=seed
            )

        def operand():
            lengths = [draw(st.sampled_from([n, n, 1])) for n in shape]
            return tuple(lengths[draw(st.sampled_from([0, 0, 0, 1, 2])) :])

        return cases.ThresholdGrad(operand(), operand(), dtype, threshold, seed=seed)

    @st.composite
    def reduction(draw, self):
        shape, data = self._any_shape(draw), draw(st.sampled_from(DATA[::-1]))
        floats, seed = self.dtypes(FLOATS, ("float64",)), draw(_SEEDS)
        if draw(st.integers(0, 4)) == 4:
            return cases.L2Loss(shape, draw(floats), data, draw(st.none() | floats), seed=seed)
        rank = max(1, len(shape))
        axes = [axis - rank * draw(st.booleans()) for axis in range(rank) if draw(st.booleans())]
        axis = tuple(draw(st.permutations(axes)))
        dtype = draw(self.dtypes((*FLOATS, "int32"), ("float64",)))
        return cases.Norm(shape, axis, dtype, data, draw(st.booleans()), seed=seed)

    @st.composite
    def trees(draw, self):
        leaves = tuple(
            (self._shape(draw, draw(st.integers(0, 2))), draw(self.dtypes(FLOATS, ("float64",))))
            for _ in range(draw(st.integers(1, 2 if self.backend.interpreted else 6)))
        )
        data, seed = draw(st.sampled_from(DATA)), draw(_SEEDS)
        if draw(st.booleans()):
            max_norm = draw(st.sampled_from([1.0, 0.0, 1e-30, 30.0, 1e30, inf]))
            return cases.Clip(leaves, data, max_norm, seed=seed)
        return cases.Tree(leaves, data, seed=seed)

    @st.composite
    def pooling(draw, self, kinds=(cases.Pool, cases.Pool, cases.Pool, cases.PoolGrad)):
        kind, rank = draw(st.sampled_from(kinds)), draw(st.sampled_from([3, 2, 1]))
        channels_last = draw(st.booleans())
        long_axes = self._shape(draw, rank + channels_last, self.elements // 2, empty=False)
        space = long_axes[:rank]
        channels = long_axes[rank] if channels_last else draw(st.integers(1, 5))
        batch = draw(st.sampled_from([(1,), (2,), (), (3,)] * 4 + [(0,)]))
        channels *= draw(st.integers(0, 29)) < 29
        shape = (*batch, *space, channels) if channels_last else (*batch, channels, *space)

        same = draw(st.integers(0, 5)) == 5
        ceil_mode = not same and draw(st.booleans())
        size, stride, padding, dilation = zip(*(_window(draw, n, same) for n in space), strict=True)
        indices = ("int32", "uint32") if kind is not cases.Pool else ("int32",)
        return kind(
            shape,
            size,
            stride,
            "SAME" if same else padding,
            dilation,
            ceil_mode,
            f"N{'DHW'[-rank:]}C" if channels_last else f"NC{'DHW'[-rank:]}",
            dtype=draw(self.dtypes(FLOATS, ("float64",))),
            index_dtype=draw(self.dtypes(indices, ("int64",))),
            special_rate=draw(st.sampled_from([0.1, 0, 0.01, 0.9])),
            seed=draw(_SEEDS),
        )

    def unpooling(self):
        return self.pooling(kinds=[cases.Unpool])

    def _scatter_attributes(self, draw):
        return {
            "dtype": draw(
                self.dtypes((*FLOATS * 2, *INTEGERS, "bool"), ("float64", "int64", "uint64"))
            ),
            "mode": draw(st.sampled_from(["max", "min"])),
            "index_dtype": draw(self.dtypes(("int32", "int32", *INTEGERS), ("int64", "uint64"))),
            "order": draw(st.sampled_from(("random", *ORDERS))),
            "seed": draw(_SEEDS),
        }

    def _rows_and_columns(self, draw, row_rank):
        columns = self._shape(draw, draw(st.sampled_from([1, 0, 1, 2])), self.elements // 8)
        room = min(self.elements // 16, self.elements // max(1, prod(columns)))
        rows = self._shape(draw, row_rank, room)
        return rows, self._shape(draw, draw(st.sampled_from([1, 1, 2])), room), columns

    @st.composite
    def scatter(draw, self):
        rows, updates, columns = self._rows_and_columns(draw, draw(st.sampled_from([1, 1, 2, 3])))
        return cases.Scatter(
            rows + columns, (*updates, len(rows)), **self._scatter_attributes(draw)
        )

    @st.composite
    def segments(draw, self):
        (segments,), updates, columns = self._rows_and_columns(draw, 1)
        fill_value = draw(st.sampled_from([None, 0, 1]))
        shape, attributes = (prod(updates), *columns), self._scatter_attributes(draw)
        return cases.Segment(shape, segments, fill_value=fill_value, **attributes)


def _window(draw, n, same):
    """Along one axis. Only "SAME" takes a window that the padded input can't hold."""
    size = draw(st.sampled_from([2, 3, 1, 2, 3, 4, 5, 7, min(n, 40), min(2 * n, 20)]))
    stride = draw(st.sampled_from([2, 1, 2, 1, 3, size, size + 1, n + 2, 2**40]))
    dilation = draw(st.sampled_from([1, 1, 1, 1, 2, 3, n, *[2**40] * same]))
    padding = draw(st.integers(0, size // 2))
    if not same and (size - 1) * dilation >= n + 2 * padding:
        padding = size // 2
        dilation = max(1, min(dilation, (n + 2 * padding - 1) // max(1, size - 1)))
    return size, stride, padding, dilation
