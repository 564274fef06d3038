"""Check each operator's gradient against finite differences. Put in your own scan to check that."""

import argparse

import numpy as np
import torch

import torch_tigre as tt


def slopes(operator, shape, device):
    """The slope of a least-squares loss along a random direction: by autograd, and measured."""
    x, direction = torch.randn(2, *shape, dtype=torch.float64, device=device)
    target = torch.randn_like(operator(x))

    def loss(x):
        return (operator(x) - target).square().sum() / 2

    (gradient,) = torch.autograd.grad(loss(x.requires_grad_()), x)
    measured = (loss(x + direction) - loss(x - direction)) / 2  # exact, as the loss is quadratic
    return (gradient * direction).sum().item(), measured.item()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="16³ voxels rather than 64³")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)

    size = 16 if options.small else 64
    geo = tt.Geometry(
        DSO=1000, DSD=1536, nVoxel=size, sVoxel=256, nDetector=2 * size, sDetector=409.6
    )
    angles = np.linspace(0, 2 * np.pi, size, endpoint=False)
    A, interpolated = tt.Projector(geo, angles), tt.Projector(geo, angles, "interpolated")
    operators = {
        "A": (A, A.domain_shape),
        "A, interpolated": (interpolated, A.domain_shape),
        "A.T": (A.T, A.range_shape),
        "A.Atb": (A.Atb, A.range_shape),
        "A.fdk": (A.fdk, A.range_shape),
    }
    torch.manual_seed(0)
    for name, (operator, shape) in operators.items():
        automatic, measured = slopes(operator, shape, options.device)
        print(f"{name:16} autograd / finite difference = {automatic / measured:.12f}")


if __name__ == "__main__":
    main()
