"""A long run with new angles at every step uses no more memory than a short one."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from scans import cone, turn

import torch_tigre as tt
from torch_tigre._nvrtc import launch
from torch_tigre._nvrtc.sources import Source

MIB = 1 << 20
STATM = Path("/proc/self/statm")


def resident_bytes():
    gc.collect()
    return int(STATM.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(not STATM.exists(), reason="reads host memory from /proc")
@pytest.mark.xdist_group("large")  # the driver's free memory counts every process on the GPU
def test_5000_steps_with_new_angles(device, monkeypatch):
    geo, random = cone(nVoxel=(4, 6, 8), nDetector=(6, 10)), np.random.default_rng(0)
    x = torch.rand(4, 6, 8, device=device, requires_grad=True)

    def run(steps):
        for step in range(steps):
            angles = turn(12, random.uniform(0, 7)) + random.uniform(-0.1, 0.1, 12)
            y = tt.Ax(x, geo, angles)
            loss = (y if step % 5 else tt.fdk(y, geo, angles)).square().sum()
            (gradient,) = torch.autograd.grad(loss, x)
            if step % 50 == 49:
                assert gradient.any()  # which waits, as a loop that logs its loss does

    run(200)
    monkeypatch.setattr(Source, "text", lambda *_: pytest.fail("a kernel was compiled again"))
    host = resident_bytes()
    if device == "cuda":
        pool = launch.import_cupy().get_default_memory_pool()
        pool.free_all_blocks()  # of other tests' CuPy arrays
        allocated, free = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[0]
    run(5000)
    assert resident_bytes() - host < 4 * MIB  # keeping each scan's table alone would take 8
    if device == "cuda":
        assert torch.cuda.memory_allocated() == allocated
        assert pool.total_bytes() == 0
        assert free - torch.cuda.mem_get_info()[0] < 4 * MIB, "is another process on this GPU?"
