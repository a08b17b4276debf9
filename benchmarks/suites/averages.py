"""Average and adaptive pooling: their targets, and the global pools and thin rows of every pool."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..case import Case, Contest, Section, Target, times
from ..contests.averages import AvgPool
from ..contests.derived import with_vjp
from ..data import Shape
from .targets import LAYOUTS, pool_with_vjp

_PAR = times(1)


def _both(name: str, build: Callable[[], Contest], value: Target, step: Target) -> Iterator[Case]:
    yield Case(name, build, value)
    yield Case(f"{name}, value and VJP", lambda: with_vjp(build()), step)


def _pool(layout: str, shape: Shape, *window: int | Shape) -> AvgPool:
    """With no window, a global pool."""
    channels, space = (shape[-1], shape[1:-1]) if layout[-1] == "C" else (shape[1], shape[2:])
    attributes: dict[str, Any] = {"size": space, "stride": space}
    attributes |= zip(("size", "stride", "padding", "dilation"), window, strict=False)
    return AvgPool(layout, **attributes, batch=shape[0], channels=channels, space=space)


def _targets() -> Iterator[Case]:
    for layout in LAYOUTS:
        for pool in (AvgPool(layout, 2, 2), AvgPool(layout, 3, 2, 1)):
            value = _PAR if (layout, pool.size) == ("NDHWC", 2) else times(2.5)
            yield from _both(f"avg_pool3d {pool}", pool.means, value, times(3))
    images = _pool("NHWC", (32, 56, 56, 128), 3, 1, 1)
    yield from _both(f"avg_pool2d {images.in_full()}", images.means, _PAR, times(2))
    maps = _pool("NCHW", (32, 128, 60, 60))
    for kind, target in (("avg", times(2.5)), ("max", _PAR)):
        name = f"adaptive_{kind}_pool2d (32, 128, 60, 60) to 7"
        yield from _both(name, partial(maps.adaptive, kind, (7, 7)), target, target)


def _extremes() -> Iterator[Case]:
    for pool in (
        _pool("NCHW", (64, 2048, 7, 7)),
        _pool("NCHW", (512, 512, 2, 2)),
        _pool("NCW", (256, 512, 20)),
        _pool("NHWC", (8, 224, 224, 8)),
        _pool("NHWC", (64, 7, 7, 2048)),
        _pool("NWC", (64, 8192, 8)),
        _pool("NCHW", (64, 128, 256, 1), (2, 1), (2, 1)),
        _pool("NCHW", (8, 64, 1024, 20), (1, 20), (1, 20)),
        _pool("NCHW", (256, 512, 4, 4), 2, 2),
        _pool("NCW", (1, 1, 2**22), 16, 16),
        _pool("NCW", (1, 1, 2**22), 2, 100),
    ):
        yield from _both(f"max {pool.in_full()}", pool.forward, _PAR, _PAR)
        yield from _both(f"avg {pool.in_full()}", pool.means, _PAR, _PAR)
    for pool in (
        _pool("NHWC", (1, 128, 128, 256), 3, 1, 0, 24),
        _pool("NWC", (1, 40_000, 64), 2, 1, 0, 10_000),
    ):
        yield Case(f"max {pool.in_full()}, value and VJP", partial(pool_with_vjp, pool), _PAR)


AVERAGES = Section("averages", "Average and adaptive pooling", [*_targets()])
EXTREMES = Section("extremes", "Global pools, thin rows and wide dilations", [*_extremes()])
