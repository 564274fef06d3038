"""Waygate (GE phoenix) scans: a .pca file, a .pcp table of views, and a TIFF for each view.

Waygate publishes no specification. The angles rise, and `CalibValue` is in pixels to the right, as
in Tomviz's reader.
"""

from pathlib import Path

import numpy as np

from ..._geometry.tigre_geometry import Geometry
from ..description import Description
from ..images import check_shape
from ..series import beside, series_named
from ..stack import Stack
from . import laboratory
from .ini import Settings, lines_of, number_in

SUFFIXES = (".pca",)
COMPANIONS = ".pcp", ".pcr", ".pcj"  # the other files of a scan, which share the .pca file's name
_DIGITS = 5


def scans(paths: list[Path]) -> list[Path]:
    """One file for each scan. A copy has a longer name, and no images of its own."""

    def is_copy(path: Path) -> bool:
        originals = (other for other in paths if other.stem != path.stem)
        has_original = any(path.stem.startswith(other.stem) for other in originals)
        return has_original and not series_named(path.parent, path.stem).files

    return [path for path in paths if not is_copy(path)]


def describe(path: Path) -> Description:
    settings = Settings(path)
    settings.required("Geometry", "a Waygate scan's settings")
    _check_supported(settings)
    image = settings["Image"]
    shape = settings["CT"].count("NumberImages"), image.count("DimY"), image.count("DimX")
    check_shape(path, *shape)
    notes = ["The sense of rotation is the one that other readers use for Waygate, unconfirmed."]
    geo = _geometry(settings, *shape[1:], notes)
    table = beside(path, ".pcp")
    degrees, white = _listed_views(table, shape[0]) if table else (_steps(settings, shape[0]), None)
    if table:
        notes.append(f"The angles are from {table.name}.")
    if reconstruction := beside(path, ".pcr"):
        notes.append(f"The crop, drift and beam hardening in {reconstruction.name} are ignored.")
        chosen = Settings(reconstruction)["Reconstruction Settings"]
        white = white if chosen.is_on("UseFreeRayFromPCP", default=True) else None
    level = image.positive("FreeRay") if white is None and "FreeRay" in image else None
    series = laboratory.find_series([path.parent], [path.stem, f"{path.stem}_"], _DIGITS, shape[0])
    return Description(
        format="Waygate",
        path=path,
        geo=geo,
        angles=np.deg2rad(degrees),
        counts=Stack(laboratory.views_of(path, series, shape, notes)),
        white=level if white is None else white,
        notes=tuple(notes),
    )


def _check_supported(settings: Settings) -> None:
    heights, tiles = settings["Multiscan"], settings["VSensor"]
    if heights.is_on("Active") and heights.number("NrScans", 2) > 1:
        raise laboratory.unsupported(heights, "Active", "a multi-height scan")
    if tiles.is_on("EnableTiles", default=True) and tiles.number("NumTiles", 1) > 1:
        raise laboratory.unsupported(tiles, "NumTiles", "a stitched scan")
    if settings["Trajectory"].is_on("Active"):
        raise laboratory.unsupported(
            settings["Trajectory"], "Active", "a spiral or other open path"
        )
    if settings["CT"].is_on("NoRotation"):
        raise laboratory.unsupported(settings["CT"], "NoRotation", "a scan without rotation")


def _geometry(settings: Settings, rows: int, columns: int, notes: list[str]) -> Geometry:
    scan = settings["Geometry"]
    DSO, DSD = laboratory.distances(scan, "FOD", "FDD")
    # The voxel's size allows for any binning, which the panel's own PixelsizeX does not.
    voxel = scan.positive("VoxelSizeX")
    pitch = np.array([scan.positive("VoxelSizeY", voxel), voxel]) * DSD / DSO
    middle_row, middle_column = (rows - 1) / 2, (columns - 1) / 2
    down = scan.number("cy", middle_row) - middle_row
    right = scan.number("cx", middle_column) - middle_column + scan.number("CalibValue", 0)
    notes.append(
        f"CalibValue and cx put the axis {right:g} pixels right; the sign is unconfirmed."
        if right
        else "The file puts the axis at the centre, which often means that it was not measured."
    )
    if roll := scan.number("DetectorRot", 0):
        notes.append(f"DetectorRot is taken for a roll of {roll:g}°; its sign is unconfirmed.")
    if turn := settings["Image"].number("Rotation", 0):
        notes.append(f"The images' Rotation ({turn:g}) is ignored: they may include it.")
    laboratory.check_upright(scan, "Tilt", notes)
    return Geometry(
        mode="cone",
        DSO=DSO,
        DSD=DSD,
        nDetector=np.array([rows, columns]),
        dDetector=pitch,
        offDetector=pitch * np.array([down, 0.0 - right]),
        rotDetector=np.array([np.deg2rad(roll), 0, 0]),
    )


def _steps(settings: Settings, count: int) -> np.ndarray:
    """Equal steps in degrees. The scanner takes one image more, at the end of the sector."""
    if settings["SectorScan"].is_on("Active"):
        kind, remedy = "a scan with unequal steps", "Copy its .pcp file beside it."
        raise laboratory.unsupported(settings["SectorScan"], "Active", kind, remedy)
    if not (sector := settings["CT"].number("RotationSector")):
        raise laboratory.unsupported(settings["CT"], "RotationSector", "a scan without rotation")
    return np.arange(count) * sector / count


def _listed_views(table: Path, count: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Each view's angle in degrees and, if the table has it, the counts of its rays through air."""
    texts = enumerate(lines_of(table), 1)
    lines = [(k, [cell.strip() for cell in text.lower().split("\t")]) for k, text in texts]
    start = next((k for k, cells in lines if {"imgnr", "rotpos"} <= set(cells)), None)
    if start is None:
        raise ValueError(
            f"{table} must be a table with the columns ImgNr and RotPos between tabs; it has no "
            "such header. Copy it again, or move it out of the folder to use equal steps."
        )
    header = lines[start - 1][1]
    rows = [(k, dict(zip(header, cells, strict=False))) for k, cells in lines[start:] if any(cells)]

    def cell(row: tuple[int, dict[str, str]], name: str, positive: bool = False) -> float:
        place = f"{table}: {name} on line {row[0]}"
        return number_in(row[1].get(name.lower(), ""), place, positive)

    # An image that was taken again has a second row, which replaces its first.
    by_image = {cell(row, "ImgNr"): row for row in rows}
    laboratory.check_rows(table, len(by_image), count)
    if missing := set(range(1, count + 1)) - set(by_image):
        raise ValueError(
            f"{table} must have a row for each image; image {min(missing)} has none. Copy it "
            "again, or move it out of the folder to use equal steps."
        )
    views = [by_image[number] for number in range(1, count + 1)]
    degrees = np.array([cell(row, "RotPos") for row in views])
    if "meangv" not in header:
        return degrees, None
    return degrees, np.array([cell(row, "MeanGV", positive=True) for row in views])
