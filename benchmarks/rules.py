"""Three rules that hold on every device: linear growth, little scratch, and quick compiles."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import jax

import jax_ops

from .case import JAX, Contest
from .contenders import contenders
from .machine import resident_bytes
from .timing import median_seconds

Verdict = tuple[list[str], bool]
"""The cells of a row, and whether the rule holds."""

MOST_GROWTH = 12
TILES_PER_CORE = 4
_HUGE_PAGE = 2 << 20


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
    return cells, large <= MOST_GROWTH * small


def scratch(build: Callable[[], Contest]) -> Verdict:
    contest = build()
    compiled = jax.jit(contest.ours).lower(*contest.operands).compile()
    memory = compiled.memory_analysis()
    assert memory is not None
    plans = [entry.plan for entry in jax_ops.explain(contest.ours, *contest.operands) if entry.plan]
    allowed = sum(p.workspace_bytes + TILES_PER_CORE * p.cores * p.scratch_bytes for p in plans)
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


def compile_time(build: Callable[[], Contest], limit: float, x64: bool = False) -> Verdict:
    with jax.enable_x64(x64):
        contest = build()
        jax.clear_caches()
        ours, *peer = contenders(replace(contest, jax=contest.jax[:1]), peers=[JAX])
    seconds = [contender.compile_seconds or 0 for contender in (ours, *peer)]
    cells = [f"{s * 1e3:.0f}" for s in seconds] + [""] * (not peer)
    return [*cells, f"{limit * 1e3:.0f}"], seconds[0] < limit
