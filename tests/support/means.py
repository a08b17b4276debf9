"""Average pools in float64 NumPy, as a list of taps and a divisor for each window of each axis."""

from dataclasses import dataclass

import numpy as np

from .reference import adaptive_taps, per_axis, taps, wide


@dataclass(frozen=True)
class Means:
    shape: tuple
    data_format: str
    reads: list
    counts: list

    @classmethod
    def sliding(
        cls,
        shape,
        kernel_size,
        stride=None,
        padding=0,
        ceil_mode=False,
        count_include_pad=True,
        divisor_override=None,
        *,
        dilation=1,
        data_format,
    ):
        window = kernel_size, stride or kernel_size, padding, dilation
        axes = per_axis(shape, data_format, *window)
        reads = [taps(*axis, ceil_mode) for axis in axes]
        counts = [list(map(len, read)) for read in reads]
        if count_include_pad:
            counts = [_padded_counts(len(r), *axis) for r, axis in zip(reads, axes, strict=True)]
        if divisor_override:
            counts = [[1 if i else divisor_override] * len(read) for i, read in enumerate(reads)]
        return cls(shape, data_format, reads, counts)

    @classmethod
    def adaptive(cls, shape, output_size, *, data_format):
        reads = [adaptive_taps(*axis) for axis in per_axis(shape, data_format, output_size)]
        return cls(shape, data_format, reads, [list(map(len, read)) for read in reads])

    @np.errstate(all="ignore")
    def of(self, x):
        x = wide(x)
        for axis, reads, counts in self._axes():
            x, y = np.moveaxis(x, axis, 0), np.zeros((len(reads), *np.delete(x.shape, axis)))
            for i, (read, count) in enumerate(zip(reads, counts, strict=True)):
                y[i] = x[read].sum(0) / float(count or 1)
            x = np.moveaxis(y, 0, axis)
        return x

    @np.errstate(all="ignore")
    def gradient(self, grad):
        grad = wide(grad)
        for axis, reads, counts in self._axes():
            shares = np.zeros((self.shape[axis], *np.delete(grad.shape, axis)))
            for row, read, count in zip(np.moveaxis(grad, axis, 0), reads, counts, strict=True):
                shares[read] += row / float(count or 1)
            grad = np.moveaxis(shares, 0, axis)
        return grad

    def _axes(self):
        end = len(self.shape) - self.data_format.endswith("C")
        return zip(range(end - len(self.reads), end), self.reads, self.counts, strict=True)


def _padded_counts(outputs, n, size, stride, padding, dilation):
    """The taps of each window that come before the end of the padding."""
    if isinstance(padding, str):
        return [size] * outputs
    end = n + (sum(padding) if isinstance(padding, tuple) else 2 * padding)
    return [max(0, min(size, -((o * stride - end) // dilation))) for o in range(outputs)]
