"""NVIDIA GPUs. The H100's profile serves them all."""

from ..profile import Profile

H100 = Profile(
    name="h100",
    backend="gpu",
    strategies=frozenset(
        {"flat", "broadcast", "direct", "grouped", "separate", "gather", "elements", "indices"}
    ),
    cores=132,
    bytes_per_core=16 << 10,
    tiles_per_core=8,
    scratch_bytes=16 << 10,  # Registers: 32 for each of a program's 128 threads.
    alignment=16,
    burst_bytes=512,
    power_of_two=True,
    chain=32,  # Longer chains take fewer passes, but leave small scatters too few threads.
    threads=128,
    compute_capability="9.0",
)
