"""What the tuned kernels must know of a scan before they run: its symmetries, and the most pixels
that a block of voxels can see. It is worked out on the host, from poses that stand for the scan's.
"""

import math

import numpy as np

from ..._core.deriving import Deriving
from ..._core.scan import Scan, sampled_circle
from ..._models import FDK, Model
from .. import tables

TOO_MANY = 1 << 20  # pixels, for any shared memory

# A sampled circle has a view every 0.5°. Each bound is a smooth function of the angle, or the
# greatest of some, so between two samples it exceeds both by a term in the square of half that
# step: 1e-5, times the square of how much faster than the angle it can vary. Voxels up to four
# times as long as wide, and a source as near as the kernels allow, keep that under 1%.
_BETWEEN_SAMPLES = 1.02
_MOST_OBLONG = 4
_ROUNDING = 1e-12  # of a direction in float64, with room for the formulas that lead to it
_MOST_CURL = 0.3  # the tangent up to which `Curl` of csrc/cuda/arc.h is within float32's rounding


class Bounds(Deriving):
    """The fields of `Pose`, with a row for each of some views, in voxel coordinates.

    Attributes:
        origin, direction: (views, 3, 3): at the panel's centre, for each column, for each row.
        column, row, scale, depth: (views, 4): affine functions of a point.
        bend, lift: (views,): those of a curved panel, or else zeros.
        margin: a factor on each bound, for views that may lie between these.
    """

    def __init__(self, scan: Scan, margin: float) -> None:
        poses = scan.derived(tables.poses).array.reshape(-1, tables.POSE)
        self.parallel, self.margin = scan.layout.parallel, margin
        self.volume_shape, self.panel_shape = scan.volume_shape, scan.panel_shape
        self.origin = poses[:, tables.ORIGIN].reshape(-1, 3, 3)
        self.direction = poses[:, tables.DIRECTION].reshape(-1, 3, 3)
        self.start, self.curved = poses[:, tables.START], scan.layout.curved
        self.bend, self.lift = poses[:, tables.BEND], poses[:, tables.LIFT]
        self.column, self.row = poses[:, tables.COLUMN], poses[:, tables.ROW]
        self.scale, self.depth = poses[:, tables.SCALE], poses[:, tables.DEPTH]
        self._derived = {}


def bounds_of(scan: Scan) -> Bounds | None:
    """None if they could be had only by waiting for the GPU."""
    if scan.is_fixed:
        return scan.derived(Bounds, 1.0)
    oblong = scan.layout.voxel_size[1] / scan.layout.voxel_size[2]
    if scan.layout.circle is None or max(oblong, 1 / oblong) > _MOST_OBLONG:
        return None
    return sampled_circle(scan.layout).derived(Bounds, _BETWEEN_SAMPLES)


def is_upright(b: Bounds, model: Model) -> bool:
    """Whether the panel's columns run along z, and its rows are level."""
    steps = b.origin[:, 1:] if b.parallel else b.direction[:, 1:]
    if steps[:, 0, 2].any() or steps[:, 1, :2].any():
        return False
    # On a sheared grid, the radius of a curved panel may slope although its rows do not.
    slope = b.direction[:, 0, 2] - b.lift * b.direction[:, 2, 2]
    if b.curved and (np.abs(slope) > _ROUNDING * np.abs(b.direction[:, 0]).max(1)).any():
        return False
    if model.follows_rays:
        return True
    # `Strip` bounds a pixel's cells by the lines of its neighbours, which must not turn back. The
    # left side over the right is the angle that a pixel spans at the source, in radians.
    (p, q, r), (s, t, _) = b.column.T[:3], b.scale.T[:3]
    narrow = b.margin * (s * s + t * t) <= 0.2 * np.abs(p * t - q * s)
    narrow &= b.bend <= 0.1  # which keeps two columns within the range of `Curl`
    lean = np.abs(r).max() + (np.abs(b.depth[:, 2]).max() if model is FDK else 0)
    return bool(narrow.all() and lean < 1e-15)


def _change(a: np.ndarray, sideways: float, up: float) -> np.ndarray:
    """The most that an affine function changes over such a step."""
    return sideways * np.hypot(a[:, 0], a[:, 1]) + up * np.abs(a[:, 2])


