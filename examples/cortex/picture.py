"""Draws values on a hemisphere, seen from its right."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .surface import CREDIT, Hemisphere


def save(path: Path, hemisphere: Hemisphere, panels: Mapping[str, np.ndarray]) -> None:
    rightward, forward, upward = hemisphere.vertices.T
    # Nearer triangles are painted later, and hide those behind them.
    triangles = hemisphere.triangles[np.argsort(rightward[hemisphere.triangles].mean(1))]
    figure = Figure((10, 3), layout="constrained")
    row = figure.subplots(1, len(panels))
    for axes, (title, values) in zip(row, panels.items(), strict=True):
        style = {"shading": "gouraud", "cmap": "RdBu", "vmin": -2.5, "vmax": 2.5}
        colours = axes.tripcolor(forward, upward, triangles, values, **style)
        axes.set(title=title, aspect="equal")
        axes.set_axis_off()
    figure.colorbar(colours, ax=row, shrink=0.6, label="standard deviations")
    figure.text(0.99, 0.02, CREDIT, color="grey", fontsize=8, horizontalalignment="right")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
