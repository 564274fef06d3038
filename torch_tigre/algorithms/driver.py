"""Makes a function with TIGRE's signature from a core.

A core is a generator `core(A, y, x, **keywords)` on tensors, which yields the image after each
iteration and writes to none that it was given or has yielded. The rest is here.
"""

import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import torch
from tqdm.auto import tqdm

from .._adapters import Projector2D
from .._compat.torch_internals import untraced
from .._core import arrays
from .._execution import placement
from .._ops import broadcasting, operators
from .._quality import Measure_Quality
from ..distributed import ShardedProjector
from ..errors import whole_number
from ..projector import Projector
from . import items, keywords, sampling, starts
from .subsets import ALL

Core = Callable[..., Iterator[torch.Tensor]]

SHARED = {
    "init": None,
    "computel2": False,
    "Quameasopts": None,
    "verbose": True,
    "callback": None,
    "gpuids": None,
    "compute_on": None,
    "max_memory": None,
}
_COPIES = 8  # of the volumes and projections, which no method exceeds by much

_ARGUMENTS = """

Args:
    proj: (..., views, nv, nu). A tensor, a CuPy array or a NumPy array.
    geo, angles: as for `Ax`. `geo` may be a `Projector` or its `as_2d()`, with `angles=None`.
    gpuids, compute_on, max_memory: as for `Ax`. The last two keep the iterates on the host.
    niter: the number of iterations.
    init: None, "FDK", "multigrid", or an image.
    computel2: record |A x - proj| after each iteration.
    Quameasopts: record these measures of `Measure_Quality` between successive images.
    verbose: show a progress bar.
    callback: called with (iterations done, image) after each. Returning True stops the run.

docs/algorithms.md explains the other keywords.

Returns:
    The image, (..., nz, ny, nx), of the input's kind and on its device. With `computel2` or
    `Quameasopts`, a tuple of it and the records, (..., rows, niter), with the L2 norm first.
"""


class Method(Protocol):
    """An iterative method."""

    def __call__(
        self, proj: Any, geo: Any, angles: Any = None, niter: Any = None, **options: Any
    ) -> Any: ...


def preset(name: str, summary: str, core: Core, *, positive: bool = False, **fixed: Any) -> Method:
    """The public function for `core`, with some keywords fixed and the others passed on."""
    own = {key: value for key, value in (core.__kwdefaults__ or {}).items() if key not in fixed}
    defaults = own | SHARED

    @untraced
    def method(proj: Any, geo: Any, angles: Any = None, niter: Any = None, **given: Any) -> Any:
        if isinstance(geo, Projector2D):
            return _in_2d(method, proj, geo, angles, niter, given)
        A: Any = keywords.projector(geo, angles, given)
        sharded = isinstance(A, ShardedProjector)
        if sharded and (own | fixed).get("blocksize", ALL) is not ALL:
            raise TypeError(
                f"{name}() visits subsets of the views in turn, so geo cannot be a "
                "ShardedProjector. Use a method that takes all views at once, such as sirt or cgls."
            )
        implied = {"noneg": positive, "blocksize": A.range_shape[0], "restart": False}
        implied |= {key: value for key, value in fixed.items() if isinstance(value, int)}
        keywords.check_unused(name, given, defaults, implied)
        options: dict[str, Any] = defaults | given
        niter = whole_number("niter", niter)
        callback: Any = options["callback"]
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of (iteration, image); got {callback!r}.")
        recorder = _Recorder(options["computel2"], options["Quameasopts"])
        verbose = options["verbose"] and not (sharded and A.views.start)  # one rank's bar will do

        def stops(iteration: int, x: torch.Tensor) -> bool:
            image = arrays.apply(lambda _: x.clone(), proj[..., :1, :1, :1], [])  # of proj's kind
            answer = callback(iteration, image)  # a plot's handle, say, does not mean "stop"
            return (answer.item() if getattr(answer, "shape", None) == () else answer) is True

        def run(y: torch.Tensor, places: placement.Placement | None) -> Any:
            y = operators.checked_projections(y, A.range_shape)
            y = y.expand(*broadcasting.batch_with(y, A.batch_shape), *A.range_shape)
            B = A._placed(placement.without_bar(places))
            if str(options.get("backprojection_type", "matched")).lower() == "matched":
                sampling.check(B)
            x = starts.start(B, y, options["init"], positive)
            images = core(B, y, x, **fixed, **{key: options[key] for key in own})
            with tqdm(desc=name, total=niter, disable=not verbose) as bar:
                for iteration, image in enumerate(itertools.islice(images, niter), 1):
                    recorder.add(B, y, image, x)
                    x = image
                    if verbose and x.is_cuda:  # or the bar would count launches
                        torch.cuda.current_stream(x.device).synchronize()
                    bar.update()
                    stop = callback is not None and stops(iteration, x)
                    if B._from_each_rank(x.new_tensor(stop)).any() if sharded else stop:
                        break
            return (x, recorder.table(y, niter)) if recorder.wanted else x

        return A._on_any_array(run, proj, _COPIES)

    method.__name__ = method.__qualname__ = name
    method.__module__, method.__doc__ = __package__, summary + _ARGUMENTS
    leading = list(inspect.signature(method).parameters.values())[:-1]
    method.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter.replace(annotation=parameter.empty) for parameter in leading]
        + [
            inspect.Parameter(k, inspect.Parameter.KEYWORD_ONLY, default=v)
            for k, v in defaults.items()
        ]
    )
    return method


