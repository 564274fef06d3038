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

    @staticmethod
    def from_geometry(geo: Any, angles: Any) -> "VectorGeometry":
        """The same rays as a `Geometry` has at these angles.

        Here and in the other methods, results are float64: CPU tensors with their graph if any
        input is a tensor, and NumPy arrays otherwise.
        """
        from .conversions import from_geometry

        return from_geometry(geo, angles)

    @staticmethod
    def from_astra(kind: str, vectors: Any, **fields: Any) -> "VectorGeometry":
        """From ASTRA's (views, 12) array, whose `kind` is "cone_vec" or "parallel3d_vec".

        `fields` are `nDetector`, the volume's grid, and perhaps `accuracy` and `filter`.
        """
        from .conversions import from_astra

        return from_astra(kind, vectors, fields)

    def to_astra(self) -> Any:
        """(views, 12): ASTRA's "cone_vec" array, or for a parallel beam its "parallel3d_vec"."""
        from .conversions import to_astra

        return to_astra(self)

    @staticmethod
    def from_matrices(matrices: Any, **fields: Any) -> "VectorGeometry":
        """From (views, 3, 4) matrices that take (x, y, z, 1) to a multiple of (column, row, 1).

        Pixel [0, 0] has its centre at (0, 0). Scale and sign are free, and affine matrices are
        parallel beams. A matrix does not fix the panel's distance, so its plane is put through the
        volume's centre, which must be in front of the source. `fields` are as for `from_astra`.
        """
        from .conversions import from_matrices

        return from_matrices(matrices, fields)

    def to_matrices(self) -> Any:
        """(views, 3, 4), as `from_matrices` reads them.

        The third row gives the depth from the source along the panel's normal, or 1 if parallel.
        """
        from .conversions import to_matrices

        return to_matrices(self)

    def moved(self, rotation: Any = None, translation: Any = None) -> "VectorGeometry":
        """The scan of an object whose point p has moved to R p + t, once or in each view.

        The volume's grid moves with the object. A geometry of one view gains a view a motion.

        Args:
            rotation: R, about the volume's centre: rotation vectors (the axis as (x, y, z), times
                the angle in radians) as (3,) or (views, 3), or matrices as (3, 3) or (views, 3, 3).
            translation: t, as (x, y, z): (3,) or (views, 3).
        """
        from .motion import moved

        return moved(self, rotation, translation)


torch.serialization.add_safe_globals([VectorGeometry])
