"""The scans that are timed, by name and in groups.

Unless its `changes` say otherwise, a scan is one turn of a cone beam, with a 256 mm volume, a
409.6 mm panel, DSO 1000 and DSD 1536. Its projector is `tt.Projector(work.geo, work.angles)`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch

import torch_tigre as tt


@dataclass
class Workload:
    volume: tuple[int, int, int]
    panel: tuple[int, int]
    views: int
    batch: int = 1
    tilt: float = 0  # the second Euler angle, in degrees
    turns: float = 1
    changes: dict = field(default_factory=dict)  # fields of the `Geometry`
    has_fdk: bool = True  # whether our filtered backprojection models it
    like: str = ""  # the workload whose times these are compared with
    as_vectors: Callable | None = None  # makes the scan from the `Geometry` and its Euler angles

    @property
    def geo(self):
        """A `Geometry`, or a `VectorGeometry` if there is `as_vectors`."""
        fields = {"DSO": 1000, "DSD": 1536, "nVoxel": self.volume, "dVoxel": 256 / max(self.volume)}
        fields |= {"nDetector": self.panel, "dDetector": 409.6 / self.panel[1]}
        geo = tt.Geometry(**fields | self.changes)
        return self.as_vectors(geo, self._euler_angles()) if self.as_vectors else geo

    @property
    def circular(self):
        """Whether it is a plain circle, which is all that most libraries' FDK takes."""
        return self.has_fdk and not self.tilt and self.turns <= 1

    @property
    def angles(self):
        """(views, 3), or None for a `VectorGeometry`."""
        return None if self.as_vectors else self._euler_angles()

    @property
    def vectors(self):
        """The scan as a `VectorGeometry`, however it is given."""
        return (
            self.geo if self.as_vectors else tt.VectorGeometry.from_geometry(self.geo, self.angles)
        )

    def _euler_angles(self):
        turn = np.linspace(0, 2 * np.pi * self.turns, self.views, endpoint=False)
        return np.stack([turn, np.full(self.views, np.deg2rad(self.tilt)), 0 * turn], 1)


def data(work, device):
    """An off-centre blob with a little noise, on which all models agree, and its projections."""
    torch.manual_seed(0)
    z, y, x = (torch.linspace(-1, 1, n + 2, device=device)[1:-1] for n in work.volume)
    blob = (-8 * ((x - 0.2) ** 2 + (y[:, None] + 0.1) ** 2 + z[:, None, None] ** 2)).exp_()
    volumes = blob * torch.rand(work.batch, *work.volume, device=device).mul_(0.02).add_(1)
    return volumes, tt.Ax(volumes, work.geo, work.angles)


MAIN = {
    "seed64": Workload((64,) * 3, (128, 128), 100),
    "train128": Workload((128,) * 3, (192, 192), 60, batch=4),
    "cone256": Workload((256,) * 3, (512, 512), 360),
    "cone512": Workload((512,) * 3, (512, 512), 360),
    "tilted256": Workload((256,) * 3, (384, 384), 360, tilt=30),
    "fan512": Workload((1, 512, 512), (1, 768), 720, batch=16),
}


def _variant(name, group=MAIN, /, **differences):
    """The named workload with some differences, to be compared with it."""
    return replace(group[name], like=name, **differences)


def _rolled(degrees):
    return {"rotDetector": (np.deg2rad(degrees), 0, 0)}


def _about_y(geo, angles):
    return tt.VectorGeometry.from_geometry(geo, angles).moved(rotation=(np.pi / 2, 0, 0))


def _from_rounded_matrices(geo, angles):
    matrices = tt.VectorGeometry.from_geometry(geo, angles).to_matrices().astype(np.float32)
    grids = {"nDetector": geo.nDetector, "nVoxel": geo.nVoxel, "dVoxel": geo.dVoxel}
    return tt.VectorGeometry.from_matrices(matrices, **grids)


def _clinical_helix(geo, angles):
    return tt.trajectories.helix(geo, angles[:, 0], feed=23)


# With an odd number of views, no view is a quarter or half of a turn from another.
ODD = {f"{name}_odd": _variant(name, views=work.views - 1) for name, work in MAIN.items()}

# With these, each scan without symmetry is timed both alone and in a batch of four.
BATCHES = {
    f"{name}_x{batch}": _variant(name, ODD, batch=batch)
    for name, work in ODD.items()
    for batch in (1, 4)
    if batch != work.batch
}

# The scan of cone256, described in other ways.
RESTATED = {
    "upside_down256": _variant("cone256", changes=_rolled(180)),
    "sideways256": _variant("cone256", changes=_rolled(90), has_fdk=False),  # fdk filters rows
    "about_y256": _variant("cone256", as_vectors=_about_y),
    "matrices256": _variant("cone256", as_vectors=_from_rounded_matrices),
}

# A scanner like that of the Mayo Clinic's low-dose data.
_FLAT = {"DSO": 595, "DSD": 1085.6, "dVoxel": 0.75, "dDetector": (1.095, 1.286)}
_CURVED = _FLAT | {"detector": "curved"}
_HELIX = Workload((128, 512, 512), (64, 736), 4608, turns=4, as_vectors=_clinical_helix)
_FAN = Workload((1, 512, 512), (1, 736), 1152, batch=16)
CLINICAL = {
    "clinical_helix": replace(_HELIX, changes=_CURVED, like="clinical_helix_flat"),
    "clinical_helix_flat": replace(_HELIX, changes=_FLAT),
    "clinical_fan": replace(_FAN, changes=_CURVED, like="clinical_fan_flat"),
    "clinical_fan_flat": replace(_FAN, changes=_FLAT),
}

_PARALLEL = {"mode": "parallel", "dVoxel": 1, "dDetector": 1}
_LODOPAB = Workload((1, 362, 362), (1, 513), 1000, turns=0.5, changes=_PARALLEL)
PARALLEL = {
    "parallel256": Workload((256,) * 3, (256, 384), 360, turns=0.5, changes=_PARALLEL),
    "lodopab": _LODOPAB,
    "lodopab_x32": replace(_LODOPAB, batch=32, like="lodopab"),
    "synchrotron": Workload((64, 2048, 2048), (64, 2048), 1800, turns=0.5, changes=_PARALLEL),
}

_CLIMB = {"offOrigin": np.outer(np.linspace(-128, 128, 2880), (1, 0, 0))}
_WALNUT = {"DSO": 210.66, "DSD": 553.74, "dVoxel": 38.9 / 128, "dDetector": 0.8}
OTHERS = {
    "short256": _variant("cone256", views=200, turns=200 / 360),
    "rolled256": _variant("cone256", changes=_rolled(0.3)),
    "fan512x1": _variant("fan512", batch=1),
    "fan512x5": _variant("fan512", batch=5),
    "one_view": _variant("cone256", views=1, has_fdk=False),
    "helix": _variant("cone256", panel=(64, 512), views=2880, turns=8, changes=_CLIMB),
    "uneven": _variant("cone512", volume=(250, 301, 333), panel=(251, 333), views=359),
    "cone1024": _variant("cone512", volume=(1024,) * 3, panel=(1024, 1024)),
    "walnut": Workload((128,) * 3, (128, 128), 120, changes=_WALNUT),  # of examples/walnut.py
}

WORKLOADS = MAIN | ODD | BATCHES | RESTATED | CLINICAL | PARALLEL | OTHERS
GROUPS = {
    "main": MAIN,
    "odd": ODD,
    "batches": BATCHES,
    "restated": RESTATED,
    "clinical": CLINICAL,
    "parallel": PARALLEL,
    "others": OTHERS,
    "all": WORKLOADS,
}
