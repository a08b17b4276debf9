import pytest

from jax_ops.pallas.gpu import compilers
from tests.support import require_compiler

from .nvidia import Toolchain


@pytest.fixture(params=compilers.COMPILERS)
def compiler(request, monkeypatch):
    """Each compiler in turn, as the only one."""
    if request.config.getoption("compiler") not in (None, request.param):
        pytest.skip("--compiler names the other")
    require_compiler(request.param)
    monkeypatch.setattr(compilers, "COMPILERS", (request.param,))
    return request.param


@pytest.fixture
def toolchain(compiler, request, tmp_path):
    return Toolchain(request.config.getoption("card"), compiler, tmp_path)
