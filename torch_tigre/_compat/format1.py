"""Reads what release 0.1 stored, and gives it in the plain values of format 2.

tests/data/stored has files that it wrote. Nothing here may change what they mean.
"""

from typing import Any

_SWITCHES = {"None": None, "True": True, "False": False}


def scan_header(header: list[Any]) -> list[Any]:
    """The JSON between a stored scan's key and its vectors."""
    _, parallel, volume_shape, voxel_size, panel_shape, accuracy, *curved = header
    beam = "parallel" if parallel else "cone"
    return [2, [beam, volume_shape, voxel_size, panel_shape, accuracy, bool(curved)], [-1]]


def placement(text: str) -> tuple[str, int | None, bool] | None:
    """From "device,bytes,progress", which is empty if there was no placement."""
    if not text:
        return None
    compute_on, max_memory, progress = text.split(",")
    return compute_on, int(max_memory) if max_memory else None, progress == "1"


def operator(text: str) -> list[Any]:
    """The model, prefilter and placement in the name of an exported graph's operator.

    That was "model", "prefilter:window:cutoff:parker:wang" or "FDK:prefilter:...", any of which
    could end in "@placement".
    """
    stages, _, place = text.partition("@")
    model, found, settings = stages.partition("prefilter:")
    prefilter = None
    if found:
        window, cutoff, parker, wang, *views = settings.split(":")
        switches = _SWITCHES[parker], _SWITCHES[wang]
        named = None if window == "None" else window
        prefilter = [named, float(cutoff), *switches, [int(view) for view in views]]
    return [model.rstrip(":") or None, prefilter, placement(place)]


def projector(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a pickled `Projector`."""
    module = dict(state["module"])
    fields = dict(module.pop("_fields", None) or {})
    fields.pop("as built", None)
    views = module.pop("_views", None)
    return {
        "version": 2,
        "scan": None if fields or views else state["scan"],
        "fields": fields or None,
        "views": views,
        "placement": placement(module.pop("_where", "")),
        "module": module,
    }
