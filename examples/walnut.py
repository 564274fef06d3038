"""Reconstruct a measured cone-beam scan with FDK, then refine it by gradient descent."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch

import torch_tigre as tt

DATA = Path(__file__).parent / "data" / "walnut.npz"
CREDIT = "Data: A. Meaney (2022), University of Helsinki, doi:10.5281/zenodo.6986012, CC BY 4.0"


def load(size, device):
    """The scan's projector onto a cube of size³ voxels, and its line integrals."""
    scan = np.load(DATA)
    geo = tt.Geometry(
        DSO=scan["DSO"],
        DSD=scan["DSD"],
        nDetector=scan["nDetector"],
        dDetector=scan["dDetector"],
        nVoxel=size,
        sVoxel=38.9,  # mm
    )
    y = torch.tensor(scan["proj"], dtype=torch.float32, device=device)  # (views, nv, nu)
    return tt.Projector(geo, scan["angles"]), y - 0.026  # what air reads in this scan


def refine(A, y, start, steps):
    """Fit the data, with a penalty on total variation and no negative attenuation."""
    x = start.clamp(min=0).requires_grad_()
    optimiser = torch.optim.Adam([x], lr=1e-3, betas=(0.5, 0.99))
    for step in range(steps):
        optimiser.zero_grad()
        variation = sum(x.diff(dim=axis).abs().mean() for axis in range(3))
        loss = (A(x) - y).square().mean() + 0.1 * variation
        loss.backward()  # through the projector's exact transpose
        optimiser.step()
        with torch.no_grad():
            x.clamp_(min=0)
        print(f"step {step + 1}: loss {loss.item():.3e}")
    return x.detach()


def plot(y, first, refined, path):
    figure, axes = plt.subplots(1, 3, figsize=(7.8, 3.2), layout="constrained")
    middle = first.shape[-1] // 2
    panels = {
        f"One of {len(y)} projections": (y[0], None),
        "FDK": (first[..., middle], 0.08),
        "After gradient steps": (refined[..., middle], 0.08),
    }
    for axis, (title, (image, white)) in zip(axes, panels.items(), strict=True):
        axis.imshow(image.cpu().numpy(), cmap="gray", vmin=0, vmax=white)
        axis.set_title(title)
        axis.set_axis_off()
    figure.supxlabel(CREDIT, fontsize=8)
    figure.savefig(path)
    plt.close(figure)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128, help="voxels along each axis")
    parser.add_argument("--steps", type=int, default=10, help="gradient steps")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--output", default="walnut.png")
    options = parser.parse_args(arguments)

    A, y = load(options.size, options.device)
    print("device:", torch.cuda.get_device_name(y.device) if y.is_cuda else "CPU")
    first = A.fdk(y)
    refined = refine(A, y, first, options.steps)
    plot(y, first, refined, options.output)
    print("saved", options.output)
    return first, refined


if __name__ == "__main__":
    main()
