"""Scans that have symmetry or narrowly miss it, and the reference's matrices for them."""

import functools
import types

import numpy as np
import reference
import torch
from scans import tiny, turn


def square(side=6, **changes):
    return tiny(**{"nVoxel": (3, side, side), "nDetector": (4, 8)} | changes)


def tilted(angles, tilt):
    return np.stack([angles, 0 * angles + tilt, 0 * angles], 1)


EIGHT = turn(8, 0.3)
ONE_VIEW = np.arange(8) == 5
PARALLEL = {"mode": "parallel", "dDetector": 1}

SCANS = {
    "even": (square(), EIGHT),
    "odd": (square(5), EIGHT),
    "oblong": (square(nVoxel=(3, 4, 6), dVoxel=(1, 1.3, 0.8)), EIGHT),
    "float32 angles": (square(), EIGHT.astype(np.float32)),
    "shuffled and repeated": (square(), EIGHT[[5, 0, 3, 6, 0, 1, 7, 2, 4, 2]]),
    "both ends of the turn": (square(), np.linspace(0.3, 0.3 + 2 * np.pi, 9)),
    "short": (square(), EIGHT[:5]),
    "no symmetry": (square(), turn(7, 0.3)),
    "tilted panel": (square(rotDetector=(0.2, -0.15, 0.1), offDetector=(0.7, -1), COR=0.4), EIGHT),
    "upside down": (square(rotDetector=(np.pi, 0, 0), offDetector=(0.7, -1)), EIGHT),
    "on its side": (square(rotDetector=(np.pi / 2, 0, 0), offDetector=(0.7, -1)), EIGHT),
    "laminography": (square(), tilted(EIGHT, 0.5)),
    "steep laminography": (square(), tilted(EIGHT, 1.3)),
    "curved": (square(detector="curved", DSO=9.3, DSD=23.1, offDetector=(0.7, -1)), EIGHT),
    "fan": (square(nVoxel=(1, 6, 6), nDetector=(1, 9)), EIGHT),
    "parallel": (square(**PARALLEL, nDetector=(3, 8)), EIGHT),
    # These miss symmetry by little, but by enough to show in float32.
    "one angle astray": (square(), EIGHT + 3e-4 * ONE_VIEW),
    "one panel astray": (square(offDetector=np.outer(ONE_VIEW, (2e-3, 0))), EIGHT),
    "volume off the axis": (square(offOrigin=(0, 0, 5e-4)), EIGHT),
    "voxels nearly square": (square(dVoxel=(1, 1, 1.0003)), EIGHT),
    # These miss it by enough to show in float64 alone.
    "one angle barely astray": (square(), EIGHT + 1e-9 * ONE_VIEW),
    "a slow helix": (square(offOrigin=np.outer(np.arange(8), (1e-9, 0, 0))), EIGHT),
    # These have rays along faces in four views, and along diagonals in the other four.
    "borderline cone": (square(nVoxel=(4, 6, 6), nDetector=(5, 7)), turn(8)),
    "borderline cone, offset": (square(nDetector=(4, 7), COR=1), turn(8)),
    "borderline cone, odd": (square(5, nDetector=(4, 7), COR=0.5), turn(8)),
    "borderline curved, upside down": (
        square(nVoxel=(4, 6, 6), nDetector=(5, 7), detector="curved", rotDetector=(np.pi, 0, 0)),
        turn(8),
    ),
    "borderline fan": (square(nVoxel=(1, 6, 6), nDetector=(1, 9)), turn(8)),
    "borderline parallel": (square(**PARALLEL, nDetector=(4, 7)), turn(8)),
    "borderline parallel, odd": (square(5, **PARALLEL, nDetector=(3, 6)), turn(8)),
}


@functools.cache
def expected(name, model):
    """The reference's matrix. It has no rules for borderline rays, so it is nudged to obey ours."""
    geo, angles = SCANS[name]
    if "borderline" in name:
        fields = "DSO DSD COR nVoxel dVoxel nDetector dDetector offOrigin offDetector rotDetector"
        names = *fields.split(), "mode", "detector", "accuracy"
        geo = types.SimpleNamespace(**{field: getattr(geo, field) for field in names})
        if model == "Siddon":  # lowering the volume puts a ray along a face in the voxel above
            geo.offOrigin = np.full(3, -1e-11)
        if model == "Joseph":  # a ray crosses more voxels along x if they are shorter along it
            geo.dVoxel = geo.dVoxel * np.array([1, 1, 1 - 1e-11])
    return torch.from_numpy(reference.MATRICES[model](geo, angles))


def tolerance_of(name, dtype):
    return 3e-5 if dtype == torch.float32 else 1e-8 if "borderline" in name else 1e-12


def worst(got, want, axes):
    """The greatest relative error of any entry of the first `axes` axes."""
    got, want = (t.cpu().double().flatten(axes) for t in (got, want))
    return float(((got - want).norm(dim=-1) / want.norm(dim=-1)).max())
