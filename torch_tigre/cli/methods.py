"""The two ways in which the command reconstructs: FDK in slabs, or an iterative method whole."""

import argparse
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from .. import algorithms
from .._core.scan import runs
from .._execution import bands
from .._geometry.reading import read_scan
from .._models import FDK
from .._ops.filtering import Filtering
from .._ops.slabwise import SlabwiseFdk
from ..io import grids
from .memory import FDK_SHARE, ITERATES, Memory, in_words

Read = Callable[[slice, slice], torch.Tensor]  # the line integrals of some views and rows

_ITERATIONS = 20
_PADDED = 4  # `pad` doubles the voxels of a slice, and the slices may double those that rows face


class Fdk:
    """Making one plans the work, and so refuses a cap that is too low.

    Attributes:
        rows: the band of the panel that the volume needs.
        settings: what the record of the run says of it.
    """

    def __init__(self, geo: Any, angles: Any, options: argparse.Namespace, memory: Memory) -> None:
        how = Filtering.checked(options.filter, 1.0, None, None, options.pad, ())
        scan, self._quiet = read_scan(geo, angles), options.quiet
        self._fdk = SlabwiseFdk(scan, how, memory.device)
        if (need := FDK_SHARE * self._fdk.least_memory) > memory.on_device:
            raise ValueError(
                f"{memory.option} must be at least {in_words(need)} for this scan, to compute one "
                f"slice from one view; got {in_words(memory.on_device)}. Raise it, or use --bin."
            )
        self._fdk.plan(memory.for_fdk(scan.volume_shape))
        self.rows = self._fdk.rows
        self.settings = {"method": "fdk", "filter": how.window, "pad": how.pad}

    def slabs(self, read: Read) -> Iterator[torch.Tensor]:
        with tqdm(desc="fdk", total=self._fdk.pieces, unit="piece", disable=self._quiet) as bar:

            def counted(views: slice, rows: slice) -> torch.Tensor:
                bar.update()
                return read(views, rows)

            yield from self._fdk.slabs(counted)


class Iterative:
    """As `Fdk`. Its iterates must fit on the device, or else on the host."""

    def __init__(self, geo: Any, angles: Any, options: argparse.Namespace, memory: Memory) -> None:
        scan = read_scan(geo, angles)
        (views, nv, nu), (nz, ny, nx) = scan.projection_shape, scan.volume_shape
        is_part = options.slices is not None or options.rows != slice(None)
        self.rows, pad = slice(0, nv), options.pad or is_part
        if options.slices is not None:
            first, end = bands.rows_seen(scan, FDK, slice(0, nz))
            self.rows = slice(min(int(first.min()), nv - 1), max(int(end.max()), 1))
        band = range(nv)[self.rows]
        whole = grids.with_panel(geo, (nv, nu))
        self._geo = grids.selected(whole, np.arange(views), band, range(nu), 1)
        self._angles, self._shape, self._memory = angles, (views, len(band), nu), memory

        voxels = ny * nx * (_PADDED * max(nz, len(band)) if pad else nz)
        need = 4 * ITERATES * (voxels + math.prod(self._shape))
        if need > max(memory.on_device, memory.host):
            raise ValueError(
                f"--method {options.method} keeps its iterates in memory, so --max-memory must be "
                f"at least {in_words(need)} for this scan; got {in_words(memory.host)}. Raise it, "
                "or use --bin, --slices or --method fdk."
            )
        self._fits, self._verbose = need <= memory.on_device, not options.quiet
        iterations = options.iterations or _ITERATIONS
        self.settings = {"method": options.method, "iterations": iterations, "pad": pad}

    def slabs(self, read: Read) -> Iterator[torch.Tensor]:
        memory, settings = self._memory, self.settings
        y = torch.empty(self._shape, device=memory.device if self._fits else "cpu")
        for views in runs(len(y), max(1, memory.run // y[0].nbytes)):
            y[views] = read(views, self.rows)
        keywords = {"pad": settings["pad"], "verbose": self._verbose}
        if not self._fits:
            keywords |= {"compute_on": memory.device, "max_memory": memory.on_device // 2}
        method = getattr(algorithms, settings["method"])
        yield method(y, self._geo, self._angles, settings["iterations"], **keywords)
