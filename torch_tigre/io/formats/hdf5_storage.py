"""Finds the frames of a dataset that are really stored. HDF5 fills in the others without a word."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ..extra import library
from ..images import MOST_VIEWS
from .hdf5_items import label, linked_file, missing_item, needed_dataset, opened

_DEEPEST = 8  # virtual datasets within virtual datasets


def stored_frames(dataset: Any, files: set[Path], depth: int = 0) -> np.ndarray:
    """For each index along the first axis, whether it has data. A missing source is an error.

    The files from which a virtual dataset draws are added to `files`.
    """
    if dataset.is_virtual:
        return _mapped_frames(dataset, files, depth)
    _check_filters(dataset)
    count, chunk = len(dataset), dataset.chunks
    if chunk is None:
        return np.full(count, dataset.id.get_storage_size() > 0)
    chunks = [-(-length // side) for length, side in zip(dataset.shape, chunk, strict=True)]
    if dataset.id.get_num_chunks() >= math.prod(chunks):
        return np.ones(count, bool)
    written = np.zeros(chunks[0], int)

    def tally(info: Any) -> None:
        written[info.chunk_offset[0] // chunk[0]] += 1

    dataset.id.chunk_iter(tally)
    return (written >= math.prod(chunks[1:]))[np.arange(count) // chunk[0]]


def _check_filters(dataset: Any) -> None:
    properties = dataset.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not library("h5py").h5z.filter_avail(code):
            raise ValueError(
                f"{label(dataset)} is compressed with HDF5's filter {code} "
                f"({name.decode(errors='replace')}), which is not installed. Install hdf5plugin, "
                "and import it first or set HDF5_PLUGIN_PATH to its folder of plugins."
            )


def _mapped_frames(dataset: Any, files: set[Path], depth: int) -> np.ndarray:
    """Of a virtual dataset. A frame is stored if some source maps to it, and every such has it."""
    if depth > _DEEPEST:
        raise ValueError(f"{label(dataset)} must end in stored data; it links back to itself.")
    file, count = Path(dataset.file.filename), len(dataset)
    is_mapped, is_lacking = np.zeros(count, bool), np.zeros(count, bool)
    known: dict[tuple[str, str], tuple[np.ndarray, int]] = {}
    for target, file_name, name, selection in dataset.virtual_sources():
        if (file_name, name) not in known:
            known[file_name, name] = _source_frames(file, file_name, name, files, depth)
        (source_has, source_ndim), frames = known[file_name, name], _frames_in(target, count)
        frames = frames[frames < count]
        is_mapped[frames] = True
        if "%b" in file_name + name:  # HDF5 ends the dataset where the numbered sources end.
            continue
        is_there = _picked(source_has, _frames_in(selection, len(source_has)))
        if source_ndim == dataset.ndim:
            is_lacking[frames] |= ~_picked(is_there, np.arange(len(frames)))
        else:  # Its first axis is not that of the frames, as when each source is one image.
            is_lacking[frames] |= not is_there.all()
    return is_mapped & ~is_lacking


def _picked(flags: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`flags[indices]`, with False for an index past the end."""
    return np.append(flags, False)[np.minimum(indices, len(flags))]


def _source_frames(
    file: Path, file_name: str, name: str, files: set[Path], depth: int
) -> tuple[np.ndarray, int]:
    """`stored_frames` of one source, or of the first of a numbered series, and its `ndim`."""
    file_name, name = (text.replace("%b", "0").replace("%%", "%") for text in (file_name, name))
    path = linked_file(file, file_name)
    with opened(path) as source_file:
        source = needed_dataset(source_file, name)
        if source is None or not source.ndim or len(source) > MOST_VIEWS:
            raise missing_item(file, str(path), name)
        files |= {path.absolute(), Path(source.file.filename).absolute()}
        return stored_frames(source, files, depth + 1), source.ndim


def _frames_in(selection: Any, count: int) -> np.ndarray:
    """The indices that a selection has along its first axis. An open end stops at `count`."""
    h5s = library("h5py").h5s
    if selection.get_select_type() == h5s.SEL_ALL:
        return np.arange(count)
    if selection.get_select_type() == h5s.SEL_NONE:
        return np.arange(0)
    if not selection.is_regular_hyperslab():
        blocks = selection.get_select_hyper_blocklist()[:, :, 0].clip(max=MOST_VIEWS).tolist()
        return np.unique(np.concatenate([np.arange(first, last + 1) for first, last in blocks]))
    start, stride, repeats, block = (axes[0] for axes in selection.get_regular_hyperslab())
    is_open = h5s.UNLIMITED in (repeats, block)
    end = count if is_open else min(start + stride * (repeats - 1) + block, MOST_VIEWS)
    frames = np.arange(min(start, end), end)
    return frames if repeats == 1 else frames[(frames - start) % stride < block]
