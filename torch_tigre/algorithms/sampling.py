"""Whether a scan's rays are dense enough for the exact transpose."""

import numpy as np
import torch

from .._core.algebra import known
from .._core.scan import View
from ..errors import warn
from ..projector import Projector

WIDEST = 1.5  # voxels from one ray to the next, at the rotation axis


def check(A: Projector) -> None:
    """Warn if voxels lie between the rays: the exact transpose gives them nothing."""
    with torch.no_grad():
        scan = A._scan()
    layout = scan.layout
    vectors = known(scan.vectors) if layout.circle is None else np.array([layout.circle])
    if vectors is None:  # on a GPU, where looking would mean waiting
        return
    w = View.of(vectors)
    shrink = (
        1 if layout.parallel else (w.pivot - w.source).length() / (w.centre - w.source).length()
    )
    across, up = (np.median(step.length() * shrink, -1).max() for step in (w.u, w.v))
    sizes = layout.voxel_size
    if (
        layout.affine is not None
    ):  # any of the array's axes may be the one along the panel's columns
        upright = (
            np.abs(w.v.unit().stacked().reshape(-1, 3) @ (layout.steps[:, ::-1] / sizes))
            .mean(0)
            .argmax()
        )
        sizes = tuple(np.roll(sizes, -upright))
    spacing = across / max(sizes[1:])
    if scan.volume_shape[0] > 1 and scan.panel_shape[0] > 1:
        spacing = max(spacing, up / sizes[0])
    if spacing > WIDEST:
        warn(
            f"The rays are {spacing:.2g} voxels apart at the rotation axis, so a method that uses "
            "the exact transpose leaves a pattern in the image. Use larger voxels, or a method "
            "that backprojects by voxel, such as ossart with its default backprojection_type."
        )
