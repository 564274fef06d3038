"""`VectorGeometry`: a scan as four vectors a view."""

from typing import Any

import numpy as np
import torch

from .._compat.torch_internals import untraced
from . import conversions, motion
from .pending import PendingVectors
from .reading import given_fields, read
from .record import VECTORS, Record, stored


class VectorGeometry(Record):
    """Any scanner, by where its source and panel are in each view. See docs/geometry.md.

    It goes wherever a `Geometry` does, without angles. Vectors are (x, y, z) from the volume's
    centre, as (views, 3), or as (3,) if all views share one. Further leading axes are a batch of
    scans. They may be tensors on any device, and have gradients. Give the fields as keywords, or
    assign them later.

    Args:
        source: the source's position, in a cone beam.
        direction: the rays' direction, of any length, in a parallel beam. Give this or `source`.
        centre: the middle of the panel.
        u, v: the step from one column to the next, and from one row to the next.
        nDetector: the panel's rows and columns.
        nVoxel, dVoxel, sVoxel, detector, accuracy, filter: as in `Geometry`.
        affine: in place of `dVoxel`, the 4 x 4 matrix from the array's index (first, second, third
            axis) to the world, as nibabel gives it. Vectors are then in world coordinates.
    """

    __module__ = "torch_tigre"
    FIELDS = (
        *VECTORS,
        "nDetector",
        "nVoxel",
        "dVoxel",
        "sVoxel",
        "affine",
        "detector",
        "accuracy",
        "filter",
    )
    _BY_VECTORS = True

    nDetector: Any
    affine: Any = None

    def __init__(self, **fields: Any) -> None:
        self.source: Any = None
        self.direction: Any = None
        self.centre: Any = None
        self.u: Any = None
        self.v: Any = None
        super().__init__(**fields)

    @staticmethod
    @untraced
    def from_geometry(geo: Any, angles: Any) -> "VectorGeometry":
        """The same rays as a `Geometry` has at these angles.

        Here and in the other methods, results are float64. If any input is a tensor they are
        tensors with their graph, on a GPU if any input is there. Otherwise they are NumPy arrays.
        """
        recipe, live = read(geo, angles)
        fields = conversions.of_scan(recipe.scan(live), list(given_fields(geo, angles).values()))
        result = VectorGeometry(**fields)
        result.filter = stored(geo, "filter")
        return result

    @staticmethod
    @untraced
    def from_astra(kind: str, vectors: Any, **fields: Any) -> "VectorGeometry":
        """From ASTRA's (views, 12) array, whose `kind` is "cone_vec" or "parallel3d_vec".

        `fields` are `nDetector`, the volume's grid, and perhaps `accuracy` and `filter`.
        """
        return VectorGeometry(**conversions.from_astra(kind, vectors, fields))

    @untraced
    def to_astra(self) -> Any:
        """(views, 12): ASTRA's "cone_vec" array, or for a parallel beam its "parallel3d_vec"."""
        return conversions.to_astra(self)

    @staticmethod
    @untraced
    def from_matrices(matrices: Any, **fields: Any) -> "VectorGeometry":
        """From (views, 3, 4) matrices that take (x, y, z, 1) to a multiple of (column, row, 1).

        Pixel [0, 0] has its centre at (0, 0). Scale and sign are free, and affine matrices are
        parallel beams. A matrix does not fix the panel's distance, so its plane is put through the
        volume's centre, which must be in front of the source. `fields` are as for `from_astra`.
        """
        return VectorGeometry(**conversions.from_matrices(matrices, fields))

    @untraced
    def to_matrices(self) -> Any:
        """(views, 3, 4), as `from_matrices` reads them.

        The third row gives the depth from the source along the panel's normal, or 1 if parallel.
        """
        return conversions.to_matrices(self)

    @untraced
    def moved(
        self, rotation: Any = None, translation: Any = None, *, matrix: Any = None
    ) -> "VectorGeometry":
        """The scan of an object whose point p has moved to R p + t, once or in each view.

        The volume's grid moves with the object. A geometry of one view gains a view a motion. Axes
        before that of the views make a batch of scans. Points count from the volume's centre, or
        with an `affine` from the world's origin.

        Args:
            rotation: R, as rotation vectors (the axis as (x, y, z), times the angle in radians) of
                shape (3,) or (..., views, 3), or as matrices of shape (3, 3) or (..., views, 3, 3).
            translation: t, as (x, y, z): (3,) or (..., views, 3).
            matrix: both at once, as [[R, t], [0, 1]]: (4, 4) or (..., views, 4, 4).
        """
        vectors = motion.moved_vectors(self, rotation, translation, matrix)
        result = object.__new__(type(self))
        for name, value in vars(self).items():
            if name not in vectors and name != "_pending":
                vars(result)[name] = value.copy() if isinstance(value, np.ndarray) else value
        vars(result).update({"_pending": vectors} if type(vectors) is PendingVectors else vectors)
        return result

    def __getattr__(self, name: str) -> Any:
        """Vectors that were moved on a GPU are computed when one of them is first read."""
        if name in VECTORS and "_pending" in vars(self):
            self._compute_pending()
            return getattr(self, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        self._compute_pending()
        return super().__getstate__()

    def _compute_pending(self) -> None:
        for name, vector in vars(self).get("_pending", {}).items():
            vars(self).setdefault(name, vector)
        vars(self).pop("_pending", None)


torch.serialization.add_safe_globals([VectorGeometry])
