"""Copies a call's source into packs, a piece at a time, so that the copy stays within its room.

A pack holds one number of each lane. Four turns of a volume take four times its memory, so such a
copy is made in slabs of slices, whose projections are added up.
"""

import functools
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from ..._nvrtc.sources import Source
from ..grid import narrowed
from .call import Call, Size, tiles
from .sharing import WIDTHS, Pass, sharing

PACK = Source("pack.cu", {"WIDTH": WIDTHS})

_SHARE = 1.25  # of a call's input plus output, which is the most that it may take beside them
_LEAST_ROOM = 10 << 18  # floats. Smaller pieces would cost more in launches than they save.
_FILTER_ROOM = 9 << 20  # floats, which is about what `fdk` has had for its FFTs and given back
_THINNEST = 16  # slices. A thinner slab would be mostly margins.


class Margins(NamedTuple):
    """The zeros that a kernel needs around its volume."""

    sides: int  # in x and in y
    ends: int  # in z
    multiple: int = 1  # of which a column's length must be one

    def columns(self, ny: int, nx: int) -> int:
        return (ny + 2 * self.sides) * (nx + 2 * self.sides)

    def pitch(self, slices: int) -> int:
        """The packs in a column."""
        packs = slices + 2 * self.ends
        return packs + -packs % self.multiple

    def workspace(self, size: Size, lanes_an_item: int = 1) -> int:
        """A bound on the floats in a part's copy. Only its last group can have an empty lane."""
        lanes = max(size.items + (size.items > 1), lanes_an_item * size.items)
        return lanes * self.columns(size.ny, size.nx) * self.pitch(size.nz)


class Piece(NamedTuple):
    """Some groups of a pass, in some of its slices or walks."""

    groups: int
    walks: int
    grid: np.ndarray
    sharing: np.ndarray


def room(call: Call) -> int:
    """The floats that a copy may take."""
    volumes, rays = call.nz * call.ny * call.nx, call.views * call.nv * call.nu
    floats = int(_SHARE * call.batch * (volumes + rays)) - call.held
    if not call.model.follows_rays:  # in `fdk` the projections are themselves a temporary
        floats = max(floats - call.batch * rays, min(floats, _FILTER_ROOM))
    return max(floats, _LEAST_ROOM)


def most_room(size: Size) -> int:
    """A bound on `room` for a part."""
    return max(int(_SHARE * (size.slab + size.band)), _LEAST_ROOM)


def has_room_for_turns(call: Call, margins: Margins) -> bool:
    thinnest = margins.pitch(min(call.nz, _THINNEST))
    return max(WIDTHS) * margins.columns(call.ny, call.nx) * thinnest <= room(call)


def whole(call: Call, one: Pass) -> Piece:
    """All of a pass towards the volumes, for kernels that need no copy."""
    grid = narrowed(call.sizes, one.walks)
    return Piece(call.scans * one.groups, one.walks, grid, sharing(one, one.adds))


def slabs(
    call: Call, one: Pass, margins: Margins, pairs: bool = False
) -> Iterator[tuple[torch.Tensor, Piece, np.int32]]:
    """Packs the volumes by csrc/cuda/pack.cu, and yields each piece's packs and their pitch.

    With `pairs`, the pass has one lane, and a pack holds a voxel and the one above it.
    """
    lanes, shape = 2 if pairs else one.width, (call.nz, call.ny, call.nx)
    floats, cuts = _slabs(one, call.scans, shape, margins, lanes, room(call))
    packs = call.source.new_empty(floats)
    for groups, first_slice, slices, pitch, blocks, padding, shared in cuts:
        grid = narrowed(call.sizes, one.walks, first_slice, slices)
        copy = call.source, packs, grid, shared, padding
        call.launch(PACK, "pack_volumes", blocks, (256,), copy, {"WIDTH": lanes})
        yield packs, Piece(groups, one.walks, grid, shared), pitch


class _Slab(NamedTuple):
    groups: int
    first_slice: int
    slices: int
    pitch: np.int32
    blocks: int
    padding: np.ndarray
    sharing: np.ndarray


@functools.lru_cache(maxsize=256)
def _slabs(
    one: Pass, scans: int, shape: tuple[int, int, int], margins: Margins, lanes: int, floats: int
) -> tuple[int, list[_Slab]]:
    """The size of the copy, and the pieces that take turns in it."""
    nz, ny, nx = shape
    columns, thickness = margins.columns(ny, nx), nz
    roomy = max(floats // (lanes * columns), margins.pitch(_THINNEST))
    most = min(roomy, (2**31 - 1) // columns)  # the kernels count packs in 32 bits
    while margins.pitch(thickness) > most:
        thickness = min(thickness - 1, most)
    thickness = tiles((nz, tiles((nz, thickness))))  # as many slabs, but even ones
    each = lanes * columns * margins.pitch(thickness)

    cuts, runs = [], _runs(scans * one.groups, floats // each)
    covered = one.sector(nx, ny) if one.width * one.step == 4 else (nx, ny)
    across, down = (
        (margins.sides > 0) + tiles((n + margins.sides * (n == whole), 8))
        for n, whole in zip(covered, (nx, ny), strict=True)
    )
    for first_group, groups in runs:
        for first, slices in _runs(nz, thickness):
            pitch = margins.pitch(slices)
            sizes = margins.sides, margins.ends, pitch, first, nz, across, down
            padding = struct.pack("8i", *sizes, lanes > one.width)
            blocks = groups * across * down * tiles((pitch, 64 // lanes))
            structs = np.frombuffer(padding, "V32"), sharing(one, first > 0, first_group)
            cuts.append(_Slab(groups, first, slices, np.int32(pitch), blocks, *structs))
    return runs[0][1] * each, cuts


def runs_of_groups(call: Call, one: Pass, floats: int) -> tuple[torch.Tensor, list[Piece]]:
    """Memory for a copy of the volumes that takes `floats` a group, and the pieces that use it."""
    runs = _runs(call.scans * one.groups, room(call) // floats)
    grid = narrowed(call.sizes, one.walks)
    pieces = [Piece(groups, one.walks, grid, sharing(one, False, first)) for first, groups in runs]
    return call.source.new_empty(runs[0][1] * floats), pieces


def runs_of_walks(call: Call, one: Pass, rays: int) -> tuple[torch.Tensor, list[Piece]]:
    """Likewise for a copy of the projections, which has `rays` packs in each walk of a group."""
    fitting = room(call) // (one.width * rays)
    group_runs = _runs(call.scans * one.groups, fitting // one.walks)
    walk_runs = _runs(one.walks, min(fitting, (2**31 - 1) // rays))  # which count in 32 bits
    pieces = [
        Piece(
            groups,
            walks,
            narrowed(call.sizes, walks),
            sharing(one, one.adds or first_walk > 0, first_group, first_walk),
        )
        for first_group, groups in group_runs
        for first_walk, walks in walk_runs
    ]
    return call.source.new_empty(pieces[0].groups * pieces[0].walks * one.width * rays), pieces


def _runs(count: int, most: int) -> list[tuple[int, int]]:
    """The start and the length of even runs that cover `count`, each of 1 to `most`."""
    if count <= most:
        return [(0, count)]
    length = tiles((count, tiles((count, max(most, 1)))))
    return [(first, min(length, count - first)) for first in range(0, count, length)]
