"""Parses RTK's geometry XML into one projection matrix for each view."""

import dataclasses
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

_ROOT = "RTKThreeDCircularGeometry"
_OPENING = 1 << 16  # bytes within which the root element begins
_NO_COLLIMATION = 1e300  # RTK gives open jaws the largest float64.


@dataclasses.dataclass(frozen=True)
class Orbit:
    """What one geometry file says.

    Attributes:
        matrices: (views, 3, 4), from the world to a multiple of (u, v, 1) on the panel, all in mm.
        is_collimated: whether jaws hide a part of the panel in any view.
    """

    path: Path
    matrices: np.ndarray
    is_collimated: bool


def is_geometry(path: Path) -> bool:
    """Whether an .xml file opens as RTK's geometry does. The rest of it may be damaged."""
    with path.open("rb") as file:
        return f"<{_ROOT}".encode() in file.read(_OPENING)


def read_orbit(path: Path) -> Orbit:
    """Each view's `Matrix`. RTK computes it from the angles, distances and offsets beside it."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # or a strange encoding
        raise ValueError(
            f"{path} must be well-formed XML; got {error}. If it is truncated, copy it again."
        ) from error
    if root.tag != _ROOT or root.get("version", "").strip() not in ("2", "3"):
        raise ValueError(
            f"{path} must be an {_ROOT} of version 2 or 3; got {root.tag!r} of version "
            f"{root.get('version')!r}. Name the geometry file that RTK wrote."
        )
    for element in _named(root, "RadiusCylindricalDetector"):
        if radius := _numbers(path, element, 1)[0]:
            raise ValueError(
                f"{path} must describe a flat panel; got a cylindrical one, with "
                f"RadiusCylindricalDetector = {radius:g}. Resample the projections onto a flat "
                "panel, and write the geometry for that."
            )
    views = _named(root, "Projection")
    if not views:
        raise ValueError(f"{path} must have a Projection for each view; it has none.")
    matrices = np.empty((len(views), 3, 4))
    for number, view in enumerate(views):
        if len(found := _named(view, "Matrix")) != 1:
            raise ValueError(
                f"Each Projection in {path} must have one Matrix; view {number} has {len(found)}. "
                "Write the file again with RTK."
            )
        matrices[number] = _numbers(path, found[0], 12, f" of view {number}").reshape(3, 4)
    jaws = [e for e in root.iter() if e.tag.lower().startswith("collimation")]
    is_collimated = any(abs(_numbers(path, e, 1)[0]) < _NO_COLLIMATION for e in jaws)
    return Orbit(path, matrices, is_collimated)


def _named(parent: ElementTree.Element, name: str) -> list[ElementTree.Element]:
    """The elements of this name at any depth. RTK matches names in any letter case."""
    return [element for element in parent.iter() if element.tag.lower() == name.lower()]


def _numbers(path: Path, element: ElementTree.Element, count: int, place: str = "") -> np.ndarray:
    words = (element.text or "").split()
    try:
        values = np.array(words, float)
    except ValueError:
        values = np.empty(0)
    if len(values) != count or np.isnan(values).any():
        raise ValueError(
            f"{element.tag}{place} in {path} must be {count} number{'s' * (count > 1)}; got "
            f"{' '.join(words)[:200]!r}. Write the file again with RTK."
        )
    return values
