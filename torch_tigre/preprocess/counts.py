"""Counts to line integrals."""

from typing import Any


def line_integrals(counts: Any, flats: Any = None, darks: Any = None, *, white: Any = None) -> Any:
    import torch

    dark = 0 if darks is None else darks
    white = flats if flats is not None else torch.as_tensor(white).float().reshape(-1, 1, 1)
    return -((counts - dark) / (white - dark)).clamp(min=1e-5).log()
