"""Simulated scans whose faults have a known answer, in NumPy and float64. Lengths are in pixels."""

import numpy as np


def chord(radius, distance):
    return 2 * np.sqrt(np.clip(radius**2 - distance**2, 0, None))


def grid(views, nv, nu):
    """The angle, height and column of each ray of a parallel beam. They broadcast together."""
    angles = np.linspace(0, 2 * np.pi, views, endpoint=False) + 0.1
    return angles[:, None, None], np.arange(nv)[:, None] - nv // 2, np.arange(nu) - nu // 2


def rods(views, nv, nu):
    """The line integrals, of up to about 1.5, of an off-centre cylinder with three rods in it."""
    angle, v, u = grid(views, nv, nu)
    bodies = [(1.4, 0.05, 0, 0.36), (2, 0.2, 1, 0.08), (-1.4, 0.15, 3, 0.1), (6, 0.22, 5, 0.02)]
    y = sum(mu * chord(r, u / nu - at * np.cos(angle + turn)) for mu, at, turn, r in bodies)
    return y + 0 * v


def counted(y, photons, seed=0):
    return np.random.default_rng(seed).poisson(photons * np.exp(-y)).astype(float)


def break_pixels(frames, white):
    """Put one fault of each kind into frames of at least 40 × 64, and return where they are."""
    sound = frames.copy()
    frames[..., 0, 0] = frames[..., 20, 30] = frames[..., 30:33, 40:43] = 0
    frames[..., 8, 25] = frames[..., 25:27, 10:12] = round(0.45 * white)
    frames[..., 10, 50] = 3 * white
    frames[..., 34, 20] += 2 * white
    frames[..., 17] = frames[..., 14, :] = frames[..., 55:57] = 0
    frames[..., 36] = round(0.6 * white)
    return (frames != sound).reshape(-1, *frames.shape[-2:]).any(0)


def stripes(kind, views, nu, seed=0):
    """Offsets of (views, 1, nu) that a panel's pixels add to the line integrals."""
    random, offsets = np.random.default_rng(seed), np.zeros((views, 1, nu))
    if kind == "every pixel":
        return offsets + random.normal(0, 0.01, nu)
    for k, column in enumerate(range(nu // 20, nu - 4, nu // 10)):
        start = random.integers(views * 2 // 3)
        during = slice(start, start + views // 3) if kind == "partial" else slice(None)
        offsets[during, :, column : column + 1 + k % 3] = (-1) ** k * random.uniform(0.03, 0.1)
    return offsets


def hardened(y):
    """What a beam of many energies reads, where the attenuation at 60 keV would give `y`.

    The spectrum is Kramers' at 100 kV behind a filter. The material is like aluminium: Compton
    scatter that is constant, and photoelectric absorption that falls as the energy cubed.
    """
    energies = np.arange(15.0, 100, 5)
    attenuation = 0.65 + 0.35 * (60 / energies) ** 3
    spectrum = (100 - energies) * np.exp(-0.15 * attenuation)
    return -np.log(np.exp(-np.asarray(y)[..., None] * attenuation) @ spectrum / spectrum.sum())


def propagated(y, pixel, distance, energy, delta_beta):
    """The line integrals that a panel reads at a distance from an object of one material.

    The wave behind the object is carried there by Fresnel's propagator. Lengths are in metres and
    the energy is in keV. The view counts as periodic.
    """
    wavelength = 6.62607015e-34 * 299792458 / (energy * 1e3 * 1.602176634e-19)
    rows, columns = map(np.fft.fftfreq, y.shape[-2:], np.broadcast_to(pixel, 2))
    propagator = np.exp(-1j * np.pi * wavelength * distance * (rows[:, None] ** 2 + columns**2))
    wave = np.exp(-y / 2 * (1 + 1j * delta_beta))
    return -np.log(abs(np.fft.ifft2(np.fft.fft2(wave) * propagator)) ** 2)


def soft_balls(nv, nu):
    """The line integrals, of up to 0.02, of two balls whose edges are blurred by over a pixel."""
    _, v, u = grid(1, nv, nu)
    size = min(nv, nu)
    y = chord(0.25, np.hypot(u + 0.1 * nu, v) / size) + chord(0.1, np.hypot(u - 0.3 * nu, v) / size)
    frequencies = np.fft.fftfreq(nv)[:, None] ** 2 + np.fft.fftfreq(nu) ** 2
    return 0.04 * np.fft.ifft2(np.fft.fft2(y) * np.exp(-40 * frequencies)).real[None]
