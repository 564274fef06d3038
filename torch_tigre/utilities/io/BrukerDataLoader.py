"""TIGRE's loader for Bruker SkyScan scans."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from ..._geometry.tigre_geometry import Geometry
from ...errors import warn, whole_number
from ...io import MeasuredScan
from ...io.series import files_in
from .loading import Loaded, opened, stored_geometry, with_projections


def BrukerDataLoader(
    filepath: Any,
    *,
    dataset_number: int | str | None = None,
    sampling: str = "equidistant",
    num_angles: int | None = None,
    sampling_step: int | None = None,
    dataset_num: int | str | None = None,
) -> Loaded:
    """The line integrals, the geometry and the angles of a SkyScan scan.

    The images are in the files' own order, with the top row first.

    Args:
        filepath: the scan's folder, or its .log file.
        dataset_number: which of a folder's connected scans to load, from 0. "all" joins their
            views under the last one's geometry.
        sampling, num_angles, sampling_step: as for `NikonDataLoader`.
        dataset_num: another name for `dataset_number`, which TIGRE's demo uses.
    """
    scans = _scans(filepath, dataset_num if dataset_number is None else dataset_number)
    keywords: dict[str, Any] = {
        "sampling": sampling,
        "num_angles": num_angles,
        "sampling_step": sampling_step,
    }
    parts = [with_projections(scan, *stored_geometry(scan), **keywords) for scan in scans]
    if len(parts) == 1:
        return parts[0]
    warn(
        f"The {len(parts)} connected scans get one geometry, as in TIGRE, so their heights are "
        "laid over each other. Give geo.offOrigin a height for each view, or load one at a time."
    )
    projections, geometries, angles = zip(*parts, strict=True)
    return np.concatenate(projections), geometries[-1], np.concatenate(angles)


def read_Bruker_geometry(
    filepath: Any, *, dataset_number: int | None = None, **sampling: Any
) -> tuple[Any, Geometry, np.ndarray]:
    """The first half of `BrukerDataLoader`: the path, the geometry, and every view's angle."""
    return filepath, *stored_geometry(_one_scan(filepath, dataset_number))


def load_Bruker_projections(
    folder: Any,
    geometry: Geometry,
    angles: Any,
    *,
    dataset_number: int | None = None,
    **sampling: Any,
) -> Loaded:
    """The second half of `BrukerDataLoader`, which has the same keywords."""
    return with_projections(_one_scan(folder, dataset_number), geometry, angles, **sampling)


def _one_scan(filepath: Any, number: Any) -> MeasuredScan:
    return _scans(filepath, None if number is None else whole_number("dataset_number", number))[0]


def _scans(filepath: Any, number: Any) -> list[MeasuredScan]:
    """Connected scans have logs such as bone~00.log. Any other path holds one scan, number 0."""
    is_folder = isinstance(filepath, (str, os.PathLike)) and Path(filepath).expanduser().is_dir()
    logs = files_in(Path(filepath).expanduser(), [".log"]) if is_folder else []
    parts = sorted(log for log in logs if re.search("~[0-9]+$", log.stem))
    if number is None and len(parts) > 1:
        raise ValueError(
            f"dataset_number must say which of the {len(parts)} connected scans in {filepath} to "
            "load; got None. Pass a number from 0, or 'all'."
        )
    if number is not None and not (isinstance(number, str) and number == "all"):
        number = whole_number("dataset_number", number)
        by_number = {int(log.stem.rpartition("~")[2]): log for log in parts} or {0: filepath}
        if number not in by_number or len(by_number) < len(parts):
            raise ValueError(
                f"dataset_number must name one scan in {filepath}, which has the numbers "
                f"{sorted(by_number)} for {len(parts) or 1}; got {number}. Name its .log file."
            )
        parts = [by_number[number]]
    return [opened(path, "Bruker SkyScan") for path in parts or [filepath]]
