"""Chooses the implementation of a kernel call. Lowering and `explain` both ask here."""

from dataclasses import dataclass

import jax

from ..common.backend import Name
from ..tiling import Plan, Profile
from . import backends
from .kernel import Kernel, Types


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
    """Which of the back end's compilers takes the kernel, if it has several."""
    partitioned: bool = False
    """Whether the compiler splits the call, and each shard is then planned afresh."""
    replaces: str | None = None
    """The JAX primitive that `accelerate` put this call in place of, if it did."""

    @property
    def runs_kernel(self) -> bool:
        """False for XLA, and for a call with nothing to read, which XLA folds to a constant."""
        return self.backend != "xla" and bool(self.plan and self.plan.tiles)


def choose(
    kernel: Kernel, types: Types, device: Profile | str, obstacle: str | None = None
) -> Choice | None:
    """`device` is a profile, or the reason why the device has none. `obstacle` is the reason, if
    any, why the program can hold no kernel.

    None means that the kernel is decomposed. Its parts then make their own choices and errors.
    """
    choice = _choose(kernel, types, device, obstacle)
    if kernel.is_fused and not choice.runs_kernel:
        return None
    if (named := kernel.dispatch.implementation) and choice.reason:
        raise NotImplementedError(
            f"{kernel.name}: implementation={named!r} can't serve this call: {choice.reason}"
        )
    return choice


def _choose(kernel: Kernel, types: Types, device: Profile | str, obstacle: str | None) -> Choice:
    def on_xla(reason: str | None, plan: Plan | None = None) -> Choice:
        return Choice(kernel.name, "xla", reason, plan)

    named, problem = kernel.dispatch.implementation, kernel.problem(types)
    if named == "xla" or problem is None:
        return on_xla(None)
    if not named and (reason := kernel.why_xla_is_faster(types)):
        return on_xla(reason)
    profile = kernel.dispatch.profile or device
    if isinstance(profile, str):
        return on_xla(profile)
    if named == "native" and profile.backend != "native":
        return on_xla(f"the native kernels run on CPU only, not on {profile.name}")
    if any(jax.export.is_symbolic_dim(size) for type_ in types for size in type_.shape):
        return on_xla("a kernel can't be planned for symbolic shapes")
    if profile.backend is None:
        plan = None if kernel.is_fused else problem.plan(profile, kernel.dispatch.strategy)
        return on_xla(f"JAX has no back end for {profile.name}, so this is only a plan", plan)
    if named == "pallas":
        profile = backends.load(profile.backend).pallas_stand_in or profile
    assert profile.backend

    backend = backends.load(profile.backend)
    if not (entry := backend.kernels.get(kernel.key)):
        return on_xla(f"the {profile.backend} back end has no kernel for {kernel.name}")
    plan = problem.plan(profile, kernel.dispatch.strategy)
    if obstacle and plan.tiles:
        return on_xla(obstacle)
    compiler = None
    interpreted = isinstance(device, Profile) and device.backend != profile.backend
    if backend.compiler and not interpreted:
        compiler, obstacle = backend.compiler(profile, kernel.dispatch.compiler)
        if not compiler:
            return on_xla(obstacle)
    if reason := entry.refusal(plan, [*types, *kernel.signature(types).results]):
        return on_xla(reason)
    return Choice(kernel.name, backend.implementation, None, plan, profile.backend, compiler)
