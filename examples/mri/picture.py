"""The demo's picture."""

from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch

from .brain import CREDIT, HELD_OUT, TISSUES, Brain
from .projection import project

_COLOURS = ["black", "#3d8fd1", "#f7e3a1"]


def save(path: Path, brain: Brain, predicted: np.ndarray) -> None:
    """`predicted` holds the labels of the held-out slices."""
    middle = len(predicted) // 2
    grey = {"cmap": "gray", "vmin": 0, "vmax": 1}
    tissue = {"cmap": ListedColormap(_COLOURS), "vmin": 0, "vmax": 2}
    white_matter = brain.clean * (brain.labels == TISSUES["white matter"])
    projection = project(white_matter, turn=-60, tilt=30, size=brain.clean.shape[1], fade=3.5)
    panels = {
        "Noisy scan, a held-out slice": (brain.scan[HELD_OUT][middle], grey),
        "Truth": (brain.labels[HELD_OUT][middle], tissue),
        "Prediction": (predicted[middle], tissue),
        "White matter (scatter_nd_max)": (projection, {"cmap": "magma", "vmin": 0.5}),
    }

    figure = Figure((10, 3.7), facecolor="black", layout=ConstrainedLayoutEngine(h_pad=0.1))
    widths = [image.shape[1] for image, _ in panels.values()]
    row = figure.subplots(1, len(panels), width_ratios=widths)
    for axes, (title, (image, style)) in zip(row, panels.items(), strict=True):
        axes.imshow(image, origin="lower", interpolation="nearest", **style)
        axes.set_title(title, color="white", fontsize=11)
        axes.set_axis_off()
    key = [Patch(color=_COLOURS[label], label=name) for name, label in TISSUES.items()]
    figure.legend(handles=key, loc="outside lower left", ncols=2, frameon=False, labelcolor="white")
    figure.text(0.99, 0.04, CREDIT, color="silver", fontsize=8, horizontalalignment="right")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
