"""Reduces the windows along some neighbouring axes, with any combiner."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..tiling.adaptive import AdaptiveWindow, AnyWindow
from ..tiling.window import Window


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

    def reduced(reduction: Any, arrays: Sequence[Array], **options: Any) -> list[Array]:
        if len(arrays) == 1:
            return [reduction(arrays[0], identities[0], step, **options)]
        return list(reduction(tuple(arrays), tuple(identities), step, **options))

    axes = dict(enumerate(windows, first))
    if whole := [axis for axis, w in axes.items() if _is_whole(w) and w.inputs != 1]:
        arrays = [jnp.expand_dims(x, whole) for x in reduced(lax.reduce, arrays, dimensions=whole)]
    if sliding := {a: w for a, w in axes.items() if isinstance(w, Window) and not _is_whole(w)}:

        def per_axis(attribute: Callable[[Window], Any], elsewhere: Any) -> list[Any]:
            every_axis = range(arrays[0].ndim)
            return [attribute(sliding[a]) if a in sliding else elsewhere for a in every_axis]

        arrays = reduced(
            lax.reduce_window,
            arrays,
            window_dimensions=per_axis(lambda w: w.size, 1),
            window_strides=per_axis(lambda w: w.stride, 1),
            padding=per_axis(padding_of, (0, 0)),
            window_dilation=per_axis(lambda w: w.dilation, 1),
        )
        # A trimmed window may fit the input more often than the one that was asked for.
        arrays = [x[tuple(per_axis(lambda w: slice(w.outputs), slice(None)))] for x in arrays]
    for axis, window in axes.items():
        if isinstance(window, AdaptiveWindow):
            taps = [_taps(x, axis, window, i) for x, i in zip(arrays, identities, strict=True)]
            arrays = reduced(lax.reduce, taps, dimensions=[axis + 1])
    return list(arrays)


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


def _taps(x: Array, axis: int, window: AdaptiveWindow, identity: np.ndarray) -> Array:
    """Replaces an axis with two: the outputs, and the taps of each, padded with the identity."""
    first, counts = (jnp.asarray(bound)[:, None] for bound in adaptive_bounds(window))
    taps = jnp.arange((window.inputs + 2 * window.outputs - 2) // window.outputs)[None]
    exists = jnp.expand_dims(taps < counts, [*range(axis), *range(axis + 2, x.ndim + 1)])
    return jnp.where(exists, jnp.take(x, first + taps, axis, mode="clip"), identity)
