"""`python -m benchmarks.gpu`, rehearsed without a GPU."""

import sys
from dataclasses import replace
from functools import partial

import jax
import pytest

import jax_ops
from benchmarks.agreement import DisagreementError
from benchmarks.case import OUR_TRITON, Case, times
from benchmarks.contests.elementwise import relu
from benchmarks.gpu import stages, sweep
from benchmarks.gpu.__main__ import STAGES, main, run_logged
from benchmarks.suites.targets import gpu_targets
from jax_ops.tiling import PROFILES

H100 = PROFILES["h100"]


@pytest.mark.slow
def test_the_whole_command_at_toy_sizes(tmp_path):
    assert main(["--rehearse", "--seconds", "1800", "--output", str(tmp_path)]) == 0
    logs = {name: (tmp_path / f"{name}.txt").read_text() for name in STAGES}
    assert all("ended with status 0" in log for log in logs.values())
    assert " passed, 0 failed." in logs["self-check"]
    for case in gpu_targets(4096).cases:
        assert f"| {case.name} " in logs["targets"]
        assert (f"| {case.name} " in logs["sweep"]) == sweep.takes(case)


def test_the_sweep_takes_a_case_of_each_family():
    taken = {case.name.split()[0] for case in gpu_targets().cases if sweep.takes(case)}
    assert taken == {case.name.split()[0] for case in gpu_targets().cases}


def test_a_variant_that_changes_a_result_is_caught():
    def ours(x, implementation):
        return jax_ops.relu(x, implementation=implementation) + (implementation.profile != H100)

    with pytest.raises(DisagreementError, match="changes the result"):
        sweep.row(Case("relu", lambda: replace(relu((9000,)), ours=ours), times(1)), H100, 1)


@pytest.mark.parametrize(
    ("ending", "succeeds", "verdict"),
    [
        ("", True, "ended with status 0"),
        ("os.kill(os.getpid(), 9)", False, "ended with status -9"),
        ("time.sleep(600)", True, "ran out of time"),
    ],
)
def test_what_a_stage_printed_outlives_it(ending, succeeds, verdict, tmp_path):
    script = f"import os, time; print('a figure', end='', flush=True); {ending}"
    assert run_logged([sys.executable, "-c", script], tmp_path / "log.txt", 3) == succeeds
    assert (tmp_path / "log.txt").read_text().startswith(f"a figure\nlog {verdict}")


@pytest.mark.parametrize("triton_works", [True, False])
def test_triton_is_timed_beside_mosaic_unless_it_fails(triton_works, monkeypatch, capsys):
    def ours(x, implementation):
        assert triton_works or getattr(implementation, "compiler", None) != "triton"
        return jax_ops.relu(x, implementation=implementation)

    case = Case("relu", partial(replace, relu((20,)), ours=ours), times(1))
    monkeypatch.setattr(stages.compilers, "absence", lambda compiler: None)
    monkeypatch.setattr(stages.Stage, "_cases", lambda stage: [case])
    stage = stages.Stage(H100, float("inf"), rehearse=True, filters=[])
    stage.targets()
    table = [line.split("|") for line in capsys.readouterr().out.splitlines() if line[:1] == "|"]
    row = dict(zip(map(str.strip, table[0]), map(str.strip, table[-1]), strict=True))
    assert row["jax-ops ms"] and bool(row[f"{OUR_TRITON} ms"]) == triton_works
    assert stage.failures == ["relu"] * (not triton_works)


def test_cases_that_there_is_no_time_for_are_named(capsys):
    stages.Stage(H100, deadline=0, rehearse=True, filters=["l2_loss"]).sweep()
    assert "No time was left for:\n- l2_loss float32" in capsys.readouterr().out


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="there is a GPU")
def test_without_a_gpu_only_a_rehearsal_runs(tmp_path):
    assert main(["--stages", "targets", "--output", str(tmp_path)]) == 1
    assert "JAX finds no GPU" in (tmp_path / "targets.txt").read_text()
