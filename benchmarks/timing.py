"""The clock. Contenders take turns, so that a noisy moment falls on them all."""

from collections.abc import Sequence
from statistics import median
from time import perf_counter, sleep

import jax

from .case import TORCH
from .contenders import Contender

ROUNDS = 15

_TURN_SECONDS = 0.02
_FEWEST_ROUNDS = 3
_HOPELESS = 2.5
"""A peer this many times slower than the second fastest leaves after the fewest rounds."""

_OPENMP_SPIN_SECONDS, _XLA_SPIN_SECONDS = 0.025, 0.002
"""Idle workers spin for less than this before they sleep. The next turn waits for that."""

_GPU_QUEUE = 10
"""Short calls are queued this many at a time on a GPU, which hides the wait for the device."""


def median_seconds(field: Sequence[Contender], rounds: int = ROUNDS) -> list[float]:
    """The median time of each one's call, with the allocation and release of its result."""
    samples: list[list[float]] = [[] for _ in field]
    running = list(range(len(field)))
    for round_ in range(rounds):
        first = round_ % len(running)
        for index in running[first:] + running[:first]:
            samples[index] += _turn(field[index])
        if round_ + 1 == _FEWEST_ROUNDS:
            medians = list(map(median, samples))
            limit = _HOPELESS * max(sorted(medians)[:2])
            running = [index for index in running if not index or medians[index] <= limit]
    return list(map(median, samples))


def let_workers_sleep(contender: Contender) -> None:
    sleep(_OPENMP_SPIN_SECONDS if contender.name == TORCH else _XLA_SPIN_SECONDS)


def _turn(contender: Contender) -> list[float]:
    queued = 1
    samples: list[float] = []
    end = perf_counter() + _TURN_SECONDS
    while (began := perf_counter()) < end or not samples:
        for _ in range(queued - 1):
            contender.start()
        contender.wait(contender.start())
        samples.append((perf_counter() - began) / queued)
        queued = 1 if jax.default_backend() == "cpu" else _GPU_QUEUE
    let_workers_sleep(contender)
    # The first call wakes the workers and refills the caches, which matters only to a short one.
    return samples[1:] or samples
