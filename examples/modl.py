"""Train a small MoDL network on noisy 50-view fan-beam scans of random ellipses.

    python examples/modl.py [--small]

MoDL (Aggarwal, Mani and Jacob, 2019) alternates one denoising network with `algorithms.prox`, which
pulls its image back towards the data. The scans are those of learned_primal_dual.py.
"""

import argparse

import torch
from learned_primal_dual import block, evaluate, fan_beam, train
from torch import nn

from torch_tigre import algorithms

FULL = {"size": 128, "rounds": 5, "channels": 32, "steps": 1000, "batch": 4, "rate": 3e-3}
SMALL = {"size": 48, "rounds": 2, "channels": 12, "steps": 150, "batch": 1, "rate": 1e-2}


class MoDL(nn.Module):
    """Maps scans (batch, views, 1, nu) to images (batch, 1, ny, nx)."""

    def __init__(self, A, rounds, channels):
        super().__init__()
        self.A, self.rounds, self.denoiser = A, rounds, block(1, channels, 1)
        # The weight is learned as a share of |A|², so that it suits any scan and unit.
        self.scale = A.norm(device="cpu") ** 2
        self.log_share = nn.Parameter(torch.tensor(0.03).log())

    def forward(self, y):
        x, weight = self.A.fdk(y), self.scale * self.log_share.exp()
        for _ in range(self.rounds):
            # With these two keywords, nothing waits for a GPU.
            x = algorithms.prox(x + self.denoiser(x), y, self.A, weight, niter=10, check_data=False)
        return x


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="a setting for a CPU")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)
    size, rounds, channels, steps, batch, rate = (SMALL if options.small else FULL).values()

    torch.manual_seed(0)
    A = fan_beam(size)
    network = MoDL(A, rounds, channels).to(options.device)
    train(network, A, steps, batch, rate, torch.Generator(options.device).manual_seed(1))
    fdk, learned = evaluate(network, A, options.device)
    print(f"PSNR on unseen phantoms: FDK {fdk:.2f} dB, MoDL {learned:.2f} dB")


if __name__ == "__main__":
    main()
