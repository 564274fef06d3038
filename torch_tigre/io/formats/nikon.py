"""Nikon (X-Tek) scans: an .xtekct file, and a TIFF for each view.

Nikon publishes no specification. The signs are those of CIL's reader, in our conventions. It takes
the images to be as seen from behind the panel, so the files' "right" is the source's left.
"""

import math
import os
from pathlib import Path, PureWindowsPath

import numpy as np

from ..._geometry.tigre_geometry import Geometry
from ..description import Description
from ..images import check_shape
from ..series import beside, files_in
from ..stack import Stack
from . import laboratory
from .ini import Section, Settings, lines_of, number_in

SUFFIXES = ".xtekct", ".xtekhelixct"
_CENTRE_KEYS = "ObjectOffsetX", "ObjectRoll", "CentreOfRotationTop", "CentreOfRotationBottom"


def scans(paths: list[Path]) -> list[Path]:
    """One file for each scan. Every reconstruction leaves a copy under a longer name."""
    by_images: dict[str, Path] = {}
    for path in sorted(paths, key=lambda path: (not _is_helical(path), len(path.name))):
        by_images.setdefault(_identity(Settings(path)["XTekCT"]), path)
    return list(by_images.values())


def describe(path: Path) -> Description:
    if _is_helical(path):
        raise ValueError(
            f"{path} describes a helical (spiral) scan, which cannot be read. Reconstruct it with "
            "the scanner's own program."
        )
    settings = Settings(path)
    scan = settings.required("XTekCT", "a Nikon scan's settings")
    shape = scan.count("Projections"), scan.count("DetectorPixelsY"), scan.count("DetectorPixelsX")
    check_shape(path, *shape)
    notes = [
        "The sense of rotation is the one that other readers use for Nikon, and is unconfirmed.",
        "Images are taken to be as seen from behind the panel. If they are not, the volume is a "
        "mirror image, which only an object of known handedness shows.",
    ]
    geo, degrees = _geometry(scan, shape, notes), _degrees(settings, shape[0], notes)
    polynomial = [scan.number(f"CoefX{power}", float(power == 1)) for power in range(5)]
    if polynomial != [0, 1, 0, 0, 0] or "BeamHardeningLUTFile" in scan:
        notes.append("The beam-hardening correction that the file sets is not applied.")
    prefixes = [name + scan.text("InputSeparator", "_") for name in (_name(scan), path.stem)]
    prefixes += [_name(scan)] * ("InputSeparator" not in scan)
    digits = int(scan.number("InputDigits", 4))
    series = laboratory.find_series(_folders(scan), prefixes, digits, shape[0])
    return Description(
        format="Nikon",
        path=path,
        geo=geo,
        angles=np.deg2rad(degrees),
        counts=Stack(laboratory.views_of(path, series, shape, notes), mirrored=True),
        white=scan.positive("WhiteLevel") if "WhiteLevel" in scan else None,
        notes=tuple(notes),
    )


def _is_helical(path: Path) -> bool:
    return path.suffix.lower() == ".xtekhelixct"


def _name(scan: Section) -> str:
    return scan.text("InputName") or scan.text("Name") or scan.path.stem


def _identity(scan: Section) -> str:
    """Files that name the same images describe the same scan."""
    return f"{scan.text('InputFolderName')}/{_name(scan)}".lower()


def _folders(scan: Section) -> list[Path]:
    """Where the images may be. The stated folder may be one on the scanner's own computer."""
    stated = PureWindowsPath(scan.text("InputFolderName"))
    inner = scan.path.parent.joinpath(*(stated.parts[-1:] if stated.anchor else stated.parts))
    return [inner] * os.path.isdir(inner) + [scan.path.parent]


def _geometry(scan: Section, shape: tuple[int, int, int], notes: list[str]) -> Geometry:
    if scan.text("Units", "mm").lower() != "mm":
        raise ValueError(
            f"{scan.place('Units')} must be mm; got {scan.text('Units')[:40]!r}. Convert the "
            "file's lengths to mm."
        )
    DSO, DSD = laboratory.distances(scan, "SrcToObject", "SrcToDetector")
    pitch = np.array([scan.positive("DetectorPixelSizeY"), scan.positive("DetectorPixelSizeX")])
    up, aside = (scan.number(f"DetectorOffset{axis}", 0) for axis in "YX")
    if up or aside:
        notes.append("The signs of DetectorOffsetX and DetectorOffsetY are unconfirmed.")
    laboratory.check_upright(scan, "ObjectTilt", notes)

    # Older files give the axis's place on the panel's top and bottom edges, in mm to the right.
    centre = _with_centre(scan)
    top, bottom = (centre.number(f"CentreOfRotation{edge}", 0) for edge in ("Top", "Bottom"))
    right = centre.number("ObjectOffsetX", (top + bottom) / 2 * DSO / DSD)
    lean = math.degrees(math.atan2(top - bottom, shape[1] * pitch[0]))
    roll = math.radians(centre.number("ObjectRoll", -lean))
    notes.append(
        f"The axis's offset and roll are from {centre.path.name}, and their signs are unconfirmed."
        if right or roll
        else "The file puts the axis at the centre, which often means that it was not measured."
    )
    return Geometry(
        mode="cone",
        DSO=DSO,
        DSD=DSD,
        nDetector=np.array(shape[1:]),
        dDetector=pitch,
        offDetector=np.array([up, 0.0 - aside]),
        COR=right + 0.0,
        rotDetector=np.array([roll + 0.0, 0, 0]),  # Adding zero turns -0.0 into 0.0.
    )


def _with_centre(scan: Section) -> Section:
    """This scan's settings or, if they have no centre, those of a reconstruction that found one."""
    copies = (Settings(path)["XTekCT"] for path in files_in(scan.path.parent, [".xtekct"]))
    for section in (scan, *copies):
        if _identity(section) == _identity(scan) and any(
            section.number(k, 0) for k in _CENTRE_KEYS
        ):
            return section
    return scan


def _degrees(settings: Settings, count: int, notes: list[str]) -> np.ndarray:
    """Equal steps, unless Nikon's own reconstruction is set to use the table of angles."""
    scan = settings["XTekCT"]
    if settings["CTPro"].is_on("AngleFile_Use"):
        named = settings.path.parent / f"{Path(_name(scan)).name}.xtekct"
        if table := beside(settings.path, ".ang") or beside(named, ".ang"):
            notes.append(f"The angles are from {table.name}.")
            return _listed_degrees(table, count)
        notes.append("AngleFile_Use is set, but there is no .ang file: the steps are equal.")
    step = scan.number("AngularStep")
    if not step:
        raise laboratory.unsupported(scan, "AngularStep", "a scan without rotation")
    return scan.number("InitialAngle", 0) + step * np.arange(count)


def _listed_degrees(table: Path, count: int) -> np.ndarray:
    """After a header, each line has a view's number, a colon and its angle."""
    rows = [(k, line.replace(":", " ").split()) for k, line in enumerate(lines_of(table), 1)]
    degrees = [
        number_in("".join(cells[1:2]), f"{table}: the angle on line {k}")
        for k, cells in rows
        if cells and cells[0].isdecimal()
    ]
    laboratory.check_rows(table, len(degrees), count)
    return np.array(degrees[:count])
