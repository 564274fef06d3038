"""The first call with no kernel compiled, and the host's time for a warm small call.

python benchmarks/latency.py
"""

import os
import tempfile
import timeit

import numpy as np
import torch
from measure import wall_time

import torch_tigre as tt


def main():
    geo = tt.Geometry(DSO=100, DSD=200, nVoxel=8, dVoxel=1, nDetector=12, dDetector=2)
    angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    A = tt.Projector(geo, angles)
    x, y = (torch.rand(shape, device="cuda") for shape in (A.domain_shape, A.range_shape))
    calls = {
        "A(x)": lambda: A(x),
        "A.T(y)": lambda: A.T(y),
        "A.Atb(y)": lambda: A.Atb(y),
        "A.fdk(y)": lambda: A.fdk(y),
        "Ax(x, geo, angles)": lambda: tt.Ax(x, geo, angles),
    }
    print(f"{torch.cuda.get_device_name()}\n\n| call | first, s | warm, µs |\n|---|---|---|")
    for name, call in calls.items():
        first = wall_time(call, "cuda") / 1e3
        warm = np.median(timeit.repeat(call, torch.cuda.synchronize, number=50, repeat=21)) / 50
        print(f"| `{name}` | {first:.2f} | {1e6 * warm:.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        os.environ["CUPY_CACHE_DIR"], os.environ["CUDA_CACHE_DISABLE"] = empty, "1"
        main()
