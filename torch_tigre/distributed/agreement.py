"""Whether all ranks were given the same scan. If not, every one of them raises."""

from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from .._core.scan import Scan
from ..projector import Projector
from .collectives import Group

_ROUNDING = 1e-12  # two kinds of processor may round a sine differently


def common_scan(A: Projector | Exception, group: Group) -> Scan:
    """Rank 0's scan, given each rank's projector or the error that building it raised."""
    reports: list[Any] = [None] * group.size
    dist.all_gather_object(
        reports, repr(A) if isinstance(A, Exception) else _report(A), group.group
    )
    if isinstance(A, Exception):
        raise A
    for rank, report in enumerate(reports):
        if isinstance(report, str):
            raise ValueError(f"Rank {rank} could not build its ShardedProjector: {report}")
    first, settings = reports[0]
    for rank, (other, theirs) in enumerate(reports):
        found = [f"{k} is {v}, not {settings[k]}" for k, v in theirs.items() if v != settings[k]]
        if difference := ", and ".join(found) or _moved(Scan.named(first), Scan.named(other)):
            raise ValueError(
                f"Every rank must pass ShardedProjector the same geometry and all of the angles, "
                f"but on rank {rank}, unlike rank 0, {difference}. It shares out the views itself."
            )
    return Scan.named(first)


def _report(A: Projector) -> tuple[str, dict[str, Any]]:
    scan = A._source
    assert isinstance(scan, Scan)
    layout = scan.layout
    return scan.text, {
        "the number of views": scan.views,
        "mode": layout.beam,
        "detector": "curved" if layout.curved else "flat",
        "nVoxel": scan.volume_shape,
        "dVoxel": layout.voxel_size,
        "affine": layout.affine,
        "nDetector": scan.panel_shape,
        "accuracy": layout.accuracy,
        "projection_type": A.projection_type,
        "filter": A.filter.tolist() if isinstance(A.filter, torch.Tensor) else A.filter,
    }


def _moved(first: Scan, other: Scan) -> str:
    scale = np.abs(first.vectors).max()
    views = np.flatnonzero(np.abs(other.vectors - first.vectors).max(1) > _ROUNDING * scale)
    if not len(views):
        return ""
    return (
        f"{len(views)} views have other angles, distances, offsets or pixels, from view {views[0]}"
    )
