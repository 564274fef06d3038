"""What every route needs: one application of an operator, and the arithmetic of tiles."""

import functools
import math

import torch

from ...scan.core import Part, Scan
from .. import tables
from ..choice import Choice
from ..launch import Launcher


class Call:
    """`source` and `target` are contiguous, and their leading axes hold `batch` items.

    The sizes are those of the data in hand, which may be a part of the scan.
    """

    def __init__(
        self,
        launch: Launcher,
        scan: Scan,
        part: Part | None,
        model: str,
        choice: Choice,
        source: torch.Tensor,
        target: torch.Tensor,
    ) -> None:
        self.launch, self.scan, self.model, self.choice = launch, scan, model, choice
        self.source, self.target, self.batch = source, target, math.prod(source.shape[:-3])
        self.part, self.grid = part, tables.of_part(tables.grid, scan, part)
        self.real = "double" if source.dtype == torch.float64 else "float"
        self.nz, self.ny, self.nx = scan.volume_shape
        self.views, self.nv, self.nu = scan.projection_shape
        if part:
            self.nz, self.views, self.nv = part.counts

    def poses(self) -> torch.Tensor:
        return tables.of_part(tables.poses, self.scan, self.part).like(self.source)

    def pencils(self) -> torch.Tensor:
        return tables.of_part(tables.pencils, self.scan, self.part).like(self.source)

    def columns(self, margin: int = 0, before: int = 0, pitch: int = 0) -> torch.Tensor:
        """The source with z fastest, `margin` zeros around x and y, and `before` below z."""
        count, pitch = (self.ny + 2 * margin) * (self.nx + 2 * margin), pitch or self.nz
        if pitch == 1:
            return self.source
        columns = self.source.new_empty(self.batch * count * pitch)
        blocks = self.batch * tiles((count, 32), (pitch, 32))
        arguments = self.source, columns, self.grid, margin, before, pitch
        self.launch("transpose", "to_columns", blocks, (32, 8), arguments, {"REAL": self.real})
        return columns


def tiles(*axes: tuple[int, int]) -> int:
    """How many tiles cover the axes, each given as (length, the tile's length)."""
    count = 1
    for length, tile in axes:
        count *= -(-length // tile)
    return count


@functools.lru_cache(maxsize=1024)
def cheapest(sizes: tuple[int, ...], length: int, lanes: int, overhead: float) -> int:
    """The size a lane that covers `length` most cheaply, if a thread's set-up costs `overhead`."""
    return min(sizes, key=lambda size: tiles((length, lanes * size)) * (size + overhead))
