"""Decides what shares each walk through the geometry: items of the batch, or turns of one volume.

A call becomes a few passes. Most items go in full groups of the widest kind. The rest go in a
narrower group, or one by one with their own turns if the scan is symmetric and that is cheaper.
csrc/cuda/sharing.h has the kernels' side of this.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from ..._core.constants import Constant
from ..._core.scan import Scan
from ..._models import Model
from .. import symmetry, tables
from ..symmetry import Turns
from .call import Call, Task, tiles
from .program import Draft, Operand

WIDTHS = (1, 2, 4)  # of the 3D kernels

# Costs are counted in walks of one lane through one view, and were fitted on an H100.
_PASS = 8  # to launch one more pass
_COPY = 2.5  # to copy one lane's data into packs

_FORM = struct.Struct("qqIIiiiiii")


class Abilities(NamedTuple):
    """The ways in which a family's kernels can share a walk.

    Attributes:
        costs: each width that they have, in rising order, with the cost of a walk of that width.
        turns: the symmetries that they can use.
        settles_ties: see `symmetry.partners`.
    """

    costs: tuple[tuple[int, float], ...]
    turns: tuple[Turns, ...] = ()
    settles_ties: bool = False


class Listing(NamedTuple):
    """Names some walks of a symmetric scan: those that serve several views, one view, or both."""

    model: Model
    turns: Turns
    settles_ties: bool
    shared: bool = True
    alone: bool = True


class Pass(NamedTuple):
    """Walks of one width, which serve some items of each scan in some of its views."""

    width: int
    items: int  # of each scan, in this pass and the others
    views: int  # likewise
    first_item: int
    groups: int  # of each scan
    walks: int
    listing: Listing | None = None  # if the walks are not just the views in order
    adds: bool = False  # whether an earlier pass has taken other views of these items

    @property
    def step(self) -> int:
        """The quarter turns from one lane to the next, or 0 if the lanes are items."""
        return self.listing.turns.step if self.listing and self.width > 1 else 0

    def sector(self, nx: int, ny: int) -> tuple[int, int]:
        """The size of the `Sector` of csrc/cuda/sharing.h."""
        return (nx + 1) // 2 if self.step == 1 else nx, (ny + 1) // 2 if self.step else ny


def sharing(one: Pass, adds: bool, first_group: int = 0, first_walk: int = 0) -> np.ndarray:
    """The `Sharing` of csrc/cuda/sharing.h, as one opaque value."""
    size, listed = 1 if one.step else one.width, one.walks if one.listing else 0
    groups = one.items, one.first_item, one.groups, first_group
    packed = _FORM.pack(*groups, one.views, first_walk, listed, one.step, adds, size)
    return np.frombuffer(packed, f"V{_FORM.size}")


def passes(task: Task, items: int, abilities: Abilities, may_turn: bool) -> tuple[Pass, ...]:
    """The passes for `items` of each scan. Turns need the whole of one scan that is on the host."""
    scan = task.scan
    if may_turn and task.part is None and scan.is_fixed and not scan.batch_shape:
        return _with_turns(scan, task.model, items, abilities)
    return _by_items(items, task.views, abilities.costs)


def most_lanes(items: int) -> int:
    """In one pass of a 3D kernel over so many items. Its last group may have empty lanes."""
    return items if items in WIDTHS else max(WIDTHS) * tiles((items, max(WIDTHS)))


def poses(draft: Draft, one: Pass) -> Operand:
    if one.listing is None:
        return draft.table(Call.poses)
    return draft.table(_listed_table, tables.poses, one.listing)


def pencils(draft: Draft, one: Pass) -> Operand:
    if one.listing is None:
        return draft.table(Call.pencils)
    return draft.table(_listed_table, tables.pencils, one.listing)


def _listed_table(call: Call, table: Callable[[Scan], Constant], listing: Listing) -> torch.Tensor:
    return call.scan.derived(_listed, table, listing).like(call.source)


def _cost(plan: tuple[Pass, ...], costs: tuple[tuple[int, float], ...]) -> float:
    walk = dict(costs)
    return sum(_PASS + p.groups * (p.walks * walk[p.width] + p.width * _COPY) for p in plan)


def _full_groups(items: int, views: int, width: int) -> tuple[Pass, ...]:
    return (Pass(width, items, views, 0, items // width, views),) if items >= width else ()


def _by_items(items: int, views: int, costs: tuple[tuple[int, float], ...]) -> tuple[Pass, ...]:
    widest = costs[-1][0]
    rest, full = items % widest, _full_groups(items, views, widest)
    if not rest:
        return full
    plans = [
        (*full, Pass(width, items, views, items - rest, tiles((rest, width)), views))
        for width, _ in costs
    ]
    plans.append((Pass(widest, items, views, 0, tiles((items, widest)), views),))
    return min(plans, key=lambda plan: _cost(plan, costs))


def _with_turns(scan: Scan, model: Model, items: int, abilities: Abilities) -> tuple[Pass, ...]:
    costs, views = abilities.costs, scan.views
    plans = [_by_items(items, views, costs)]
    rest, full = items % costs[-1][0], _full_groups(items, views, costs[-1][0])

    def listed(listing: Listing) -> Pass:
        walks, width = _lanes(scan, listing).shape
        return Pass(width, items, views, items - rest, rest, walks, listing, not listing.shared)

    for turns in abilities.turns if rest else ():
        every = Listing(model, turns, abilities.settles_ties)
        if _partners(scan, every) is None:
            continue
        plans.append((*full, listed(every)))
        shared, alone = listed(every._replace(alone=False)), listed(every._replace(shared=False))
        if alone.walks:
            plans.append((*full, shared, alone))
    return min(plans, key=lambda plan: _cost(plan, costs))


def _partners(scan: Scan, listing: Listing) -> np.ndarray | None:
    arguments = listing.model, torch.float32, listing.turns, listing.settles_ties
    return scan.derived(symmetry.partners, *arguments)


def _lanes(scan: Scan, listing: Listing) -> np.ndarray:
    """(walks, width): the view of each lane, or -1."""
    partners = _partners(scan, listing)
    assert partners is not None
    is_shared = (partners[:, 1:] >= 0).any(1)
    if not listing.shared:
        return partners[~is_shared, :1]
    return partners if listing.alone else partners[is_shared]


def _listed(scan: Scan, table: Callable[[Scan], Constant], listing: Listing) -> Constant:
    """A table of the views that are walked. The list of each lane's view follows, as more rows."""
    lanes, rows = _lanes(scan, listing), scan.derived(table).array
    numbers = np.pad(lanes.ravel(), (0, -lanes.size % rows.shape[1]))
    return Constant(np.concatenate([rows[lanes[:, 0]], numbers.reshape(-1, rows.shape[1])]))