def _in_2d(
    method: Method, proj: Any, A: Projector2D, angles: Any, niter: Any, given: dict[str, Any]
) -> Any:
    """The method for `A.as_2d()`, whose images and sinograms have no axes of length 1."""
    init, callback, options = given.get("init"), given.get("callback"), dict(given)
    if hasattr(init, "shape"):
        options["init"] = A._as_volumes(init)
    if callable(callback):
        options["callback"] = lambda iteration, image: callback(iteration, image[..., 0, :, :])
    result = method(A._as_projections(proj), A.projector, angles, niter, **options)
    return (
        (result[0][..., 0, :, :], result[1]) if isinstance(result, tuple) else result[..., 0, :, :]
    )


class _Recorder:
    """What `computel2` and `Quameasopts` ask for: a column an iteration, kept on the device."""

    def __init__(self, l2: Any, measures: Any) -> None:
        self.l2, self.wanted = bool(l2), bool(l2) or measures is not None
        self.measures = [] if measures is None else np.atleast_1d(measures).tolist()
        self.columns: list[torch.Tensor] = []
        if self.measures:  # a misspelt one fails before any work
            Measure_Quality(np.arange(2), np.arange(2), self.measures)

    def add(self, A: Projector, y: torch.Tensor, x: torch.Tensor, previous: torch.Tensor) -> None:
        if not (self.wanted and y.numel()):
            return
        rows = [items.data_norm(A, A(x.detach()) - y.detach()).reshape(-1, 1)] if self.l2 else []
        x, previous = (t.detach().reshape(-1, *t.shape[-3:]) for t in (x, previous))
        rows.append(x.new_empty(len(x), 0))
        if self.measures:
            values = [
                Measure_Quality(a, b, self.measures) for a, b in zip(x, previous, strict=True)
            ]
            rows.append(torch.stack(values).reshape(len(x), -1))
        self.columns.append(torch.cat(rows, 1).reshape(*y.shape[:-3], self.l2 + len(self.measures)))

    def table(self, y: torch.Tensor, niter: int) -> torch.Tensor:
        """Columns after an early stop are zero, as in TIGRE."""
        table = y.new_zeros(*y.shape[:-3], self.l2 + len(self.measures), niter)
        if self.columns:
            table[..., : len(self.columns)] = torch.stack(self.columns, -1)
        return table
