"""Print the error of simulated scans with one fault each, before and after its correction.

python benchmarks/corrections.py

Errors are relative L2, in percent, against the same scan without the fault.
"""

import sys
from pathlib import Path

import numpy as np

import torch_tigre as tt
from torch_tigre import preprocess

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
import faults

VIEWS, COLUMNS, PHOTONS = 360, 512, 40_000
ANGLES = faults.grid(VIEWS, 1, COLUMNS)[0].ravel()
GEO = tt.Geometry(
    mode="parallel", nVoxel=(1, COLUMNS, COLUMNS), dVoxel=1, nDetector=(1, COLUMNS), dDetector=1
)


def measured(y):
    return preprocess.line_integrals(faults.counted(y, PHOTONS), white=PHOTONS)


def slices(*sinograms):
    return [tt.fdk(y, GEO, ANGLES, mask=True) for y in sinograms]


def cases():
    """Each fault's name, and then the sound, the faulty and the corrected data."""
    counts = faults.counted(faults.rods(24, 64, 256), PHOTONS)
    sound = preprocess.line_integrals(counts, white=PHOTONS)
    faults.break_pixels(counts, PHOTONS)
    y = preprocess.line_integrals(counts, white=PHOTONS)
    yield (
        "dead pixels, in the views",
        sound,
        y,
        preprocess.mend(y, preprocess.find_dead_pixels(counts)),
    )

    y = sound + np.linspace(0, 0.3, len(sound))[:, None, None]
    yield "flux that falls by 26%, in the views", sound, y, preprocess.subtract_air(y)

    sound = measured(faults.rods(VIEWS, 1, COLUMNS))
    for kind in "full", "partial", "every pixel":
        y = sound + faults.stripes(kind, VIEWS, COLUMNS)
        yield f"stripes ({kind}), in the slice", *slices(sound, y, preprocess.remove_rings(y))
    y = measured(2 * faults.chord(0.4, faults.grid(1, 1, COLUMNS)[2] / COLUMNS) + 0 * sound)
    yield "no stripes, in a centred cylinder's slice", *slices(y, y, preprocess.remove_rings(y))

    part = tt.phantoms.Ellipsoids([(0.004, 9, 0, 0, 220, 160, 9), (-0.004, 60, 40, 0, 50, 50, 9)])
    sound = part.projections(GEO, ANGLES).numpy()
    y = faults.hardened(sound)
    corrected = preprocess.correct_hardening(y, preprocess.fit_hardening(measured(y), GEO, ANGLES))
    sound, *others = slices(sound, y, corrected)
    scaled = (x * (sound**2).sum() / (x * sound).sum() for x in others)
    yield "hardening, in the slice, scaled to fit", sound, *scaled

    sound, beam = faults.soft_balls(256, 256), {"energy": 20, "delta_beta": 500}
    y = faults.propagated(sound, 1e-6, 0.015, **beam)
    corrected = preprocess.paganin(y, distance=15, pixel_size=1e-3, **beam)
    yield "phase contrast, in a view", sound, y, corrected


def main():
    print("| Fault | Before | After |\n|---|---|---|")
    for name, sound, *results in cases():
        errors = (100 * np.linalg.norm(y - sound) / np.linalg.norm(sound) for y in results)
        print(f"| {name} | {' | '.join(f'{error:.2f}' for error in errors)} |", flush=True)


if __name__ == "__main__":
    main()
