"""TPUs, which compute on tiles that are staged in VMEM."""

from dataclasses import replace

from ..profile import Profile

TPU_V5E = Profile(
    name="tpu-v5e",
    backend="tpu",
    strategies=frozenset(
        {"flat", "broadcast", "direct", "separate", "planes", "aligned", "halo"}
        | {"elements", "indices"}
    ),
    cores=1,
    bytes_per_core=1 << 20,
    scratch_bytes=4 << 20,
    staged=True,
    alignment=1,
    vector_bytes=4096,
    burst_bytes=4096,
    block=(8, 128),
    channels_on_lanes=True,
)

TPU_V6E = replace(TPU_V5E, name="tpu-v6e", scratch_bytes=8 << 20)
