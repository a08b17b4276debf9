"""Finds the profile of the device that a program is being compiled for."""

import re

import jax

from ..tiling import PROFILES, Profile

_BEFORE_AMPERE = re.compile(r"Tesla|GTX|TITAN|Quadro|RTX 20\d\d\b|\b([KMPV]\d+|T4G?|MX\d+)\b")


def profile_for(platform: str) -> Profile | str:
    """The profile, or else the reason why the device has no kernels."""
    if platform == "cpu":
        return PROFILES["cpu"]
    if platform not in ("cuda", "tpu"):
        return f"there are no kernels for the {platform} platform"
    kind, capability = _describe_device("gpu" if platform == "cuda" else platform)
    if platform == "tpu":
        return PROFILES["tpu-v6e" if re.search(r"v6|7x", kind) else "tpu-v5e"]
    if float(capability) < 8 if capability else _BEFORE_AMPERE.search(kind):
        return f"the GPU kernels need compute capability 8.0, which a {kind} lacks"
    return PROFILES["h100"]


def default_device() -> jax.Device:
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def default_platform() -> str:
    """As lowering names it: "cuda" or "rocm", where the device says "gpu"."""
    device = default_device()
    if device.platform != "gpu":
        return device.platform
    return "cuda" if "cuda" in device.client.platform_version else "rocm"


def _describe_device(platform: str) -> tuple[str, str | None]:
    # Lowering is told no device, so ask the mesh, and then the default device.
    device = default_device()
    meshed = jax.sharding.get_abstract_mesh().abstract_device
    if meshed is not None and meshed.device_kind != device.device_kind:
        return meshed.device_kind, None
    if device.platform == platform:
        return device.device_kind, getattr(device, "compute_capability", None)
    return "", None
