"""Train a network to read a walnut's pose from one radiograph, rendered on the fly.

Each step draws a batch of random poses on the device and renders them in one call, so there is no
stored data set, and no step waits for the GPU. The geometry's gradient then refines the network's
guesses. A pose is six numbers: a rotation vector in degrees, and a translation in mm.
"""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import nn
from tqdm import trange

import torch_tigre as tt

DATA = Path(__file__).parent / "data" / "walnut.npz"
CREDIT = "Data: A. Meaney (2022), University of Helsinki, doi:10.5281/zenodo.6986012, CC BY 4.0"
LIMITS = (30, 30, 30, 5, 5, 5)  # Each number of a pose is uniform within plus or minus its limit.
NOISE = 0.01  # This is a pixel's standard deviation, where the nut reads about 1.

DEFAULT = {"size": 64, "width": 32, "batch": 128, "steps": 3000, "unseen": 512, "refinements": 100}
SMALL = {"size": 24, "width": 16, "batch": 32, "steps": 400, "unseen": 64, "refinements": 40}


def walnut(size, device):
    """The FDK reconstruction of the measured walnut, in size³ voxels."""
    scan = np.load(DATA)
    geo = tt.Geometry(
        DSO=scan["DSO"],
        DSD=scan["DSD"],
        nDetector=size,
        sDetector=scan["nDetector"] * scan["dDetector"],
        nVoxel=size,
        sVoxel=38.9,
    )
    y = torch.tensor(scan["proj"], dtype=torch.float32, device=device) - 0.026  # Air reads 0.026.
    y = nn.functional.adaptive_avg_pool2d(y, size)
    return tt.fdk(y, geo, scan["angles"]).clamp(min=0)


class Scanner:
    """It takes radiographs of the walnut, with the beam along x."""

    def __init__(self, size, device):
        self.x = walnut(size, device)
        self.limits = torch.tensor(LIMITS, dtype=torch.float32, device=device)
        # The source is close, so that a shift along the beam changes the magnification visibly.
        geo = tt.Geometry(DSO=100, DSD=200, nVoxel=size, sVoxel=38.9, nDetector=size, sDetector=100)
        self.view = tt.VectorGeometry.from_geometry(geo, [0.0])

    def render(self, poses):
        """Radiographs (batch, 1, size, size) for poses (batch, 6), with the poses' gradient."""
        poses = poses[:, None]  # The new axis is that of the views, and each item has one view.
        moved = self.view.moved(rotation=poses[..., :3].deg2rad(), translation=poses[..., 3:])
        return tt.Ax(self.x, moved, projection_type="Joseph")

    def sample(self, count):
        """Random poses and their noisy radiographs, both made on the device."""
        poses = self.limits * (2 * torch.rand(count, 6, device=self.x.device) - 1)
        y = self.render(poses)
        return poses, y + NOISE * torch.randn_like(y)


def make_network(size, width):
    """A network from radiographs to poses, whose six numbers are in units of their limits."""
    layers, channels = [], 1
    while size > 4:  # Each layer halves the image, and the later ones have more channels.
        wider = min(max(width, 2 * channels), 4 * width)
        layers += [nn.Conv2d(channels, wider, 3, 2, 1), nn.BatchNorm2d(wider), nn.SiLU()]
        channels, size = wider, (size + 1) // 2
    head = nn.Linear(channels * size**2, 8 * width), nn.SiLU(), nn.Linear(8 * width, 6)
    return nn.Sequential(*layers, nn.Flatten(), *head)


def train(network, scanner, batch, steps):
    """Fit the network to new poses at each step, and return each step's loss."""
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    losses = []
    for _ in trange(steps, desc="training", disable=None):
        poses, y = scanner.sample(batch)
        loss = (network(y) - poses / scanner.limits).abs().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.detach())  # Reading its value here would wait for the GPU.
    network.eval()
    return torch.stack(losses).cpu()


def refine(scanner, y, start, steps):
    """Move each pose from `start` until its rendering matches its radiograph in `y`."""
    poses = start.clone().requires_grad_()
    # Rprop gives each number a step size of its own, so the items do not affect one another.
    optimiser = torch.optim.Rprop([poses], lr=0.3, step_sizes=(1e-4, 3))
    for _ in trange(steps, desc="refining", disable=None):
        optimiser.zero_grad()
        (scanner.render(poses) - y).square().sum().backward()
        optimiser.step()
    return poses.detach()


