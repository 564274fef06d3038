"""Copies a call's source into packs, a piece at a time, so that the copy stays within its room.

A pack holds one number of each lane. Four turns of a volume take four times its memory, so such a
copy is made in slabs of slices, whose projections are added up.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._models import FDK
from ..._nvrtc.sources import Source
from ..grid import grid
from .call import Size, tiles
from .program import SOURCE, Draft, Operand
from .sharing import WIDTHS, Pass, most_lanes, sharing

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
        """A bound on the floats in a part's copy."""
        lanes = max(most_lanes(size.items), lanes_an_item * size.items)
        return lanes * self.columns(size.ny, size.nx) * self.pitch(size.nz)


class Piece(NamedTuple):
    """Some groups of a pass, in some of its slices or walks."""

    groups: int
    walks: int
    grid: np.ndarray
    sharing: np.ndarray


def room(draft: Draft, to_volume: bool = False) -> int:
    """The floats that a copy may take: of the volumes, or with `to_volume` of the projections."""
    volumes, rays = draft.nz * draft.ny * draft.nx, draft.views * draft.nv * draft.nu
    floats = int(_SHARE * (draft.batch * (volumes + rays) + draft.aside.rays))
    floats -= draft.aside.copies[to_volume]
    if draft.model is FDK:  # in `fdk` the projections are themselves a temporary
        floats = max(floats - draft.batch * rays, min(floats, _FILTER_ROOM))
    return max(floats, _LEAST_ROOM)


def most_room(size: Size) -> int:
    """A bound on `room` for a part."""
    return max(int(_SHARE * (size.slab + size.band)), _LEAST_ROOM)


def packs_of_band(size: Size) -> int:
    """A bound on the floats in a copy of a part's projections."""
    return size.band // size.items * most_lanes(size.items)


def has_room_for_turns(draft: Draft, margins: Margins) -> bool:
    thinnest = margins.pitch(min(draft.nz, _THINNEST))
    return max(WIDTHS) * margins.columns(draft.ny, draft.nx) * thinnest <= room(draft)


def whole(draft: Draft, one: Pass) -> Piece:
    """All of a pass towards the volumes, for kernels that need no copy."""
    return Piece(
        draft.scans * one.groups, one.walks, _grid(draft, one.walks), sharing(one, one.adds)
    )


def slabs(
    draft: Draft, one: Pass, margins: Margins, pairs: bool = False
) -> Iterator[tuple[Operand, Piece, np.int32]]:
    """Packs the volumes by csrc/cuda/pack.cu, and yields each piece's packs and their pitch.

    With `pairs`, the pass has one lane, and a pack holds a voxel and the one above it.
    """
    lanes, (nz, ny, nx) = 2 if pairs else one.width, (draft.nz, draft.ny, draft.nx)
    columns, thickness = margins.columns(ny, nx), nz
    roomy = max(room(draft) // (lanes * columns), margins.pitch(_THINNEST))
    most = min(roomy, (2**31 - 1) // columns)  # the kernels count packs in 32 bits
    while margins.pitch(thickness) > most:
        thickness = min(thickness - 1, most)
    slabs = _runs(nz, thickness)
    each = lanes * columns * margins.pitch(slabs[0][1])
    runs = _runs(draft.scans * one.groups, room(draft) // each)
    packs = draft.workspace(runs[0][1] * each)

    covered = one.sector(nx, ny) if one.width * one.step == 4 else (nx, ny)
    across, down = (
        (margins.sides > 0) + tiles((n + margins.sides * (n == size), 8))
        for n, size in zip(covered, (nx, ny), strict=True)
    )
    for (first_group, groups), (first, slices) in itertools.product(runs, slabs):
        pitch, sizes = margins.pitch(slices), _grid(draft, one.walks, first, slices)
        piece = Piece(groups, one.walks, sizes, sharing(one, first > 0, first_group))
        numbers = margins.sides, margins.ends, pitch, first, nz, across, down, pairs
        padding = np.array(numbers, np.int32).view("V32")
        blocks = groups * across * down * tiles((pitch, 64 // lanes))
        copy = SOURCE, packs, sizes, piece.sharing, padding
        draft.launch(PACK, "pack_volumes", blocks, (256,), copy, {"WIDTH": lanes})
        yield packs, piece, np.int32(pitch)


def runs_of_groups(draft: Draft, one: Pass, floats: int) -> tuple[Operand, list[Piece]]:
    """Memory for a copy of the volumes that takes `floats` a group, and the pieces that use it."""
    runs = _runs(draft.scans * one.groups, room(draft) // floats)
    sizes = _grid(draft, one.walks)
    pieces = [Piece(groups, one.walks, sizes, sharing(one, False, first)) for first, groups in runs]
    return draft.workspace(runs[0][1] * floats), pieces


def runs_of_walks(draft: Draft, one: Pass, floats: int) -> tuple[Operand, list[Piece]]:
    """Likewise for a copy of the projections, which takes `floats` for each walk of a group."""
    fitting = room(draft, to_volume=True) // floats
    group_runs = _runs(draft.scans * one.groups, fitting // one.walks)
    walk_runs = _runs(one.walks, min(fitting, (2**31 - 1) // floats))  # counted in 32 bits
    pieces = [
        Piece(
            groups,
            walks,
            _grid(draft, walks),
            sharing(one, one.adds or first_walk > 0, first_group, first_walk),
        )
        for first_group, groups in group_runs
        for first_walk, walks in walk_runs
    ]
    return draft.workspace(pieces[0].groups * pieces[0].walks * floats), pieces


def _grid(draft: Draft, walks: int, first: int = 0, slices: int | None = None) -> np.ndarray:
    """The `Grid` of so many walks, and of `slices` of those in hand from the `first` on."""
    part = draft.part or draft.scan.whole
    first += part.slices.start
    part = part._replace(slices=slice(first, first + (slices or draft.nz)), views=slice(0, walks))
    return grid(draft.scan, draft.model, part, draft.items)


def _runs(count: int, most: int) -> list[tuple[int, int]]:
    """The start and the length of even runs that cover `count`, each of 1 to `most`."""
    if count <= most:
        return [(0, count)]
    length = tiles((count, tiles((count, max(most, 1)))))
    return [(first, min(length, count - first)) for first in range(0, count, length)]
