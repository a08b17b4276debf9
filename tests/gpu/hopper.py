"""Lowers and compiles for an H100 that need not be there.

Lowering takes only JAX. Compiling takes JAX's CUDA plugin and NVIDIA's compiler, but no driver.
"""

import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jax
from jax.experimental import topologies
from jax.sharding import AbstractDevice, AbstractMesh

from tests.support import require

MULTIPROCESSORS = 132
TRITON_CALL = "__gpu$xla.gpu.triton"

_NAME = "NVIDIA H100 80GB HBM3"
_LIMITS = {
    "core_count": MULTIPROCESSORS,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 64 << 10,
    "registers_per_core_limit": 64 << 10,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "l2_cache_size": 50 << 20,
    "device_memory_size": 79 << 30,
    "memory_bandwidth": 3350 * 10**9,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}


def _targeting_h100():
    device = AbstractDevice(_NAME, None, "gpu")
    return jax.sharding.use_abstract_mesh(AbstractMesh((), (), abstract_device=device))


def lower(function, *types):
    """The StableHLO text, which holds each kernel as Triton's IR."""
    with _targeting_h100():
        return jax.jit(function).trace(*types).lower(lowering_platforms=("cuda",)).as_text()


@dataclass(frozen=True)
class Kernel:
    """One of ours, as the compilers left it."""

    name: str
    ptx: str
    report: str
    """From ptxas."""

    def count(self, resource):
        return int(re.search(rf"(\d+) {resource}", self.report)[1])

    def access_bits(self, instruction):
        """The widths of its global loads ("ld") or stores ("st")."""
        pattern = rf"\b{instruction}\.global[.\w:]*?(?:\.v(\d))?\.[bfsu](\d+)\s"
        return {int(lanes or 1) * int(bits) for lanes, bits in re.findall(pattern, self.ptx)}


@dataclass(frozen=True)
class Program:
    executable: jax.stages.Compiled
    kernels: list[Kernel]


@cache
def _absent_device():
    require("jax_plugins.xla_cuda13")
    limits = " ".join(f"{name}: {value}" for name, value in _LIMITS.items())
    description = (
        f'platform_name: "CUDA" device_description_str: "{_NAME}" gpu_device_info {{ {limits} }}'
        " runtime_version { major: 13 } dnn_version_info { major: 9 minor: 12 }"
    )
    topology = topologies.get_topology_desc(
        "h100", "cuda", target_config=description, topology="1x1x1"
    )
    return topology.devices[0]


def compile_(function, types, folder, donate=()):
    placed = jax.sharding.make_single_device_sharding(_absent_device())
    types = [jax.ShapeDtypeStruct(t.shape, t.dtype, sharding=placed) for t in types]
    with _targeting_h100():
        lowered = jax.jit(function, donate_argnums=donate).lower(*types)
    executable = lowered.compile(
        {"xla_dump_to": str(folder), "xla_dump_emitter_re": "ptx", "xla_gpu_autotune_level": 0}
    )
    return Program(executable, [k for path in sorted(folder.glob("*.ptx")) for k in _ours(path)])


def _ours(path):
    entries = re.split(r"\.entry ", path.read_text())[1:]
    entries = {re.match(r"\w+", ptx)[0]: ptx for ptx in entries if ptx.startswith("jax_ops")}
    if not entries:
        return []
    ptxas = Path(require("nvidia.cu13").__path__[0], "bin", "ptxas")
    command = [ptxas, "--verbose", "--gpu-name=sm_90a", path, "-o", path.with_suffix(".cubin")]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    reports = dict(re.findall(r"(?s)entry function '(\w+)'(.*?Used [^\n]*)", log))
    return [
        Kernel(re.fullmatch(r"jax_ops_(\D+?)[_\d]*", entry)[1], ptx, reports[entry])
        for entry, ptx in entries.items()
    ]