def errors(found, true):
    """The angle (degrees) and the distance (mm) from each pose to the true one, as (2, batch)."""
    found, true = found.cpu().double(), true.cpu().double()

    def matrices(poses):
        axes = poses[:, None, :3].deg2rad()
        return torch.matrix_exp(torch.linalg.cross(torch.eye(3).double()[None], axes))

    chords = (matrices(found) - matrices(true)).norm(dim=(1, 2))
    degrees = torch.rad2deg(2 * torch.asin(chords / 8**0.5))
    return torch.stack([degrees, (found - true)[:, 3:].norm(dim=1)])


def plot(y, renderings, losses, results, path):
    figure = plt.figure(figsize=(8.4, 5.4), layout="constrained")
    figure.get_layout_engine().set(h_pad=0.08)
    top, bottom = figure.subfigures(2, height_ratios=(1, 1.15))
    first, *others = top.subplots(1, 1 + len(renderings))
    first.imshow(y.cpu().numpy(), cmap="gray")
    first.set_title("Radiograph in\nan unseen pose")
    for axis, (name, image) in zip(others, renderings.items(), strict=True):
        shown = axis.imshow((image - y).cpu().numpy(), cmap="RdBu", vmin=-0.4, vmax=0.4)
        axis.set_title(f"Residual:\n{name}")
    top.colorbar(shown, ax=others, shrink=0.7)
    for axis in first, *others:
        axis.set_axis_off()

    training, rotation, translation = bottom.subplots(1, 3)
    training.plot(losses)
    training.set(title="Training loss", xlabel="step", ylim=(0, None))
    for name, pair in results.items():
        for axis, values in zip((rotation, translation), pair, strict=True):
            axis.semilogx(values.sort().values, np.linspace(0, 100, len(values)), label=name)
    rotation.set(title="Rotation error", xlabel="degrees", ylabel="% of poses below")
    translation.set(title="Translation error", xlabel="mm")
    bottom.legend(*rotation.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.supxlabel(CREDIT, fontsize=8)
    figure.savefig(path)
    plt.close(figure)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a setting for one CPU core")
    parser.add_argument("--size", type=int, help="voxels, and pixels, along each axis")
    parser.add_argument("--width", type=int, help="channels in the network's first layer")
    parser.add_argument("--batch", type=int, help="poses in each training step")
    parser.add_argument("--steps", type=int, help="training steps")
    parser.add_argument("--unseen", type=int, help="poses to test on")
    parser.add_argument("--refinements", type=int, help="gradient steps on each of those")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--output", default="pose_regression.png")
    parser.set_defaults(**(SMALL if parser.parse_args(arguments).small else DEFAULT))
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    scanner = Scanner(options.size, options.device)
    true, y = scanner.sample(options.unseen)
    print("device:", torch.cuda.get_device_name(y.device) if y.is_cuda else "CPU")
    network = make_network(options.size, options.width).to(options.device)
    start = time.perf_counter()
    losses = train(network, scanner, options.batch, options.steps)
    seconds = time.perf_counter() - start
    print(f"trained on {options.steps * options.batch:,} radiographs in {seconds:.1f} s")

    with torch.no_grad():
        guesses = {"mean pose": torch.zeros_like(true), "network": network(y) * scanner.limits}
    for name, guess in list(guesses.items()):
        guesses[f"{name}, refined"] = refine(scanner, y, guess, options.refinements)
    results = {name: errors(guess, true) for name, guess in guesses.items()}
    print(f"error on {options.unseen} unseen poses, as mean (median):")
    for name, (degrees, mm) in results.items():
        print(
            f"{name:>18}: {degrees.mean():6.2f} ({degrees.median():5.2f}) degrees, "
            f"{mm.mean():.3f} ({mm.median():.3f}) mm"
        )
    shown = "mean pose", "network", "network, refined"
    renderings = {name: scanner.render(guesses[name][:1])[0, 0] for name in shown}
    plot(y[0, 0], renderings, losses, results, options.output)
    print("saved", options.output)
    return results


if __name__ == "__main__":
    main()
