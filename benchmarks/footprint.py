"""Print the footprint model's error against Siddon's, averaged over 8 × 8 rays for each pixel.

python benchmarks/footprint.py [--rays 8]
"""

import argparse
import warnings

import numpy as np
import torch

import torch_tigre as tt

PIXELS = 0.25, 0.5, 1, 2, 4  # in voxels, at the axis
TURN = np.deg2rad([0, 11, 29, 45, 68, 77])
# The tilt of the rays and the roll of the panel, in degrees
POSES = [(0, 0), (30, 0), (45, 0), (60, 0), (0, 5), (0, 20), (0, 45)]


def scanner(pixel, roll, rays=1):
    panel = {"nDetector": round(80 / pixel) * rays, "dDetector": 1.536 * pixel / rays}
    volume = {"nVoxel": 64, "dVoxel": 1}
    return tt.Geometry(DSO=250, DSD=384, rotDetector=(np.deg2rad(roll), 0, 0), **panel, **volume)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rays", type=int, default=8, help="along each side of a pixel")
    rays, device = parser.parse_args().rays, "cuda" if torch.cuda.is_available() else "cpu"
    warnings.filterwarnings("ignore", "The panel is rolled")
    x = tt.phantoms.shepp_logan().volume(scanner(1, 0), device=device)
    print(f"| tilt, roll | {' | '.join(map(str, PIXELS))} |\n|{'---|' * (len(PIXELS) + 1)}")
    for tilt, roll in POSES:
        angles, errors = np.stack([TURN, np.deg2rad(tilt) + 0 * TURN, 0 * TURN], 1), []
        for pixel in PIXELS:
            want = torch.nn.functional.avg_pool2d(
                tt.Ax(x, scanner(pixel, roll, rays), angles), rays
            )
            got = tt.Ax(x, scanner(pixel, roll), angles, "footprint")
            errors.append(f"{100 * torch.dist(got, want) / want.norm():.2f}")
        print(f"| {tilt}°, {roll}° | {' | '.join(errors)} |", flush=True)


if __name__ == "__main__":
    main()
