"""A JAX that has no Triton back end. Where this one has it, a child process hides it."""

import subprocess
import sys
from pathlib import Path

import pytest

_SCRIPT = """
import sys
sys.modules["jax.experimental.pallas.triton"] = None
import jax, jax_ops, numpy
jax.config.update("jax_platforms", "cpu")
x = numpy.float32([-1, 2])
(choice,) = jax_ops.explain(jax_ops.relu, x, device="h100")
print(choice.implementation, choice.plan.device, choice.reason)
by_name = lambda x: jax_ops.relu(x, implementation="pallas")
print(jax_ops.explain(by_name, x)[0].plan.device, by_name(x))
"""


@pytest.mark.quick
def test_a_gpu_gets_xla_and_a_cpu_interprets_the_tpus_kernels():
    root = Path(__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", _SCRIPT], cwd=root, text=True)
    on_gpu, on_cpu = output.splitlines()
    assert on_gpu.startswith("xla h100 JAX ") and "has no Triton back end" in on_gpu
    assert on_cpu == "tpu-v5e [0. 2.]"
