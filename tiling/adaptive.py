"""The windows of an adaptive pool along one axis."""

from dataclasses import dataclass
from math import gcd
from typing import Any, ClassVar

from .profile import ceil_div
from .window import Window


@dataclass(frozen=True)
class AdaptiveWindow:
    """Output i reads the inputs `[floor(i * n / o), ceil((i + 1) * n / o))`, for n inputs.

    It answers the planner's questions as a `Window` does.
    """

    inputs: int
    outputs: int

    padding: ClassVar[int] = 0
    dilation: ClassVar[int] = 1
    overlap: ClassVar[int] = 1
    covers_axis: ClassVar[bool] = False
    is_identity: ClassVar[bool] = False

    @property
    def transposed(self) -> "AdaptiveWindow":
        """The outputs over each input follow the same rule, with the two lengths exchanged."""
        return AdaptiveWindow(self.outputs, self.inputs)

    @property
    def ratio(self) -> tuple[int, int]:
        """`inputs / outputs`, in lowest terms."""
        common = gcd(self.inputs, self.outputs)
        return self.inputs // common, self.outputs // common

    @property
    def extent(self) -> int:
        """A bound on every number that a kernel computes along this axis."""
        n, o = self.ratio
        return 2 * (self.outputs + 1) * n + o

    @property
    def most_taps(self) -> int:
        return self.inputs_under(1)

    @property
    def size(self) -> int:
        """Of the largest window."""
        return self.most_taps

    span = size

    @property
    def stride(self) -> int:
        """On average, rounded up."""
        return ceil_div(self.inputs, self.outputs)

    def start(self, output: Any) -> Any:
        """The argument may be traced."""
        n, o = self.ratio
        return output * n // o

    def inputs_under(self, outputs: int) -> int:
        """The most inputs that a run of outputs reads."""
        n, o = self.ratio
        return min(self.inputs, ceil_div(outputs * n + o - 1, o))

    def outputs_over(self, inputs: int) -> int:
        """The most windows that reach a run of inputs."""
        return self.transposed.inputs_under(inputs)

    outputs_over_cell = outputs_over


AnyWindow = Window | AdaptiveWindow

Divisor = tuple[int, int] | None
"""A mean is divided by one factor for each axis: that of most windows, and that of the last. None
counts the window's taps inside the input, and is at least 1."""
