"""Drawn calls and profiles, against the references. `--hypothesis-profile=long` draws many more."""

import pytest
from hypothesis import given

from tests.support import examples

from .cases import check
from .draws import Draws

_SHARES = {
    "elementwise": 1,
    "reduction": 1,
    "pooling": 2,
    "scatter": 1,
    "trees": 0.25,
    "unpooling": 0.5,
    "segments": 0.25,
}
# The native calls compile fastest, and have the most special paths.
_EXAMPLES = {"xla": 8, "native": 40, "gpu": 3, "tpu": 2}
_ELEMENTS = {"xla": 5000, "native": 20_000, "gpu": 1500, "tpu": 1500}


def _check_drawn_cases(backend, family, share, x64):
    draws = Draws(backend, _ELEMENTS[backend.name], x64)

    @examples(_EXAMPLES[backend.name] * _SHARES[family] * share)
    @given(getattr(draws, family)(), draws.dispatches())
    def agrees(case, dispatch):
        check(dispatch, case)

    agrees()


@pytest.mark.parametrize("family", _SHARES)
def test_drawn_calls_agree_with_numpy(backend, family):
    _check_drawn_cases(backend, family, share=1, x64=False)


@pytest.mark.parametrize("family", _SHARES)
def test_drawn_calls_agree_with_numpy_under_x64(backend, family, x64):
    _check_drawn_cases(backend, family, share=0.2, x64=True)
