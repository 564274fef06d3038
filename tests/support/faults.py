"""Simulated scans whose faults have a known answer, in NumPy and float64. Lengths are in pixels."""

from pathlib import Path

import numpy as np

SHARED = Path(__file__).resolve().parents[3] / "shared"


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
