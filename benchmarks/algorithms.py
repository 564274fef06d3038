"""Time the iterative methods on TIGRE's default scan, from NumPy to NumPy, and print their errors.

python benchmarks/algorithms.py [method ...] [--size 64] [--json results.json]
"""

import argparse
import inspect
import json
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measure import median_time, wall_time

import torch_tigre as tt
from torch_tigre import algorithms
from torch_tigre._core.arrays import default_device

SIZE, VIEWS = 256, 50

# μ, then x, y, z and the radius in half-widths of the volume
SPHERES = [
    (0.02, 0, 0, 0, 0.8),
    (-0.01, 0.3, 0.1, 0, 0.25),
    (0.02, -0.3, -0.2, 0.2, 0.15),
    (0.005, 0, 0.4, -0.3, 0.2),
]

# Keywords, then the seconds and the error recorded for TIGRE 3.1.3 at the full size, on an H100.
# docs/performance.md says why one has none.
# PICCS also gets the `prior` of `prior_image`.
RUNS = {
    "cgls": ({"niter": 20}, 8.7, 0.098),
    "sirt": ({"niter": 20}, 6.7, 0.158),
    "ossart": ({"niter": 10, "blocksize": 10}, 11.7, 0.101),
    "sart": ({"niter": 3}, 33.6, 0.101),
    "os_asd_pocs": ({"niter": 10, "blocksize": 10}, 18.5, 0.101),
    "hybrid_lsqr": ({"niter": 8, "lmbda": 1}, 10.7, 0.119),
    "ab_gmres": ({"niter": 3}, 8.7, 0.236),
    "ba_gmres": ({"niter": 3}, 10.4, 0.244),
    "irn_tv_cgls": ({"niter": 2, "niter_outer": 2, "lmbda": 0.02}, 10.9, 0.248),
    "hybrid_flsqr_tv": ({"niter": 1, "lmbda": 0.1}, None, None),
    "piccs": ({"niter": 1, "prior_ratio": 0.5}, 17.9, 0.163),
    "os_piccs": ({"niter": 4, "blocksize": 10, "prior_ratio": 0.5}, 9.6, 0.149),
    "pcsd": ({"niter": 1}, 25.9, 0.123),
    "aw_pcsd": ({"niter": 1}, 25.2, 0.115),
    "os_pcsd": ({"niter": 3, "blocksize": 10}, 8.2, 0.158),
    "os_aw_pcsd": ({"niter": 3, "blocksize": 10}, 7.7, 0.155),
}


def reference_scan(size, pixels):
    """TIGRE's default scan, with size³ voxels and pixels² pixels; and the phantom."""
    geo = tt.Geometry(
        DSO=1000,
        DSD=1536,
        nVoxel=(size,) * 3,
        dVoxel=256 / size,
        nDetector=(pixels,) * 2,
        dDetector=0.8 * 512 / pixels,
    )
    return geo, np.linspace(0, 2 * np.pi, VIEWS, endpoint=False), spheres(size, SPHERES)


def spheres(size, parts):
    z, y, x = (np.ogrid[:size, :size, :size][i] * 2 / size + 1 / size - 1 for i in range(3))
    phantom = np.zeros((size,) * 3, np.float32)
    for mu, a, b, c, radius in parts:
        phantom[(x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 <= radius**2] += mu
    return phantom


def prior_image(size):
    """The phantom as an earlier scan saw it, before its last sphere appeared."""
    return spheres(size, SPHERES[:-1])


def results(args, device):
    geo, angles, phantom = reference_scan(args.size, args.pixels)
    A = tt.Projector(geo, angles, args.model)
    proj, scan = A(phantom), (geo, angles) if args.model == "Siddon" else (A,)
    for name in args.methods or RUNS:
        options, seconds, error = RUNS[name]
        method = getattr(algorithms, name)
        if args.matched and "backprojection_type" in inspect.signature(method).parameters:
            options = options | {"backprojection_type": "matched"}
        prior = {"prior": prior_image(args.size)} if "piccs" in name else {}
        call = partial(method, proj, *scan, verbose=False, **options, **prior)
        images = []
        first = wall_time(lambda call=call, images=images: images.append(call()), device)
        miss = np.square(images.pop() - phantom).sum(dtype=float)
        yield {
            "method": name,
            **options,
            "seconds": (first if args.once else median_time(call, device, 1)) / 1e3,
            "error": (miss / np.square(phantom).sum(dtype=float)) ** 0.5,
        } | ({"tigre_seconds": seconds, "tigre_error": error} if args.full else {})


def line(row):
    cells = [row["method"], row["niter"], f"{row['seconds']:.3g}", f"{row['error']:.4f}"]
    if row.get("tigre_error") is None:
        cells += ["not measured"] * 2 * ("tigre_error" in row)
    else:
        cells.append(f"{row['tigre_seconds']} ({row['tigre_seconds'] / row['seconds']:.3g}×)")
        cells.append(f"{row['tigre_error']} (ours {row['error'] / row['tigre_error']:.2f}×)")
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("methods", nargs="*", help=f"of {', '.join(RUNS)}")
    parser.add_argument("--size", type=int, default=SIZE, help="voxels a side")
    parser.add_argument("--pixels", type=int, help="a side; by default twice the size")
    parser.add_argument("--matched", action="store_true", help="always use the exact transpose")
    parser.add_argument("--model", default="Siddon", help="for the data and for the methods")
    parser.add_argument("--once", action="store_true", help="time one cold call, for slow devices")
    parser.add_argument("--json", type=Path, default="benchmark-algorithms.json")
    args = parser.parse_args()
    if unknown := set(args.methods) - set(RUNS):
        parser.error(f"methods must be among {', '.join(RUNS)}; got {sorted(unknown)}")
    args.pixels = args.pixels or 2 * args.size
    args.full = (args.size, args.pixels) == (SIZE, 2 * SIZE) and args.model == "Siddon"

    device = default_device().type
    threads = f"{torch.get_num_threads()} CPU threads"
    hardware = torch.cuda.get_device_name() if device == "cuda" else threads
    heads = ["method", "iterations", "seconds", "relative L2 error"]
    heads += ["TIGRE's recorded seconds", "TIGRE's error"] * args.full
    print(f"{hardware}, {args.size}³ voxels, {args.pixels}² pixels\n")
    print(f"| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    rows = []
    for row in results(args, device):
        rows.append(row)
        print(line(row), flush=True)
    versions = {"torch": torch.__version__, "torch_tigre": tt.__version__}
    run = {"hardware": hardware, "versions": versions, "warm": not args.once}
    args.json.write_text(
        json.dumps(run | {"size": args.size, "pixels": args.pixels, "rows": rows}, indent=1)
    )


if __name__ == "__main__":
    main()
