"""`Coverage.shares` as one launch, for the usual case of angles that are new at each step."""

import numpy as np
import torch

from .._compat.torch_internals import is_unobserved, on_device
from .._core.scan import VIEW, Scan
from .._nvrtc import launch
from .._nvrtc.sources import Source

# Each block orders a scan's views by comparing every pair, so its work is their number squared.
SOURCE = Source("redundancy.cu", tiles={"MOST_VIEWS": 1024, "VIEWS": 16, "VIEW": VIEW})


def serves(scan: Scan, wang: bool | None) -> bool:
    """Whether these are cone-beam circles on a GPU, with no half fan and no derivative to take."""
    if scan.is_fixed or scan.layout.circle is None or scan.layout.parallel or wang is not False:
        return False
    vectors = scan.vectors
    return (
        vectors.is_cuda
        and is_unobserved(vectors)
        and not vectors.requires_grad
        and vectors.numel() > 0
        and scan.views <= SOURCE.tile()["MOST_VIEWS"]
    )


def shares(vectors: torch.Tensor, fan: torch.Tensor, parker: bool | None) -> torch.Tensor:
    """(..., views, nu), from float64 `vectors` of (..., views, VIEW) and `fan` of (1, nu)."""
    views, columns, device = vectors.shape[-2], fan.shape[-1], vectors.get_device()
    result = vectors.new_empty(*vectors.shape[:-1], columns)
    blocks = vectors.numel() // (views * VIEW) * -(-views // SOURCE.tile()["VIEWS"])
    numbers = map(np.int32, (views, columns, -1 if parker is None else parker))
    arguments = vectors.contiguous(), fan.contiguous(), result, *numbers
    with on_device(device):
        launch.Launcher(device)(SOURCE, "redundancy", blocks, (256,), arguments, {})
    return result
