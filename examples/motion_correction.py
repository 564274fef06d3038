"""Correct a rigid motion in each view of a measured walnut, from its projections alone.

Each view's pose is disturbed at random, which is as if the nut had moved and the scanner had not
noticed. The correction has no reference volume, and does not assume that the orbit is a circle. It
reconstructs the nut, fits each view's pose to that reconstruction, and repeats on finer grids.
A pose is six numbers: a rotation vector in degrees, and a translation in mm.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch.nn import functional
from tqdm import tqdm

import torch_tigre as tt

DATA = Path(__file__).parent / "data" / "walnut.npz"
CREDIT = "Data: A. Meaney (2022), University of Helsinki, doi:10.5281/zenodo.6986012, CC BY 4.0"
VIEWS, PIXELS = 120, 128  # The scan has this many views, and this many pixels along each side.
SPREAD = (2, 2, 2, 1, 1, 1)  # These are the standard deviations of the disturbance's six numbers.

# A schedule has a round for each of its entries, which is the voxels and pixels along each axis.
DEFAULT = [16] * 2 + [32] * 10 + [64] * 8 + [128] * 2
SMALL = [16] * 2 + [32] * 5


def load(size, device):
    """The scan's own geometry and its line integrals, binned to `size` pixels along each side."""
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
    y = functional.avg_pool2d(y, PIXELS // size)
    return tt.VectorGeometry.from_geometry(geo, scan["angles"]), y


def move(geo, poses):
    """The geometry with the nut in one pose (6,), or in a pose a view (views, 6)."""
    return geo.moved(rotation=poses[..., :3].deg2rad(), translation=poses[..., 3:])


def reconstruct(y, geo, start=None):
    """A volume by least squares, which unlike FDK does not need the views to lie on a circle."""
    A = tt.Projector(geo, projection_type="Joseph")
    if start is not None:  # It may be on a coarser grid.
        start = functional.interpolate(start[None, None], A.domain_shape, mode="trilinear")[0, 0]
    # While the poses are wrong, the data are known not to fit.
    return tt.algorithms.cgls(y, A, niter=10, init=start, check_data=False, verbose=False)


def improve(poses, x, y, geo):
    """The poses after a Gauss-Newton step, which brings the projections of `x` nearer `y`."""

    def residuals(change):
        images = tt.Ax(x, move(geo, poses + change), projection_type="Joseph") - y
        # Without a blur, the fit would follow the voxels' aliasing at sharp edges.
        images = functional.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
        rows = images.flatten(1).double()  # (views, pixels)
        return rows, rows  # jacfwd differentiates the first, and hands back the second as it is.

    # A view depends on its own pose alone. So the derivatives for one change that all views share
    # are those for each view's own pose, and forward mode finds them all from six tangents.
    jacobian, residual = torch.func.jacfwd(residuals, has_aux=True)(poses.new_zeros(6))
    normal = jacobian.mT @ jacobian  # (views, 6, 6)
    # Damping keeps the step short where the data says little, as it does along the beam.
    damping = 0.01 * normal.diagonal(dim1=1, dim2=2).mean() * poses.new_ones(6).diag()
    return poses - torch.linalg.solve(normal + damping, jacobian.mT @ residual[..., None])[..., 0]


def correct(scans, schedule, device):
    """The poses before the first round and after each. `scans` has a (geo, y) for each size."""
    history, x = [torch.zeros(VIEWS, 6, dtype=torch.float64, device=device)], None
    for size in tqdm(schedule, desc="correcting", disable=None):
        (geo, y), poses = scans[size], history[-1]
        # Each round goes on from the last volume, since an unfinished one would bias the poses.
        x = reconstruct(y, move(geo, poses), start=x)
        history.append(improve(poses, x, y, geo))
    return history


def reprojection_errors(geo, true):
    """How far from their true places points of the nut land on the panel, in pixels.

    No data can tell where the nut as a whole is, so the common rigid motion that fits best
    is taken out first. A shift along the beam counts only as far as it changes the image.

    Returns:
        The root mean square distance in each view, and that common motion.
    """
    grid = torch.cartesian_prod(*[torch.linspace(-15, 15, 7, dtype=torch.float64)] * 3)
    points = grid[grid.norm(dim=1) <= 15]  # They fill a ball of about the nut's size, in mm.

    def on_panel(views):
        matrices = torch.as_tensor(views.to_matrices())  # (views, 3, 4)
        image = matrices[..., :3] @ points.T + matrices[..., 3:]
        return image[:, :2] / image[:, 2:]  # (views, 2, points)

    target = on_panel(true)

    def misses(common):
        return (on_panel(move(geo, common)) - target).flatten()

    common = torch.zeros(6, dtype=torch.float64)
    for _ in range(3):  # The fit is nearly linear, so a few Gauss-Newton steps settle it.
        common = common - torch.linalg.pinv(torch.func.jacfwd(misses)(common)) @ misses(common)
    return misses(common).view(target.shape).square().sum(1).mean(1).sqrt(), common


def plot(volumes, errors, schedule, path):
    figure = plt.figure(figsize=(8.4, 5.6), layout="constrained")
    figure.get_layout_engine().set(h_pad=0.08)
    top, bottom = figure.subfigures(2, height_ratios=(1.25, 1))
    for axis, (title, x) in zip(top.subplots(1, 3), volumes.items(), strict=True):
        axis.imshow(x[..., len(x) // 2].cpu().numpy(), cmap="gray", vmin=0, vmax=0.07)
        axis.set_title(title)
        axis.set_axis_off()
    by_round, by_view = bottom.subplots(1, 2, sharey=True)
    by_round.semilogy(errors.square().mean(1).sqrt(), "k.-")
    by_round.set(title="Reprojection error", xlabel="round", ylabel="pixels")
    by_round.locator_params("x", integer=True)
    for size in set(schedule):
        first = schedule.index(size) + 0.5
        by_round.axvline(first, color="0.8", zorder=0)
        by_round.text(first, 0.97, f" {size}³", va="top", transform=by_round.get_xaxis_transform())
    by_view.plot(errors[0], ".", label="disturbed")
    by_view.plot(errors[-1], ".", label="corrected")
    by_view.set(title="The same, in each view", xlabel="view")
    by_view.legend(loc="upper right", ncols=2, fontsize=8)
    by_view.set_ylim(top=4 * errors.max().item())  # This leaves room for the labels.
    figure.supxlabel(CREDIT, fontsize=8)
    figure.savefig(path)
    plt.close(figure)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a setting for one CPU core")
    parser.add_argument(
        "--size", type=int, default=128, choices=(16, 32, 64, 128), help="the finest grid to use"
    )
    parser.add_argument("--seed", type=int, default=0, help="the seed of the disturbance")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--output", default="motion_correction.png")
    options = parser.parse_args(arguments)
    schedule = [size for size in (SMALL if options.small else DEFAULT) if size <= options.size]

    disturbance = torch.tensor(np.random.default_rng(options.seed).normal(0, SPREAD, (VIEWS, 6)))
    scans = {}
    for size in set(schedule):
        geo, y = load(size, options.device)
        scans[size] = move(geo, disturbance), y
    print("device:", torch.cuda.get_device_name(y.device) if y.is_cuda else "CPU")
    history = [poses.cpu() for poses in correct(scans, schedule, options.device)]

    # The error is in the scan's own pixels, however coarse the schedule's grids are.
    true, _ = load(PIXELS, "cpu")
    fits = [reprojection_errors(move(move(true, disturbance), poses), true) for poses in history]
    errors = torch.stack([by_view for by_view, _ in fits])
    for name, by_view in ("first", errors[0]), ("final", errors[-1]):
        overall, worst = by_view.square().mean().sqrt(), by_view.max()
        print(f"{name} error: {overall:.3f} pixels, and {worst:.3f} in the worst view")

    # The figure takes the common motion out too, so that its three slices are the same one.
    undisturbed, y = load(schedule[-1], options.device)
    disturbed = move(undisturbed, disturbance)
    geometries = {
        "Disturbed": move(disturbed, fits[0][1]),
        "Corrected": move(move(disturbed, history[-1]), fits[-1][1]),
        "Undisturbed": undisturbed,
    }
    volumes = {name: reconstruct(y, geo) for name, geo in geometries.items()}
    plot(volumes, errors, schedule, options.output)
    print("saved", options.output)
    return errors, volumes


if __name__ == "__main__":
    main()
