"""What the shapes of the per-view fields mean: how many views, and what batch.

Each field is brought to rows, (..., views or 1, width). That follows from shapes alone, so it never
waits for a GPU.
"""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from .._core.algebra import Numbers, known
from .fields import MAX_ROWS, MAX_VIEWS, require
from .record import PER_VIEW

Shape = tuple[int, ...]


class Shapes(NamedTuple):
    rows: dict[str, Shape]  # of each field
    views: int
    batch: Shape
    warnings: list[str]


def width_of(name: str) -> int:
    """The numbers in one view's row of a field, or the fewest for the angles."""
    return 1 if name == "angles" else PER_VIEW.get(name, 3)


def of_fields(given: Mapping[str, Shape]) -> Shapes:
    if "angles" in given:
        views = _angle_rows(given["angles"])[-2]
    else:
        views = max((s[-2] for s in given.values() if len(s) > 1 and s[-1] == 3), default=1)
        if not 0 < views <= MAX_VIEWS:
            raise ValueError(f"A VectorGeometry must have 1 to {MAX_VIEWS} views; got {views}.")
    rows = {name: row_shape(name, shape, views) for name, shape in given.items()}
    # A number of shape (views, 1, 1) has always meant one a view. Beside a batch it is one an item.
    either = [n for n, s in given.items() if len(s) > 2 and s[-2:] == (1, 1) != rows[n][-2:]]
    if any(len(shape) > 2 for shape in rows.values()):
        rows, either = rows | {name: given[name] for name in either}, []
    warnings = [
        f"{name} has shape {given[name]} for {views} views, and is read as one number a view. For "
        "one an item of a batch, expand its last axis but one to the number of views."
        for name in either
    ]
    batch = common_batch({name: shape[:-2] for name, shape in rows.items()})
    check_rows(batch, views)
    return Shapes(rows, views, batch, warnings)


_ADD_AXES = "Add axes of length 1: angles of (B, 1, views, 1) suit volumes of (B, C, nz, ny, nx)."


def common_batch(batches: Mapping[str, Shape], remedy: str = _ADD_AXES) -> Shape:
    """What the batch axes of these named things broadcast to."""
    result = []
    for lengths in itertools.zip_longest(*map(reversed, batches.values()), fillvalue=1):
        result.append(next((length for length in lengths if length != 1), 1))
        if any(length != 1 and length != result[-1] for length in lengths):
            found = " and ".join(f"{shape} for {name}" for name, shape in batches.items() if shape)
            raise ValueError(
                f"Batch axes must broadcast, aligned from the right; got {found}. {remedy}"
            )
    return tuple(reversed(result))


def check_rows(batch: Shape, views: int) -> None:
    if not 0 < math.prod(batch) * views <= MAX_ROWS:
        raise ValueError(
            f"A batch of scans must have 1 to {MAX_ROWS} views in all; got a batch of shape "
            f"{batch} with {views} each. "
            + ("Skip an empty batch." if 0 in batch else "Split it among several calls.")
        )


def row_shape(name: str, given: Shape, views: int) -> Shape:
    """The shape of a field's rows. That of `offDetector` may still have a third, zero, column."""
    if name == "angles":
        return _angle_rows(given)
    width, size = width_of(name), math.prod(given)
    if size == 1:
        return (1, 1)
    if width == 1 and size == views == max(given):
        return (views, 1)
    rows = (1, *given) if len(given) == 1 else given
    padded = name == "offDetector" and rows[-1] == 3 and given != (2, views)
    if rows[-2] in (1, views) and (rows[-1] == width or padded):
        return rows
    hint = " Transpose it." if given == (width, views) else ""
    if width == 1 and len(given) > 1 and given[-1] == views:
        hint += f" For a scan an item, pass {name}[..., None]."
    raise ValueError(_wrong_shape(name, given, views) + hint)


def _wrong_shape(name: str, given: Shape, views: int | str) -> str:
    width = width_of(name)
    shapes = f"() or ({views},)" if width == 1 else f"({width},) or ({views}, {width})"
    rows = "1" if views == 1 else f"{views} or 1"
    return (
        f"{name} must be given once or for each of the {views} views, with shape (..., {rows}, "
        f"{width}) for a batch, and otherwise {shapes}; got shape {given}."
    )


def _angle_rows(given: Shape) -> Shape:
    rows = (math.prod(given), 1) if len(given) < 2 else given
    if rows[-1] in (1, 3) and 0 < rows[-2] <= MAX_VIEWS:
        return rows
    hint = " Transpose it." if len(given) == 2 and given[0] in (1, 3) else ""
    if len(given) > 1:
        hint += " For a scan an item, pass angles[..., None]."
    raise ValueError(
        f"angles must have shape (views,) or (views, 3), or for a batch (..., views, 1) or (..., "
        f"views, 3), with 1 to {MAX_VIEWS} views; got {given}.{hint}"
    )


def as_rows(name: str, value: Numbers, shape: Shape, views: int | str = "scan's") -> Numbers:
    """A field in the shape that `row_shape` gave for it."""
    width = width_of(name)
    if shape[-1] < width:  # a lone zero
        if isinstance(value, torch.Tensor):  # which would be no valid value once it had moved
            raise ValueError(f"{name} requires a gradient, so it needs all {width} parts; got one.")
        if value.any():
            raise ValueError(_wrong_shape(name, value.shape, views))
        return np.zeros((1, width))
    rows = value if tuple(value.shape) == shape else value.reshape(shape)
    if name != "offDetector" or shape[-1] == width:
        return rows
    if (numbers := known(rows)) is not None:
        require(name, "be (v, u), or (v, u, 0)", numbers, numbers[..., 2] == 0)
    return rows[..., :2]
