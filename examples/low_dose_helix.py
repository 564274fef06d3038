"""Simulate a low-dose helical scan of a volume in Hounsfield units (HU), and reconstruct it.

The volume comes as in a NIfTI file: an array whose last axis is z, and the 4 × 4 affine from its
indices to the world, in mm. The scanner is like that of the Mayo Clinic's low-dose CT data.
"""

import argparse
import itertools
import math

import matplotlib.pyplot as plt
import numpy as np
import torch

import torch_tigre as tt

WATER = 0.0193  # attenuation per mm, at 70 keV
DSO, DSD = 595, 1085.6  # mm
PANEL, PIXEL = np.array([64, 736]), np.array([1.095, 1.286])  # as (v, u), and in mm
PITCH = 0.6  # the table's feed in a turn, over the panel's height at the axis
ELECTRONIC = 3  # the standard deviation of a reading's electronic noise, in photons

CENTRE = np.array([12, 160, -840])  # of the synthetic abdomen, in the world
# Each body adds its HU to those around it. Then come x, y and z from CENTRE, and the semi-axes.
ABDOMEN = [
    (900, 0, 0, 0, 165, 115, 900),  # fat, at -100 HU in air of -1000
    (140, 0, 0, 0, 150, 100, 900),  # muscle, 40 HU
    (60, 72, 18, 0, 62, 56, 80),  # the liver, 100 HU
    (-40, 90, 30, 0, 9),  # a lesion in it, 60 HU
    (-40, 55, 40, 0, 4),  # a smaller one
    (120, -72, -38, 6, 26, 20, 45),  # a kidney, 160 HU
    (160, -18, -12, 0, 12, 12, 900),  # the aorta, 200 HU
    (660, 0, -55, 0, 21, 18, 900),  # the spine, 700 HU
    (-1040, -60, 45, 0, 24, 16, 12),  # gas in the bowel
]


def helical_scan(shape, affine, binning, views):
    """A helix about the world's z, centred on the volume, and long enough to cover all of it."""
    faces = [(-0.5, count - 0.5) for count in shape]
    corners = np.array(list(itertools.product(*faces))) @ affine[:3, :3].T + affine[:3, 3]
    feed = PITCH * PANEL[0] * PIXEL[0] * DSO / DSD
    turns = np.ptp(corners[:, 2]) / feed + 1  # half a turn beyond either end
    step = 2 * math.pi * binning / views
    scanner = tt.Geometry(
        detector="curved",
        DSO=DSO,
        DSD=DSD,
        nDetector=PANEL // binning,
        dDetector=PIXEL * binning,
        nVoxel=1,  # This grid only stands in for the patient's, which is given below.
        sVoxel=300,
    )
    helix = tt.trajectories.helix(scanner, np.arange(0, 2 * math.pi * turns, step), feed)
    return tt.VectorGeometry(
        source=helix.source + corners.mean(0),  # the scanner moves to the patient
        centre=helix.centre + corners.mean(0),
        u=helix.u,
        v=helix.v,
        detector="curved",
        nDetector=helix.nDetector,
        nVoxel=shape,
        affine=affine,
    )


def abdomen(binning, device):
    """A synthetic volume in HU and its affine. Unbinned, it has 512 × 512 × 48 voxels."""
    shape = np.array([512, 512, 48]) // binning
    steps = np.array([-0.7, -0.7, 1]) * binning  # towards the patient's left, back and head
    affine = np.diag([*steps, 1])
    affine[:3, 3] = CENTRE - steps * (shape - 1) / 2
    bodies = [(hu, *(CENTRE + np.array([x, y, z])), *axes) for hu, x, y, z, *axes in ABDOMEN]
    grid = helical_scan(shape, affine, binning, views=1152)  # only its voxels matter here
    return tt.phantoms.Ellipsoids(bodies).volume(grid, samples=2, device=device) - 1000, affine


def scan_and_reconstruct(hu, A, photons, electronic):
    """The reconstructions in HU, on the grid of `hu`: without noise, and with it."""
    attenuation = (WATER * (1 + hu / 1000)).clamp(min=0)  # files pad with values below air's
    clean = A(attenuation)  # (views, nv, nu)
    noisy = tt.noise.add(clean, photons, electronic=electronic)
    return [1000 * (A.fdk(y, filter="hann") / WATER - 1) for y in (clean, noisy)]


def plot(volumes, affine, path):
    """The middle slices across the array's third and second axes."""
    dx, dy, dz = np.linalg.norm(affine[:3, :3], axis=0)
    _, ny, nz = volumes["Input"].shape
    figure, axes = plt.subplots(
        2, 3, figsize=(8.4, 3.8), layout="constrained", height_ratios=(ny * dy, nz * dz)
    )
    window = {"cmap": "gray", "vmin": -160, "vmax": 240}
    for (top, bottom), (title, hu) in zip(axes.T, volumes.items(), strict=True):
        top.set_title(title)
        top.imshow(hu[..., nz // 2].T.cpu().numpy(), aspect=dy / dx, **window)
        bottom.imshow(hu[:, ny // 2].T.cpu().numpy(), aspect=dz / dx, origin="lower", **window)
        top.set_axis_off()
        bottom.set_axis_off()
    figure.supxlabel("Black is -160 HU, and white is 240 HU.", fontsize=8)
    figure.savefig(path)
    plt.close(figure)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", help="an .npz file with the arrays hu and affine")
    parser.add_argument("--photons", type=float, default=2.5e4, help="a pixel and view, unbinned")
    parser.add_argument("--views", type=int, choices=(1152, 2304), default=1152, help="a turn")
    parser.add_argument(
        "--binning",
        type=int,
        choices=(1, 2, 4, 8),
        help="merge so many rows, columns and views (default: 1 on a GPU, 2 on a CPU)",
    )
    parser.add_argument("--model", help="the default is footprint on a GPU, and Joseph on a CPU")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--output", default="low_dose_helix.png")
    options = parser.parse_args(arguments)
    binning = options.binning or (2 if options.device == "cpu" else 1)
    model = options.model or ("Joseph" if options.device == "cpu" else "footprint")

    if options.input:
        file = np.load(options.input)
        hu = torch.tensor(file["hu"], dtype=torch.float32, device=options.device)
        affine = file["affine"]
    else:
        hu, affine = abdomen(binning, options.device)
    print("device:", torch.cuda.get_device_name(hu.device) if hu.is_cuda else "CPU")
    geo = helical_scan(hu.shape, affine, binning, options.views)
    A = tt.Projector(geo, projection_type=model)
    merged = binning**3  # A binned reading is the sum of so many, which keeps the dose.
    torch.manual_seed(0)
    clean, noisy = scan_and_reconstruct(hu, A, options.photons * merged, ELECTRONIC * merged**0.5)
    print(f"{len(geo.source)} views; noise in the body: {(noisy - clean)[hu > -500].std():.1f} HU")
    plot({"Input": hu, "Without noise": clean, "Low dose": noisy}, affine, options.output)
    print("saved", options.output)
    return noisy, affine


if __name__ == "__main__":
    main()
