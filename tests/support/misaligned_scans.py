"""Simulated scans whose axis is offset and whose panel is rolled by known amounts.

The line integrals are those of ellipsoids, exact for two rays in each pixel, with Poisson noise.
"""

import dataclasses
import math

import numpy as np

import torch_tigre as tt


@dataclasses.dataclass(frozen=True)
class Case:
    """A kind of scan. Lengths are in pixels' widths at the axis, and angles are in degrees."""

    mode: str = "cone"
    detector: str = "flat"
    views: int = 90
    rows: int = 32
    columns: int = 96
    arc: float = 360  # the views divide it evenly, and there is none at its end
    fan: float = 20  # the angle that the panel's width spans at the source
    offset: float = 5.3
    lift: float = 0  # the panel's offset upwards
    roll: float = 1.2
    radius: float = 0.4  # of the object, over the panel's width
    pixel: float = 0.2  # its width on the panel, in the geometry's unit
    aspect: float = 1  # its height over its width
    photons: float = 10_000
    field: str = "offDetector"  # that holds the offset: this or "COR"

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    @property
    def voxel(self):
        """A pixel's width at the axis, in the geometry's unit."""
        return self.pixel if self.mode == "parallel" else self.pixel / 2

    def geometry(self, rays=1):
        """The true geometry, with each column split into so many."""
        distance = self.columns * self.pixel / (2 * math.tan(math.radians(self.fan) / 2))
        by_stage = self.field == "COR"
        return tt.Geometry(
            mode=self.mode,
            detector=self.detector,
            DSO=distance / 2,
            DSD=distance,
            nVoxel=(self.rows, self.columns, self.columns),
            dVoxel=self.voxel,
            nDetector=(self.rows, self.columns * rays),
            dDetector=(self.pixel * self.aspect, self.pixel / rays),
            offDetector=(self.lift * self.pixel, 0 if by_stage else self.offset * self.pixel),
            COR=self.offset * self.voxel if by_stage else 0,
            rotDetector=(math.radians(self.roll), 0, 0),
        )

    def nominal(self):
        """The geometry as a file that records no offset and no roll would give it."""
        return self.but(offset=0, roll=0).geometry()

    def angles(self):
        return np.deg2rad(17 + np.arange(self.views) * self.arc / self.views)

    def bodies(self, seed):
        """A tall, off-centre body with eight smaller ones in it, as rows for `Ellipsoids`."""
        random = np.random.default_rng(seed)
        radius, height = self.radius * self.columns, (self.rows - 1) * self.aspect / 2
        rows = [(0.5, 0.08 * radius, 0, 0, 0.9 * radius, 0.75 * radius, radius + height, seed)]
        for z in np.linspace(-0.8, 0.8, 8) * height + self.lift:
            place, turn = random.uniform(0.15, 0.55) * radius, random.uniform(0, 2 * np.pi)
            axes = random.uniform(0.08, 0.22, 3) * radius
            value = random.choice([-0.4, 0.8, 1.5])
            rows.append((value, place * np.cos(turn), place * np.sin(turn), z, *axes, turn))
        return np.array(rows) * (1 / radius, 1, 1, 1, 1, 1, 1, 1)

    def scan(self, seed=0, *, bodies=None, angles=None):
        """The measured line integrals, of up to about 1.5, as (views, rows, columns) in float32."""
        rows = np.array(self.bodies(seed) if bodies is None else bodies, float)
        rows[:, 0] /= self.voxel
        rows[:, 1:7] *= self.voxel
        angles = self.angles() if angles is None else angles
        y = tt.phantoms.Ellipsoids(rows).projections(self.geometry(rays=2), angles).numpy()
        y = (y[..., ::2] + y[..., 1::2]) / 2
        counts = np.random.default_rng(seed).poisson(self.photons * np.exp(-y))
        return -np.log(counts.clip(0.5) / self.photons).astype(np.float32)

    def errors(self, geo):
        """The errors of `geo` in pixels: that of its offset, and its roll's at the top row."""
        offset = float(geo.COR) / self.voxel + geo.offDetector[1] / self.pixel
        roll = geo.rotDetector[0] - math.radians(self.roll)
        return abs(offset - self.offset), abs(roll) * (self.rows - 1) * self.aspect / 2


CONE, PARALLEL = Case(), Case(mode="parallel")
ONE_ROW = {"rows": 1, "roll": 0, "views": 180}
CASES = {
    "cone, full turn": CONE,
    "cone, short scan": CONE.but(arc=204),
    "cone, half fan": CONE.but(offset=-33.4, radius=0.8),
    "cone, fan of 45°": CONE.but(fan=45),
    "cone, curved panel": CONE.but(detector="curved", fan=40),
    "cone, object wider than the panel": CONE.but(radius=0.9),
    "cone, 36 views": CONE.but(views=36),
    "cone, tall pixels on a raised panel": CONE.but(aspect=2, lift=9, roll=-2.5),
    "fan, full turn": CONE.but(**ONE_ROW),
    "fan, short scan": CONE.but(**ONE_ROW, arc=204),
    "fan, half fan": CONE.but(**ONE_ROW, offset=33.4, radius=0.8),
    "parallel, full turn": PARALLEL,
    "parallel, 0° to 180°": PARALLEL.but(views=91, arc=182),
    "parallel, a step short of 180°": PARALLEL.but(views=180, arc=180),
    "parallel, half fan": PARALLEL.but(offset=33.4, radius=0.8),
    "parallel, one row": PARALLEL.but(**ONE_ROW),
}
