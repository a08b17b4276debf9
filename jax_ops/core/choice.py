"""Chooses the implementation of a kernel call. Lowering and `explain` both ask here."""

from dataclasses import dataclass

import jax

from ..tiling import PROFILES, Plan, Profile
from . import backends
from .dispatch import Name
from .kernel import Kernel, Shortcut, Types


@dataclass(frozen=True)
class Choice:
    """What runs for one kernel call."""

    operator: str
    implementation: Name
    reason: str | None
    """Why it falls back to XLA, if it does."""
    plan: Plan | None
    """None where XLA does the tiling."""
    backend: str = "xla"
    compiler: str | None = None
    """On a GPU, "mosaic" or "triton"."""


def choose(
    kernel: Kernel, types: Types, device: Profile | str, partitioned: bool = False
) -> Choice:
    """`device` is a profile, or the reason why the device has none."""
    choice = _choose(kernel, types, device, partitioned)
    if (named := kernel.dispatch.implementation) and choice.reason:
        raise NotImplementedError(
            f"{kernel.name}: implementation={named!r} can't serve this call: {choice.reason}"
        )
    return choice


def choose_shortcut(
    kernel: Shortcut, types: Types, device: Profile | str, partitioned: bool = False
) -> Choice | None:
    """None for the long way, whose kernels make their own choices and raise their own errors."""
    profile = kernel.dispatch.profile or device
    if (
        isinstance(profile, str)
        or not profile.shortcuts
        or kernel.dispatch.implementation == "pallas"
    ):
        return None
    choice = _choose(kernel, types, device, partitioned)
    return choice if choice.backend != "xla" and choice.plan and choice.plan.tiles else None


def _choose(kernel: Kernel, types: Types, device: Profile | str, partitioned: bool) -> Choice:
    named = kernel.dispatch.implementation
    problem = kernel.problem(types)
    if named == "xla" or problem is None:
        return Choice(kernel.name, "xla", None, None)

    def fall_back(reason: str, plan: Plan | None = None) -> Choice:
        return Choice(kernel.name, "xla", reason, plan)

    profile = kernel.dispatch.profile or device
    if isinstance(profile, str):
        return fall_back(profile)
    if named == "pallas" and profile.backend == "native":
        profile = PROFILES["h100"]
    if named == "native" and profile.backend != "native":
        return fall_back(f"the native kernels run on CPU only, not on {profile.name}")
    if any(jax.export.is_symbolic_dim(size) for type_ in types for size in type_.shape):
        return fall_back("a kernel can't be planned for symbolic shapes")

    plan = problem.plan(profile, kernel.dispatch.strategy)
    if partitioned and plan.tiles:
        return fall_back(
            "the compiler shards the program over several devices (Auto axes);"
            " use Explicit axes or jax.shard_map to run a kernel on each shard"
        )
    if profile.backend is None:
        return fall_back(f"JAX has no back end for {profile.name}, so this is only a plan", plan)
    compiler = None
    if profile.backend == "gpu" and (isinstance(device, str) or device.backend == "gpu"):
        compilers = backends.load("gpu").compilers
        compiler, reason = compilers.choose(profile.compute_capability, kernel.dispatch.compiler)
        if not compiler:
            return fall_back(reason)
    arrays = [*types, *kernel.signature(types).results]
    if reason := backends.load(profile.backend).refusal(plan, arrays):
        return fall_back(reason)
    implementation: Name = "native" if profile.backend == "native" else "pallas"
    return Choice(kernel.name, implementation, None, plan, profile.backend, compiler)
