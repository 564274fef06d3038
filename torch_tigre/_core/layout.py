"""`Layout`: all of a scan that is static and hashable. Its views are apart, in `Scan`."""

import dataclasses
import functools
import json
from typing import Any, Literal

import numpy as np

from ..errors import check_version

FORMAT = 2  # of stored layouts and scans


@dataclasses.dataclass(frozen=True)
class Layout:
    """The volume's grid, the beam and the panel.

    Attributes:
        beam: "rays" is for the list of `project_rays`, in which each ray is a view of one pixel.
        volume_shape, voxel_size: as (z, y, x).
        panel_shape: (nv, nu).
        accuracy: voxels between the samples of the interpolated model.
        curved: whether the panel is a cylinder about the source. Its vectors are at its middle.
        affine: the first three rows of the user's matrix from an index to the world, if any.
        circle: the vectors of a view that every other is a turn of, about z through its isocentre.
            It is set where the angles alone are tensors, and bounds the scan without reading them.
    """

    beam: Literal["cone", "parallel", "rays"]
    volume_shape: tuple[int, ...]
    voxel_size: tuple[float, ...]
    panel_shape: tuple[int, ...]
    accuracy: float
    curved: bool = False
    affine: tuple[float, ...] | None = None
    circle: tuple[float, ...] | None = None

    @property
    def parallel(self) -> bool:
        return self.beam == "parallel"

    @property
    def kind(self) -> str:
        """Which of the three forms of a formula suits it: "parallel", "curved" or "flat"."""
        return "parallel" if self.parallel else "curved" if self.curved else "flat"

    def __hash__(self) -> int:
        return hash(self.text)

    @functools.cached_property
    def text(self) -> str:
        """The form that a traced graph holds."""
        return json.dumps([FORMAT, dataclasses.astuple(self)])

    @staticmethod
    @functools.lru_cache(maxsize=64)
    def decode(text: str) -> "Layout":
        version, fields = json.loads(text)
        check_version("scan", version, FORMAT)
        return Layout.of(fields)

    @staticmethod
    def of(fields: list[Any]) -> "Layout":
        """From its fields as JSON gives them back."""
        values: list[Any] = [tuple(f) if isinstance(f, list) else f for f in fields]
        return Layout(*values)

    @functools.cached_property
    def steps(self) -> np.ndarray:
        """(3, 3): column k is the step from a voxel to the next along its x, y or z axis."""
        if self.affine is None:
            return np.diag(self.voxel_size[::-1])
        return np.reshape(self.affine, (3, 4))[:, 2::-1]

    @functools.cached_property
    def centre(self) -> tuple[float, ...]:
        """The volume's centre in the user's frame. A scan's vectors count from it."""
        if self.affine is None:
            return (0.0, 0.0, 0.0)
        middle = [(n - 1) / 2 for n in self.volume_shape]
        return tuple((np.reshape(self.affine, (3, 4)) @ [*middle, 1]).tolist())

    @functools.cached_property
    def frame(self) -> tuple[float, ...]:
        """Rows (9), sizes (3) and a shift (3) that give voxel coordinates: rows p / size + shift.

        Without an affine the rows are the identity's, so a length is only divided by its voxel's.
        """
        size = np.array(self.voxel_size[::-1])
        rows = np.linalg.inv(self.steps / size)
        shift = np.array(self.volume_shape[::-1]) % 2 / 2
        return tuple(np.concatenate([rows.ravel(), size, shift]).tolist())

    @functools.cached_property
    def metric(self) -> tuple[float, ...]:
        """The upper triangle that `Metric` in csrc/core.h describes, row by row."""
        size = np.array(self.voxel_size[::-1])
        upper = np.linalg.qr(self.steps / size)[1] * size
        return tuple(upper[np.triu_indices(3)].tolist())

    def resampled(self, shape: tuple[int, ...]) -> "Layout":
        """The same volume, cut into another number of voxels."""
        scale, affine = np.divide(self.volume_shape, shape), None
        if self.affine is not None:
            steps = self.steps[:, ::-1] * scale
            first = self.centre - steps @ (np.array(shape) - 1) / 2
            affine = tuple(np.c_[steps, first].ravel().tolist())
        size = tuple((scale * self.voxel_size).tolist())
        return dataclasses.replace(self, volume_shape=shape, voxel_size=size, affine=affine)

    def grown(self, margins: tuple[int, ...]) -> "Layout":
        """The same voxels, with so many more at either end of each axis."""
        affine = None
        if self.affine is not None:
            rows = np.reshape(self.affine, (3, 4))
            affine = tuple(np.c_[rows[:, :3], rows @ [*np.negative(margins), 1]].ravel().tolist())
        shape = tuple(n + 2 * more for n, more in zip(self.volume_shape, margins, strict=True))
        return dataclasses.replace(self, volume_shape=shape, affine=affine)
