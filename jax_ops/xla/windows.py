"""Reduces the windows along some neighbouring axes, with any combiner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..tiling.adaptive import AdaptiveWindow, AnyWindow
from ..tiling.window import Window

_MOST_UNROLLED = 27
_MOST_SLICED = 16
"""More taps, or more windows, than these would take long to compile one by one."""


def reduce_windows(
    arrays: Sequence[Array],
    identities: Sequence[np.ndarray],
    step: Callable[[Any, Any], Any],
    windows: Sequence[AnyWindow],
    first: int,
) -> list[Array]:
    """The windows lie along the axes from `first`. `step` takes tuples if there are several arrays.

    It must give the same in any order, since the axes may be reduced one after another.
    """

    reducer = _Reducer(identities, step)
    axes = {axis: w for axis, w in enumerate(windows, first) if not w.is_identity}
    # XLA's own reductions are up to twenty times slower than this on a few taps.
    unroll = are_short(windows)
    if not unroll and (whole := [axis for axis, w in axes.items() if _is_whole(w)]):
        arrays = [jnp.expand_dims(x, whole) for x in reducer.along(whole, arrays)]
        axes = {axis: window for axis, window in axes.items() if axis not in whole}
    sliding = {axis: window for axis, window in axes.items() if isinstance(window, Window)}
    if any(map(slides, sliding.values())):
        arrays = reducer.sliding(sliding, arrays)
        axes = {axis: window for axis, window in axes.items() if axis not in sliding}
        unroll = False
    # Even windows are the cheapest, so they go first and leave the others less to read.
    for axis, window in sorted(axes.items(), key=lambda item: not isinstance(item[1], Window)):
        if isinstance(window, Window):
            arrays = reducer.of_taps(axis + 1, [_cut(x, axis, window) for x in arrays], unroll)
        elif _has_few_outputs(window):
            arrays = reducer.one_by_one(axis, window, arrays, unroll)
        else:
            gathered = [_taps(x, axis, window, i) for x, i in zip(arrays, identities, strict=True)]
            arrays = reducer.of_taps(axis + 1, gathered, unroll)
    return list(arrays)


@dataclass(frozen=True)
class _Reducer:
    """The ways of reducing some arrays together."""

    identities: Sequence[np.ndarray]
    step: Callable[[Any, Any], Any]

    def along(self, axes: Sequence[int], arrays: Sequence[Array]) -> list[Array]:
        return self._with(lax.reduce, arrays, dimensions=axes)

    def of_taps(self, axis: int, arrays: Sequence[Array], unroll: bool) -> list[Array]:
        """Several arrays are never unrolled: XLA runs that up to ten times slower."""
        if not unroll or len(arrays) > 1:
            return self.along([axis], arrays)
        return [reduce(self.step, jnp.unstack(arrays[0], axis=axis))]

    def one_by_one(
        self, axis: int, window: AdaptiveWindow, arrays: Sequence[Array], unroll: bool
    ) -> list[Array]:
        outputs = [
            self.of_taps(axis, [lax.slice_in_dim(x, at, at + n, axis=axis) for x in arrays], unroll)
            for at, n in zip(*adaptive_bounds(window), strict=True)
        ]
        return [jnp.stack(parts, axis) for parts in zip(*outputs, strict=True)]

    def sliding(self, windows: dict[int, Window], arrays: Sequence[Array]) -> list[Array]:
        def per_axis(attribute: Callable[[Window], Any], elsewhere: Any) -> list[Any]:
            every_axis = range(arrays[0].ndim)
            return [attribute(windows[a]) if a in windows else elsewhere for a in every_axis]

        results = self._with(
            lax.reduce_window,
            arrays,
            window_dimensions=per_axis(lambda w: w.size, 1),
            window_strides=per_axis(lambda w: w.stride, 1),
            padding=per_axis(padding_of, (0, 0)),
            window_dilation=per_axis(lambda w: w.dilation, 1),
        )
        # A trimmed window may fit the input more often than the one that was asked for.
        return [x[tuple(per_axis(lambda w: slice(w.outputs), slice(None)))] for x in results]

    def _with(self, reduction: Any, arrays: Sequence[Array], **options: Any) -> list[Array]:
        if len(arrays) == 1:
            return [reduction(arrays[0], self.identities[0], self.step, **options)]
        return list(reduction(tuple(arrays), tuple(self.identities), self.step, **options))


def are_short(windows: Sequence[AnyWindow]) -> bool:
    taps = prod(map(_most_taps, windows))
    return not jax.export.is_symbolic_dim(taps) and taps <= _MOST_UNROLLED


def slides(window: AnyWindow) -> bool:
    """Whether it takes `reduce_window`. Other windows come of a reshape, slices or a gather."""
    if not isinstance(window, Window) or window.is_identity or _is_whole(window):
        return False
    tiles = (window.size, window.padding, window.dilation) == (window.stride, 0, 1)
    return not (tiles and window.outputs * window.size == window.inputs)


def padding_of(window: Window) -> tuple[int, int]:
    after = window.inputs_under(window.outputs) - window.padding - window.inputs
    return window.padding, jax.core.max_dim(after, 0)


def adaptive_bounds(window: AdaptiveWindow) -> tuple[Any, Any]:
    """Where each window starts, and its number of taps."""
    n, o = window.inputs, window.outputs
    symbolic = jax.export.is_symbolic_dim(n) or jax.export.is_symbolic_dim(o)
    # The products may not fit int32, so NumPy takes them where it can.
    outputs = jnp.arange(o) if symbolic else np.arange(o)
    rest = outputs * (n % o)
    first = outputs * (n // o) + rest // o
    return first, (rest % o + n + o - 1) // o


def _is_whole(window: AnyWindow) -> bool:
    """`covers_axis`, but for symbolic sizes too."""
    if not isinstance(window, Window):
        return False
    return (window.outputs, window.size, window.padding, window.dilation) == (
        1,
        window.inputs,
        0,
        1,
    )


def _has_few_outputs(window: AdaptiveWindow) -> bool:
    is_static = not any(map(jax.export.is_symbolic_dim, (window.inputs, window.outputs)))
    return is_static and window.outputs <= _MOST_SLICED


def _most_taps(window: AnyWindow) -> Any:
    if isinstance(window, Window):
        return window.size
    return (window.inputs + 2 * window.outputs - 2) // window.outputs


def _cut(x: Array, axis: int, window: Window) -> Array:
    """Replaces an axis with two: the outputs, and the taps of each."""
    return x.reshape(*x.shape[:axis], window.outputs, window.size, *x.shape[axis + 1 :])


def _taps(x: Array, axis: int, window: AdaptiveWindow, identity: np.ndarray) -> Array:
    """As `_cut`, with the shorter windows padded by the identity."""
    first, counts = (jnp.asarray(bound)[:, None] for bound in adaptive_bounds(window))
    taps = jnp.arange(_most_taps(window))[None]
    exists = jnp.expand_dims(taps < counts, [*range(axis), *range(axis + 2, x.ndim + 1)])
    return jnp.where(exists, jnp.take(x, first + taps, axis, mode="clip"), identity)
