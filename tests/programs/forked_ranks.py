"""Forks two DDP ranks with angles of their own, and saves each one's output and gradient."""

import datetime
import sys
import time
from pathlib import Path

import driver
import torch
from harness import Network, small
from torch import distributed

folder, kind = Path(sys.argv[1]), sys.argv[2]
driver.use_the_package_on_the_host()
projectors, x = [small(0.1), small(0.5)], torch.load(folder / "x.pt")


def work(rank):
    device = f"cuda:{rank % torch.cuda.device_count()}" if kind == "cuda" else "cpu"
    distributed.init_process_group(
        "gloo", (folder / "store").as_uri(), datetime.timedelta(seconds=120), 2, rank
    )
    network = Network(projectors[rank]).to(device)
    parallel = torch.nn.parallel.DistributedDataParallel(network)
    y = parallel(x.to(device))
    y.backward(y.detach())
    assert kind == "cpu" or driver.is_initialised()  # so the question can be answered with yes
    torch.save((y.detach().cpu(), network.weight.grad.cpu()), folder / f"rank{rank}.pt")
    distributed.barrier()
    time.sleep(1)  # lets gloo's threads finish: see "Ending a job" in docs/distributed.md
    distributed.destroy_process_group()


torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
