"""The scans that are timed: a 256 mm volume, a 409.6 mm panel, DSO 1000 and DSD 1536."""

from dataclasses import dataclass, field

import numpy as np

import torch_tigre as tt


@dataclass
class Workload:
    volume: tuple[int, int, int]
    panel: tuple[int, int]
    views: int
    batch: int = 1
    tilt: float = 0  # the second Euler angle, in degrees
    turns: float = 1
    changes: dict = field(default_factory=dict)
    circular: bool = True  # whether FDK models it
    like: str = ""  # the nearest of the main workloads

    @property
    def geo(self):
        fields = {"DSO": 1000, "DSD": 1536, "nVoxel": self.volume, "dVoxel": 256 / max(self.volume)}
        fields |= {"nDetector": self.panel, "dDetector": 409.6 / self.panel[1]}
        return tt.Geometry(**fields | self.changes)

    @property
    def angles(self):
        turn = np.linspace(0, 2 * np.pi * self.turns, self.views, endpoint=False)
        return np.stack([turn, np.full(self.views, np.deg2rad(self.tilt)), 0 * turn], 1)


MAIN = {
    "seed64": Workload((64,) * 3, (128, 128), 100),
    "train128": Workload((128,) * 3, (192, 192), 60, batch=4),
    "cone256": Workload((256,) * 3, (512, 512), 360),
    "cone512": Workload((512,) * 3, (512, 512), 360),
    "tilted256": Workload((256,) * 3, (384, 384), 360, tilt=30, circular=False),
    "fan512": Workload((1, 512, 512), (1, 768), 720, batch=16),
}

_CLIMB = {"offOrigin": np.outer(np.linspace(-128, 128, 2880), (1, 0, 0))}
_PARALLEL = {"mode": "parallel", "dDetector": 1}

# These show whether the speed is general.
OTHERS = {
    "odd": Workload((250, 301, 333), (251, 333), 359, like="cone512"),
    "helix": Workload(
        (256,) * 3, (64, 512), 2880, turns=8, changes=_CLIMB, circular=False, like="cone256"
    ),
    "parallel256": Workload(
        (256,) * 3, (256, 384), 360, turns=0.5, changes=_PARALLEL, like="cone512"
    ),
    "rolled256": Workload(
        (256,) * 3,
        (512, 512),
        360,
        changes={"rotDetector": (np.deg2rad(0.3), 0, 0)},
        like="cone256",
    ),
    "fan512x1": Workload((1, 512, 512), (1, 768), 720, like="fan512"),
    "fan512x5": Workload((1, 512, 512), (1, 768), 720, batch=5, like="fan512"),
    "one_view": Workload((256,) * 3, (512, 512), 1, circular=False, like="cone256"),
    "cone1024": Workload((1024,) * 3, (1024, 1024), 360, like="cone512"),
}
WORKLOADS = MAIN | OTHERS
