"""The shape rules of pooling in one, two and three dimensions."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..tiling.window import UNIT, Window
from .arguments import FLOATS, Check, surely_less

Sizes = int | Sequence[int]

FORMATS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


class Pooling(NamedTuple):
    """A pool's attributes, with one entry for each spatial axis."""

    check: Check
    channels_last: bool
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...] | str
    dilation: tuple[int, ...]
    ceil_mode: bool

    @property
    def rank(self) -> int:
        return len(self.kernel_size)

    def space(self, array: Array) -> slice:
        """Returns the slice of the array's shape that holds the spatial axes."""
        end = array.ndim - self.channels_last
        return slice(end - self.rank, end)

    def volume(self, array: Array) -> int:
        return prod(array.shape[self.space(array)])

    def with_space(self, array: Array, sizes: Sequence[int]) -> tuple[int, ...]:
        shape = list(array.shape)
        shape[self.space(array)] = sizes
        return tuple(shape)

    def to_3d(self, array: Array) -> Array:
        first = self.space(array).start
        return jnp.expand_dims(array, range(first, first + 3 - self.rank))

    def from_3d(self, array: Array) -> Array:
        first = array.ndim - self.channels_last - 3
        return jnp.squeeze(array, range(first, first + 3 - self.rank))

    def check_input(self, argument: str, array: Array) -> None:
        self.check.has_dtype(argument, array, FLOATS)
        layout = FORMATS[self.rank][self.channels_last]
        if array.ndim not in (self.rank + 1, self.rank + 2):
            wanted = f"of rank {self.rank + 2} ({layout}) or {self.rank + 1} ({layout[1:]})"
            raise ValueError(self.check.error(argument, wanted, f"shape {array.shape}"))
        if 0 in array.shape[self.space(array)]:
            wanted = f"non-empty along each spatial axis of {layout}"
            raise ValueError(self.check.error(argument, wanted, f"shape {array.shape}"))

    def windows(self, x: Array) -> tuple[Window, ...]:
        """Checks `x`, and returns the window along each axis of the equivalent 3-D pool."""
        self.check_input("x", x)
        windows = [self._window(axis, n) for axis, n in enumerate(x.shape[self.space(x)])]
        return (UNIT,) * (3 - self.rank) + tuple(windows)

    def _window(self, axis: int, inputs: int) -> Window:
        size, stride, dilation = self.kernel_size[axis], self.stride[axis], self.dilation[axis]
        span = (size - 1) * dilation + 1
        if isinstance(self.padding, str):
            outputs = (inputs + stride - 1) // stride
            padding = jax.core.max_dim((outputs - 1) * stride + span - inputs, 0) // 2
        else:
            padding = self.padding[axis]
            outputs = (inputs + 2 * padding - span + (stride - 1) * self.ceil_mode) // stride + 1
            if self.ceil_mode:  # The last window must start before the input ends.
                outputs = jax.core.min_dim(outputs, (inputs + padding + stride - 1) // stride)
        if surely_less(outputs, 1):
            raise ValueError(
                f"{self.check.operator}: kernel_size {size} with dilation {dilation} spans {span},"
                f" but spatial axis {axis} of x has length {inputs} and padding {padding}:"
                f" the output size must be at least 1, got {outputs}"
            )
        window = Window(inputs, outputs, size, stride, padding, dilation)
        return window if jax.export.is_symbolic_dim(inputs) else window.trimmed()


def parse_pooling(
    operator: str,
    rank: int,
    data_format: str,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes | str,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Pooling:
    check = Check(operator)

    def per_axis(argument: str, given: Sizes, least: int, if_empty: Sizes = ()) -> tuple[int, ...]:
        sizes = check.integers(argument, given) or check.integers(argument, if_empty)
        if len(sizes) not in (1, rank):
            raise ValueError(check.error(argument, f"an integer, or of length 1 or {rank}", given))
        if min(sizes) < least:
            raise ValueError(check.error(argument, f"at least {least}", given))
        return sizes * (rank // len(sizes))

    if not isinstance(data_format, str) or data_format not in FORMATS[rank]:
        wanted = " or ".join(map(repr, FORMATS[rank]))
        raise ValueError(check.error("data_format", wanted, repr(data_format)))
    ceil_mode = check.flag("ceil_mode", ceil_mode)
    sizes = per_axis("kernel_size", kernel_size, 1)
    pads: tuple[int, ...] | str
    if isinstance(padding, str):
        if padding not in ("VALID", "SAME"):
            raise ValueError(check.error("padding", "integers, 'VALID' or 'SAME'", repr(padding)))
        if ceil_mode:
            raise ValueError(check.error("padding", "integers when ceil_mode is on", repr(padding)))
        pads = padding if padding == "SAME" else (0,) * rank
    else:
        pads = per_axis("padding", padding, 0)
        if any(2 * pad > size for pad, size in zip(pads, sizes, strict=True)):
            raise ValueError(
                check.error("padding", f"at most half of kernel_size {sizes}", padding)
            )
    return Pooling(
        check,
        channels_last=data_format.endswith("C"),
        kernel_size=sizes,
        stride=sizes if stride is None else per_axis("stride", stride, 1, if_empty=sizes),
        padding=pads,
        dilation=per_axis("dilation", dilation, 1),
        ceil_mode=ceil_mode,
    )
