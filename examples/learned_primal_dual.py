"""Train a learned primal-dual network on noisy 50-view fan-beam scans of random ellipses.

    python examples/learned_primal_dual.py [--small]
    torchrun --nproc-per-node=2 examples/learned_primal_dual.py

The network follows Adler and Öktem, "Learned Primal-Dual Reconstruction" (2018), and starts from
the FDK image.
"""

import argparse
import os
import time

import numpy as np
import torch
from torch import distributed, nn

import torch_tigre as tt

VIEWS = 50
NOISE = 0.02  # its standard deviation, as a share of the mean line integral
FULL = {"size": 128, "iterations": 8, "channels": 32, "steps": 2000, "batch": 4, "rate": 1e-3}
SMALL = {"size": 48, "iterations": 3, "channels": 12, "steps": 300, "batch": 1, "rate": 4e-3}


def fan_beam(size):
    """A projector for size² pixels on the square from -1 to 1."""
    geo = tt.Geometry(
        DSO=4,
        DSD=8,
        nVoxel=(1, size, size),
        dVoxel=2 / size,
        nDetector=(1, 3 * size // 2),
        dDetector=4 / size,
    )
    return tt.Projector(geo, np.linspace(0, 2 * np.pi, VIEWS, endpoint=False))


def simulate(A, count, generator, ellipses=12):
    """Phantoms (count, 1, ny, nx) with values from 0 to 1, and their noisy scans."""
    device = generator.device
    draws = torch.rand(6, count, ellipses, 1, 1, generator=generator, device=device)
    centres, radii, turn, value = draws[:2] - 0.5, 0.05 + 0.4 * draws[2:4], *draws[4:]
    line = torch.linspace(-1, 1, A.domain_shape[-1], device=device)
    dx, dy = line - centres[0], line[:, None] - centres[1]
    cos, sin = torch.cos(torch.pi * turn), torch.sin(torch.pi * turn)
    inside = torch.hypot((cos * dx + sin * dy) / radii[0], (cos * dy - sin * dx) / radii[1]) < 1
    x = (inside * (0.7 * value - 0.15)).sum(1, keepdim=True).clamp(0, 1)
    y = A(x)
    noise = torch.randn(y.shape, generator=generator, device=device)
    return x, y + NOISE * y.mean((1, 2, 3), keepdim=True) * noise


def block(inputs, channels, outputs):
    last = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
    nn.init.normal_(last.weight, std=1e-3)  # so that training starts close to FDK
    return nn.Sequential(
        nn.Conv2d(inputs, channels, 3, padding=1),
        nn.PReLU(channels),
        nn.Conv2d(channels, channels, 3, padding=1),
        nn.PReLU(channels),
        last,
    )


class PrimalDual(nn.Module):
    """Maps scans (batch, views, 1, nu) to images (batch, 1, ny, nx)."""

    def __init__(self, A, iterations, channels, memory=5):
        super().__init__()
        self.A, self.memory = A, memory
        self.scale = 1 / A.norm(device="cpu")  # on the CPU, so that the process can still fork
        self.duals = nn.ModuleList(block(memory + 2, channels, memory) for _ in range(iterations))
        self.primals = nn.ModuleList(block(memory + 1, channels, memory) for _ in range(iterations))

    def forward(self, y):
        # An image's one slice is its channel. A scan's one row becomes one by a transpose.
        data = self.scale * y.transpose(1, 2)
        x = self.A.fdk(y).repeat(1, self.memory, 1, 1)
        h = torch.zeros_like(data).repeat(1, self.memory, 1, 1)
        for dual, primal in zip(self.duals, self.primals, strict=True):
            projected = self.scale * self.A(x[:, 1:2]).transpose(1, 2)
            h = h + dual(torch.cat([h, projected, data], 1))
            backprojected = self.scale * self.A.T(h[:, :1].transpose(1, 2))
            x = x + primal(torch.cat([x, backprojected], 1))
        return x[:, :1]


def train(network, A, steps, batch, rate, generator):
    optimiser = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, cycle_momentum=False)
    for _ in range(steps):
        x, y = simulate(A, batch, generator)
        optimiser.zero_grad()
        nn.functional.mse_loss(network(y), x).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()


@torch.no_grad()
def evaluate(network, A, device):
    """Mean PSNR on unseen phantoms: of FDK with its best filter, and of the network."""
    x, y = simulate(A, 32, torch.Generator(device).manual_seed(0))

    def psnr(images):
        return -10 * (images.clamp(0, 1) - x).square().mean((1, 2, 3)).log10().mean().item()

    filters = ("ram_lak", "shepp_logan", "cosine", "hamming", "hann")
    return max(psnr(A.fdk(y, filter=name)) for name in filters), psnr(network(y))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="a setting for a CPU")
    parser.add_argument("--steps", type=int, help="training steps")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--backend", help="under torchrun: by default nccl, or gloo on the CPU")
    options = parser.parse_args(arguments)
    size, iterations, channels, steps, batch, rate = (SMALL if options.small else FULL).values()

    torch.manual_seed(0)
    A, rank = fan_beam(size), int(os.environ.get("RANK", 0))
    if distributed.is_torchelastic_launched():
        if options.device == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        backend = options.backend or ("nccl" if options.device == "cuda" else "gloo")
        distributed.init_process_group(backend)
    network = PrimalDual(A, iterations, channels).to(options.device)
    train(
        nn.parallel.DistributedDataParallel(network) if distributed.is_initialized() else network,
        A,
        options.steps or steps,
        batch,
        rate,
        torch.Generator(options.device).manual_seed(1 + rank),
    )
    if distributed.is_initialized():
        time.sleep(1)  # lets gloo's threads finish: see "Ending a job" in docs/distributed.md
        distributed.destroy_process_group()
    if rank == 0:
        fdk, learned = evaluate(network, A, options.device)
        print(f"PSNR on unseen phantoms: FDK {fdk:.2f} dB, learned primal-dual {learned:.2f} dB")


if __name__ == "__main__":
    main()
