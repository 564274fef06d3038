"""Chooses what shares one walk on the CPU: items of the batch, turns of a view, and mirror images.

Each of those is a lane, and the drivers need the lanes of an element side by side. So the data is
staged: copied into that order, a slab of the volume and a run of walks at a time. The choice is the
one with the least estimated time. It does not depend on the direction, the number of threads or
the processor, so neither do the weights, nor the order in which they are added.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from ..._core.scan import Scan
from ..._models import FDK, SIDDON, Model
from .. import symmetry
from ..symmetry import Turns
from . import upright

UNTURNED = Turns(1, 0)
_LANES = {False: (1, 2, 4, 16), True: (1, 2, 4, 8, 16)}  # of the generic and the upright drivers

# Times are in cycles of a recent x86-64 core. Only their rough proportions matter.
_TO_STAGE = 6  # for each number
_TO_STAGE_FROM_MEMORY = 18  # for each number, if they are too many for the cache
_FOR_EACH_CALL = 150_000  # of the extension, with the Python around it
_TO_FIND_TURNS = 20_000_000  # a call that is quicker than this does not look for them

_CACHE_LINE = 64  # bytes
_CACHE = 32 << 20  # bytes in a typical last-level cache
_MEMORY = 1.2  # staged copies take at most this many times the input and the output
_SMALL = 32 << 20  # bytes that `fdk` may take beside its filtered projections, whatever their size


class Sharing(NamedTuple):
    """The lanes of a walk. Items vary slowest, and mirror images fastest."""

    items: int = 1
    turns: Turns = UNTURNED
    mirrored: bool = False
    upright: bool = False  # which drivers take it

    @property
    def lanes(self) -> int:
        return self.items * self.turns.width * (1 + self.mirrored)

    def padding(self, model: Model) -> tuple[int, int]:
        """The elements at each end of a staged column of voxels, and of one of pixels."""
        if not self.upright:
            return 0, 0
        return (1, 0) if model.follows_rays else (0, 1)

    def skipped(self, model: Model, slices: int, rows: int) -> tuple[int, int]:
        """The lower slices and rows that are left to the mirror images.

        A ray, or FDK's voxel, near the middle interpolates from a little below it.
        """
        if not self.mirrored:
            return 0, 0
        below_slices, below_rows = self.padding(model)
        return max(0, slices // 2 - below_slices), max(0, rows // 2 - below_rows)


class Plan(NamedTuple):
    """How some of each scan's items are computed."""

    sharing: Sharing
    groups: int  # of `sharing.items`, in each scan
    thickness: int = 0  # of a slab along y, or 0 if the data is used where it is
    walks: int = 0  # in a run
    first: int = 0  # the item at which it starts


def plans(
    scan: Scan, model: Model, dtype: torch.dtype, items: int, counts: tuple[int, ...] | None
) -> list[Plan]:
    """The plans that cover a scan's `items`. `counts` are those of a `Part`, if there is one."""
    call, found, done = _Call(scan, model, dtype, items, counts), [], 0
    while done < items:
        plan = call.best(items - done)
        found.append(plan._replace(first=done))
        done += plan.groups * plan.sharing.items
    return found


def sharings(
    scan: Scan, model: Model, items: int, turns: Turns, is_whole: bool
) -> Iterator[Sharing]:
    """The ways in which the drivers can share a walk between `turns` and at most `items` items."""
    kinds = [Sharing(turns=turns)]
    if scan.derived(upright.serves, model):
        kinds.append(Sharing(turns=turns, upright=True))
        if is_whole and scan.derived(upright.is_mirrored, model):
            kinds.append(Sharing(turns=turns, upright=True, mirrored=True))
    for together, kind in itertools.product((1, 2, 4, 8, 16), kinds):
        sharing = kind._replace(items=together)
        if together <= items and sharing.lanes in _LANES[sharing.upright]:
            yield sharing


def walks(scan: Scan, model: Model, dtype: torch.dtype, turns: Turns, views: int) -> np.ndarray:
    """(walks, turns.width): which of the `views` in hand each walk serves, with -1 for none."""
    if turns == UNTURNED:
        return np.arange(views)[:, None]
    table = scan.derived(symmetry.partners, model, dtype, turns)
    assert table is not None
    return table


