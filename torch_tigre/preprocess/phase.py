"""Paganin's phase retrieval (Paganin and others, J. Microsc. 206, 2002)."""

import math
from typing import Any

import numpy as np
import torch

from .._core import arrays
from .._core.arrays import Array
from .._geometry import checks
from .._geometry.fields import grid, numbers
from .._geometry.reading import given_fields, read_scan
from .._geometry.record import by_vectors, stored
from ..errors import one_of, warn
from ..projector import Projector
from . import _windows
from ._inputs import on_views, positive

_METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9}
_PLANCK_TIMES_LIGHT = 1.239841984e-9  # in keV metres: a photon's energy times its wavelength
_HIGHEST_ENERGY = 1000  # keV. No phase contrast is used above it, so a greater number is in eV.
# The filter's kernel falls by e in each of its decay lengths, so 10 of them leave 5e-5.
_DECAY_LENGTHS = 10
# Scans have decay lengths of about 0.1 to 50 pixels. Lengths in a unit that is 1,000 times off
# change that 32 times, so beyond these bounds the unit is the likely cause.
_SHORTEST_DECAY, _LONGEST_DECAY = 0.02, 100
_LEAST_PADDING = 8  # pixels, for the ripple that cutting the filter off at Nyquist adds to it
_CHUNK = 1 << 24  # padded pixels that are filtered together, so 64 MB a copy


def paganin(
    y: Array,
    geo: Any = None,
    *,
    energy: float,
    delta_beta: float,
    distance: float | None = None,
    pixel_size: Any = None,
    unit: str = "mm",
) -> Array:
    """Undo the fringes of propagation-based phase contrast, for an object of one material.

    Each view's transmission is divided by 1 + π λ z (δ/β) f² in Fourier space. In a cone beam of
    magnification M, the pixels and the distance z are both divided by M first. The result is what
    the panel would have measured in contact with the object, so `fdk` gives the attenuation μ,
    and δ is μ (δ/β) λ / 4π. Subtract the air level first if views are to be compared.

    Args:
        y: line integrals, (..., views, nv, nu). No view affects another.
        geo: a geometry or a `Projector`, for the pixels' size, and in a cone beam for the distance
            and the magnification. Values that differ between views are averaged.
        energy: that of the photons, in keV.
        delta_beta: the ratio δ/β in the material's refractive index, 1 - δ + iβ. It is about 100
            for metals and 1,000 for soft tissue at 20 keV. A larger one smooths more.
        distance: from the object to the panel. A parallel beam needs it. It overrides `geo`'s.
        pixel_size: on the panel, as a number or as (v, u). It overrides `geo`'s.
        unit: that of `distance`, `pixel_size` and `geo`: "m", "cm", "mm", "um" or "nm".

    Returns:
        Line integrals of the input's kind and on its device.
    """
    metres = _METRES[one_of("unit", unit, _METRES)]
    energy = positive("energy", energy, "the photons' energy in keV")
    if energy > _HIGHEST_ENERGY:
        raise ValueError(
            f"energy must be in keV, and at most {_HIGHEST_ENERGY}; got {energy:g}. Divide an "
            "energy in eV by 1000."
        )
    delta_beta = positive("delta_beta", delta_beta, "δ/β of the material, such as 1000 for tissue")
    pixels, distance = _at_the_object(geo, pixel_size, distance)
    wavelength = _PLANCK_TIMES_LIGHT / energy / metres
    decay = math.sqrt(wavelength * distance * delta_beta / (4 * math.pi))
    decays = [decay / pixel for pixel in pixels]
    if not _SHORTEST_DECAY < max(decays) < _LONGEST_DECAY:
        outcome = "blurs all detail away" if max(decays) > 1 else "changes next to nothing"
        warn(
            f"Paganin's filter reaches over {max(decays):.3g} pixels, so it {outcome}. At the "
            f"object, a pixel is {min(pixels):.3g} {unit} and the distance {distance:.3g} {unit}. "
            "If the lengths are in another unit, pass unit=."
        )

    def retrieve(y: torch.Tensor) -> torch.Tensor:
        if not y.numel():
            return arrays.as_computed(y).clone()
        return _filtered(y, decays)

    return on_views("y", retrieve, y)


