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
    """Float64 arrays, to be had as tensors on any device. They travel in one copy."""

    def __init__(self, *arrays: np.ndarray) -> None:
        self._shapes, self._sizes = [a.shape for a in arrays], [a.size for a in arrays]
        self.array = np.concatenate([a.ravel() for a in arrays], dtype=np.float64)
        if len(arrays) == 1:
            self.array = self.array.reshape(arrays[0].shape)
        self._staged: dict[torch.dtype, torch.Tensor] = {}

    def like(self, tensor: torch.Tensor) -> torch.Tensor:
        """On the device of `tensor`, which must be current, with its dtype. It does not wait."""
        if not tensor.is_cuda:
            return torch.from_numpy(self.array).to(tensor.dtype)
        staged = self._staged.get(tensor.dtype)
        if staged is None:
            staged = torch.from_numpy(self.array).to(tensor.dtype).pin_memory()
            staged = self._staged.setdefault(tensor.dtype, staged)
            _pinned.add(self)
        if torch.cuda.is_current_stream_capturing():  # every replay will read this memory
            _kept_for_good.add(self)
        return staged.cuda(non_blocking=True)

    def parts_like(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """As `like`, for each array."""
        if len(self._sizes) == 1:
            return [self.like(tensor)]
        parts = self.like(tensor).split_with_sizes(self._sizes)
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]