def plane_size(elements: int, lanes: int, dtype: torch.dtype) -> int:
    """The elements from one staged plane to the next: a slab's layer at one y, or a walk's image.

    Addresses that are a large power of two apart compete for a few places in the caches. So large
    planes are an odd number of cache lines apart.
    """
    line = max(1, _CACHE_LINE // (lanes * dtype.itemsize))
    return elements if elements < 64 * line else (math.ceil(elements / line) | 1) * line


class _Call:
    """The sizes of one call, from which it estimates the time and the memory of each plan."""

    def __init__(
        self,
        scan: Scan,
        model: Model,
        dtype: torch.dtype,
        items: int,
        counts: tuple[int, ...] | None,
    ) -> None:
        self.scan, self.model, self.dtype, self.is_whole = scan, model, dtype, counts is None
        self.slices, self.views, self.rows = counts or scan.whole.counts
        (_, self.ny, self.nx), self.nu = scan.volume_shape, scan.panel_shape[1]
        self.scans, self.items = math.prod(scan.batch_shape), items
        volumes = self.scans * items * self.slices * self.ny * self.nx
        projections = self.scans * items * self.views * self.rows * self.nu
        self.room: float = volumes + projections  # in numbers; `workspace` promises this of a part
        if self.is_whole:
            self.room *= _MEMORY
            if model is FDK:  # the caller may hold a filtered copy of the projections
                spare = max(volumes + projections / 4, _SMALL / dtype.itemsize)
                self.room = min(self.room, spare)

    def best(self, items: int) -> Plan:
        """The quickest plan, for each item, for as many of `items` as fill its groups."""
        # Items that are used in place must be evenly spaced.
        # Those left over in several scans are not, so they are taken one at a time.
        groups = items if self.scans == 1 or items == self.items else 1
        time, plan = self._walking(Sharing(), self.views, 1) * self.scans, Plan(Sharing(), groups)
        if time * items > 3 * _FOR_EACH_CALL:  # which staging takes at least
            time, plan = min([(time, plan), *self._choices(items, UNTURNED, self.views)])
        if self.is_whole and time * items > _TO_FIND_TURNS:
            for turns in symmetry.TURNS:
                table = self.scan.derived(symmetry.partners, self.model, self.dtype, turns)
                if table is not None:
                    time, plan = min([(time, plan), *self._choices(items, turns, len(table))])
        return plan

    def _choices(self, items: int, turns: Turns, walks: int) -> Iterator[tuple[float, Plan]]:
        """The plans that fit into the room, each after its time for one item of every scan."""
        for sharing in sharings(self.scan, self.model, items, turns, self.is_whole):
            yield from self._cuts(sharing, items // sharing.items, walks)

    def _cuts(self, sharing: Sharing, groups: int, walks: int) -> Iterator[tuple[float, Plan]]:
        """Timed plans for a few ways to divide the room between the volume and the projections."""
        slices, rows = self._in_hand(sharing)
        pads, lanes = sharing.padding(self.model), sharing.lanes
        layer, image = (
            self.scans * groups * lanes * plane_size(elements, lanes, self.dtype)
            for elements in (self.nx * (slices + 2 * pads[0]), self.nu * (rows + 2 * pads[1]))
        )
        for volume_room in self.room - walks * image, self.room / 2, self.ny * layer:
            thickness = min(self.ny, int(volume_room // layer))
            run = min(walks, int((self.room - thickness * layer) // image))
            if thickness < 1 or run < 1:
                continue
            slabs, runs = math.ceil(self.ny / thickness), math.ceil(walks / run)
            staged = self.ny * layer + walks * image * (slabs if runs > 1 else 1)
            is_cached = (thickness * layer + run * image) * self.dtype.itemsize <= _CACHE
            time: float = staged * (_TO_STAGE if is_cached else _TO_STAGE_FROM_MEMORY)
            time += _FOR_EACH_CALL * slabs * (1 + 2 * runs)
            time += self.scans * groups * self._walking(sharing, walks, slabs)
            plan = Plan(sharing, groups, math.ceil(self.ny / slabs), math.ceil(walks / runs))
            yield time / (groups * sharing.items), plan

    def _in_hand(self, sharing: Sharing) -> tuple[int, int]:
        """The numbers of slices and rows that are staged."""
        slices, rows = sharing.skipped(self.model, self.slices, self.rows)
        return self.slices - slices, self.rows - rows

    def _walking(self, sharing: Sharing, walks: int, slabs: int) -> float:
        """The drivers' time for one group, which is counted in columns of rays' steps or voxels."""
        slices, rows = self._in_hand(sharing)
        width = sharing.lanes * self.dtype.itemsize  # of an element, in bytes
        if self.model.follows_rays:  # a ray is set up again for each slab, which takes a few steps
            columns, height = self.nu * (max(self.ny, self.nx) + 3 * slabs), rows
        else:
            columns, height = self.ny * self.nx, slices
        # These are fitted to Siddon's model. The others interpolate, which takes longer.
        if sharing.upright:
            registers = max(1, width / 32)
            horizontal = 70 if self.model.follows_rays else 40  # what a column's elements share
            column, slowdown = horizontal + height * (2.5 + 4 * registers), 2
        else:
            column, slowdown = height * (15 + width / 5), 3
        return walks * columns * column * (1 if self.model is SIDDON else slowdown)
