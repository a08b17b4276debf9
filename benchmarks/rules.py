"""Three rules that hold on every device: linear growth, little scratch, and quick compiles."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter

import jax
from jax import Array

import jax_ops

from .case import JAX, Contest
from .contenders import contenders
from .machine import resident_bytes
from .timing import median_seconds

Verdict = tuple[list[str], bool]
"""The cells of a row, and whether the rule holds."""

MOST_GROWTH = 12
TILES_PER_CORE = 4
_MOST_COMPILE_RATIO = 1.5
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


def deep_compile_time(layer: Callable[..., Array], shape: tuple[int, ...]) -> Verdict:
    """Of a training step of 50 layers, each `layer(x, weights, senders, receivers)`."""

    def loss(weights: list[Array], x: Array, *edges: Array) -> Array:
        for matrix in weights:
            x = layer(x, matrix, *edges)
        return x.sum()

    def seconds(function: Callable[..., Array]) -> float:
        jax.clear_caches()
        began = perf_counter()
        jax.jit(jax.value_and_grad(function)).lower([weights] * 50, x, edges, edges).compile()
        return perf_counter() - began

    weights, x = (jax.ShapeDtypeStruct(s, "float32") for s in ((shape[-1],) * 2, shape))
    edges = jax.ShapeDtypeStruct((10 * shape[0],), "int32")
    turns = [(seconds(jax_ops.accelerate(loss)), seconds(loss)) for _ in range(3)]
    ours, plain = map(min, zip(*turns, strict=True))
    allowed = _MOST_COMPILE_RATIO * plain
    return [f"{s * 1e3:.0f}" for s in (ours, plain, allowed)], ours <= allowed


def compile_time(build: Callable[[], Contest], limit: float, x64: bool = False) -> Verdict:
    with jax.enable_x64(x64):
        contest = build()
        jax.clear_caches()
        ours, *peer = contenders(replace(contest, jax=contest.jax[:1]), peers=[JAX])
    seconds = [contender.compile_seconds or 0 for contender in (ours, *peer)]
    cells = [f"{s * 1e3:.0f}" for s in seconds] + [""] * (not peer)
    return [*cells, f"{limit * 1e3:.0f}"], seconds[0] < limit
