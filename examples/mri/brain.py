"""The MNI152 brain template and its tissue maps, which ship inside nilearn.

They are the Montreal Neurological Institute's (ICBM152 2009; Fonov et al., 2009 and 2011).
"""

from dataclasses import dataclass

import numpy as np

from .network import BATCH, CLASSES, PATCH

CREDIT = "MNI152 template: Montreal Neurological Institute; Fonov et al., 2009 and 2011"
TISSUES = {"grey matter": 1, "white matter": 2}
NOISE = 0.1
"""As a share of the scan's range. On the clean template, intensity alone is hard to beat."""

HELD_OUT = slice(40, 52)
"""Axial slices. The template is symmetric, so one side would be no test of the other."""


@dataclass(frozen=True)
class Brain:
    """Volumes of 2 mm voxels, whose axes run upward, forward and to the right."""

    clean: np.ndarray
    scan: np.ndarray
    labels: np.ndarray


def load(random: np.random.Generator) -> Brain:
    from nilearn import datasets  # Slow to import, and the rest of this module can do without it.

    images = (
        datasets.load_mni152_template(resolution=2),
        datasets.load_mni152_gm_template(resolution=2),
        datasets.load_mni152_wm_template(resolution=2),
    )
    # One voxel less along each axis makes the sides even.
    clean, grey, white = (image.get_fdata(dtype=np.float32).T[:-1, :-1, :-1] for image in images)
    clean = (clean - clean.min()) / np.ptp(clean)
    scan = clean + NOISE * random.standard_normal(clean.shape, np.float32)
    return Brain(clean, scan, np.argmax([1 - grey - white, grey, white], axis=0).astype(np.int32))


def training_corners(labels: np.ndarray) -> np.ndarray:
    """The corners of the patches that are centred on tissue and touch no held-out slice."""
    corners = np.argwhere(labels) - PATCH // 2
    inside = ((corners >= 0) & (corners + PATCH <= labels.shape)).all(axis=1)
    clear = (corners[:, 0] + PATCH <= HELD_OUT.start) | (corners[:, 0] >= HELD_OUT.stop)
    return corners[inside & clear]


def patches(
    brain: Brain, corners: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    boxes = [tuple(slice(i, i + PATCH) for i in at) for at in random.choice(corners, BATCH)]
    return np.stack([brain.scan[b] for b in boxes]), np.stack([brain.labels[b] for b in boxes])


def by_intensity(brain: Brain) -> np.ndarray:
    """Labels each voxel with the commonest class at its intensity in the training slices."""
    edges = np.linspace(0, 1, 100)
    bins = np.digitize(brain.scan, edges)
    counts = np.zeros((len(edges) + 1, CLASSES), int)
    np.add.at(counts, tuple(np.delete(x, HELD_OUT, axis=0) for x in (bins, brain.labels)), 1)
    return counts.argmax(axis=1)[bins]


def dice(predicted: np.ndarray, truth: np.ndarray, label: int) -> float:
    ours, theirs = predicted == label, truth == label
    return float(2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()))
