"""Time host data under a memory cap, against copying it to the GPU and back whole.

python benchmarks/large.py [--size 1024] [--views 720] [--gib 2 0.5]
"""

import argparse
import statistics
from functools import partial

import torch
from measure import wall_time
from workloads import Workload, data

import torch_tigre as tt


def operators(work, **places):
    A = tt.Projector(work.geo, work.angles, **places)
    return {"Ax": A, "A.T": A.T, "Atb": A.Atb, "fdk": A.fdk}


def seconds(call, repeats):
    return statistics.median(wall_time(call, "cuda") for _ in range(repeats)) / 1e3


def row(name, work, given, args):
    """`given` is on the GPU."""
    whole, host = operators(work)[name], given.cpu()
    want = whole(given)
    cells = [seconds(partial(whole, given), 1)]
    cells.append(seconds(lambda: whole(host.cuda()).cpu(), args.repeats))
    pinned = host.pin_memory(), torch.empty_like(want, device="cpu", pin_memory=True)
    cells.append(seconds(lambda: pinned[1].copy_(whole(pinned[0].cuda())), args.repeats))
    texts = [f"{cell:.2f}" for cell in cells]
    for gib in args.gib:
        call = partial(operators(work, compute_on="cuda", max_memory=gib * 2**30)[name], host)
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        got = call()
        peak = (torch.cuda.max_memory_allocated() - before) / 2**30
        difference = torch.dist(got.cuda(), want) / want.norm()
        time = seconds(call, args.repeats)
        texts.append(f"{time:.2f} ({time / cells[1]:.2f}×, {peak:.2f} GiB, {difference:.0e})")
    return f"| `{name}` | {' | '.join(texts)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=1024, help="voxels and pixels a side")
    parser.add_argument("--views", type=int, default=720)
    parser.add_argument("--gib", type=float, nargs="+", default=[2], help="the caps")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    work = Workload((args.size,) * 3, (args.size,) * 2, args.views)
    x, y = data(work, "cuda")
    heads = ["operator", "on the GPU", "copied whole", "from and to pinned memory"]
    heads += [f"under {gib:g} GiB" for gib in args.gib]
    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads. Seconds; in")
    print("brackets, the time over copying whole, the peak memory and the relative difference.\n")
    print(f"| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    for name in operators(work):
        print(row(name, work, x if name == "Ax" else y, args), flush=True)


if __name__ == "__main__":
    main()
