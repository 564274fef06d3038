"""Compare fdk on the clinical helix with an analytic phantom, and with LEAP if that is installed.

python benchmarks/helix.py [--output helix.png]
"""

import argparse
import importlib.util

import peers
import torch
from matplotlib.figure import Figure
from workloads import WORKLOADS

import torch_tigre as tt

WATER = 0.02
SPHERES = [(0.01, 90, 40, 3, 15), (-0.008, -60, -70, -6, 20), (0.01, 130, -40, -12, 6)]
DISCS = [(0.01, -50, 60, z, 45, 45, 2.5) for z in range(-20, 21, 10)]
PHANTOM = tt.phantoms.Ellipsoids([(WATER, 0, 0, 0, 175, 140, 900), *SPHERES, *DISCS])
COVERED = slice(24, 104)  # the slices that the helix sees from every direction


def plain_water(volume):
    """The voxels that have only water within four voxels of them."""
    differs = (volume - WATER).abs()[None]
    return torch.nn.functional.max_pool3d(differs, 9, 1, 4)[0] < 1e-6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", default="helix.png")
    args = parser.parse_args()
    work = WORKLOADS["clinical_helix"]
    y = PHANTOM.projections(work.geo, device="cuda")
    images = {"phantom": PHANTOM.volume(work.geo, samples=2, device="cuda")}
    images["torch_tigre"] = tt.fdk(y, work.geo, mask=True)
    if importlib.util.find_spec("leapctype"):
        images["LEAP"] = peers.leap(work, images["phantom"][None], y[None])["fdk"]()[0]

    inside = plain_water(images["phantom"])[COVERED]
    figure = Figure((5 * len(images), 7.5), layout="constrained")
    columns = figure.subplots(3, len(images), height_ratios=(4, 1, 1)).T
    for (name, volume), axes in zip(images.items(), columns, strict=True):
        hu = 1000 * (volume / WATER - 1)
        errors = hu[COVERED][inside]
        print(f"{name}: mean {errors.mean():.2f} HU, RMS {errors.square().mean().sqrt():.1f} HU")
        for ax, plane in zip(axes, (hu[66], hu[:, 320], hu[:, :, 180]), strict=True):
            ax.imshow(plane.cpu().numpy(), cmap="gray", vmin=-100, vmax=100)
            ax.set_axis_off()
        axes[0].set_title(name)
    figure.savefig(args.output)


if __name__ == "__main__":
    main()
