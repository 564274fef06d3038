"""The vectors of a geometry that was moved on a GPU, while nothing has read them."""

from collections.abc import Iterator, Mapping

import torch

from .._core.layout import Layout
from .._formulas import Deferred
from . import free_orbit


class PendingVectors(Mapping[str, torch.Tensor]):
    """The four vectors by name, which are computed when one is first asked for.

    An operator asks for none of them, and runs the motion within its own kernel: see `Deferred`.
    """

    def __init__(self, names: tuple[str, ...], motion: Deferred) -> None:
        self.names, self._motion = names, motion
        self.shapes = tuple((name, motion.shape) for name in names)

    def __getitem__(self, name: str) -> torch.Tensor:
        return dict(zip(self.names, self._motion.results, strict=True))[name]

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def scan_vectors(self, layout: Layout, device: torch.device | None) -> Deferred | None:
        """The scan's, for data on `device`, unless the four were read and so may have changed."""
        if "results" in vars(self._motion) or device != self._motion.device:
            return None
        return self._motion.then(free_orbit.FORMULAS[layout.parallel], layout.centre)
