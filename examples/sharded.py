"""Reconstruct one scan on several processes: FDK, then CGLS, then gradient steps with a prior.

torchrun --standalone --nproc-per-node 2 examples/sharded.py
"""

import argparse
import os
import time

import torch
import torch.distributed as dist

import torch_tigre as tt


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--backend", help="by default nccl with a GPU a rank, and gloo otherwise")
    args = parser.parse_args()
    gpus = torch.cuda.device_count() if args.device == "cuda" else 0
    if gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    own_gpu = gpus >= int(os.environ["LOCAL_WORLD_SIZE"])
    dist.init_process_group(args.backend or ("nccl" if own_gpu else "gloo"))

    geo = tt.Geometry(DSO=200, DSD=400, nVoxel=32, dVoxel=1, nDetector=48, dDetector=1.5)
    A = tt.distributed.ShardedProjector(geo, torch.arange(15) * 2 * torch.pi / 15)
    truth = tt.phantoms.shepp_logan().volume(geo).to(args.device)
    y = A(truth)  # this rank's views. From a file of all of them: y = scan[A.views]

    def report(name, x):
        if dist.get_rank() == 0:
            print(f"{name}: error {torch.dist(x.detach(), truth) / truth.norm():.3f}")

    report("FDK", A.fdk(y))
    x = tt.algorithms.cgls(y, A, niter=10, verbose=False)
    report("CGLS", x)

    optimiser = torch.optim.Adam([x.requires_grad_()], 0.02)
    for _ in range(30):
        optimiser.zero_grad()
        variation = sum(x.diff(dim=axis).abs().sum() for axis in range(3))
        ((A(x) - y).square().sum() + 0.1 * variation).backward()  # the whole scan's gradient
        optimiser.step()
    report("with total variation", x)
    time.sleep(1)  # lets gloo's threads finish: see "Ending a job" in docs/distributed.md
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
