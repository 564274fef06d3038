"""`torch-tigre recon`: from a scan's counts on the disk to a volume on the disk.

Each image is read once, corrected as a view, and put into a `Store`. What needs whole sinograms
then works on bands of rows from there, and the volume leaves in slabs.
"""

import argparse
import contextlib
import copy
import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from .. import _inspection, preprocess
from .._core.scan import runs
from .._execution.placement import current
from .._geometry.reading import read_scan
from .._geometry.record import by_vectors
from ..errors import warn
from ..io import MeasuredScan, grids
from ..io.finding import describe
from ..io.integrals import LineIntegrals
from ..preprocess.axis import fit_axis
from . import record, source
from .arguments import as_typed
from .info import axis_of
from .memory import Memory
from .methods import Fdk, Iterative
from .output import Output, on_host
from .store import Store

# A roll that moves the panel's edges by fewer pixels is within the fit's error. It is taken for
# none, which lets the faster kernels for upright scans run.
_NO_ROLL = 0.1


def recon(options: argparse.Namespace) -> None:
    _check_together(options)
    scan = source.measured(source.with_options(describe(options.path), options), options)
    scan.counts.check_present()
    stacks = [stack for stack in (scan.counts, scan.flats, scan.darks) if stack is not None]
    sources = [scan.path, *(path for stack in stacks for path in stack.images.paths)]
    output = Output(options.output, options.overwrite, sources)
    _warn_of_cropped_cone(scan, options)
    memory = Memory.of(options.device, options.max_memory, options.max_gpu_memory)
    memory.check_holds(scan.counts.images.shape[1:])
    with (
        torch.no_grad(),
        current(memory.device),
        contextlib.ExitStack() as cleanup,
    ):
        _Run(scan, options, memory, output, cleanup).run()


def _check_together(options: argparse.Namespace) -> None:
    """Refuse an option that would have no effect, or that lacks another."""
    needs = [
        (options.filter and options.method != "fdk", "--filter", "--method fdk"),
        (options.iterations and options.method == "fdk", "--iterations", "an iterative --method"),
        (options.paganin and not options.energy, "--paganin", "--energy"),
        (options.energy and not options.paganin, "--energy", "--paganin"),
        (options.distance and not options.paganin, "--distance", "--paganin"),
    ]
    for is_unmet, option, other in needs:
        if is_unmet:
            raise ValueError(f"{option} needs {other}. Add that, or leave {option} out.")


def _warn_of_cropped_cone(scan: MeasuredScan, options: argparse.Namespace) -> None:
    """In a cone beam a slice casts its shadow on more rows, the further it is from the source's."""
    geo = scan.geo
    if options.rows == slice(None) or by_vectors(geo) or geo.mode == "parallel":
        return
    height, width = geo.nDetector * geo.dDetector
    furthest = np.abs(geo.offDetector[..., 0]).max() + height / 2
    spread = furthest * width / (2 * np.min(geo.DSD))
    if options.slices is None and spread > height / 4:
        warn(
            "In a cone beam, many of the slices that face these --rows need other rows too, so "
            "their values will be wrong. To reconstruct a part of the volume, use --slices."
        )


