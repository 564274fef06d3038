"""A circular scan as `find_axis` models it: all is as given but the axis's column and the roll."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._core.scan import View
from ..._geometry import orbit
from ..._geometry.fields import grid, numbers, tensors
from ..._geometry.reading import given_fields, read
from ..._geometry.record import by_vectors, stored
from ..._geometry.tigre_geometry import Geometry

# Beyond this, the panel's columns are too far from upright for a row to cross the axis's image.
_MOST_PANEL_ANGLE = np.deg2rad(30)


class Placement(NamedTuple):
    """Where the axis's image lies on the panel."""

    column: float  # at the middle row, counting pixel centres from 0
    roll: float  # radians, as `rotDetector[0]`


class Scanner:
    """The geometry and the angles, checked.

    Attributes:
        angles: (views,), in radians.
        given: the placement that the geometry states.
        pitch: the fan angle between neighbouring columns at the axis. It is 0 in a parallel beam.
        aspect: a pixel's height over its width.
        drift: (views, 2), how far each view's panel lies from their mean, in rows and columns.
    """

    def __init__(self, geo: Any, angles: Any) -> None:
        if by_vectors(geo):
            raise TypeError(
                "geo must be a Geometry, as find_axis corrects its offDetector and rotDetector; "
                "got a VectorGeometry. Find the axis first, and convert the geometry afterwards."
            )
        recipe, live = read(geo, angles)
        if recipe.batch_shape:
            raise ValueError(
                f"geo and angles must describe one scan; got a batch of shape {recipe.batch_shape}."
                " Call find_axis on each scan."
            )
        fields = {n: numbers(n, v) for n, v in recipe.rows(live, torch.device("cpu")).items()}
        given = {name: numbers(name, value) for name, value in given_fields(geo, angles).items()}
        self._geo, self._layout, self._per_view = geo, recipe.layout, fields
        self._pixel = grid(given, "Detector")[1]
        _refuse_other_orbits(fields, min(self._pixel))
        self._mean = {name: rows.mean(0, keepdims=True) for name, rows in fields.items()}
        self._mean |= {"angles": np.zeros((1, 1)), "offOrigin": np.zeros((1, 3))}

        self.shape, self.parallel = recipe.projection_shape, recipe.layout.parallel
        self.angles = fields["angles"][:, 0]
        self.aspect = self._pixel[0] / self._pixel[1]
        self.pitch = 0.0 if self.parallel else self._pixel[1] / self._mean["DSD"].item()
        drift = (fields["offDetector"] - self._mean["offDetector"]) / self._pixel
        self.drift = np.broadcast_to(drift, (recipe.views, 2))
        self._moves_stage = fields["COR"].any() and not fields["offDetector"][:, 1].any()
        roll = float(self._mean["rotDetector"][0, 0])
        view, middle = self._view(0.0, roll), (self.shape[2] - 1) / 2
        column = _root(lambda c: float(self._directions(view, np.zeros(()), np.array(c))[0]))
        self.given = Placement(middle + column, roll)

    def directions(
        self, placement: Placement, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where the rays to these pixels point, as two arrays of (rows, columns).

        The first is the fan angle from the axis over `pitch`, or in a parallel beam the distance
        from the axis. The second is the height above the source's orbit. Both count in pixels'
        widths, and opposite rays have the same height and opposite values of the first.
        """
        view = self._view(self._shift(placement), placement.roll)
        _, nv, nu = self.shape
        return self._directions(view, rows[:, None] - (nv - 1) / 2, columns - (nu - 1) / 2)

    def levers(self, rows: np.ndarray) -> np.ndarray:
        """How far these rows are above the middle one, in pixels' widths."""
        return (rows - (self.shape[1] - 1) / 2) * self.aspect

    def geometry(self, placement: Placement) -> Geometry:
        """A copy of the user's geometry with the axis there. It shares no array with theirs."""
        result = Geometry()
        for name in Geometry.FIELDS:
            if (value := stored(self._geo, name)) is not None:
                detached = name != "filter" and tensors(value)
                setattr(result, name, copy.deepcopy(numbers(name, value) if detached else value))
        if placement != self.given:
            for name, rows in self._moved(self._per_view, self._shift(placement), placement.roll):
                value = rows[:, 0] if name == "COR" else rows
                setattr(result, name, value if len(value) > 1 else value[0])
        return result

    def _moved(
        self, fields: dict[str, np.ndarray], shift: float, roll: float
    ) -> list[tuple[str, np.ndarray]]:
        """The two fields that change, for this roll and a sideways shift in pixels."""
        rotation = fields["rotDetector"].copy()
        rotation[:, 0] = roll
        length = shift * self._pixel[1]
        if self._moves_stage:
            return [("rotDetector", rotation), ("COR", fields["COR"] + length)]
        offset = fields["offDetector"] + np.array([0, length])
        return [("rotDetector", rotation), ("offDetector", offset)]

    def _view(self, shift: float, roll: float) -> View:
        fields = self._mean | dict(self._moved(self._mean, shift, roll))
        return View.of(np.ravel(np.asarray(orbit.vectors(self._layout, self._pixel, fields))))

    def _shift(self, placement: Placement) -> float:
        """The sideways shift, in pixels, that brings the axis's image to this column."""
        column = np.array(placement.column - (self.shape[2] - 1) / 2)
        return _root(
            lambda s: float(
                self._directions(self._view(s, placement.roll), np.zeros(()), column)[0]
            )
        )

    def _directions(
        self, view: View, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `directions`, for rows and columns from the panel's centre, in the view at angle 0."""
        point = view.along_row(columns, self._layout.curved)[0] + view.v * rows
        if self.parallel:
            return np.asarray(point.y / self._pixel[1]), np.asarray(point.z / self._pixel[1])
        ray, source = point - view.source, view.source
        radius = np.hypot(source.x, source.y)
        depth = -(ray.x * source.x + ray.y * source.y) / radius
        aside = (ray.y * source.x - ray.x * source.y) / radius
        # Either distance gives opposite rays one height. This choice keeps a row's height constant.
        distance = np.hypot(depth, aside) if self._layout.curved else depth
        return np.arctan2(aside, depth) / self.pitch, ray.z / distance / self.pitch


def _root(function: Callable[[float], float]) -> float:
    """The zero of a nearly straight function of pixels, by the secant method."""
    last, at_last, point = 0.0, function(0.0), 1.0
    for _ in range(20):
        value = function(point)
        if abs(value) < 1e-9 or value == at_last:
            break
        last, at_last, point = point, value, point - value * (point - last) / (value - at_last)
    return point


def _refuse_other_orbits(fields: dict[str, np.ndarray], pixel: float) -> None:
    """Raise unless source and panel turn as one about z, but for small shifts of the panel."""
    remedy = "Calibrate such a scan by learning its geometry: see docs/learning-geometry.md."
    if (tilt := np.abs(fields["angles"][:, 1:]).max(initial=0)) > 1e-6:
        raise ValueError(
            "angles must turn about z alone, as find_axis does not model laminography or other "
            f"tilted orbits; got a second or third Euler angle of {tilt:.3g}. {remedy}"
        )
    for name in "offOrigin", "COR", "DSO", "DSD", "rotDetector":
        # A hundredth of a pixel, or an angle that moves a pixel 1,000 from the centre by as much
        allowed = 1e-5 if name == "rotDetector" else 0.01 * pixel
        if name in fields and (change := np.ptp(fields[name], axis=0).max()) > allowed:
            raise ValueError(
                f"geo.{name} must be the same in every view, as find_axis models a circular scan "
                f"and no helix or other orbit; got values that differ by {change:.3g}. {remedy}"
            )
    if np.abs(fields["rotDetector"]).max() > _MOST_PANEL_ANGLE:
        raise ValueError(
            "geo.rotDetector must be within 30° of 0, as find_axis needs the panel's columns to "
            f"run up the axis; got {fields['rotDetector'][0].tolist()} radians. Flip or transpose "
            "the images instead of turning the panel."
        )
