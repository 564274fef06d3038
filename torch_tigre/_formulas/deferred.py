"""`Deferred`: a formula's results on a GPU, put off until something reads them.

A small step with a learned pose is bound by the host, which pays for each launch and for each node
of autograd. If only an operator reads the results, it runs their formula and its own as one kernel,
and differentiates both within its own node.
"""

import copy
import functools
from collections.abc import Sequence

import torch

from .._compat.torch_internals import is_unobserved, unobserved
from .._core.algebra import Numbers
from . import device
from .formula import Argument, Formula, broadcast_rows, gradients_by_torch


class Deferred:
    """The tensors among `arguments` must not change for as long as the results may be read.

    Attributes:
        tensors: those arguments.
        shape: that of the first result.
    """

    def __init__(
        self, formula: Formula, arguments: Sequence[Argument], rows: tuple[int, ...]
    ) -> None:
        self.formula, self._arguments, self._rows = formula, arguments, rows
        self._places = [i for i, a in enumerate(arguments) if isinstance(a, torch.Tensor)]
        self.tensors: list[torch.Tensor] = [arguments[i] for i in self._places]  # type: ignore[misc]
        self.shape, self.device = (*rows, formula.result_widths[0]), self.tensors[0].device

    @staticmethod
    def if_possible(formula: Formula, *arguments: Argument) -> "Deferred | Numbers":
        """A formula's one result, which is put off if it would be computed by a kernel."""
        tensors = [a for a in arguments if isinstance(a, torch.Tensor)]
        if not (tensors and tensors[0].is_cuda and is_unobserved(*tensors)):
            return formula(*arguments)[0]
        if not torch.is_grad_enabled():
            arguments = tuple(a.detach() if isinstance(a, torch.Tensor) else a for a in arguments)
        return Deferred(formula, arguments, broadcast_rows(arguments))

    @functools.cached_property
    def results(self) -> Sequence[torch.Tensor]:
        """They have their graph, whatever mode they are first read in."""
        with unobserved(), torch.inference_mode(False), torch.enable_grad():
            return self.formula(*self._arguments)

    def tensor(self) -> torch.Tensor:
        """The first result."""
        return self.results[0].view(self.shape)

    def reshaped(self, shape: tuple[int, ...]) -> "Deferred":
        """The same rows, in the same order, under other leading axes."""
        other = copy.copy(self)
        other.shape = shape
        return other

    def then(self, outer: Formula, *more: Argument) -> "Deferred":
        """`outer` of these results and of `more`, which are the same for every row."""
        return Deferred(self.formula.then(outer), (*self._arguments, *more), self._rows)

    def values(self, dtype: torch.dtype) -> Sequence[torch.Tensor]:
        """The results, out of autograd's sight."""
        return self._on_the_gpu().values(self.formula.result_widths, dtype)

    def gradients(
        self, by_result: torch.Tensor, wanted: Sequence[bool]
    ) -> list[torch.Tensor | None]:
        """Those of the tensors that are `wanted`, from that of the one result."""
        places = [place for place, w in zip(self._places, wanted, strict=True) if w]
        found = iter(self._on_the_gpu().gradients_of(places, [by_result]))
        return [next(found) if w else None for w in wanted]

    def _on_the_gpu(self) -> device.Rows:
        return device.Rows(self.formula, self._arguments, self._rows, self.device)

    def by_torch(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """The first result for other tensors, by operations that a tracer or a transform sees."""
        return self.formula.by_torch(self._with(tensors))[0].view(self.shape)

    def gradients_by_torch(
        self, tensors: Sequence[torch.Tensor], by_result: torch.Tensor, wanted: Sequence[bool]
    ) -> list[torch.Tensor | None]:
        """Likewise, `gradients`."""
        places = [place for place, w in zip(self._places, wanted, strict=True) if w]
        by_results = [by_result.reshape(*self._rows, -1)]
        found = iter(gradients_by_torch(self.formula, self._with(tensors), places, by_results))
        return [next(found) if w else None for w in wanted]

    def _with(self, tensors: Sequence[torch.Tensor]) -> list[Argument]:
        others = dict(zip(self._places, tensors, strict=True))
        return [others.get(i, argument) for i, argument in enumerate(self._arguments)]
