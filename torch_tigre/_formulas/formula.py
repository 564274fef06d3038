"""`Formula`: a function of one view's numbers, applied to all the views, with its derivatives."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._compat.torch_internals import is_unobserved, unobserved
from .._core.algebra import Number, Numbers
from .._core.constants import as_tensor
from . import device, host, symbols

Argument = Numbers | tuple[float, ...]


class Formula:
    """`function` takes a list of numbers for each of `widths`, and returns lists of numbers.

    It is written on _core/algebra.py. A call takes arrays, tensors of one device, or tuples of
    floats, each (..., width). Their other axes broadcast, and the last of those is the view. It
    returns float64 results of the same form, which are tensors if any argument is.

    In eager torch the function would cost hundreds of launches, so on a GPU it runs as one kernel,
    under one node of autograd. Tracers, `torch.func` and autograd on the CPU do get torch's own
    operations, which gives them every derivative and lets a compiler fuse them.

    One that is never used `on_gpus`, or is not `differentiable`, has fewer kernels to compile.
    """

    def __init__(
        self,
        function: symbols.Function,
        *widths: int,
        on_gpus: bool = True,
        differentiable: bool = True,
    ) -> None:
        self.function, self.widths, self.differentiable = function, widths, differentiable
        self._followed_by: dict[Formula, Formula] = {}
        if on_gpus:
            device.FORMULAS.append(self)

    @functools.cached_property
    def definitions(self) -> str:
        switch = f"#define DIFFERENTIABLE {int(self.differentiable)}\n"
        return switch + symbols.definitions(self.function, self.widths)

    @functools.cached_property
    def result_widths(self) -> list[int]:
        with np.errstate(all="ignore"):
            results = self.function(*(list(np.ones(width)) for width in self.widths))
        return [len(list(result)) for result in results]

    def then(self, outer: "Formula") -> "Formula":
        """One formula for both: this one's results are the first arguments of `outer`.

        Ask for each such pair at import too, so that its kernels are among those that are checked.
        """
        if outer not in self._followed_by:
            own, results = len(self.widths), len(self.result_widths)

            def both(*rows: Sequence[Number]) -> Sequence[Sequence[Number]]:
                return outer.function(*map(list, self.function(*rows[:own])), *rows[own:])

            widths = *self.widths, *outer.widths[results:]
            self._followed_by[outer] = Formula(both, *widths, differentiable=outer.differentiable)
        return self._followed_by[outer]

    def __call__(self, *given: Argument) -> Sequence[Numbers]:
        tensors = [a for a in given if isinstance(a, torch.Tensor)]
        if tensors and not is_unobserved(*tensors):
            return self.by_torch(given)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            # Torch would keep every intermediate, which for many rows is too much memory.
            in_one_node = tensors[0].is_cuda or math.prod(broadcast_rows(given)) > host.ROWS
            return _OneNode.apply(self, *given) if in_one_node else self.by_torch(given)
        return self.values(given)

    def values(
        self,
        arguments: Sequence[Argument],
        dtype: torch.dtype = torch.float64,
        rates: torch.Tensor | None = None,
    ) -> Sequence[Numbers]:
        """The results, out of autograd's sight. Those on a GPU have `dtype`.

        With `rates`, (..., count) for the first inputs, it gives how fast the results change.
        """
        rows = self._rows(arguments)
        if isinstance(rows, device.Rows):
            return rows.values(self.result_widths, dtype, rates)
        results = rows.values(self.result_widths, None if rates is None else _array(rates))
        if any(isinstance(a, torch.Tensor) for a in arguments):
            return [torch.from_numpy(result) for result in results]
        return results

    def gradients(
        self, arguments: Sequence[Argument], by_results: Sequence[torch.Tensor | None], count: int
    ) -> torch.Tensor:
        """(..., count): the gradients of the first inputs, given those of the results."""
        rows = self._rows(arguments)
        if isinstance(rows, device.Rows):
            return rows.gradients(by_results, count)
        # A complex step costs a pass for each input, and autograd as much as a hundred rows do.
        if math.prod(rows.shape) > 128:
            return self._gradients_by_autograd(rows, by_results, count)
        by_outputs: list[np.ndarray | None] = []
        for by, width in zip(by_results, self.result_widths, strict=True):
            by_outputs += [None] * width if by is None else list(np.moveaxis(_array(by), -1, 0))
        return torch.from_numpy(rows.gradients(by_outputs, count))

    def _gradients_by_autograd(
        self, rows: host.Rows, by_results: Sequence[torch.Tensor | None], count: int
    ) -> torch.Tensor:
        """A run of rows at a time. Leaving inference mode revives autograd within an operator."""
        moving = sum(sum(self.widths[:i]) < count for i in range(len(self.widths)))
        given = [by if by is None else _array(by).reshape(-1, by.shape[-1]) for by in by_results]
        total = np.empty((math.prod(rows.shape), count))
        with unobserved(), torch.inference_mode(False), torch.enable_grad():
            for run in rows.runs():
                arguments: list[Any] = rows.arguments(run)
                for i, width in enumerate(self.widths[:moving]):
                    every = np.broadcast_to(arguments[i], (len(total[run]), width))
                    arguments[i] = torch.from_numpy(every.copy()).requires_grad_()
                pairs = zip(self.by_torch(arguments), given, strict=True)
                dots = ((y * torch.tensor(by[run])).sum() for y, by in pairs if by is not None)
                parts = torch.autograd.grad(sum(dots), arguments[:moving], materialize_grads=True)  # type: ignore[arg-type]
                total[run] = torch.cat(parts, -1)[:, :count].numpy(force=True)
        return torch.from_numpy(total.reshape(*rows.shape, count))

    def by_torch(self, arguments: Sequence[Argument]) -> list[torch.Tensor]:
        """The results, by torch's own operations."""
        like = next(a for a in arguments if isinstance(a, torch.Tensor))

        def numbers(argument: Numbers) -> Sequence[Number]:
            if isinstance(argument, np.ndarray) and argument.size == argument.shape[-1]:
                return list(argument.ravel())
            return as_tensor(argument, like.device).unbind(-1)

        def column(number: Number) -> torch.Tensor:
            if isinstance(number, torch.Tensor):
                return number.expand(shape)
            return torch.full(shape, float(number), dtype=torch.float64, device=like.device)

        given = [a if isinstance(a, torch.Tensor) else np.asarray(a, float) for a in arguments]
        shape = tuple(torch.broadcast_shapes((1,), *(a.shape[:-1] for a in given)))
        results = self.function(*map(numbers, given))
        return [torch.stack([column(number) for number in result], -1) for result in results]

    def _rows(self, arguments: Sequence[Argument]) -> host.Rows | device.Rows:
        shape = broadcast_rows(arguments)
        for argument in arguments:
            if isinstance(argument, torch.Tensor) and argument.is_cuda:
                return device.Rows(self, arguments, shape, argument.device)
        return host.Rows(self.function, [_array(a) for a in arguments], shape)


