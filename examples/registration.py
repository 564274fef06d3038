"""Find a volume's pose from two radiographs, with the geometry's gradient (2D/3D registration).

The volume is a Shepp-Logan head in voxels. The radiographs are exact line integrals of its
ellipsoids, so they owe nothing to the voxels or to the projection model that fits them.
"""

import argparse
import math

import matplotlib.pyplot as plt
import torch

import torch_tigre as tt

# The pose to find: 5° about one oblique axis, and 5 mm along another.
ROTATION = math.radians(5) * torch.tensor([2, -1, 2], dtype=torch.float64) / 3
TRANSLATION = 5 * torch.tensor([-2, 6, 3], dtype=torch.float64) / 7
RAYS = 4  # along each side of a pixel, which averages over its area as a real one does


def simulate(size, device):
    """The two views, the head in size³ voxels, and its radiographs in the pose to find."""
    head = tt.phantoms.shepp_logan()

    def scanner(pixels):
        return tt.Geometry(
            DSO=750, DSD=1200, nVoxel=size, sVoxel=200, nDetector=pixels, sDetector=360
        )

    def views(pixels):
        return tt.VectorGeometry.from_geometry(scanner(pixels), [0, math.pi / 2])

    fine = head.projections(views(RAYS * size).moved(ROTATION, TRANSLATION), None, device=device)
    x = head.volume(scanner(size), samples=4, device=device)
    return views(size), x, torch.nn.functional.avg_pool2d(fine, RAYS)


def register(x, y, geo, steps):
    """Each pose tried, and last the result: a rotation vector (radians) and a translation (mm)."""
    pose = torch.zeros(2, 3, dtype=torch.float64, requires_grad=True)  # read on the host
    units = torch.tensor([[math.radians(1)], [1]])  # so that one step size suits both
    optimiser = torch.optim.LBFGS([pose], max_iter=steps, line_search_fn="strong_wolfe")
    history = []

    def evaluate():
        optimiser.zero_grad()
        history.append(pose.detach() * units)
        residual = project(x, geo, pose * units) - y
        for _ in range(2):  # a blur, or the fit would follow the voxels' aliasing at sharp edges
            residual = torch.nn.functional.avg_pool2d(residual, 3, stride=1, padding=1)
        loss = residual.square().mean()
        loss.backward()
        return loss

    optimiser.step(evaluate)
    return torch.stack([*history, pose.detach() * units])


def project(x, geo, pose):
    return tt.Ax(x, geo.moved(rotation=pose[0], translation=pose[1]), projection_type="Joseph")


def errors(poses):
    """The angle (degrees) and the distance (mm) from each pose to the true one."""

    def matrix(vector):
        return torch.matrix_exp(torch.linalg.cross(torch.eye(3).double(), vector.expand(3, 3)))

    chords = torch.stack([(matrix(vector) - matrix(ROTATION)).norm() for vector in poses[:, 0]])
    return torch.rad2deg(2 * torch.asin(chords / 8**0.5)), (poses[:, 1] - TRANSLATION).norm(dim=1)


def plot(y, before, after, degrees, millimetres, path):
    figure, axes = plt.subplot_mosaic(
        "abcg;defg", figsize=(8.4, 3.9), layout="constrained", width_ratios=(1, 1, 1, 1.5)
    )
    difference = {"cmap": "RdBu", "vmin": -30, "vmax": 30}
    columns = {
        "Radiographs": ("ad", y, {"cmap": "gray"}),
        "Residual before": ("be", before - y, difference),
        "Residual after": ("cf", after - y, difference),
    }
    for title, (keys, images, colours) in columns.items():
        axes[keys[0]].set_title(title)
        for key, image in zip(keys, images, strict=True):
            axes[key].imshow(image.cpu().numpy(), origin="lower", **colours)
            axes[key].set_axis_off()
    axes["g"].semilogy(degrees, label="rotation (°)")
    axes["g"].semilogy(millimetres, label="translation (mm)")
    axes["g"].set(title="Error of the pose", xlabel="evaluation")
    axes["g"].legend(loc="upper right", fontsize=8)
    figure.savefig(path)
    plt.close(figure)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128, help="voxels, and pixels, along each axis")
    parser.add_argument("--steps", type=int, default=40, help="L-BFGS steps, at most")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--output", default="registration.png")
    options = parser.parse_args(arguments)

    geo, x, y = simulate(options.size, options.device)
    print("device:", torch.cuda.get_device_name(y.device) if y.is_cuda else "CPU")
    poses = register(x, y, geo, options.steps)
    degrees, millimetres = errors(poses)
    for name, step in ("first", 0), ("final", -1):
        print(f"{name} error: {degrees[step]:.3f} degrees, {millimetres[step]:.3f} mm")
    plot(
        y,
        project(x, geo, poses[0]),
        project(x, geo, poses[-1]),
        degrees,
        millimetres,
        options.output,
    )
    print("saved", options.output)
    return poses[-1]


if __name__ == "__main__":
    main()
