"""Runs a helix's weighted backprojection, csrc/wedge.h, or its transpose, on either device."""

import math
import struct
from typing import NamedTuple

import numpy as np
import torch

from .._geometry.wedge import Wedge
from .._nvrtc import launch
from .._nvrtc.sources import REALS, Source
from .cpu import extension
from .cuda.call import tiles

GENERIC = Source("wedge/generic.cu", {"REAL": REALS})
BACK = Source("wedge/back.cu", {}, {"SLICES": 16, "BLOCKS": 3})

_TILE = 24 << 10  # bytes. A larger tile would leave room for too few blocks.


class _Block(NamedTuple):
    """Some slices, in some views. The axes of its frame and its counts end with the helix's."""

    wedge: Wedge
    views: slice
    frame: np.ndarray
    counts: list[int]
    strides: list[int]

    @staticmethod
    def of(wedge: Wedge, slices: slice, views: slice) -> "_Block":
        own, first, (_, ny, nx) = wedge.helix, wedge.angles[0], wedge.layout.volume_shape
        cosine, sine = math.cos(first), math.sin(first)
        frame = np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]]) @ wedge.frame
        frame[2, 3] -= own.climb * first
        frame /= np.array([[own.column], [own.column], [own.row]])
        frame[:, 3] += slices.start * frame[:, 2]
        sideways = np.hypot(*frame[:2, :3]) / np.linalg.norm(frame[:, :3], axis=0)
        along = int(sideways.argmin())
        if sideways[along] < 1e-12:  # which is the rounding of the frame
            frame[:2, along] = 0
        order = [*np.delete(np.arange(3), along), along]
        counts, strides = (nx, ny, slices.stop - slices.start), (1, nx, nx * ny)
        sizes = ([axes[i] for i in order] for axes in (counts, strides))
        return _Block(wedge, views, frame[:, [*order, 3]], *sizes)

    @property
    def is_upright(self) -> bool:
        return not self.frame[:2, 2].any()

    def packed(self, is_double: bool) -> bytes:
        """As `Wedge` of csrc/wedge.h."""
        wedge, own = self.wedge, self.wedge.helix
        reals = *self.frame.ravel(), own.column / own.radius, own.climb / own.row
        views = wedge.half_turn, len(wedge.angles), self.views.start
        sizes = *self.strides, *self.counts, not wedge.layout.curved, *views
        sizes = *sizes, self.views.stop - self.views.start, wedge.rows, wedge.columns
        form = f"16{'d' if is_double else 'f'}3q10i"
        return struct.pack(form, *reals, wedge.level, wedge.reach, *sizes)


def run(
    wedge: Wedge,
    slices: slice,
    views: slice,
    to_volume: bool,
    source: torch.Tensor,
    target: torch.Tensor,
) -> None:
    """Fill `target`. The two tensors are contiguous, and hold those slices and views alone."""
    block, items = _Block.of(wedge, slices, views), math.prod(source.shape[:-3])
    (_on_gpu if source.is_cuda else _on_cpu)(block, items, to_volume, source, target)


def _on_cpu(
    block: _Block, items: int, to_volume: bool, source: torch.Tensor, target: torch.Tensor
) -> None:
    target.zero_()
    data = source.dtype == torch.float64, source.data_ptr(), target.data_ptr(), items
    threads = extension.threads(items * math.prod(block.counts) * block.wedge.half_turn)
    extension.module().run_wedge(block.packed(True), to_volume, *data, *threads)


def _on_gpu(
    block: _Block, items: int, to_volume: bool, source: torch.Tensor, target: torch.Tensor
) -> None:
    launcher, is_double = launch.Launcher(source.get_device()), source.dtype == torch.float64
    packed = block.packed(is_double)
    arguments = source, target, np.frombuffer(packed, f"V{len(packed)}")
    is_tuned = block.is_upright and not is_double and block.wedge.rows * block.wedge.columns < 2**31
    if is_tuned and to_volume:
        slices = BACK.tile()["SLICES"]
        pitch, size = _tile(block, slices)
        size = size if source.data_ptr() % 16 == 0 else 0
        blocks = items * tiles(*zip(block.counts, (16, 16, slices), strict=True))
        sizes = np.int32(pitch), np.int32(size)
        launcher(BACK, "wedge_back", blocks, (256,), (*arguments, *sizes), {}, 8 * size)
    else:
        name = "gather_wedge" if to_volume else "scatter_wedge_in_order"
        count, real = target.numel(), {"REAL": "double" if is_double else "float"}
        launcher(GENERIC, name, tiles((count, 128)), (128,), (*arguments, count), real)


def _tile(block: _Block, slices: int) -> tuple[int, int]:
    """The pitch and size in floats of a tile of wedge/back.cu. It need not hold every shadow."""
    wedge, diagonal = block.wedge, 15 * math.sqrt(2) * np.hypot(*block.frame[:2, :2]).max()
    pitch = min(math.ceil(diagonal) + 8, wedge.columns)  # which rounds both ends out to fours
    pitch += (16 - pitch) % 32  # keeps neighbouring rows in other banks
    nearest = max(1 - wedge.farthest / wedge.helix.radius, 0.25)  # the least height of a row
    slant = wedge.reach * diagonal * wedge.helix.column / wedge.helix.radius
    rows = min(math.ceil((slices * abs(block.frame[2, 2]) + 2 * slant) / nearest) + 4, wedge.rows)
    return pitch, min(pitch * rows, _TILE // 4)
