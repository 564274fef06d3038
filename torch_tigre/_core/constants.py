"""Read-only arrays that live on the host, and go to the GPU with each call.

Nothing is kept on a device. So nothing ties a fixed `Projector` to one GPU or stream, nothing has
to be evicted, and no long-lived tensor can land in the private pool of a CUDA graph.
"""

import os
import weakref

import numpy as np
import torch

from .._compat.torch_internals import tensors_are_fake, unobserved
from .recent import Recent

_pinned: "weakref.WeakSet[Constant]" = weakref.WeakSet()
# These live as long as the process. A CUDA graph reads its constants at every replay, and gives no
# notice of its end. A forked child must not free pinned memory, as that would call CUDA.
_never_freed: "set[Constant]" = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _never_freed.update(_pinned))


class Constant:
    """Float64 arrays, to be had as tensors on any device. They travel in one copy."""

    def __init__(self, *arrays: np.ndarray) -> None:
        self._shapes, self._sizes = [a.shape for a in arrays], [a.size for a in arrays]
        joined = arrays[0] if len(arrays) == 1 else np.concatenate([a.ravel() for a in arrays])
        self.array = np.require(joined, np.float64, ["C", "W"])
        self._staged: dict[torch.dtype, torch.Tensor] = {}

    def on(self, device: torch.device, dtype: torch.dtype = torch.float64) -> torch.Tensor:
        """As one tensor, which must not be written to. It does not wait for the device."""
        if device.type == "meta" or tensors_are_fake():  # a traced graph keeps its own copy
            return torch.tensor(self.array, dtype=dtype, device=device)
        if device.type == "cpu":
            return torch.from_numpy(self.array).to(dtype)
        staged = self._staged.get(dtype)
        if staged is None:
            with unobserved():
                staged = torch.from_numpy(self.array).to(dtype).pin_memory()
            staged = self._staged.setdefault(dtype, staged)
            _pinned.add(self)
        if torch.cuda.is_current_stream_capturing():
            _never_freed.add(self)
        return staged.to(device, non_blocking=True)

    def like(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.on(tensor.device, tensor.dtype)

    def parts_like(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """As `like`, for each array."""
        if len(self._sizes) == 1:
            return [self.like(tensor)]
        parts = self.like(tensor).split_with_sizes(self._sizes)
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]


# Enough for every array of a training step, so that one warm-up call pins all that a capture needs.
_by_value: Recent[Constant] = Recent(count=1024, room=32 << 20)


def as_tensor(
    numbers: np.ndarray | torch.Tensor, device: torch.device, dtype: torch.dtype = torch.float64
) -> torch.Tensor:
    """An array or a tensor on a device, not to be written to. Only leaving a GPU waits for it."""
    if isinstance(numbers, torch.Tensor):
        return numbers.to(device, dtype, non_blocking=device.type == "cuda")
    if device.type != "cuda":
        return Constant(numbers).on(device, dtype)
    key = numbers.shape, numbers.dtype, numbers.tobytes()
    constant = _by_value.get(key) or _by_value.add(key, Constant(numbers.copy()), numbers.nbytes)
    return constant.on(device, dtype)
