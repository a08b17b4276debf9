"""Finding the library, capping its instruction set, and doing without it."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import jax_ops
from jax_ops.native import library
from tests.support import only

_ROOT = Path(__file__).parents[2]


def _python(program, **environment):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"} | environment
    command = [sys.executable, "-c", program]
    return subprocess.run(command, cwd=_ROOT, env=environment, capture_output=True, text=True)


@only("native")
def test_target_names_hold_the_version(backend):
    program = jax.jit(jax_ops.relu).lower(np.ones(3, "f4")).as_text()
    assert f"@jax_ops.{jax_ops.__version__}." in program


@only("native")
def test_the_cap_picks_the_library_that_runs(backend):
    program = "import jax_ops; print(jax_ops.relu(-1.0), jax_ops.native.library.instruction_set())"
    assert _python(program, JAX_OPS_MAX_ISA="baseline").stdout == "0.0 baseline\n"


def test_an_unknown_cap_is_an_error_that_lists_the_known():
    error = _python("import jax_ops; jax_ops.relu(1.0)", JAX_OPS_MAX_ISA="sse9").stderr
    assert "JAX_OPS_MAX_ISA must be one of baseline, avx2, avx512, got 'sse9'" in error


def test_with_no_library_the_default_warns_once_and_the_name_raises():
    run = _python("""
import importlib.metadata, warnings
importlib.metadata.distributions = lambda **_: []
warnings.simplefilter("always", RuntimeWarning)
import jax_ops
print(jax_ops.relu(2.0), jax_ops.l2_loss(4.0))
jax_ops.relu(2.0, implementation="native")
""")
    assert run.stdout == "2.0 [8.]\n"
    assert run.stderr.count("RuntimeWarning: jax-ops runs on plain XLA") == 1
    assert "NotImplementedError: threshold: implementation='native' can't" in run.stderr
    assert library.MISSING in run.stderr.splitlines()[0]
