"""What the methods' defaults need to know of a scan: how its rays lie against its voxels."""

import functools
import math

import numpy as np

from .._analytic.redundancy import folded_gaps
from .._core.algebra import known
from .._core.arrays import on_host
from .._core.layout import Layout
from .._core.scan import VIEW, Scan, View, sampled_circle
from .._geometry import sight
from ..errors import warn

WIDEST = 1.5  # voxels from one ray to the next, at the rotation axis, for the exact transpose
_VIEWS_JUDGED = 720
_WIDER = 1.4  # than the field of view, as `margins` takes the object to be


class Survey:
    """Of some views of each scan of a batch, on the host."""

    def __init__(self, layout: Layout, vectors: np.ndarray, has_angles: bool = True) -> None:
        self.layout, self._own_vectors = layout, vectors if has_angles else None
        self.vectors = vectors[..., sight.evenly(vectors.shape[-2], _VIEWS_JUDGED), :]

    @staticmethod
    def of(scan: Scan, may_wait: bool) -> "Survey | None":
        """None if the scan's values are out of reach. A whole turn can stand in for a circle's."""
        layout = scan.layout
        if scan.is_fixed:
            return scan.derived(_of_fixed) if scan.vectors.size else None
        vectors = on_host(scan.vectors) if may_wait and not layout.circle else known(scan.vectors)
        if vectors is not None and vectors.size and np.isfinite(vectors).all():
            return Survey(layout, vectors)
        return sampled_circle(layout).derived(_of_fixed, False) if layout.circle else None

    @functools.cached_property
    def _steps(self) -> tuple[np.ndarray, np.ndarray, tuple[float, ...]]:
        """Each view's steps between columns and rows at the rotation axis, and the voxel's sides.

        The first side is the one along the rotation axis.
        """
        layout, w = self.layout, View.of(self.vectors)
        shrink = (w.pivot - w.source).length() / (w.centre - w.source).length()
        shrink, sizes = 1 if layout.parallel else shrink, layout.voxel_size
        if layout.affine is not None:  # any of the array's axes may be the one along the columns
            cosines = w.v.unit().stacked().reshape(-1, 3) @ (layout.steps[:, ::-1] / sizes)
            sizes = tuple(np.roll(sizes, -np.abs(cosines).mean(0).argmax()))
        return w.u.length() * shrink, w.v.length() * shrink, sizes

    @property
    def _is_3d(self) -> bool:
        return self.layout.volume_shape[0] > 1 and self.layout.panel_shape[0] > 1

    @functools.cached_property
    def spacing(self) -> float:
        """Voxels between the rays of a typical view, across or upwards, whichever is more."""
        across, up, sizes = self._steps
        across, up = (np.median(steps, -1).max() for steps in (across, up))
        return max(across / max(sizes[1:]), up / sizes[0] * self._is_3d)

    @functools.cached_property
    def coarsest(self) -> float:
        """The same in any view, in units of the voxel's shorter side within a slice."""
        across, up, sizes = self._steps
        return max(across.max() / min(sizes[1:]), up.max() / sizes[0] * self._is_3d)

    @functools.cached_property
    def finest(self) -> float:
        """The least within a slice. Rows count if the panel is turned so that they lie in one."""
        across, up, sizes = self._steps
        is_turned = np.abs(View.of(self.vectors).v.unit().z) < 0.95
        rows = up[is_turned & (self.layout.panel_shape[0] > 1)]
        return rows.min(initial=across.min()) / max(sizes[1:])

    def check_sampling(self) -> None:
        """Warn if voxels lie between the rays: the exact transpose gives them nothing."""
        if self.spacing > WIDEST:
            warn(
                f"The rays are {self.spacing:.2g} voxels apart at the rotation axis, so a "
                "method that uses the exact transpose leaves a pattern in the image. Use larger "
                "voxels, or a Projector with projection_type='footprint', whose pixels have area."
            )

    @functools.cached_property
    def spans(self) -> np.ndarray:
        """(4, ...): how much of the volume all of a scan's views take in, as far as each edge.

        The edges are those of the first and the last column, and then of the rows. A span is the
        distance from the volume's centre to the plane through the edge, over the reach in that
        direction of the ellipsoid that fits within the volume.
        """
        layout, w = self.layout, View.of(self.vectors)
        (nv, nu), found = layout.panel_shape, []
        for normal, level in w.edge_planes(layout, -nu / 2, nu / 2):
            reach = np.linalg.norm(normal.stacked() @ sight.half_sides(layout), axis=-1)
            found.append((-level / np.maximum(reach, 1e-200)).min(-1))
        is_2d = nv == layout.volume_shape[0] == 1
        return np.array(found[:2] + [np.ones_like(found[0])] * 2 if is_2d else found)

    @functools.cached_property
    def has_every_direction(self) -> bool:
        """Whether no voxel moves by over a voxel from one view to the next, within half a turn."""
        if self._own_vectors is None:
            return False
        ahead = View.of(self._own_vectors).central_ray(self.layout.parallel)
        widest = folded_gaps(np.arctan2(ahead.y, ahead.x)).max()
        return bool(
            np.abs(ahead.z).max() < 0.02 and widest * max(self.layout.volume_shape[1:]) <= 2
        )

    def margins(self) -> tuple[int, ...]:
        """The voxels to add at either end of each axis, for the volume to hold what rays cross.

        The object is taken to lie within a cylinder about the rotation axis, which holds the
        volume, and is 40% wider than the field of view.
        """
        layout, vectors = self.layout, self.vectors.reshape(-1, VIEW)
        (nv, nu), view = layout.panel_shape, View.of(vectors[:, None, None])
        rows, columns = np.array([0.0, nv - 1]), np.linspace(-0.5, nu - 0.5, 17)
        points, directions = sight.rays(layout, vectors, rows, columns)
        nearest = points - directions * (points - view.isocentre).dot(directions)
        aside = directions.cross(view.v).unit()
        distance = (nearest - view.isocentre).dot(aside)
        radius = _WIDER * np.abs(distance).max()
        sides = np.linalg.norm(aside.stacked() @ sight.half_sides(layout), axis=-1)
        radius = max(radius, sides.max())
        depth = np.sqrt(radius**2 - distance**2)
        ends = [sight.as_array(nearest + directions * (sign * depth)) for sign in (1, -1)]
        reach = np.abs(np.reshape(ends, (-1, 3)) @ np.linalg.inv(layout.steps).T).max(0)[::-1]
        return tuple(
            max(0, math.ceil(r - n / 2 - 1e-6))
            for r, n in zip(reach, layout.volume_shape, strict=True)
        )


def _of_fixed(scan: Scan, has_angles: bool = True) -> Survey:
    return Survey(scan.layout, scan.vectors, has_angles)
