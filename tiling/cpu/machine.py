"""The cores and caches that the system gives this process."""

import os
from pathlib import Path
from typing import NamedTuple

_CPUS = Path("/sys/devices/system/cpu")
_MOST_SHARED_PER_CORE = 16 << 20
"""A virtual machine is told of a whole socket's cache, most of which its neighbours fill."""


class Machine(NamedTuple):
    """The caches' defaults are for a system that does not report them, as only Linux does."""

    cores: int
    core_cache_bytes: int = 512 << 10
    """One thread's part of the second level."""
    shared_cache_bytes: int = 32 << 20
    """The last level."""


def this_machine() -> Machine:
    affinity = getattr(os, "sched_getaffinity", None)
    cpus = affinity(0) if affinity else range(os.cpu_count() or 1)
    return described_in(_CPUS / f"cpu{min(cpus)}" / "cache", len(cpus))


def described_in(folder: Path, cores: int) -> Machine:
    """`folder` has one CPU's caches, as Linux lays them out."""
    sizes, sharers = {}, {}
    for size in folder.glob("index*/size"):
        level = int(size.with_name("level").read_text())
        sizes[level] = int(size.read_text().strip().removesuffix("K")) << 10
        mask = size.with_name("shared_cpu_map").read_text().replace(",", "")
        sharers[level] = int(mask, 16).bit_count()
    if not sizes.get(2):
        return Machine(cores)
    shared = min(max(sizes.values()), cores * _MOST_SHARED_PER_CORE)
    return Machine(cores, sizes[2] // max(1, sharers[2]), shared)
