"""Three rules that hold on every device: linear growth, little scratch, and quick compiles."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax

import jax_ops

from .case import Contest
from .contenders import contenders
from .contests.derived import with_vjp
from .contests.elementwise import threshold_grad
from .contests.pooling import Pool
from .contests.reduction import l2_loss, norm
from .contests.scatter import scatter
from .machine import resident_bytes
from .suites.targets import LAYOUTS, pool_with_vjp
from .timing import median_seconds

Verdict = tuple[list[str], bool]
"""The cells of a row, and whether the rule holds."""

_MOST_GROWTH = 12
_TILES_PER_CORE = 4
_HUGE_PAGE = 2 << 20
_MOST_COMPILE_SECONDS = 1


@dataclass(frozen=True)
class Rule:
    key: str
    title: str
    headings: tuple[str, ...]
    trials: Mapping[str, Callable[[], Verdict]]


def growth(build: Callable[[int], Contest]) -> Verdict:
    field = [contender for scale in (1, 10) for contender in contenders(build(scale))]
    small, large = median_seconds(field, rounds=5)
    cells = [f"{small * 1e3:.1f}", f"{large * 1e3:.1f}", f"{large / small:.1f}"]
    return cells, large <= _MOST_GROWTH * small


def scratch(build: Callable[[], Contest]) -> Verdict:
    contest = build()
    compiled = jax.jit(contest.ours).lower(*contest.operands).compile()
    memory = compiled.memory_analysis()
    assert memory is not None
    plans = [entry.plan for entry in jax_ops.explain(contest.ours, *contest.operands) if entry.plan]
    allowed = sum(p.workspace_bytes + _TILES_PER_CORE * p.cores * p.scratch_bytes for p in plans)
    used = memory.temp_size_in_bytes
    if sys.platform == "linux" and jax.default_backend() == "cpu":
        # XLA doesn't know what a custom call allocates, but the operating system does.
        jax.block_until_ready(contest.operands)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = resident_bytes("VmRSS")
        jax.block_until_ready(compiled(*contest.operands))
        growth = resident_bytes("VmHWM") - before - memory.output_size_in_bytes
        used = max(used, growth - _HUGE_PAGE)
    sizes = (memory.argument_size_in_bytes, used, allowed)
    return [f"{size / 1e6:.2f}" for size in sizes], used <= allowed


def compile_time(build: Callable[[], Contest]) -> Verdict:
    contest = build()
    jax.clear_caches()
    (ours,) = contenders(contest)
    assert ours.compile_seconds is not None
    return [f"{ours.compile_seconds * 1e3:.0f}"], ours.compile_seconds < _MOST_COMPILE_SECONDS


def _scalable() -> Iterator[tuple[str, Callable[[int], Contest]]]:
    """At scale 1 each reads 64 MB or more, which is out of cache."""
    yield "l2_loss", lambda n: l2_loss((n * 2**25,))
    yield "threshold_grad", lambda n: threshold_grad((n * 2**24,))
    yield "norm axis 0", lambda n: norm((n * 8192, 4096), 0)
    for layout in LAYOUTS:
        yield f"pool value and VJP, {layout}", partial(_scaled_pool, layout)
    yield "scatter rows", lambda n: scatter(n * 500_000, 64, n * 200_000)


def _scaled_pool(layout: str, scale: int) -> Contest:
    return pool_with_vjp(Pool(layout, 3, 2, 1, batch=4 * scale))


def _tempting_to_copy() -> Iterator[tuple[str, Callable[[], Contest]]]:
    """Halves invite widening; odd sizes, padding; and layouts, a transpose."""
    half, shape = "bfloat16", (4099, 4001)
    yield "l2_loss bfloat16", partial(l2_loss, shape, half)
    yield "threshold_grad bfloat16, broadcast", partial(threshold_grad, shape, half, shape[1:])
    yield "norm bfloat16 axis 0", partial(norm, shape, 0, half)
    for layout in LAYOUTS:
        pool = Pool(layout, 3, 2, 1, batch=4, space=(31, 63, 61), dtype=half)
        yield f"pool with argmax, bfloat16 {pool}", pool.with_argmax
        yield f"pool backward, bfloat16 {pool}", pool.backward
    yield "scatter bfloat16 rows", partial(scatter, 300_000, 63, 100_003, half)


def _with_gradients() -> Iterator[tuple[str, Callable[[], Contest]]]:
    yield "l2_loss", lambda: with_vjp(l2_loss((2**22,)))
    yield "threshold_grad", lambda: with_vjp(threshold_grad((1024, 4096), grad_shape=(4096,)))
    yield "norm", lambda: with_vjp(norm((16, 256, 32, 32), (0, 2, 3)))
    for layout in LAYOUTS:
        for pool in (Pool(layout, 7, 2, 3), Pool(layout, 32, 32, space=(32, 32, 32))):
            yield f"pool {pool}", partial(pool_with_vjp, pool)
    yield "scatter", lambda: with_vjp(scatter(50_000, 64, 10_000), (0, 2))


RULES = [
    Rule(
        "growth",
        f"Ten times the input takes at most {_MOST_GROWTH} times as long",
        ("ms", "ms at ten times", "growth"),
        {name: partial(growth, build) for name, build in _scalable()},
    ),
    Rule(
        "scratch",
        f"Scratch is the plan's workspace and at most {_TILES_PER_CORE} tiles a core",
        ("operands MB", "scratch MB", "allowed MB"),
        {name: partial(scratch, build) for name, build in _tempting_to_copy()},
    ),
    Rule(
        "compile",
        "An operator and its gradient trace and compile in under a second",
        ("ms",),
        {name: partial(compile_time, build) for name, build in _with_gradients()},
    ),
]
