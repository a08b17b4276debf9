"""A CPU's plans follow the caches that its system reports."""

import pytest

from jax_ops.tiling.cpu import profile_of
from jax_ops.tiling.cpu.machine import Machine, described_in
from jax_ops.tiling.problems.elementwise import ElementwiseProblem

from .test_scaling import scatter

KIB, MIB = 1 << 10, 1 << 20


@pytest.mark.parametrize(
    ("cores", "caches", "expected"),
    [
        (16, [(1, 32, "0101"), (2, 1024, "0101"), (3, 32768, "ffff")], (512 * KIB, 32 * MIB)),
        (2, [(1, 48, "1"), (2, 2048, "1"), (3, 307200, "3")], (2 * MIB, 32 * MIB)),
        (64, [(2, 2048, "00000001,00000001"), (3, 61440, "ffffffff,ffffffff")], (MIB, 60 * MIB)),
        (4, [(1, 32, "1"), (2, 1024, "f")], (256 * KIB, MIB)),
        (4, [(1, 32, "1"), (2, 0, "0")], (512 * KIB, 32 * MIB)),
        (4, [], (512 * KIB, 32 * MIB)),
    ],
    ids=["two threads a core", "a slice of a socket", "long masks", "two levels", "zero", "none"],
)
def test_the_sizes_are_read_as_linux_writes_them(cores, caches, expected, tmp_path):
    for index, (level, kib, mask) in enumerate(caches):
        (folder := tmp_path / f"index{index}").mkdir()
        for name, value in {"level": level, "size": f"{kib}K", "shared_cpu_map": mask}.items():
            (folder / name).write_text(f"{value}\n")
    assert described_in(tmp_path, cores) == (cores, *expected)


@pytest.mark.parametrize("core_cache", [256 * KIB, 2 * MIB])
def test_a_tile_fills_much_of_its_half_of_the_cores_cache(core_cache):
    plan = ElementwiseProblem(((2**26,),), 4).plan(profile_of(Machine(2, core_cache)))
    assert core_cache / 4 < plan.scratch_bytes <= core_cache / 2


@pytest.mark.parametrize(("shared_cache", "outgrown"), [(16 * MIB, True), (96 * MIB, False)])
def test_24_mib_are_streamed_or_binned_only_if_they_outgrow_the_cache(shared_cache, outgrown):
    profile = profile_of(Machine(2, MIB, shared_cache))
    assert ElementwiseProblem(((3 * MIB,),), 4).plan(profile).past_cache == outgrown
    assert scatter(500_000, 64, 24 * MIB // 256).plan(profile).owners == (24 if outgrown else 2)
