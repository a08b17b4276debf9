"""What takes more than one process: distributed training, the persistent cache, and archives."""

import os
import re
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import jax_ops
from examples import data_parallel
from tests.support import require, require_native

from .harness import exported

ROOT = Path(__file__).parents[2]

# Gloo would otherwise listen on whatever address the machine's name has.
ON_LOOPBACK = """
from functools import partial
from jaxlib import _jax
from examples import data_parallel

_jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
data_parallel.main()
"""

COUNT_CACHE_HITS = """
import sys
import jax
from tests.records import FAMILIES, RECORDS
from tests.transformations.harness import with_gradient

jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event, **_: print(event))

def everything(operands):
    return [
        with_gradient(RECORDS[name].function(implementation))(*operands[name])
        for name in FAMILIES
        for implementation in sys.argv[2:]
    ]

jax.jit(everything).lower({name: RECORDS[name].arrays() for name in FAMILIES}).compile()
"""

THRESHOLD_ON_AUTO_AXES = """
import sys
import jax
import numpy as np
import jax_ops

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_remove_custom_partitioning_ptr_from_cache_key", True)
mesh = jax.sharding.Mesh(jax.devices(), "x")
x = jax.device_put(np.float32([1, 2, 3, 4]), jax.NamedSharding(mesh, jax.P("x")))
jax.monitoring.register_event_listener(lambda event, **_: print(event))
for limit in map(float, sys.argv[2:]):
    print(np.asarray(jax.jit(lambda x: jax_ops.threshold(x, limit, implementation="native"))(x)))
"""

RUN_ARCHIVES = """
import sys
from pathlib import Path
import jax
import numpy as np

def run(name):
    archive = jax.export.deserialize(bytearray(Path(sys.argv[1], name).read_bytes()))
    print(name, "jax_ops" in sys.modules, archive.call(np.float32([3, 4])))

run("xla")
import jax_ops
run("native")
"""


def start(code, *arguments):
    """On one CPU device, and with no proxy between it and the loopback."""
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=ROOT, env=environment, **pipes)


def outputs(*processes):
    try:
        printed = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), "\n".join(printed)
    return printed


@pytest.mark.parametrize("axis", ["Auto", pytest.param("Explicit", marks=pytest.mark.slow)])
def test_two_processes_train_as_one_does(axis):
    with socket.create_server(("127.0.0.1", 0)) as vacant:
        address = f"127.0.0.1:{vacant.getsockname()[1]}"
    options = ("--axis", axis, "--coordinator", address, "--processes", 2, "--process")
    printed = outputs(*[start(ON_LOOPBACK, *options, process) for process in range(2)])

    with jax.default_matmul_precision("highest"):
        alone = data_parallel.train()[::10]
    assert alone[0] > 1 and alone[-1] < 0.1
    for text in printed:
        assert "1 of 2 devices" in text
        np.testing.assert_allclose(np.float64(re.findall(r"loss (\S+)", text)), alone, rtol=1e-3)


@pytest.mark.parametrize(
    "implementation",
    ["native", *(pytest.param(name, marks=pytest.mark.slow) for name in ("xla", "pallas"))],
)
def test_second_run_hits_the_persistent_cache(implementation, tmp_path):
    if implementation == "native":
        require_native()
    first, second = (outputs(start(COUNT_CACHE_HITS, tmp_path, implementation))[0] for _ in "12")
    assert "cache_misses" in first and "cache_hits" not in first
    assert "cache_hits" in second and "cache_misses" not in second


@pytest.mark.slow
def test_the_persistent_cache_tells_kernels_on_auto_axes_apart(tmp_path):
    """The two programs differ only inside the compiler's callback, which the cache can't see."""
    require_native()
    outputs(start(THRESHOLD_ON_AUTO_AXES, tmp_path, 1))
    (printed,) = outputs(start(THRESHOLD_ON_AUTO_AXES, tmp_path, 1, 3))
    events = re.findall(r"cache_hits|cache_misses|\[.*\.\]", printed)
    assert events == ["cache_hits", "[0. 2. 3. 4.]", "cache_misses", "[0. 0. 0. 4.]"]


def test_archives_need_an_import_of_jax_ops_unless_they_are_xla(tmp_path):
    require_native()
    require("flatbuffers")
    with jax.default_device(jax.devices("cpu")[0]):
        for name in ("xla", "native"):
            norm = partial(jax_ops.euclidean_norm, implementation=name)
            (tmp_path / name).write_bytes(exported(norm, [np.float32([0, 0])]).serialize())
    (printed,) = outputs(start(RUN_ARCHIVES, tmp_path))
    assert printed.splitlines()[-2:] == ["xla False 5.0", "native True 5.0"]
