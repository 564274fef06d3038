"""The sum over ranks and its transpose, as autograd functions.

A tensor is either common, with the same value and the same gradient on every rank, or local.
`total` makes a common tensor of local ones, and `local` lets a common one meet local ones. Each is
the other's backward.
"""

from typing import Any

import torch
import torch.distributed as dist

_STAGE = 32 << 20  # bytes of host data that go through the GPU at a time


class Group:
    """A process group, or None for the default one, as an attribute of a module."""

    def __init__(self, group: Any) -> None:
        self.group = None if group is dist.group.WORLD else group

    @property
    def rank(self) -> int:
        return dist.get_rank(self.group)

    @property
    def size(self) -> int:
        return dist.get_world_size(self.group)

    def __deepcopy__(self, _: Any) -> "Group":
        return self

    def __reduce__(self) -> Any:
        raise TypeError(
            "A ShardedProjector on a group of its own cannot be pickled, as the group lives in "
            "these processes alone. Store the geometry, or the network's state_dict."
        )

    def total(self, x: torch.Tensor) -> torch.Tensor:
        return _Total.apply(x, self)

    def local(self, x: torch.Tensor) -> torch.Tensor:
        return _Local.apply(x, self)

    def add_up(self, x: torch.Tensor) -> torch.Tensor:
        """In place."""
        if x.is_cuda or "cpu:" in dist.get_backend_config(self.group):
            dist.all_reduce(x, group=self.group)
        else:  # NCCL takes nothing from the host
            for run in x.view(-1).split(_STAGE // x.element_size()):
                run.copy_(self.add_up(run.cuda()))
        return x


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(x: torch.Tensor, group: Group) -> torch.Tensor:
        # Never in place: selective checkpointing may have kept `x`, and would sum it twice.
        return group.add_up(x.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.group = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return _Local.apply(gradient, ctx.group), None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, _: None) -> torch.Tensor:
        return _Total.apply(tangent, ctx.group)

    @staticmethod
    def vmap(_: Any, axes: tuple[Any, ...], x: torch.Tensor, group: Group) -> Any:
        return _Total.apply(x.movedim(axes[0], 0), group), 0


class _Local(torch.autograd.Function):
    @staticmethod
    def forward(x: torch.Tensor, group: Group) -> torch.Tensor:
        return x.detach()

    setup_context = _Total.setup_context

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return _Total.apply(gradient, ctx.group), None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, _: None) -> torch.Tensor:
        return _Local.apply(tangent, ctx.group)

    @staticmethod
    def vmap(_: Any, axes: tuple[Any, ...], x: torch.Tensor, group: Group) -> Any:
        return _Local.apply(x, group), axes[0]
