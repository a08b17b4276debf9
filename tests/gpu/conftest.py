import pytest

from tests.support import require_triton


@pytest.fixture(autouse=True)
def _triton():
    require_triton()
