"""Print how closely `find_axis` finds a known offset and roll on noisy simulated scans.

python benchmarks/axis.py

Each figure is the worst of ten objects, in pixels. The roll's is how far it moves the top row.
"""

import sys
from pathlib import Path

import numpy as np

from torch_tigre import preprocess

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from misaligned_scans import CASES

OBJECTS = 10


def main():
    print("| Scan | Offset | Roll | Runs with a doubt |\n|---|---|---|---|")
    for name, case in CASES.items():
        scans = (case.scan(seed) for seed in range(OBJECTS))
        fits = [preprocess.fit_axis(y, case.nominal(), case.angles()) for y in scans]
        offset, roll = np.max([case.errors(fit.geo) for fit in fits], 0)
        doubts = sum(bool(fit.doubts) for fit in fits)
        print(f"| {name} | {offset:.3f} | {roll:.3f} | {doubts} |", flush=True)


if __name__ == "__main__":
    main()
