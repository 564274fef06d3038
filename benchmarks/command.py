"""Time `torch-tigre recon` beside only reading and writing its files, and give its peak memory.

python benchmarks/command.py FOLDER [--size 1024] [--views 1440] [options of recon]

The scan is of a phantom in 16-bit TIFFs, with an offset axis, a rolled panel and dead pixels, which
the command must find. It and the volume are in FOLDER while this runs: 7 GiB by default. Files are
read from the system's cache, and writes are not flushed, for the command and the baseline alike.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
import torch

import torch_tigre as tt

DSO, DSD, WIDTH, WHITE = 200.0, 600.0, 200.0, 50_000
PHANTOM = tt.phantoms.Ellipsoids(
    [(0.02, 0, 0, 0, 26, 22, 24), (0.04, 11, 3, 0, 5), (0.03, -6, 9, 12, 4), (-0.02, 0, -8, -9, 6)]
)


def write_scan(folder, size, views, roll):
    """Returns the command's options for it."""
    folder.mkdir()
    pixel, device = WIDTH / size, "cuda" if torch.cuda.is_available() else "cpu"
    geo = tt.Geometry(
        DSO=DSO,
        DSD=DSD,
        nDetector=(size, size),
        dDetector=pixel,
        nVoxel=(size, size, size),
        dVoxel=pixel * DSO / DSD,
        offDetector=(0, 0.7),
        rotDetector=(np.deg2rad(roll), 0, 0),
    )
    dead = torch.rand(size, size, device=device) < 1e-4
    for view in range(views):
        y = PHANTOM.projections(geo, [2 * np.pi * view / views], device=device)[0]
        counts = torch.poisson(WHITE * y.neg().exp()).masked_fill(dead, 0).flip(0)
        tifffile.imwrite(folder / f"view_{view:05}.tif", counts.cpu().numpy().astype(np.uint16))
    given = {"step": 360 / views, "pixel": pixel, "DSO": DSO, "DSD": DSD, "white": WHITE}
    return [str(folder), *(f"--{name}={value}" for name, value in given.items())]


def recon(options, output):
    """The seconds and the peak GiB of host memory of a new process, and the volume's shape."""
    start = time.perf_counter()
    words = [sys.executable, "-m", "torch_tigre", "recon", "--quiet", "--overwrite", "-o", output]
    process = subprocess.Popen([*words, *options])
    _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - start, status
    if status:
        sys.exit("The command failed.")
    with tifffile.TiffFile(output) as volume:
        shape = volume.series[0].shape
    output.unlink()
    return seconds, usage.ru_maxrss / 2**20, shape


def read_and_write(folder, output, shape):
    start, image = time.perf_counter(), np.ones(shape[-2:], np.float32)
    for path in sorted(folder.iterdir()):
        tifffile.imread(path)
    slices = (image for _ in range(int(np.prod(shape[:-2]))))
    tifffile.imwrite(output, slices, shape=shape, dtype=np.float32, bigtiff=True)
    seconds = time.perf_counter() - start
    output.unlink()
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--views", type=int, default=1440)
    parser.add_argument("--roll", type=float, default=0.2, help="in degrees")
    parser.add_argument("--repeats", type=int, default=3)
    args, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        folder, output = Path(name), Path(name) / "volume.tif"
        small = write_scan(folder / "small", 64, 90, args.roll)
        large = write_scan(folder / "large", args.size, args.views, args.roll)
        print("| Start-up, s | Files alone, s | Command, s | Ratio | Host GiB, and at start-up |")
        print("|---|---|---|---|---|")
        for _ in range(args.repeats):  # The first row may include the compiling of kernels.
            start_up, least, _ = recon(small, output)
            seconds, memory, shape = recon([*large, *others], output)
            files = read_and_write(folder / "large", output, shape)
            times = start_up, files, seconds, (seconds - start_up) / files, memory
            print("|", " | ".join(f"{value:.2f}" for value in times) + f", {least:.2f} |")


if __name__ == "__main__":
    main()