def broadcast_rows(arguments: Sequence[Argument]) -> tuple[int, ...]:
    """The leading axes of a formula's results."""
    shapes = {a.shape[:-1] for a in arguments if not isinstance(a, tuple)} - {(), (1,)}
    return tuple(shapes.pop()) if len(shapes) == 1 else np.broadcast_shapes((1,), *shapes)


def _array(numbers: Numbers) -> np.ndarray:
    return (
        numbers.detach().double().numpy(force=True)
        if torch.is_tensor(numbers)
        else np.asarray(numbers, float)
    )


class _OneNode(torch.autograd.Function):
    """A formula that keeps only its arguments. On a GPU it is one launch each way."""

    @staticmethod
    def forward(ctx: Any, formula: Formula, *arguments: Argument) -> tuple[torch.Tensor, ...]:
        ctx.formula = formula
        ctx.others = [None if isinstance(a, torch.Tensor) else a for a in arguments]
        ctx.save_for_backward(*(a if isinstance(a, torch.Tensor) else None for a in arguments))
        ctx.set_materialize_grads(False)
        return tuple(formula.values(arguments))

    @staticmethod
    def backward(ctx: Any, *by_results: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        formula, wanted = ctx.formula, ctx.needs_input_grad[1:]
        arguments = [
            t if a is None else a for t, a in zip(ctx.saved_tensors, ctx.others, strict=True)
        ]
        given = [by for by in by_results if by is not None]
        if not given:
            return (None,) * (1 + len(wanted))
        places = [i for i, w in enumerate(wanted) if w]
        if torch.is_grad_enabled() or not is_unobserved(*given):
            found = iter(gradients_by_torch(formula, arguments, places, by_results))
        elif given[0].is_cuda:
            rows = device.Rows(formula, arguments, given[0].shape[:-1], given[0].device)
            found = iter(rows.gradients_of(places, by_results))
        else:
            widths = formula.widths[: places[-1] + 1]
            parts = formula.gradients(arguments, by_results, sum(widths)).split(widths, -1)
            found = (parts[place] for place in places)
        return None, *(next(found) if w else None for w in wanted)


def gradients_by_torch(
    formula: Formula,
    arguments: Sequence[Argument],
    places: Sequence[int],
    by_results: Sequence[torch.Tensor | None],
) -> Sequence[torch.Tensor]:
    """Those of the arguments at `places`, for a backward pass that is itself observed."""

    def results(*moving: torch.Tensor) -> list[torch.Tensor]:
        others = dict(zip(places, moving, strict=True))
        found = formula.by_torch([others.get(i, a) for i, a in enumerate(arguments)])
        return [result for result, by in zip(found, by_results, strict=True) if by is not None]

    pull_back = torch.func.vjp(results, *(arguments[i] for i in places))[1]
    return pull_back([by for by in by_results if by is not None])