def _filtered(y: torch.Tensor, decays: list[float]) -> torch.Tensor:
    """`decays` are the kernel's decay lengths in rows and in columns."""
    nv, nu = y.shape[-2:]
    sizes = [_padded_size(n, decay) for n, decay in zip((nv, nu), decays, strict=True)]
    like: dict[str, Any] = {"dtype": arrays.computed_in(y), "device": y.device}
    down = torch.fft.fftfreq(sizes[0], **like) * (2 * math.pi * decays[0])
    across = torch.fft.rfftfreq(sizes[1], **like) * (2 * math.pi * decays[1])
    response = 1 / (1 + down[:, None] ** 2 + across**2)
    top, left = (sizes[0] - nv + 1) // 2, (sizes[1] - nu + 1) // 2

    def retrieve(views: torch.Tensor) -> torch.Tensor:
        transmission = torch.exp(-arrays.as_computed(views))
        padded = _windows.extended(transmission, left, -1)[..., : sizes[1]]
        padded = _windows.extended(padded, top, -2)[..., : sizes[0], :]
        smooth = torch.fft.irfft2(torch.fft.rfft2(padded) * response, sizes)
        smooth = smooth[..., top : top + nv, left : left + nu]
        # The true kernel is positive, so only ripple and rounding go below the view's least value.
        least = transmission.amin((-2, -1), keepdim=True).clamp(min=torch.finfo(like["dtype"]).tiny)
        return -smooth.clamp(min=least).log()

    views, step = y.reshape(-1, nv, nu), max(1, _CHUNK // math.prod(sizes))
    if len(views) <= step:
        return retrieve(views).reshape(y.shape)
    result = torch.empty(views.shape, **like)
    for first in range(0, len(views), step):
        result[first : first + step] = retrieve(views[first : first + step])
    return result.reshape(y.shape)


def _padded_size(pixels: int, decay: float) -> int:
    """A length with no prime factor above 5, which leaves room for the kernel at both ends.

    The room is at most the panel's own length, which bounds the memory under a very wide kernel.
    """
    if pixels == 1:
        return 1
    size = pixels + 2 * min(math.ceil(_DECAY_LENGTHS * decay) + _LEAST_PADDING, pixels)
    while pow(30, size.bit_length(), size):  # only such a length divides a power of 2 × 3 × 5
        size += 1
    return size


def _at_the_object(geo: Any, pixel_size: Any, distance: Any) -> tuple[list[float], float]:
    """The pixel's height and width, and the distance, in the parallel beam that is equivalent."""
    own_pixels, source, own_distance = (None, math.inf, None) if geo is None else _lengths(geo)
    if pixel_size is None and own_pixels is None:
        raise ValueError(
            "pixel_size must be given if geo is not; got neither. Pass the scan's geometry, or the "
            "size of a pixel in the unit that unit= names."
        )
    if distance is None and own_distance is None:
        raise ValueError(
            "distance must be given for a parallel beam, whose geometry does not hold it; got "
            "None. Pass the distance from the object to the panel, in the unit that unit= names."
        )
    meaning = "from the object to the panel, which in a cone beam is DSD - DSO unless it is given"
    distance = positive("distance", own_distance if distance is None else distance, meaning)
    sides: Any = own_pixels if pixel_size is None else pixel_size
    sides = sides if np.shape(sides) == (2,) else (sides, sides)
    magnification = 1 + distance / source
    pixels = [positive("pixel_size", side, "one length, or two as (v, u)") for side in sides]
    return [pixel / magnification for pixel in pixels], distance / magnification


def _lengths(geo: Any) -> tuple[Any, float, float | None]:
    """The pixel's sides, and the distances from the source to the object and on to the panel."""
    geo = geo.geometry() if isinstance(geo, Projector) else geo
    if by_vectors(geo):
        scan = read_scan(geo)
        source, centre, u, v = np.moveaxis(np.reshape(scan.vectors, (-1, 6, 3)), 1, 0)[:4]
        pixels = [float(np.linalg.norm(step, axis=1).mean()) for step in (v, u)]
        if scan.layout.parallel:
            return pixels, math.inf, None
        normal = np.cross(u, v) / np.linalg.norm(np.cross(u, v), axis=1, keepdims=True)
        near, far = (float(abs((p * normal).sum(1)).mean()) for p in (source, source - centre))
        return pixels, near, far - near
    # The angles are of no account here, so the fields are read without them.
    fields = {name: numbers(name, value) for name, value in given_fields(geo, 0.0).items()}
    pixels = list(grid(fields, "Detector")[1])
    if str(stored(geo, "mode")).lower() == "parallel":
        return pixels, math.inf, None
    checks.require_distances(fields)
    near, far = (float(fields[name].mean()) for name in ("DSO", "DSD"))
    return pixels, near, far - near
