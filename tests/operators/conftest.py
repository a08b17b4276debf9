from dataclasses import replace

import pytest
from hypothesis import settings


@pytest.fixture
def backend(backend, request):
    """The TPU's checking interpreter takes seconds a call, and its plain one a fraction of that.

    So a short run checks the TPU's accesses only in the tests that ask for `checked`.
    """
    is_long = settings.get_current_profile_name() == "long"
    if backend.name != "tpu" or is_long or "checked" in request.fixturenames:
        return backend
    return replace(backend, dispatch=replace(backend.dispatch, checked=False))


@pytest.fixture
def checked():
    """Has every access of every interpreted kernel checked against its bounds."""
