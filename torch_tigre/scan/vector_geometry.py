"""`VectorGeometry`: a scan as four vectors a view."""

from typing import Any

import torch

from .record import Record

VECTORS = ("source", "direction", "centre", "u", "v")


class VectorGeometry(Record):
    """Any scanner, by where its source and panel are in each view. See docs/geometry.md.

    It goes wherever a `Geometry` does, without angles. Vectors are (x, y, z) from the volume's
    centre, as (views, 3), or as (3,) if all views share one. They may be tensors that require a
    gradient. Give the fields as keywords, or assign them later.

    Args:
        source: the source's position, in a cone beam.
        direction: the rays' direction, of any length, in a parallel beam. Give this or `source`.
        centre: the middle of the panel.
        u, v: the step from one column to the next, and from one row to the next.
        nDetector: the panel's rows and columns.
        nVoxel, dVoxel, sVoxel, detector, accuracy, filter: as in `Geometry`.
    """

    __module__ = "torch_tigre"
    FIELDS = (*VECTORS, "nDetector", "nVoxel", "dVoxel", "sVoxel", "detector", "accuracy", "filter")

    nDetector: Any

    def __init__(self, **fields: Any) -> None:
        self.source: Any = None
        self.direction: Any = None
        self.centre: Any = None
        self.u: Any = None
        self.v: Any = None
        super().__init__(**fields)


torch.serialization.add_safe_globals([VectorGeometry])
