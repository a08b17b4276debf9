import pytest

from tests.support import require_native
from tests.transformations.conftest import _fast_compilation  # noqa: F401


@pytest.fixture(autouse=True)
def _needs_kernels():
    require_native()
