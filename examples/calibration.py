"""Find a scanner's detector offset from its projections alone, by gradient descent.

Projections agree with those of their own reconstruction only if the geometry is right. The walnut's
are shifted sideways by a known amount, which the fit is not told.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch

import torch_tigre as tt

DATA = Path(__file__).parent / "data" / "walnut.npz"
CREDIT = "Data: A. Meaney (2022), University of Helsinki, doi:10.5281/zenodo.6986012, CC BY 4.0"
SHIFT = 3  # pixels


def load(rows, device):
    """The nominal geometry, the angles and the line integrals, for the panel's middle rows."""
    scan = np.load(DATA)
    nv, nu = scan["nDetector"]
    geo = tt.Geometry(
        DSO=scan["DSO"],
        DSD=scan["DSD"],
        nDetector=(rows, nu),
        dDetector=scan["dDetector"],
        nVoxel=(rows, nu, nu),
        dVoxel=0.304,  # mm
    )
    y = torch.tensor(scan["proj"], dtype=torch.float32, device=device)  # (views, nv, nu)
    first = (nv - rows) // 2
    return geo, scan["angles"], y[:, first : first + rows] - 0.026  # what air reads in this scan


def reconstruct(y, geo, angles, offset):
    """FDK with the panel `offset` pixels along u, and the projector of that geometry."""
    geo.offDetector = [0, offset * geo.dDetector[1]]
    A = tt.Projector(geo, angles, "Joseph")
    return A.fdk(y, dowang=False), A  # every view spans the nut, so no half-fan weights


def calibrate(y, geo, angles, steps):
    """The offset in pixels, from 0 at the start to its value after each step."""
    offset = torch.zeros((), dtype=torch.float64, requires_grad=True)  # read on the host
    optimiser = torch.optim.Rprop(
        [offset], lr=0.7, etas=(0.3, 1.2)
    )  # uses the gradient's sign alone
    history = [offset.item()]
    for _ in range(steps):
        optimiser.zero_grad()
        x, A = reconstruct(y, geo, angles, offset)
        (A(x) - y).square().mean().backward()  # through both the projection and FDK
        optimiser.step()
        history.append(offset.item())
    return history


def plot(before, after, histories, path):
    figure, axes = plt.subplots(1, 3, figsize=(8.4, 3.2), layout="constrained")
    panels = {"FDK, nominal geometry": before, "FDK, calibrated": after}
    for axis, (title, x) in zip(axes[:2], panels.items(), strict=True):
        axis.imshow(x[len(x) // 2].cpu().numpy(), cmap="gray", vmin=0, vmax=0.08)
        axis.set_title(title)
        axis.set_axis_off()
    for label, history in histories.items():
        axes[2].plot(history, label=f"{label}: {history[-1]:+.3f}")
    axes[2].set(title="Detector offset", xlabel="step", ylabel="pixels")
    axes[2].legend()
    figure.supxlabel(CREDIT, fontsize=8)
    figure.savefig(path)
    plt.close(figure)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=128, choices=range(1, 129), metavar="N", help="rows to keep"
    )
    parser.add_argument("--steps", type=int, default=20, help="gradient steps")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--output", default="calibration.png")
    options = parser.parse_args(arguments)

    geo, angles, y = load(options.rows, options.device)
    print("device:", torch.cuda.get_device_name(y.device) if y.is_cuda else "CPU")
    # The image moves along -u, as if the panel had moved along +u. Air fills the gap.
    shifted = torch.nn.functional.pad(y[..., SHIFT:], (0, SHIFT))
    histories = {
        "shifted": calibrate(shifted, geo, angles, options.steps),
        "as measured": calibrate(y, geo, angles, options.steps),
    }
    found, own = (history[-1] for history in histories.values())
    print(f"offset as measured: {own:+.3f} pixels")
    print(f"offset after a shift of {SHIFT}: {found:+.3f} pixels")
    error = found - SHIFT
    print(f"final error: {error:+.3f} pixels, or {error - own:+.3f} net of the scan's own offset")
    before, after = (reconstruct(shifted, geo, angles, offset)[0] for offset in (0, found))
    plot(before, after, histories, options.output)
    print("saved", options.output)
    return found, own


if __name__ == "__main__":
    main()
