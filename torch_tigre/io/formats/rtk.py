"""Reads RTK's scans: a geometry in XML, and beside it the projections as one MetaImage."""

import copy
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..._geometry.reading import read_scan
from ..._geometry.vector_geometry import VectorGeometry
from ...errors import without_scan_warnings
from ..description import Description
from ..stack import Stack
from .metaimage import images_of
from .metaimage_header import SUFFIXES, Header, read_header
from .rtk_geometry import Orbit, is_geometry, read_orbit

__all__ = ["describe", "is_geometry"]

Partner = TypeVar("Partner", Header, Orbit)

_LARGEST_ENTRY = 1e30  # of a matrix. Products of several such entries are still finite.


def describe(path: Path) -> Description:
    """The scan of which this is the geometry or the projections."""
    if path.suffix.lower() in SUFFIXES:
        header = read_header(path)
        orbit = _partner(header, _geometries_beside(path), read_orbit)
    else:
        orbit = read_orbit(path)
        header = _partner(orbit, _projections_beside(orbit), read_header)
    count, notes = min(_views(orbit), _views(header)), []
    if _views(orbit) != _views(header):
        notes.append(
            f"There are {_views(header)} images and {_views(orbit)} views in the geometry: the "
            "last is unused."
        )
    is_logged = header.dtype.kind == "f"
    kind = "floats, which are taken for line integrals" if is_logged else "integers, so counts"
    notes.append(f"The projections are those of {header.path.name}. They are {kind}.")
    if orbit.is_collimated:
        notes.append("The geometry has collimation, which is not applied: every pixel is used.")
    return Description(
        format="RTK",
        path=orbit.path,
        geo=_geometry(orbit, header, count),
        angles=None,
        counts=Stack(images_of(header), np.arange(count)),
        is_logged=is_logged,
        notes=tuple(notes),
    )


def _geometry(orbit: Orbit, header: Header, count: int) -> VectorGeometry:
    """The first `count` views, in RTK's world, where the axis of rotation is y."""
    steps, (_, rows, columns) = header.steps, header.shape
    directions = steps[:, :2] / np.abs(steps[:, :2]).max(0).clip(1e-300)
    if np.abs(directions[2]).max() > 1e-6 or steps[:2, 2].any() or _is_flat(directions[:2]):
        raise ValueError(
            f"TransformMatrix in {header.path} must keep the rows and columns in the panel's "
            "plane, and the views square to it; with the spacing it gives the steps "
            f"{steps.T.tolist()}. Resample the projections to the identity direction."
        )
    pixels_to_mm = np.eye(3)
    pixels_to_mm[:2] = np.c_[steps[:2, :2], header.origin[:2]]
    try:
        with np.errstate(all="ignore"):
            matrices = np.linalg.solve(pixels_to_mm, orbit.matrices[:count])
            if not (np.abs(matrices) < _LARGEST_ENTRY).all():
                raise ValueError(f"Their entries must be under {_LARGEST_ENTRY:g} in pixels.")
            geo = VectorGeometry.from_matrices(matrices, nDetector=(rows, columns))
            _check_rays(geo)
    except ValueError as error:
        raise ValueError(
            f"The matrices of {orbit.path}, with the spacing and offset of {header.path.name}, "
            f"describe no scan. {error}"
        ) from error
    return geo


def _check_rays(geo: VectorGeometry) -> None:
    """Run the operators' own checks of the vectors, for which any small volume will do."""
    trial = copy.copy(geo)
    trial.nVoxel, trial.dVoxel = 1, np.linalg.norm(geo.u, axis=-1).min()
    with without_scan_warnings():
        read_scan(trial)


def _is_flat(directions: np.ndarray) -> bool:
    """Whether the two columns of a (2, 2) matrix, each of about unit length, lie on one line."""
    return abs(np.linalg.det(directions)) < 1e-6


def _partner(known: Header | Orbit, paths: list[Path], read: Callable[[Path], Partner]) -> Partner:
    """The one among `paths` that has as many views as `known`, or failing that one more or fewer.

    Of several, it is the one with the same name. The faults of the others are of no concern.
    """
    partners, findings = [], []
    for path in paths:
        try:
            partners.append(read(path))
            findings.append(f"{path.name} has {_views(partners[-1])}.")
        except ValueError as error:
            findings.append(str(error))
    # A file that cannot be read may be the right one, so a near miss does not stand in for it.
    for difference in (0, 1) if len(partners) == len(paths) else (0,):
        fitting = [p for p in partners if abs(_views(p) - _views(known)) == difference]
        fitting = [p for p in fitting if p.path.stem == known.path.stem] or fitting
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            raise ValueError(
                f"One file beside {known.path} must fit its {_views(known)} views; "
                f"{' and '.join(p.path.name for p in fitting)} do. Name the one that you want, "
                "or give the geometry and its projections one name, apart from their suffixes."
            )
    raise ValueError(
        f"{known.path} has {_views(known)} views, and a file beside it must have as many. "
        + " ".join(findings[:5])
    )


def _views(file: Header | Orbit) -> int:
    return file.shape[0] if isinstance(file, Header) else len(file.matrices)


def _projections_beside(orbit: Orbit) -> list[Path]:
    if paths := _beside(orbit.path, SUFFIXES):
        return paths
    raise FileNotFoundError(
        f"{orbit.path} has {_views(orbit)} views, but no .mha or .mhd file of projections is "
        "beside it. RTK keeps the panel's size and pitch in that file alone, so the scan cannot be "
        "described without it. Copy it into the same folder."
    )


def _geometries_beside(projections: Path) -> list[Path]:
    if paths := list(filter(is_geometry, _beside(projections, [".xml"]))):
        return paths
    raise FileNotFoundError(
        f"{projections} holds no geometry, and no .xml file of RTK's is beside it. Copy that into "
        "the same folder."
    )


def _beside(path: Path, suffixes: Collection[str]) -> list[Path]:
    """The files with these suffixes in the same folder, without the hidden ones."""
    return sorted(
        other
        for other in path.parent.iterdir()
        if other.suffix.lower() in suffixes and not other.name.startswith(".") and other.is_file()
    )
