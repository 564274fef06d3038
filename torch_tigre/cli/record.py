"""The record of a reconstruction's settings, which is saved beside its volume as JSON."""

import argparse
from typing import Any

import numpy as np

from .. import __version__
from .._geometry.record import by_vectors
from ..io import MeasuredScan
from .arguments import as_typed
from .info import axis_column

FORMAT = 1


def of_run(scan: MeasuredScan, geo: Any, options: argparse.Namespace, found: dict[str, Any]) -> Any:
    """What was asked for, what was found in the data, and the geometry of the volume."""
    given = {name: value for name, value in vars(options).items() if name != "warnings"}
    fields = {name: value for name in geo.FIELDS if (value := getattr(geo, name)) is not None}
    axis = {} if by_vectors(geo) else {"axis_column": axis_column(geo, scan.counts)}
    record = {
        "format": FORMAT,
        "torch_tigre": __version__,
        "scan": {"format": scan.format, "path": str(scan.path.absolute()), "notes": scan.notes},
        "options": given,
        "used": found | axis,
        "warnings": options.warnings,
        "unit": scan.unit,
        "geometry": fields,
        "angles": scan.angles,
    }
    return _plain(record)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    return as_typed(value) if isinstance(value, slice) else value