class _Run:
    """One reconstruction. `scan` follows what is found in the data, and `found` records that."""

    def __init__(
        self,
        scan: MeasuredScan,
        options: argparse.Namespace,
        memory: Memory,
        output: Output,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.scan, self.options, self.memory, self.output = scan, options, memory, output
        self.cleanup, self.phase = cleanup, _phase_retrieval(scan, options)
        self.found: dict[str, Any] = {}
        self.method_type = Fdk if options.method == "fdk" else Iterative
        self.method_type(self._volume(), scan.angles, options, memory)  # to be refused early
        self.integrals = LineIntegrals(scan, memory.device, options.mend, options.air, memory.run)

    def run(self) -> None:
        scan, options, dead = self.scan, self.options, self.integrals.dead
        self._say(f"{scan.format}: {len(scan.counts)} views, on {self.memory.device}")
        self.found["dead_pixels"] = 0 if dead is None else int(dead.sum())
        if dead is not None:
            self._say(f"dead pixels mended: {self.found['dead_pixels']}")

        # The rows that some slices need follow from the axis, so that is sought in the files first.
        store = self._load(slice(0, scan.counts.shape[1])) if options.slices is None else None
        whole = store or self.integrals
        if options.axis == "find" and not by_vectors(scan.geo):
            self._find_axis(whole)
        elif not by_vectors(scan.geo) and scan.geo.mode != "parallel":
            self._check_sense(whole)
        polynomial = None
        if options.hardening:
            polynomial = preprocess.fit_hardening(whole, scan.geo, scan.angles)
            self.found["hardening"] = polynomial.tolist()
        if options.method == "fdk":  # an iterative method looks at its own data
            self._check_data(whole)
        geo = self._volume()
        method = self.method_type(geo, scan.angles, options, self.memory)
        data = store or self._load(method.rows)

        def read(views: slice, rows: slice) -> torch.Tensor:
            y = data[views, rows]
            return y if polynomial is None else preprocess.correct_hardening(y, polynomial)

        self.found |= {"white": self.integrals.white, "device": str(self.memory.device)}
        found = self.found | method.settings
        slabs = self.cleanup.enter_context(contextlib.closing(method.slabs(read)))  # type: ignore[type-var]
        settings = functools.partial(record.of_run, scan, geo, options, found)
        # This is closed first, since its thread may be computing one of the slabs.
        slices = self.cleanup.enter_context(contextlib.closing(on_host(slabs, self.memory.run)))
        self.output.save(slices, geo, scan.unit, settings)
        self._say(f"wrote {self.output.volume}, with {self.output.preview.name} and its .json")

    def _say(self, line: str) -> None:
        if not self.options.quiet:
            tqdm.write(line)

    def _load(self, rows: slice) -> Store:
        """These rows of every view, with all the corrections but that for beam hardening."""
        (views, nv, nu), quiet = self.scan.counts.shape, self.options.quiet
        store = Store((views, nv, nu), rows, self.memory, Path(self.output.volume).parent)
        self.cleanup.callback(store.close)
        read = slice(0, nv) if self.phase else rows
        with tqdm(desc="reading", total=views, unit="view", disable=quiet) as bar:
            for run, y in self.integrals.runs(np.arange(views), read):
                store[run, rows] = self.phase(y)[:, rows] if self.phase else y
                bar.update(len(y))
        if self.options.rings:
            bands = runs(rows.stop - rows.start, max(1, 4 * self.memory.run // (4 * views * nu)))
            for own in tqdm(bands, "rings", unit="band", disable=quiet):
                index = slice(None), slice(rows.start + own.start, rows.start + own.stop)
                store[index] = preprocess.remove_rings(store[index])
        return store

    def _find_axis(self, y: Any) -> None:
        scan = self.scan
        fit = fit_axis(y, scan.geo, scan.angles, roll=self.options.roll)
        if self.options.roll and abs(fit.roll) * max(y.shape[1:]) / 2 < _NO_ROLL:
            fit.geo.rotDetector[0] = 0
        scan.geo, scan.angles = grids.with_default_volume(fit.geo), fit.angles
        self.found["sense"] = fit.sense
        self._say(f"axis {axis_of(scan.geo, scan.counts)}")
        if fit.sense == "reversed":
            self._say("the data turn the other way, so the angles are negated, as by --reverse")
        for doubt in fit.doubts:
            warn(doubt)

    def _check_sense(self, y: Any) -> None:
        """With an axis that is given, the angles stay as they are given too."""
        self.found["sense"] = fit_axis(y, self.scan.geo, self.scan.angles).sense
        if self.found["sense"] == "reversed":
            remedy = "Leave out" if self.options.reverse else "Pass"
            warn(
                "The data turn the other way than the angles say, which doubles edges in a cone "
                f"beam. {remedy} --reverse."
            )

    def _check_data(self, y: Any) -> None:
        scan = read_scan(self.scan.geo, self.scan.angles)
        settings = None, 1.0, None, None, self.options.pad

        def read(views: np.ndarray) -> torch.Tensor:
            _inspection.check_finite("The scan", sample := y[views, :], "Leave out --no-mend.")
            return sample

        _inspection.check_some_views(read, scan, settings)

    def _volume(self) -> Any:
        """The scan's geometry, with the slices that were asked for."""
        geo, wanted = copy.copy(self.scan.geo), self.options.slices
        if wanted is None:
            return geo
        count, ny, nx = geo.nVoxel
        if (kept := range(count)[wanted]).step != 1 or not kept:
            raise ValueError(
                f"--slices must be a range without a step within the {count} slices, such as "
                f"{count // 2}:{count // 2 + 1}; got {as_typed(wanted)}."
            )
        geo.nVoxel, rise = np.array([len(kept), ny, nx]), (kept.start + kept.stop - count) / 2
        if by_vectors(geo):
            return geo.moved(translation=(0, 0, rise * geo.dVoxel[0]))
        geo.offOrigin = geo.offOrigin + np.array([rise * geo.dVoxel[0], 0, 0])
        return geo


def _phase_retrieval(scan: MeasuredScan, options: argparse.Namespace) -> Any:
    """A function of views, or None."""
    if not options.paganin:
        return None
    is_parallel = scan.geo.source is None if by_vectors(scan.geo) else scan.geo.mode == "parallel"
    if scan.unit != "mm":
        raise ValueError(f"--paganin needs the pixels' size, which {scan.path} lacks. Add --pixel.")
    if (is_parallel or by_vectors(scan.geo)) and not options.distance:
        raise ValueError(
            "--paganin needs the distance from the object to the panel. Add --distance."
        )
    physics = {
        "energy": options.energy,
        "delta_beta": options.paganin,
        "distance": options.distance,
    }
    return functools.partial(preprocess.paganin, geo=scan.geo, **physics)
