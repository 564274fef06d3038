"""A helix's filtered backprojection, or either half of it, whole or in pieces.

A piece is a run of the views that the operator is given. If it rebins them, any others count as
zeros, so the pieces' volumes add up to the whole's.
"""

import torch

from .._analytic.rebinning import Rebinning, known_wedge
from .._backends import wedge as backend
from .._core.scan import Part, Scan, runs
from .operator import Operator
from .plan import Job, allocated


def compute(
    scan: Scan,
    operator: Operator,
    to_volume: bool,
    source: torch.Tensor,
    target: torch.Tensor,
    part: Part | None = None,
) -> None:
    """Fill `target`, for an operator that has the helix's model."""
    wedge, rebinning = known_wedge(scan), operator.prefilter
    slices = (part or scan.whole).slices
    if not isinstance(rebinning, Rebinning):
        views = part.views if part else slice(0, len(wedge.angles))
        return backend.run(wedge, slices, views, to_volume, source, target)
    given, piece = rebinning.given(scan), None
    if part:
        given = piece = slice(given.start + part.views.start, given.start + part.views.stop)
    made = wedge.made_from(given)
    rows = source.new_empty(*source.shape[:-3], made.stop - made.start, *wedge.shape[1:])
    if to_volume:
        rebinning.run(scan, False, source, rows, piece)
        backend.run(wedge, slices, made, True, rows, target)
    else:
        backend.run(wedge, slices, made, False, source, rows)
        rebinning.run(scan, True, rows, target, piece)


class HelicalJob(Job):
    def __init__(
        self, scan: Scan, operator: Operator, batch: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.scan, self.operator, self.wedge = scan, operator, known_wedge(scan)
        self.batch, self.dtype, self.device = batch, dtype, device
        self.band_shape = operator.shapes(scan, False)[1]
        self.rebinning = operator.prefilter if isinstance(operator.prefilter, Rebinning) else None

    def compute(
        self, part: Part, to_volume: bool, source: torch.Tensor, target: torch.Tensor
    ) -> None:
        compute(self.scan, self.operator, to_volume, source, target, part)

    def memory(self, items: int, slices: int, lines: int) -> int:
        (_, ny, nx), (_, nv, nu) = self.scan.volume_shape, self.band_shape
        # Two of each travel in turn. One more slab is to add from, or else a copy in columns.
        held = [items * slices * ny * nx] * 3 + [items * lines * nu] * 2
        if self.rebinning:
            made = self.wedge.most_made(lines // nv)
            held += [items * made * nv * self.wedge.columns]
            held += self.rebinning.workspace(self.scan, items, lines // nv, made)
        return sum(allocated(n * self.dtype.itemsize) for n in held)

    def _parts(self, slices: slice, own: slice, lines: int) -> list[Part]:
        views, nv = self.wedge.seeing(slices), self.band_shape[1]
        if views.start == views.stop:
            return []
        first, end = views.start, views.stop
        if self.rebinning:
            needed, offset = self.wedge.sources_of(views), self.rebinning.given(self.scan).start
            first, end = needed.start - offset, needed.stop - offset
        first, end = max(first, own.start), min(end, own.stop)
        return [Part(slices, run, slice(0, nv)) for run in runs(end - first, lines // nv, first)]