def window(b: Bounds, slices: int, reach: float, reach_z: float) -> tuple[int, int]:
    """The most rows and columns that a `Window` of csrc/cuda/window.h can have.

    That is for any block of 16 x 16 x `slices` voxels, if rays that pass within `reach` of a
    voxel's centre see it, or within `reach_z` along z.
    """
    nz, ny, nx = b.volume_shape
    # Every block lies in this cylinder. The last may overhang, and a part's may begin at any slice.
    radius = math.hypot(*(max(n // 2, -(-n // 16) * 16 - n // 2) for n in (nx, ny)))
    height = nz - nz // 2 + slices - 1
    slack = 0.005 + 2e-7 * (nx + ny + nz)  # as in the kernel, for the rays' own rounding

    # The kernels divide by scale and by depth, which must stay above a twentieth of their middle.
    if any(
        (_change(a, radius + 1, height + 1) >= 0.95 * a[:, 3]).any() for a in (b.scale, b.depth)
    ):
        return TOO_MANY, TOO_MANY
    if b.curved:
        return _curved_window(b, slices, (reach + slack, reach_z + slack), (radius, height))
    nearest = b.scale[:, 3] - _change(b.scale, radius, height)

    def size(pixel: np.ndarray, count: int) -> int:
        def pixels(sideways: float, up: float, beyond: float) -> float:
            """How far a step moves a shadow that lies within `beyond` pixels of the panel.

            At the place q, the gradient of pixel / scale is that of pixel - q scale, over scale.
            That is linear in q, so it is greatest at one end.
            """
            slopes = (pixel - edge * b.scale for edge in (-beyond, count + beyond))
            return max((_change(a, sideways * math.sqrt(2), up) / nearest).max() for a in slopes)

        half = pixels(reach + slack, reach_z + slack, 1)
        return _pixels(b, pixels(15, slices - 1, half + 3) + 2 * half, count)

    return size(b.row, b.panel_shape[0]), size(b.column, b.panel_shape[1])


def _curved_window(
    b: Bounds, slices: int, reach: tuple[float, float], cylinder: tuple[float, float]
) -> tuple[int, int]:
    """As `window`, on the flat panel that an `Outlook` puts behind each block.

    Seen along the panel's axis, a point is at (across, scale) from the source. That flat panel has
    the same two functions after a rotation, so each changes no faster than the pair does.
    """
    nv, nu = b.panel_shape
    across = (b.column - (nu - 1) / 2 * b.scale) * b.bend[:, None]
    pair, level = np.stack([across, b.scale], 1), (nv - 1) / 2 - b.lift
    in_plane, along_z = np.linalg.norm(pair[..., :2], 2, (1, 2)), np.hypot(*pair[..., 2].T)
    up = b.row - level[:, None] * b.scale

    def moved(sideways: float, upwards: float) -> np.ndarray:
        return sideways * math.sqrt(2) * in_plane + upwards * along_z

    spread = moved(9, slices / 2 + 1)  # as in the kernel
    nearest = np.hypot(*pair[..., 3].T) - cylinder[0] * in_plane - cylinder[1] * along_z - spread
    if (b.margin * spread > _MOST_CURL * nearest).any():
        return TOO_MANY, TOO_MANY
    tangent = spread / nearest  # of the angle between the block's centre and any ray that sees it

    def columns(sideways: float, upwards: float) -> np.ndarray:
        """How far a step moves a shadow. The kernel asks within twice `tangent` of the middle."""
        return moved(sideways, upwards) * np.hypot(1, 2 * tangent + b.bend) / (b.bend * nearest)

    def rows(sideways: float, upwards: float, beyond: np.ndarray | float) -> np.ndarray:
        """Likewise, for a shadow within `beyond` rows of the panel."""
        farthest = np.abs(b.lift) + (nv + 1) / 2 + beyond
        slant = farthest * moved(sideways, upwards)
        return (_change(up, sideways * math.sqrt(2), upwards) + slant) / nearest

    # The two panels differ by a third of the tangent's cube in angle, and by half its square as a
    # share of the height. A block that is seen is off the panel by at most 1.1 of its shadow.
    half = rows(*reach, 1)
    height = 1.2 * (np.abs(b.lift) + nv / 2 + 2 * (rows(18, slices + 2, half + 3) + half + 3))
    row_slack, column_slack = height * tangent**2 / 2, tangent**3 / (3 * b.bend)
    row_span = rows(15, slices - 1, half + 2 * row_slack + 3) + 2 * half + 4 * row_slack
    column_span = columns(15, slices - 1) + 2 * columns(*reach) + 4 * column_slack
    return _pixels(b, row_span.max(), nv), _pixels(b, column_span.max(), nu)


def _pixels(b: Bounds, span: float, count: int) -> int:
    """The size of a window whose shadow, with the reach on either side, is `span` pixels long.

    Rounding the two ends and the taps to whole pixels adds 3. The kernel's `rounding`, applied four
    times, adds the rest.
    """
    return min(int(b.margin * span + 3.05 + 5e-6 * count), TOO_MANY)
