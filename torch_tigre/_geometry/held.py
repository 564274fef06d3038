"""The tensors of a `Projector`'s geometry that are not its parameters."""

import math
import os
import weakref

import torch

from .._compat.torch_internals import is_ordinary, values_of, version_of
from ..errors import warn
from .fields import has_derivative
from .recipe import Tensors

_SMALL = 1 << 12  # numbers. Reading so many takes no longer than the call that asks for them.


class HeldFields:
    """A `Projector` keeps its geometry as it was built, and follows `nn.Parameter`s alone.

    So a tensor on a GPU is copied, there. One with a derivative must be kept itself, to pass that
    on, and `check` raises if it has changed. It warns if what that was computed from has.
    """

    def __init__(self, given: Tensors) -> None:
        moving = {name for name, t in given.items() if t.requires_grad or has_derivative(t)}
        self.tensors = {name: t if name in moving else t.clone() for name, t in given.items()}
        self.are_constant = not moving
        self._as_built = {name: _mark(given[name]) for name in moving}
        self._inputs = [
            (name, weakref.ref(leaf), _mark(leaf, _SMALL))
            for name in moving
            for leaf in _leaves(given[name])
        ]
        if any(self.tensors[name].is_cuda for name in given.keys() - moving):
            _on_gpus.add(self)

    def check(self) -> None:
        for name, mark in self._as_built.items():
            if _mark(self.tensors[name]) != mark:
                raise RuntimeError(
                    f"{name} has changed since this Projector was built, and it follows "
                    f"nn.Parameters alone. Make {name} one, or build a Projector at each step."
                )
        for name, reference, mark in self._inputs:
            if (leaf := reference()) is not None and _mark(leaf, _SMALL) != mark:
                return warn(
                    f"{name} was computed from a tensor that has changed since this Projector was "
                    f"built, and still has its old values. Build a Projector at each step, or "
                    f"make {name} itself an nn.Parameter."
                )


def _leaves(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensors that its gradient would reach, such as a network's parameters."""
    seen, waiting = set(), [tensor.grad_fn] if is_ordinary(tensor) else []
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


def _mark(tensor: torch.Tensor, most: float = math.inf) -> bytes | int | None:
    """Something that changes when the tensor does, and can be had without waiting.

    That is its values, if it has at `most` so many, since a write to `.data` shows in no version.
    """
    values = values_of(tensor) if tensor.numel() <= most else None
    if values is not None:
        return values.tobytes()
    return version_of(tensor) if is_ordinary(tensor) and not tensor.is_inference() else None


# A forked child, such as a DataLoader worker, cannot read a GPU. So it inherits host copies.
_on_gpus: "weakref.WeakSet[HeldFields]" = weakref.WeakSet()
_for_the_child: list[tuple[dict[str, torch.Tensor], Tensors, Tensors]] = []


def _copy_for_the_child() -> None:
    for held in list(_on_gpus):
        constants = {
            n: t for n, t in held.tensors.items() if is_ordinary(t) and not t.requires_grad
        }
        # The originals are listed too, so that the child never frees them.
        _for_the_child.append((held.tensors, {n: t.cpu() for n, t in constants.items()}, constants))


def _use_the_copies() -> None:
    for tensors, copies, _ in _for_the_child:
        tensors.update(copies)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_copy_for_the_child,
        after_in_parent=_for_the_child.clear,
        after_in_child=_use_the_copies,
    )
