"""Phantoms made of ellipsoids, as voxels and as exact line integrals. See docs/simulation.md."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ._core.layout import Layout
from ._core.scan import VIEW, Scan
from ._geometry.rays import rays_of
from ._geometry.reading import read_scan, read_volume
from .errors import one_of, whole_number

__all__ = ["Ellipsoids", "shepp_logan"]

_CHUNK = 2**20  # rays at a time, which bounds the float64 temporaries

# Semi-axes a, b, c; centre x, y, z; ZXZ angles in degrees; value. This is the published layout.
_KAK_SLANEY = np.array(
    [
        (0.69, 0.92, 0.9, 0, 0, 0, 0, 0, 0, 2),
        (0.6624, 0.874, 0.88, 0, 0, 0, 0, 0, 0, -0.98),
        (0.41, 0.16, 0.21, -0.22, 0, -0.25, 108, 0, 0, -0.02),
        (0.31, 0.11, 0.22, 0.22, 0, -0.25, 72, 0, 0, -0.02),
        (0.21, 0.25, 0.5, 0, 0.35, -0.25, 0, 0, 0, 0.02),
        (0.046, 0.046, 0.046, 0, 0.1, -0.25, 0, 0, 0, 0.02),
        (0.046, 0.023, 0.02, -0.08, -0.65, -0.25, 0, 0, 0, 0.01),
        (0.046, 0.023, 0.02, 0.06, -0.65, -0.25, 90, 0, 0, 0.01),
        (0.056, 0.04, 0.1, 0.06, -0.105, 0.625, 90, 0, 0, 0.02),
        (0.056, 0.056, 0.1, 0, 0.1, 0.625, 0, 0, 0, -0.02),
    ]
)
_TOFT_SCHABEL = np.array(
    [
        (0.69, 0.92, 0.81, 0, 0, 0, 0, 0, 0, 1),
        (0.6624, 0.874, 0.78, 0, -0.0184, 0, 0, 0, 0, -0.8),
        (0.11, 0.31, 0.22, 0.22, 0, 0, -18, 0, 10, -0.2),
        (0.16, 0.41, 0.28, -0.22, 0, 0, 18, 0, 10, -0.2),
        (0.21, 0.25, 0.41, 0, 0.35, -0.15, 0, 0, 0, 0.1),
        (0.046, 0.046, 0.05, 0, 0.1, 0.25, 0, 0, 0, 0.1),
        (0.046, 0.046, 0.05, 0, -0.1, 0.25, 0, 0, 0, 0.1),
        (0.046, 0.023, 0.05, -0.08, -0.605, 0, 0, 0, 0, 0.1),
        (0.023, 0.023, 0.02, 0, -0.606, 0, 0, 0, 0, 0.1),
        (0.023, 0.046, 0.02, 0.06, -0.605, 0, 0, 0, 0, 0.1),
    ]
)
_YU_YE_WANG = np.c_[_KAK_SLANEY[:, :9], (1, -0.8, -0.2, -0.2, 0.2, 0.2, 0.1, 0.1, 0.2, -0.2)]
HEADS = {"toft_schabel": _TOFT_SCHABEL, "yu_ye_wang": _YU_YE_WANG, "kak_slaney": _KAK_SLANEY}


class Ellipsoids:
    """A sum of uniform ellipsoids, placed from the volume's centre, or in an `affine`'s world.

    Args:
        rows: one a body: (μ, x, y, z, radius), or (μ, x, y, z, a, b, c) with semi-axes along x, y
            and z. The latter may end in one angle about z, or in three ZYZ Euler angles (radians).
        relative: whether lengths are in half-widths of the volume along each axis, so that it
            spans -1 to 1. Otherwise they are in the geometry's unit. μ is per that unit either way.
    """

    def __init__(self, rows: Any, *, relative: bool = False) -> None:
        self.rows = np.array([_full_row(row) for row in rows]).reshape(-1, 10)
        self.relative = relative

    def volume(
        self,
        geo: Any,
        *,
        samples: int = 1,
        device: torch.device | str | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> torch.Tensor:
        """(nz, ny, nx): in each voxel, the mean of `samples`³ evenly spaced points.

        A relative phantom on a single slice is its section at z = 0.
        """
        samples = whole_number("samples", samples, 1)
        layout = read_volume(geo)
        shape, step = layout.volume_shape, layout.voxel_size
        result = _zeros(shape, device, dtype)
        within = (np.arange(samples) + 0.5) / samples - 0.5
        heights = np.zeros(1) if self.relative and shape[0] == 1 else within
        axes = [_centred(n, result.device) * d for n, d in zip(shape, step, strict=True)]
        for value, centre, to_ball in self._bodies(layout):
            box = _bounds(centre, to_ball, np.array(shape), np.array(step))
            if not result[box].numel():
                continue
            slab = max(1, _CHUNK // result[box][0].numel())
            matrix = torch.tensor(to_ball, device=result.device)
            for shift in itertools.product(heights, within, within):
                offsets = (np.multiply(shift, step) - centre[::-1]).tolist()
                z, y, x = (a[part] + o for a, part, o in zip(axes, box, offsets, strict=True))
                # A row of voxels is a ray along x, and those on its chord are inside.
                starts = y[:, None] * matrix[1] + z[:, None, None] * matrix[2]
                middle, half = _chords(starts, matrix[0])
                parts = result[box], (middle - half)[..., None], (middle + half)[..., None]
                for part, near, far in zip(*(t.split(slab) for t in parts), strict=True):
                    part.add_((near < x) & (x < far), alpha=value)
        # Where values cancel, as in 1 - 0.8 - 0.2, rounding must not leave a negative attenuation.
        rounding = 4 * torch.finfo(dtype).eps * np.abs(self.rows[:, 0]).max(initial=0)
        result /= len(heights) * samples**2
        return result.masked_fill_((-rounding < result) & (result < rounding), 0)

    def projections(
        self,
        geo: Any,
        angles: Any = None,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> torch.Tensor:
        """(..., views, nv, nu): the exact integral along each ray, outside the volume too."""
        scan = read_scan(geo, angles)
        result = _zeros((*scan.batch_shape, *scan.projection_shape), device, dtype)
        layout, on_device = scan.layout, functools.partial(torch.tensor, device=result.device)
        axes, bodies = _axes(layout), []
        for value, centre, to_ball in self._bodies(layout):
            position = on_device(axes @ centre + layout.centre)
            bodies.append((value, position, on_device(np.linalg.inv(axes).T @ to_ball)))
        vectors, images = scan.vectors.reshape(-1, VIEW), result.view(-1, *scan.panel_shape)
        views = max(1, _CHUNK // images[0].numel())
        for first in range(0, len(images), views):
            part = Scan(layout, on_device(vectors[first : first + views]))
            starts, steps = rays_of(part, None, result.device)
            total = torch.zeros_like(starts[..., 0])
            for value, position, matrix in bodies:
                middle, half = _chords((starts - position) @ matrix, steps @ matrix)
                ahead = half if layout.parallel else torch.minimum(half, middle)  # of the source
                total.add_((half + ahead).clamp_(min=0), alpha=value)
            images[first : first + views] = total
        return result

    def _bodies(self, layout: Layout) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
        """For each body: its value, its centre, and the map of row vectors onto the unit ball.

        They are along the grid's own axes, from its centre.
        """
        half_widths = np.multiply(layout.volume_shape, layout.voxel_size)[::-1] / 2
        for row in self.rows:
            to_ball = _turn(0, 1, row[7]) @ _turn(2, 0, row[8]) @ _turn(0, 1, row[9]) / row[4:7]
            if self.relative:
                yield float(row[0]), row[1:4] * half_widths, to_ball / half_widths[:, None]
            else:
                axes = _axes(layout)
                yield (
                    float(row[0]),
                    np.linalg.solve(axes, row[1:4] - layout.centre),
                    axes.T @ to_ball,
                )


def shepp_logan(variant: str = "toft_schabel") -> Ellipsoids:
    """A 3D Shepp-Logan head that fills the volume.

    "toft_schabel" has values from 0 to 1 and its features round z = 0. "kak_slaney" has the low
    contrast of tissue and its features round z = -0.25. "yu_ye_wang" is that with values of 0 to 1.
    """
    table = HEADS[one_of("variant", variant, HEADS)]
    angle = np.deg2rad(table[:, 6] + table[:, 8])  # no head tilts a body out of its plane
    centre = table[:, 3:6]
    if table is _TOFT_SCHABEL:  # whose centres turn with their bodies
        centre = np.array([_turn(0, 1, a) @ c for a, c in zip(angle, centre, strict=True)])
    return Ellipsoids(np.c_[table[:, 9], centre, table[:, :3], angle], relative=True)


def _axes(layout: Layout) -> np.ndarray:
    """The directions of the grid's x, y and z axes, as columns."""
    return layout.steps / layout.voxel_size[::-1]


