"""Tells which convention an HDF5 file follows, and hands it to that convention's reader."""

from pathlib import Path

from ..description import Description
from ..extra import library
from . import exchange, nxtomo
from .hdf5_items import check_link, opened

SUFFIXES = ".h5", ".hdf5", ".hdf", ".nxs", ".nx"


def is_scan(path: Path) -> bool:
    """Whether the file has projections, and not a volume or only the frames that a scan links to.

    An HDF5 file that cannot be opened may be the scan, so that is an error which names the cause.
    """
    if not library("h5py").is_hdf5(path):
        return False
    with opened(path) as file:
        return exchange.is_scan(file) or bool(nxtomo.entries(file))


def describe(path: Path) -> Description:
    """The one scan in a Data Exchange or NXtomo file."""
    with opened(path) as file:
        entries = nxtomo.entries(file)
        if len(entries) > 1:
            names = list(entries)
            more = f" and {len(names) - 5} more" if len(names) > 5 else ""
            raise ValueError(
                f"{path} must hold one scan; it has {len(names)}: {', '.join(names[:5])}{more}. "
                "Read a new file that links to the one you want: h5py.File('one.nx', 'x')['entry'] "
                f"= h5py.ExternalLink({str(path)!r}, {names[0]!r})."
            )
        if entries:
            return nxtomo.describe(path, file, *entries)
        if exchange.has_projections(file):
            return exchange.describe(path, file)
        for name in file:  # The scan may be behind a broken link.
            check_link(file, name)
        raise ValueError(
            f"{path} must hold a scan, as projections in exchange/data or as an NXtomo entry; its "
            f"top level has {list(file)[:5]}. If another file links to these data, name that one."
        )
