"""Whether a scan's rays are dense enough for the exact transpose."""

import numpy as np

from ..errors import warn
from ..projector import Projector

WIDEST = 1.5  # voxels from one ray to the next, at the rotation axis


def check(A: Projector) -> None:
    """Warn if voxels lie between the rays: the exact transpose gives them nothing."""
    scan = A._scan
    source, centre, u, v, pivot, _ = scan.vectors
    lengths = np.linalg.norm([u, v, pivot - source, centre - source], axis=-1)
    across, up = np.median(lengths[:2] * (1 if scan.parallel else lengths[2] / lengths[3]), axis=1)
    spacing = across / max(scan.voxel_size[1:])
    if scan.volume_shape[0] > 1 and scan.panel_shape[0] > 1:
        spacing = max(spacing, up / scan.voxel_size[0])
    if spacing > WIDEST:
        warn(
            f"The rays are {spacing:.2g} voxels apart at the rotation axis, so a method that uses "
            "the exact transpose leaves a pattern in the image. Use larger voxels, or a method "
            "that backprojects by voxel, such as ossart with its default backprojection_type."
        )
