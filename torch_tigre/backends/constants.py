"""Small read-only arrays that live on the host, and go to the GPU with each call.

Nothing is kept on a device. So nothing ties a `Projector` to one GPU or stream, nothing has to be
evicted, and no long-lived tensor can land in the private pool of a CUDA graph.
"""

import os
import weakref

import numpy as np
import torch

_pinned: "weakref.WeakSet[Constant]" = weakref.WeakSet()
_kept_for_good: "set[Constant]" = set()
if hasattr(os, "register_at_fork"):  # freeing pinned memory calls CUDA, which a child must not
    os.register_at_fork(after_in_child=lambda: _kept_for_good.update(_pinned))


class Constant:
    """A float64 array, to be had as a tensor on any device."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = np.require(array, np.float64, ["C", "W"])
        self._staged: dict[torch.dtype, torch.Tensor] = {}

    def like(self, tensor: torch.Tensor) -> torch.Tensor:
        """On the device of `tensor`, which must be current, with its dtype. It does not wait."""
        if not tensor.is_cuda:
            return torch.from_numpy(self.array).to(tensor.dtype)
        if tensor.dtype not in self._staged:
            staged = torch.from_numpy(self.array).to(tensor.dtype).pin_memory()
            self._staged.setdefault(tensor.dtype, staged)
            _pinned.add(self)
        if torch.cuda.is_current_stream_capturing():  # every replay will read this memory
            _kept_for_good.add(self)
        return self._staged[tensor.dtype].to(tensor.device, non_blocking=True)
