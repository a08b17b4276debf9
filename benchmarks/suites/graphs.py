"""Segments, and message passing over a million edges between 100,000 nodes of 64 features."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from ..case import TORCH, Case, Contest, Section, Target, times, times_jax
from ..contests import messages, segments
from ..contests.derived import with_vjp
from ..contests.scatter import Updates

EDGES = Updates(1_000_000, 64, 100_000)
_ROWS = Updates(500_000, 64, 100_000)


def _step(
    name: str, build: Callable[[], Contest], target: Target, wrt: tuple[int, ...] = (0,)
) -> Case:
    return Case(f"{name}, value and VJP", lambda: with_vjp(build(), wrt), target)


def _messages(graph: str, edges: Updates) -> Iterator[Case]:
    sums = partial(messages.passing, segments.total, edges)
    maxima = partial(messages.passing, partial(segments.extreme, combiner="max", fill=0), edges)
    name = f"segment_sum of messages, {graph}"
    yield Case(name, partial(sums, weighted=False), times(8))
    yield Case(f"{name}, against CSR", partial(messages.against_csr, edges), Target({TORCH: 1}))
    yield _step(name, partial(sums, weighted=False), times(7))
    yield _step(f"{name}, weighted", partial(sums, weighted=True), times(6), (0, messages.WEIGHTS))
    name = f"segment_max of messages, {graph}"
    yield Case(name, partial(maxima, weighted=False), times(7))
    yield _step(name, partial(maxima, weighted=False), times(5))


def _segments() -> Iterator[Case]:
    for updates, target in (
        (_ROWS, 1.5),
        (replace(_ROWS, dtype="bfloat16"), 1.5),
        (Updates(2**22, 1, 2**20), 1),
    ):
        yield Case(f"segment_sum {updates}", partial(segments.total, updates), times(target))
    yield _step(f"segment_sum {_ROWS}", partial(segments.total, _ROWS), times(2.5))
    softmax = partial(segments.softmax, replace(EDGES, width=8))
    yield Case("segment_softmax of 8 heads", softmax, times_jax(1.5))
    yield _step("segment_softmax of 8 heads", softmax, times_jax(2))
    depths = partial(segments.position, Updates(2_000_000, 1, 512**2), "min")
    yield Case("segment_argmin of 2 million depths into 512 × 512", depths, times_jax(2))


GRAPHS = Section(
    "graphs",
    "Segments and message passing",
    [
        *_messages("random graph", EDGES),
        *_messages("power law", replace(EDGES, pattern="skewed")),
        *_segments(),
    ],
)
