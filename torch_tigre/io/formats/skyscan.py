"""Bruker SkyScan scans: a .log file, and a TIFF for each view.

Bruker publishes no specification. "CC" gives rising angles, as in TIGRE's and Tomviz's readers.
Lines count from the bottom of the panel, as in TIGRE's.
"""

import os
import re
from pathlib import Path

import numpy as np

from ..._geometry.tigre_geometry import Geometry
from ..description import Description
from ..images import check_shape
from ..stack import Stack
from . import laboratory
from .ini import Section, Settings

SUFFIXES = (".log",)
_START = 1 << 16  # characters in which a scan's log is recognised. Other logs may be very long.
_SENSES = {"CC": 1, "CCW": 1, "CW": -1}
_HEIGHTS = "Number of connected scans"


def scans(paths: list[Path]) -> list[Path]:
    """One log for each scan, without its reconstructions' copies and other programs' logs."""
    logs = [Settings(path, _START)["Acquisition"] for path in paths if os.access(path, os.R_OK)]
    logs = [log for log in logs if "Rotation Step (deg)" in log or "Filename Prefix" in log]
    by_images: dict[str, Section] = {}
    for log in sorted(logs, key=lambda log: len(log.path.name)):
        by_images.setdefault(_prefix(log).lower(), log)
    # The log of a whole multi-height scan stands for its parts, so that the error names the cause.
    whole = {log.path.stem.lower() for log in by_images.values() if not _is_one_height(log)}
    return [
        log.path
        for log in by_images.values()
        if not (_is_one_height(log) and log.path.stem.lower().rpartition("~")[0] in whole)
    ]


def describe(path: Path) -> Description:
    settings = Settings(path)
    scan = settings.required("Acquisition", "a SkyScan scan's log")
    notes = ["The meaning of Rotation Direction is that of other readers, and is unconfirmed."]
    _check_supported(scan, notes)
    shape = tuple(scan.count(f"Number of {name}") for name in ("Files", "Rows", "Columns"))
    count, rows, columns = shape
    check_shape(path, count, rows, columns)
    geo, step = _geometry(settings, rows, columns, notes), _step(scan)
    digits = int(scan.number("Filename Index Length", 4))
    series = laboratory.find_series([path.parent], [_prefix(scan), path.stem], digits, count)
    # Some models count one file more than they write.
    images = laboratory.views_of(
        path, series, (count, rows, columns), notes, first=0, may_lack_last=True
    )
    return Description(
        format="Bruker SkyScan",
        path=path,
        geo=geo,
        angles=step * np.arange(images.shape[0]),
        counts=Stack(images),
        white=_white(scan, notes),
        notes=tuple(notes),
    )


def _prefix(scan: Section) -> str:
    return scan.text("Filename Prefix", scan.path.stem)


def _is_one_height(scan: Section) -> bool:
    """Whether this is the log of one part of a multi-height scan, such as bone~01.log."""
    return re.search("~[0-9]+$", scan.path.stem) is not None


def _check_supported(scan: Section, notes: list[str]) -> None:
    if scan.number(_HEIGHTS, 1) > 1:
        if not _is_one_height(scan):
            remedy = "Name the log of one height, whose name ends as ~00.log does."
            raise laboratory.unsupported(scan, _HEIGHTS, "a multi-height scan", remedy)
        notes.append(f"This is one of {scan.text(_HEIGHTS)} heights of a connected scan.")
    positions = "Number Of Horizontal Offset Positions"
    if scan.number(positions, 1) > 1:
        raise laboratory.unsupported(scan, positions, "a stitched scan")
    if scan.is_on("Camera Offset"):
        raise laboratory.unsupported(scan, "Camera Offset", "a stitched scan")
    if scan.text("Scanning Trajectory", "ROUND").upper() != "ROUND":
        raise laboratory.unsupported(scan, "Scanning Trajectory", "a spiral or other open path")


def _step(scan: Section) -> float:
    """The angle from one view to the next, in radians."""
    direction = scan.text("Rotation Direction", "CC")
    if direction.upper() not in _SENSES:
        raise ValueError(
            f"{scan.place('Rotation Direction')} must be CC or CW; got {direction[:40]!r}. Correct "
            "it, or copy the file again."
        )
    return _SENSES[direction.upper()] * np.deg2rad(scan.positive("Rotation Step (deg)"))


def _geometry(settings: Settings, rows: int, columns: int, notes: list[str]) -> Geometry:
    scan = settings["Acquisition"]
    DSO, DSD = laboratory.distances(scan, "Object to Source (mm)", "Camera to Source (mm)")
    # The pixel's size at the axis is calibrated. The camera's nominal pitch can be 1% off.
    pitch = scan.positive("Image Pixel Size (um)") / 1000 * DSD / DSO
    middle = (rows - 1) / 2
    line = scan.number("Optical Axis (line)", middle)
    if line != middle:
        notes.append(f"Optical Axis (line {line:g}) is counted from the bottom, unconfirmed.")
    if right := settings["Reconstruction"].number("Postalignment", 0):
        notes.append(
            f"Postalignment puts the axis {right:g} pixels right; its sign is unconfirmed."
        )
    else:
        notes.append("The log does not place the axis, so it is put at the centre.")
    ratios = [(settings["System"], key, 1) for key in ("CameraXYRatio", "Camera X/Y Ratio")]
    for section, key, neutral in [(scan, "Image Rotation", 0), *ratios]:
        if section.number(key, neutral) != neutral:
            notes.append(f"{key} ({section.text(key)}) is ignored: the images may include it.")
    if any(scan.path.parent.glob("*_[Tt][Ss].[Cc][Ss][Vv]")):
        notes.append("The drift of each view, in the _TS.csv file, is ignored.")
    return Geometry(
        mode="cone",
        DSO=DSO,
        DSD=DSD,
        nDetector=np.array([rows, columns]),
        dDetector=np.full(2, pitch),
        offDetector=pitch * np.array([middle - line, 0.0 - right]),
    )


def _white(scan: Section, notes: list[str]) -> float | None:
    if not scan.is_on("Flat Field Correction", default=True):
        notes.append("Flat Field Correction was off, so expect rings and shading.")
    elif "Reference Intensity" in scan:
        return scan.positive("Reference Intensity")
    notes.append("The log gives no white level, so it is estimated from the views.")
    return None
