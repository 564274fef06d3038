"""`Coverage.shares` as one launch, for the usual case of angles that are new at each step."""

import numpy as np
import torch

from .._compat.torch_internals import is_unobserved, on_device
from .._core.algebra import Numbers
from .._core.layout import Layout
from .._nvrtc import launch
from .._nvrtc.sources import Source

# Each block orders a scan's views by comparing every pair, so its work is their number squared.
SOURCE = Source("redundancy.cu", tiles={"MOST_VIEWS": 1024, "VIEWS": 16})


def serves(layout: Layout, turn: Numbers, wang: bool | None) -> bool:
    """Whether these are cone-beam circles on a GPU, with no half fan and no derivative to take."""
    return (
        layout.circle is not None
        and not layout.parallel
        and wang is False
        and isinstance(turn, torch.Tensor)
        and turn.is_cuda
        and is_unobserved(turn)
        and not turn.requires_grad
        and turn.numel() > 0
        and turn.shape[-1] <= SOURCE.tiles["MOST_VIEWS"]
    )


def shares(turn: torch.Tensor, fan: torch.Tensor, parker: bool | None) -> torch.Tensor:
    """(..., views, nu), from float64 `turn` of (..., views) and `fan` of (1, nu)."""
    views, columns = turn.shape[-1], fan.shape[-1]
    result = turn.new_empty(*turn.shape, columns)
    blocks = turn.numel() // views * -(-views // SOURCE.tiles["VIEWS"])
    numbers = map(np.int32, (views, columns, -1 if parker is None else parker))
    arguments = turn.contiguous(), fan.contiguous(), result, *numbers
    with on_device(turn.get_device()):
        launch.Launcher(turn.get_device())(SOURCE, "redundancy", blocks, (256,), arguments, {})
    return result
