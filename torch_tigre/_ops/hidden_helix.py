"""Warns of a helix that `fdk` takes for a circle, because it cannot read the geometry to plan.

That is a geometry on a GPU, or one whose values `vmap` or a tracer hides. In the last two cases a
torch operator looks at them when they are there.
"""

from typing import Any

import torch

from .._compat.torch_internals import is_unobserved
from .._core.algebra import known
from .._core.arrays import on_host
from .._core.layout import Layout
from .._core.recent import Recent
from .._core.scan import Scan
from ..errors import warn
from . import helical, library

_looked_at: Recent[bool] = Recent(count=256, room=256)  # the shapes of scans on a GPU


def watched(scan: Scan) -> Scan:
    """The same scan, once it has been looked at, or with that look in its graph."""
    if scan.is_fixed or not helical.may_be_helix(scan) or known(scan.vectors) is not None:
        return scan
    if is_unobserved(scan.vectors):
        _look(scan.vectors, scan.layout)
        return scan
    zero = torch.ops.torch_tigre.look_for_helix(scan.vectors.detach(), scan.layout.text)
    return Scan(scan.layout, scan.vectors + zero)  # or a compiler would drop the operator


def _look(vectors: torch.Tensor, layout: Layout) -> None:
    """Only the first call on each shape of scan may wait for a GPU."""
    key = layout, tuple(vectors.shape)
    if (vectors.is_cuda and _looked_at.get(key)) or (values := on_host(vectors)) is None:
        return
    if vectors.is_cuda:
        _looked_at.add(key, True, 1)
    if helical.is_among(layout, values):
        place = "on a GPU" if vectors.is_cuda else "learned or mapped under vmap, compile or export"
        warn(
            f"This scan is a helix whose geometry is {place}, where fdk cannot read it. It is "
            "taken for a circle, so the result is wrong. Build the geometry from NumPy arrays, or "
            "learn it on the CPU in eager mode. The data may stay on the GPU."
        )


def _operator(vectors: torch.Tensor, layout: str) -> torch.Tensor:
    _look(vectors, Layout.decode(layout))
    return vectors.new_zeros(())


def _mapped(_: Any, axes: Any, vectors: torch.Tensor, layout: str) -> tuple[torch.Tensor, None]:
    return torch.ops.torch_tigre.look_for_helix(vectors.movedim(axes[0], 0), layout), None


library.define(
    "look_for_helix(Tensor vectors, str layout)", _operator, lambda v, _: v.new_empty(())
)
torch.library.register_vmap("torch_tigre::look_for_helix", _mapped)
