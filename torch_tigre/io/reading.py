"""`read`: from a folder or a metadata file to a `MeasuredScan`."""

import contextlib
import dataclasses
import os
from typing import Any

import numpy as np

from .._geometry.fields import numbers
from .._geometry.record import by_vectors
from .._geometry.selection import views_picked
from ..errors import whole_number
from . import grids
from .description import Description
from .finding import describe
from .scan import MeasuredScan

_SAME_ANGLE = np.deg2rad(0.002)  # a stage that stands still reports angles this close


def read(
    path: str | os.PathLike[str],
    *,
    geo: Any = None,
    angles: Any = None,
    white: Any = None,
    bin: int = 1,
    rows: slice = slice(None),
    columns: slice = slice(None),
    views: Any = slice(None),
) -> MeasuredScan:
    """Read a scanner's files. See docs/measured.md for the formats.

    Args:
        path: a scan's folder, or its metadata file.
        geo, angles: in place of those in the files. A plain folder of TIFFs needs both. They
            describe the whole panel and every view. `nDetector` and the volume may be left out.
        white: the counts of a ray through air, in place of the files' white level or flats.
        bin: average squares of so many pixels a side. Pixels that fill no square are left out.
        rows, columns: keep these, counted before binning, and with row 0 at the bottom.
        views: keep these: a slice, such as `slice(0, None, 4)`, an index list or a mask.

    Returns:
        The scan, whose geometry matches what is kept.
    """
    found = overridden(describe(path), geo, angles, white)
    return selected(found, bin, rows, columns, views)


def overridden(found: Description, geo: Any, angles: Any, white: Any) -> Description:
    """With what the user gave in place of what the files say, checked against the images."""
    found, count = dataclasses.replace(found), len(found.counts)
    if geo is not None:
        if found.geo is not None:
            found.notes += ("The geometry is the given one, whatever is noted of the files' own.",)
        found.geo, found.unit = geo, "mm"
    if angles is not None or by_vectors(found.geo):
        found.angles = None if angles is None else numbers("angles", angles)
    missing = ["geo"] * (found.geo is None)
    missing += ["angles"] * (found.angles is None and not by_vectors(found.geo))
    if missing:
        raise ValueError(
            f"{found.path} has {count} images and no metadata that gives "
            f"{' or '.join(missing)}. Pass {' and '.join(name + '=' for name in missing)} to read."
        )
    found.geo = grids.with_panel(found.geo, found.counts.shape[1:])
    if by_vectors(found.geo):
        _check_vectors(found, angles)
    elif found.angles is not None:
        found.angles = _one_for_each(found.angles, found)
    grids.check(found.geo, found.angles)
    if white is not None:
        found.white, found.flats, found.is_logged = _white(white, count), None, False
    return found


def _check_vectors(found: Description, angles: Any) -> None:
    if angles is not None:
        raise ValueError(
            "angles must be None with a VectorGeometry, which places every view itself; got "
            f"{type(angles).__name__}. Leave it out."
        )
    placed = max(np.size(getattr(found.geo, name)) // 3 for name in ("centre", "u", "source"))
    if placed != len(found.counts):
        raise ValueError(
            f"geo must place each of the {len(found.counts)} images of {found.path}; got vectors "
            f"for {placed} views."
        )


def _one_for_each(angles: np.ndarray, found: Description) -> np.ndarray:
    """One angle or image too many is the end of the turn, and that one is left out.

    A list may also repeat its first and its last angle, for the flats that were taken there.
    """
    count = len(found.counts)
    if angles.ndim == 1 and len(angles) > count + 1:
        moves = np.flatnonzero(np.abs(np.diff(angles)) > _SAME_ANGLE)
        if len(moves) and moves[-1] + 2 - moves[0] == count:
            angles = angles[moves[0] : moves[-1] + 2]
    if angles.ndim not in (1, 2) or not len(angles) or abs(len(angles) - count) > 1:
        raise ValueError(
            f"angles must have one entry for each of the {count} images of {found.path}; got shape "
            f"{angles.shape}. To skip images, give all the angles and pass views=."
        )
    if len(angles) != count:
        found.notes += (f"There are {count} images and {len(angles)} angles: the last is unused.",)
    return angles[:count]


def _white(white: Any, count: int) -> float | np.ndarray:
    level = numbers("white", white)
    if level.shape not in ((), (count,)) or not (np.isfinite(level) & (level > 0)).all():
        raise ValueError(
            f"white must be a positive number of counts, or one for each of the {count} views; "
            f"got {white!r}."
        )
    return level if level.ndim else float(level)


def selected(found: Description, bin: Any, rows: Any, columns: Any, views: Any) -> MeasuredScan:
    """Of what `overridden` gave."""
    (count, nv, nu), bin = found.counts.shape, whole_number("bin", bin, 1)
    pixels = _kept("rows", rows, nv, bin), _kept("columns", columns, nu, bin), bin
    count = count if found.angles is None else len(found.angles)
    chosen = np.arange(count)[views_picked(views, count)]
    angles = None if found.angles is None else found.angles[chosen]
    geo = grids.selected(found.geo, chosen, *pixels)
    flats, darks = (f and f.selected(slice(None), *pixels) for f in (found.flats, found.darks))
    return MeasuredScan(
        format=found.format,
        path=found.path,
        geo=geo if grids.has_volume(geo) else grids.with_default_volume(geo),
        angles=angles,
        counts=found.counts.selected(chosen, *pixels),
        flats=flats or None,
        darks=darks or None,
        white=found.white[chosen] if isinstance(found.white, np.ndarray) else found.white,
        is_logged=found.is_logged,
        unit=found.unit,
        notes=found.notes,
    )


def _kept(name: str, wanted: Any, size: int, bin: int) -> range:
    """As many whole bins as fit, from the first pixel that is wanted."""
    kept = None
    with contextlib.suppress(TypeError, ValueError):
        kept = range(size)[wanted] if isinstance(wanted, slice) else None
    if kept is None or kept.step != 1 or len(kept) < bin:
        raise ValueError(
            f"{name} must be a slice without a step, which keeps at least {bin} of the "
            f"panel's {size} {name} (bin is {bin}); got {wanted!r}."
        )
    return kept[: len(kept) // bin * bin]