def _full_row(row: Any) -> list[float]:
    values = [float(value) for value in row] if np.iterable(row) else []
    if len(values) not in (5, 7, 8, 10):
        raise ValueError(
            "rows must be a list of bodies, each (μ, x, y, z, radius), or (μ, x, y, z, a, b, c) "
            f"and then no, one or three angles; got {row!r} for a body."
        )
    values += values[4:] * 2 if len(values) == 5 else []
    if not np.isfinite(values).all() or min(values[4:7]) <= 0:
        raise ValueError(f"A body must have finite numbers and positive semi-axes; got {row!r}.")
    return values + [0.0] * (10 - len(values))


def _turn(first: int, second: int, angle: float) -> np.ndarray:
    """The rotation that takes one axis towards another."""
    matrix = np.eye(3)
    matrix[first, first] = matrix[second, second] = np.cos(angle)
    matrix[second, first], matrix[first, second] = np.sin(angle), -np.sin(angle)
    return matrix


def _bounds(
    centre: np.ndarray, to_ball: np.ndarray, shape: np.ndarray, step: np.ndarray
) -> tuple[slice, ...]:
    """The voxels that a body may reach."""
    reach = np.linalg.norm(np.linalg.inv(to_ball), axis=0)
    first, last = ((centre + side * reach)[::-1] / step + shape / 2 for side in (-1, 1))
    ends = np.clip([np.floor(first), np.ceil(last)], 0, shape).astype(int)
    return tuple(map(slice, *ends.tolist()))


def _zeros(shape: Any, device: torch.device | str | None, dtype: torch.dtype) -> torch.Tensor:
    if dtype not in (torch.float32, torch.float64):
        raise ValueError(f"dtype must be torch.float32 or torch.float64; got {dtype!r}.")
    return torch.zeros(shape, device=device, dtype=dtype)


def _centred(count: int, device: torch.device) -> torch.Tensor:
    return torch.arange(count, device=device, dtype=torch.float64) - (count - 1) / 2


def _chords(starts: torch.Tensor, steps: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The middle and half-length, in t, of the part of each start + t step in the unit ball."""
    speed = steps.square().sum(-1)
    middle = -(starts * steps).sum(-1) / speed
    miss = (starts + middle[..., None] * steps).square().sum(-1)  # the discriminant would cancel
    return middle, ((1 - miss).clamp(min=0) / speed).sqrt()
