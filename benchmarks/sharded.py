"""Time a ShardedProjector, and the all-reduce that its transpose ends with.

torchrun --standalone --nproc-per-node 2 benchmarks/sharded.py [workload] [--backend gloo]
"""

import argparse
import os
import statistics
from time import sleep

import torch
import torch.distributed as dist
from measure import wall_time
from workloads import WORKLOADS

import torch_tigre as tt


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workload", nargs="?", default="cone256", choices=WORKLOADS)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--backend", default="gloo")
    args = parser.parse_args()
    if args.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group(args.backend)
    work = WORKLOADS[args.workload]
    A = tt.distributed.ShardedProjector(work.geo, work.angles)
    x = torch.rand(work.batch, *A.domain_shape, device=args.device)
    y, zeros = A(x), torch.zeros_like(x)

    def slowest_rank(call):
        dist.barrier()
        time = torch.tensor(wall_time(call, args.device), device=args.device)
        dist.all_reduce(time, dist.ReduceOp.MAX)
        return float(time)

    calls = {"A": lambda: A(x), "A.T": lambda: A.T(y), "all-reduce": lambda: dist.all_reduce(zeros)}
    times = {k: statistics.median(slowest_rank(f) for _ in range(5)) for k, f in calls.items()}
    if dist.get_rank() == 0:
        job = f"{args.workload}, {dist.get_world_size()} {args.backend} ranks on {args.device}"
        print(f"{job}, ms:", ", ".join(f"{name} {time:.3g}" for name, time in times.items()))
    sleep(1)  # lets gloo's threads finish: see "Ending a job" in docs/distributed.md
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
