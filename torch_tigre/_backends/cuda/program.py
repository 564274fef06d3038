"""The launches of a tuned family, worked out once and then run on any data of the same shape.

Choosing passes, tiles and slabs takes the host about as long as a small scan takes the GPU. So a
tuned family never sees a tensor. It writes its launches in a `Draft`, with an `Operand` in place of
each, and the `Program` that results is kept.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch

from ..._nvrtc.sources import Constants, Source
from .call import Call, Task


class Operand(NamedTuple):
    place: int  # among the source, the target, the workspace, and then the tables


SOURCE, TARGET, _WORKSPACE = map(Operand, range(3))

_Table = tuple[Callable[..., torch.Tensor], tuple[Hashable, ...]]


class _Step(NamedTuple):
    head: tuple[Source, str, int, tuple[int, ...]]
    arguments: tuple[Any, ...]
    operands: list[tuple[int, int]]  # the place of each among the arguments, and its own
    constants: Constants
    shared: int


class Program(NamedTuple):
    steps: list[_Step]
    tables: list[_Table]
    floats: int  # in the workspace

    def run(self, call: Call) -> None:
        own = call.launch.own
        workspace = own(call.source.new_empty(self.floats)) if self.floats else None
        tensors = [call.source, call.target, workspace]
        tensors += [own(function(call, *arguments)) for function, arguments in self.tables]
        for head, given, operands, constants, shared in self.steps:
            arguments = list(given)
            for place, operand in operands:
                arguments[place] = tensors[operand]
            call.launch(*head, tuple(arguments), constants, shared)


class Draft(Task):
    """A call's task, and the launches that have been written down for it so far."""

    def __init__(self, call: Call) -> None:
        super().__init__(call.scan, call.part, call.model, call.batch, call.aside)
        self.limits, self.is_aligned = call.launch.limits, call.is_aligned
        self.program = Program([], [], 0)

    def workspace(self, floats: int) -> Operand:
        """Memory for a copy, which takes the place of any that was asked for before."""
        self.program = self.program._replace(floats=max(floats, self.program.floats))
        return _WORKSPACE

    def table(self, function: Callable[..., torch.Tensor], *arguments: Hashable) -> Operand:
        """Stands for `function(call, *arguments)`."""
        tables = self.program.tables
        if (function, arguments) not in tables:
            tables.append((function, arguments))
        return Operand(_WORKSPACE.place + 1 + tables.index((function, arguments)))

    def launch(
        self,
        source: Source,
        name: str,
        blocks: int,
        threads: tuple[int, ...],
        arguments: tuple[Any, ...],
        constants: Constants,
        shared: int = 0,
    ) -> None:
        operands = [(i, a.place) for i, a in enumerate(arguments) if isinstance(a, Operand)]
        head = source, name, blocks, threads
        self.program.steps.append(_Step(head, arguments, operands, constants, shared))
