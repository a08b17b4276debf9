"""`Window`'s arithmetic, against brute force."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from tests.support import examples

from .problems import lengths, window, windows


def taps(w):
    """For each output, the inputs that it reads."""

    def reads(output, place):
        tap, between = divmod(place + w.padding - output * w.stride, w.dilation)
        return not between and 0 <= tap < w.size

    return [[i for i in range(w.inputs) if reads(output, i)] for output in range(w.outputs)]


def small_windows():
    for n, size, stride, dilation in itertools.product(
        range(1, 7), (*range(1, 8), 12, 25), (*range(1, 8), 11), (1, 2, 3, 4, 7, 12, 13, 50)
    ):
        for padding, ceil_mode in itertools.product([*range(size // 2 + 1), "SAME"], (False, True)):
            if (w := window(n, size, stride, padding, dilation, ceil_mode)).outputs > 0:
                yield w


def assert_trims(w):
    trimmed = w.trimmed()
    assert (trimmed.inputs, trimmed.outputs) == (w.inputs, w.outputs)
    assert taps(trimmed) == taps(w), w
    assert min(trimmed.size, trimmed.stride, trimmed.dilation, trimmed.padding + 1) >= 1, w
    assert max(trimmed.span, trimmed.stride, trimmed.padding) <= 6 * w.inputs, w


def test_trimming_keeps_the_taps_of_every_small_window():
    for w in small_windows():
        assert_trims(w)


@examples(250)
@given(st.integers(1, 24).flatmap(windows))
def test_trimming_keeps_the_taps_of_absurd_windows_and_makes_them_small(w):
    assert_trims(w)


@examples(400)
@given(st.data())
def test_trimming_keeps_the_taps_under_padding_of_any_size(data):
    n, stride = data.draw(st.integers(1, 9)), data.draw(st.integers(1, 40) | lengths(2**70))
    dilation, size = data.draw(st.integers(1, 5)), data.draw(lengths(3 * stride))
    ends = [data.draw(st.integers(0, 4 * stride)) for _ in range(2)]
    if (w := window(n, size, stride, tuple(ends), dilation)).outputs > 0:
        trimmed = w.trimmed()
        assert taps(trimmed) == taps(w)
        assert min(trimmed.size, trimmed.stride, trimmed.padding + 1) >= 1
        assert trimmed.extent <= 4 * (n + 2 * dilation) * w.outputs


def test_a_tile_reaches_all_that_it_needs():
    for w in {w.trimmed() for w in small_windows()}:
        read = taps(w)
        for first, end in itertools.combinations(range(w.outputs + 1), 2):
            start = first * w.stride - w.padding
            places = itertools.chain(*read[first:end])
            assert all(0 <= place - start < w.inputs_under(end - first) for place in places)
        for first, end in itertools.combinations(range(w.inputs + 1), 2):
            readers = [o for o, places in enumerate(read) if any(first <= i < end for i in places)]
            assert not readers or readers[-1] - readers[0] < w.outputs_over(end - first)
        if not w.overlap:
            assert len(set(itertools.chain(*read))) == sum(map(len, read))
