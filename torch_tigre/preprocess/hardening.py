"""Corrects beam hardening in an object of one material, by a polynomial of the line integrals.

The fit is the empirical cupping correction of Kachelrieß, Sourbelle and Kalender (Med. Phys. 33,
2006). Reconstruction is linear, so the slice of a polynomial of the data is the same sum of the
slices of the data's powers. The coefficients are those that make the material flat and air zero.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.polynomial import polynomial
from torch.nn.functional import avg_pool2d, pad

from .._core import arrays
from .._core.arrays import Array
from .._core.scan import Scan
from .._geometry.free_orbit import with_axis
from .._geometry.helix import least_travel
from .._geometry.reading import read_scan
from .._geometry.vector_geometry import VectorGeometry
from ..errors import warn, whole_number, without_scan_warnings
from ..functional import projector_in
from ..projector import Projector
from . import _windows
from ._inputs import as_tensor, check_real

# Cupping is smooth, so a slice of this many voxels across and its share of views show all of it.
_COLUMNS, _VIEWS = 256, 400
_ROWS = 8  # the most that are averaged against noise
_WHOLE_VIEWS = 5  # those in which the range of the data beyond these rows is looked for
_HIGHEST_DEGREE = 5  # higher powers are too alike for a slice in float32 to tell them apart
_SMOOTHING = 2  # voxels to either side, over which the slices are averaged
_MARGIN = _SMOOTHING + 1  # voxels beside an edge that are left out, since its blur reaches them
_TILES = 16  # across the slice: enough to follow the cupping, and few enough to average out noise
_FEWEST_VOXELS = 25  # in the material, without that margin
_MOST_ON_RIM = 0.05  # the share of the field of view's rim that streaks may pass off as material
_ROUNDS = 3  # of segmenting and fitting. Cupping misplaces only the first round's threshold.
_MOST_TILT = math.radians(5)  # of the rays against the slice, which blurs it by a 10th of its width
# A thin part says little about the polynomial, so a slope that varies is charged for: by 100%, as
# much as an error of 1.5% in the material. In simulations, half of it made a thin rod worse.
_STIFFNESS = 0.015
# The material's unevenness after a fit. One material left up to 4% in noisy or sparse scans, and
# two that differ by half left 6% or more.
_MOST_UNEVEN = 0.05


def correct_hardening(y: Array, coefficients: Any) -> Array:
    """Apply the polynomial c₀ + c₁ y + c₂ y² + ... to line integrals of any shape.

    Args:
        y: line integrals, in which air reads zero.
        coefficients: from the constant upwards, as `fit_hardening` gives them. They may be a
            tensor that is being learned.

    Returns:
        A new array of the input's kind and on its device.
    """
    terms = as_tensor("coefficients", coefficients)
    if terms.ndim != 1 or len(terms) < 2 or (terms.is_cpu and not terms.isfinite().all()):
        raise ValueError(
            "coefficients must be a list of two or more finite numbers, from the constant upwards; "
            f"got {coefficients!r}. For y + 0.1 y², pass (0, 1, 0.1)."
        )

    def correct(y: torch.Tensor) -> torch.Tensor:
        check_real("y", y)
        y = arrays.as_computed(y)
        *lower, result = terms.to(y.dtype).to(y.device, non_blocking=y.is_cuda)
        for term in reversed(lower):
            result = torch.addcmul(term, result, y)
        return result

    return arrays.apply(correct, y, [])


def fit_hardening(
    y: Any, geo: Any, angles: Any = None, *, degree: int = 3, row: int | None = None
) -> np.ndarray:
    """Fit the polynomial that removes the cupping from an object of one material.

    It reconstructs one coarse slice, from up to 8 rows of about 400 views. The object must lie
    within the panel's width there, and have parts that are over 4% of that width thick. One that
    is under about a quarter of that width across is corrected only in part.

    The polynomial is scaled so that the material keeps the mean attenuation that it had in that
    slice, which is that of the hardened beam. A `ScanWarning` says if the object overhangs, if it
    stays uneven as several materials do, or if the polynomial does not rise over the range of those
    rows and of five whole views.

    Args:
        y: line integrals of (views, nv, nu), in which air reads zero. Any object will do that has a
            `shape`, and gives arrays for `y[views, rows]` with slices.
        geo, angles: a circular scan, as for `fdk`, with its axis in the right place.
        degree: that of the polynomial, from 2 to 5.
        row: the middle of the rows to use. By default it is in the plane of the source's orbit.

    Returns:
        The `degree + 1` coefficients for `correct_hardening`, from the constant, which is zero.
    """
    degree = whole_number("degree", degree, 2)
    if degree > _HIGHEST_DEGREE:
        raise ValueError(
            f"degree must be at most {_HIGHEST_DEGREE}; got {degree}. Three suits most scans."
        )
    if isinstance(geo, Projector):
        geo, angles = projector_in(geo, angles, None, None, None, False).geometry(), None
    scan = read_scan(geo, angles)
    if scan.batch_shape or tuple(getattr(y, "shape", ())) != scan.projection_shape:
        raise ValueError(
            f"y must be one scan of the geometry's shape {scan.projection_shape}; got "
            f"{getattr(y, 'shape', type(y).__name__)} and a geometry for a batch of "
            f"{scan.batch_shape}. Fit the scans of a batch one at a time."
        )
    views = slice(0, scan.views, max(1, round(scan.views / _VIEWS)))
    binning = math.ceil(scan.panel_shape[1] / _COLUMNS)
    fan, rows = _central_fan(scan.subset(views), binning, row)

    with torch.no_grad():
        data = _read(y, views, rows)
        peak = _peak(data)
        # The powers are taken before any averaging, as they will be, and of values up to about 1.
        scaled = data[..., : data.shape[-1] // binning * binning] / max(peak, 1e-30)
        powers = [avg_pool2d(scaled**k, (data.shape[1], binning)) for k in range(1, degree + 1)]
        with without_scan_warnings():  # which the user's own reconstruction will give
            A = Projector(fan)
            slices, seen = A.fdk(torch.stack(powers))[:, 0], A.field_of_view(device="cpu")[0]
        weights = _flattening(slices.cpu().double(), seen, rows)
        some = slice(0, scan.views, math.ceil(scan.views / _WHOLE_VIEWS))
        highest = max(peak, _peak(_read(y, some, slice(0, scan.panel_shape[0]))))
    coefficients = np.r_[0, weights / peak ** np.arange(degree)]
    _check_rising(coefficients, peak, highest)
    return coefficients


def _read(y: Any, views: slice, rows: slice) -> torch.Tensor:
    part = as_tensor("y", y[views, rows]).float()
    if not part.isfinite().all():
        raise ValueError(
            f"y must be finite; got {int((~part.isfinite()).sum())} values that are not in rows "
            f"{rows.start} to {rows.stop - 1}. Fill them with mend."
        )
    return part


def _peak(y: torch.Tensor) -> float:
    """The greatest line integral that three pixels of a row reach, which no dead pixel raises."""
    return float(_windows.minimum(y, 1, (-1,)).max())


def _central_fan(scan: Scan, binning: int, row: int | None) -> tuple[VectorGeometry, slice]:
    """A 2D scan with binned columns that stands for some rows of the panel, and those rows."""
    (nv, nu), parallel = scan.panel_shape, scan.layout.parallel
    source, centre, u, v = _about_the_axis(scan)
    if row is None:
        level = 0 if parallel else np.median((source - centre)[:, 2] / v[:, 2])
        middle = float(np.clip((nv - 1) / 2 + level, 0, nv - 1))
    elif (middle := whole_number("row", row)) >= nv:
        raise ValueError(f"row must be under the panel's {nv} rows; got {row}. Rows count from 0.")
    count = min(binning, _ROWS, nv)
    first = int(np.clip(round(middle - (count - 1) / 2), 0, nv - count))

    # The columns that fill no bin are dropped from the end, which moves the panel's centre.
    centre = centre + (first + (count - nv) / 2) * v - (nu % binning) / 2 * u
    source, centre, u = (vector * (1, 1, 0) for vector in (source, centre, u * binning))
    columns, radius = nu // binning, 0.0
    for end in centre - u * columns / 2, centre + u * columns / 2:
        ray = source if parallel else end - source
        distances = abs(np.cross(end, ray)[:, 2]) / np.linalg.norm(ray, axis=1)
        radius = max(radius, float(np.median(distances)))
    voxel = 2 * radius / columns
    fan = VectorGeometry(
        **{"direction" if parallel else "source": source},
        centre=centre,
        u=u,
        v=(0, 0, np.linalg.norm(u[0])),
        nDetector=(1, columns),
        nVoxel=(1, columns, columns),
        dVoxel=voxel,
        detector="curved" if scan.layout.curved else "flat",
    )
    return fan, slice(first, first + count)


def _about_the_axis(scan: Scan) -> tuple[np.ndarray, ...]:
    """The source, centre, u and v of each view, as (views, 3), with the rotation axis for z."""
    vectors = with_axis(scan.layout, np.array(scan.vectors))
    source, centre, u, v, _, isocentre = np.moveaxis(vectors.reshape(-1, 6, 3), 1, 0)
    parallel, origin = scan.layout.parallel, isocentre.mean(0)
    rays = source if parallel else centre - source
    frame = np.linalg.eigh(np.cov(rays.T))[1][:, ::-1]  # the rays vary least along the axis
    source = (source if parallel else source - origin) @ frame
    centre, u, v = (centre - origin) @ frame, u @ frame, v @ frame

    def sine(steps: np.ndarray) -> np.ndarray:
        return abs(steps[:, 2]) / np.linalg.norm(steps, axis=1)

    # A cone beam's panel may lie wholly above the orbit, so its rays may tilt four times as much.
    tilt = math.asin(min(1, max(sine(u).max(), sine(rays @ frame).max() / (1 if parallel else 4))))
    travel = np.ptp(centre[:, 2]) / np.linalg.norm(v[0])
    if tilt > _MOST_TILT or travel > least_travel(scan.panel_shape[0]):
        raise ValueError(
            "geo must be a circular scan with the panel's rows in its plane; got one that is "
            f"tilted, or that moves by {travel:.3g} rows along its axis. Fit the polynomial on a "
            "circular scan of the same material, with the same source and filter."
        )
    return source, centre, u, v


def _flattening(slices: torch.Tensor, seen: torch.Tensor, rows: slice) -> np.ndarray:
    """The weights of the slices of the powers whose sum is nearest to one flat material in air.

    That sum has the mean of the first slice over the material.
    """
    smooth = avg_pool2d(slices, 2 * _SMOOTHING + 1, 1, _SMOOTHING)
    tile = math.ceil(len(seen) / _TILES)
    seen = _windows.minimum(seen, _MARGIN)
    weights = torch.eye(len(slices), dtype=slices.dtype, device="cpu")[0]
    for _ in range(_ROUNDS):
        image = torch.tensordot(weights, smooth, 1)
        is_material = image > _threshold(image[seen].numpy())
        material, air = (seen & _windows.minimum(m, _MARGIN) for m in (is_material, ~is_material))
        if (count := int(material.sum())) < _FEWEST_VOXELS:
            raise ValueError(
                f"y must show a solid object in rows {rows.start} to {rows.stop - 1}; got {count} "
                f"voxels that are well inside one, of the {_FEWEST_VOXELS} that a fit needs. Pass "
                "row= for a thicker part, or fit on a solid sample of the same material."
            )
        # Least squares would spend the higher powers on cancelling noise. So each equation is for
        # the mean of a tile's material, or of its air, and is weighted by the voxels in that mean.
        masks = torch.stack([material, air])[:, None].double()
        sums, areas = (avg_pool2d(t, tile, ceil_mode=True) for t in (masks * smooth, masks))
        terms = (sums / areas.sqrt()).nan_to_num(0).movedim(1, -1).flatten(0, -2)
        targets = torch.stack([areas[0].sqrt(), 0 * areas[1]]).flatten()
        means = smooth[:, material].mean(1)
        charges = _slope_changes(len(slices)) * float(_STIFFNESS * targets.norm() * means[0])
        system = np.r_[terms.numpy(), charges], np.r_[targets.numpy(), np.zeros(len(charges))]
        fit = torch.from_numpy(np.linalg.lstsq(*system, rcond=None)[0])
        weights = fit * (means[0] / (fit @ means))
    unevenness = float((terms @ fit - targets)[targets > 0].norm() / targets.norm())
    rim = seen & ~_windows.minimum(pad(seen, (1, 1, 1, 1)), 1)[1:-1, 1:-1]
    if is_material[rim].double().mean() > _MOST_ON_RIM:
        warn(
            f"The object reaches the edge of the field of view in rows {rows.start} to "
            f"{rows.stop - 1}. What overhangs causes cupping too, and the fit takes that for "
            "hardening. Pass row= for a narrower part, or fit on a smaller sample."
        )
    elif unevenness > _MOST_UNEVEN:
        warn(
            f"The fit leaves the object uneven by {unevenness:.0%} in rows {rows.start} to "
            f"{rows.stop - 1}, so it seems to be of several materials, or too dense for the beam. "
            "The polynomial would distort its contrast. Pass row= for a part of one material, or "
            "fit on a sample of the main one."
        )
    return weights.numpy()


def _slope_changes(degree: int) -> np.ndarray:
    """A matrix whose product with the weights has the deviation of their slope for its norm."""
    powers, y = np.arange(1, degree + 1), np.linspace(0, 1, 16)[:, None]
    slopes = powers * y ** (powers - 1)
    return (slopes - slopes.mean(0)) / math.sqrt(len(y))


def _threshold(values: np.ndarray) -> float:
    """Otsu's threshold: the split that leaves the most variance between the two classes."""
    if values.size < 2:
        return math.inf
    ordered, below = np.sort(values), np.arange(1, values.size)
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * (values.size - below))
    return float(ordered[between.argmax()])


def _check_rising(coefficients: np.ndarray, fitted: float, highest: float) -> None:
    """`fitted` is the greatest line integral in the fit, and `highest` that in the scan."""
    y = np.linspace(0, highest, 256)
    falling = y[polynomial.polyval(y, polynomial.polyder(coefficients)) <= 0]
    if falling.size:
        warn(
            f"The fitted polynomial falls at a line integral of {falling[0]:.3g}, so it would "
            f"invert the contrast there. The fit saw values up to {fitted:.3g}, and the scan has "
            f"up to {highest:.3g}. Pass degree=2, or row= for the thickest part. The object may "
            "also be of several materials."
        )
