"""Time whole training steps whose geometry is new at each step, and lives on the device.

python benchmarks/changing.py [--tiny]

A step is the forward pass, a squared loss and the backward pass. nanodrr is timed beside the
radiographs if it is installed. Torch runs a GPU's backward pass on another thread, and on some
hosts waking that thread costs more than a small step. So each step is also timed without it.
"""

import argparse
import importlib.util
import math
import statistics
import warnings
from functools import partial

import numpy as np
import torch
from measure import wall_time
from peers import nanodrr_subject

import torch_tigre as tt

VOXEL = np.array([0.7, 0.7, 1.0])  # of the radiographs' volume, as (x, y, z) in mm


def own_angles(geo, batch, device, through_fdk=False):
    """Each item has 60 random angles of its own."""
    x = torch.rand(batch, *geo.nVoxel, device=device, requires_grad=True)

    def step():
        angles = 2 * math.pi * torch.rand(batch, 60, 1, device=device)
        y = tt.Ax(x, geo, angles)
        (tt.fdk(y, geo, angles) if through_fdk else y).square().sum().backward()

    return step


def radiographs(x, pixels, count, model):
    """From 4 x 4 poses, with their gradient."""
    grids = {"nVoxel": x.shape, "dVoxel": VOXEL[::-1], "nDetector": pixels, "dDetector": 2}
    scanner = tt.VectorGeometry.from_geometry(tt.Geometry(DSO=850, DSD=1020, **grids), [np.pi / 2])
    twist = torch.zeros(count, 4, 4, device=x.device)
    twist[:, :3] = 0.2 * torch.randn(count, 3, 4, device=x.device) / math.sqrt(2)
    twist[:, :3, :3] = twist[:, :3, :3] - twist[:, :3, :3].mT
    poses = torch.matrix_exp(twist).requires_grad_()

    def step():
        tt.Ax(x, scanner.moved(matrix=poses), projection_type=model).square().sum().backward()

    return step


def nanodrr_radiographs(x, pixels, count):
    from nanodrr.camera import make_k_inv, make_rt_inv
    from nanodrr.drr import render

    subject = nanodrr_subject(x, VOXEL)
    camera = make_k_inv(1020.0, 2.0, 2.0, 0.0, 0.0, pixels, pixels, device=x.device)
    degrees, shift = 0.2 * torch.randn(2, count, 3, device=x.device)
    poses = make_rt_inv(degrees.rad2deg(), shift + shift.new_tensor([0, 850, 0])).requires_grad_()
    arguments = subject, camera.expand(count, 3, 3), poses, x.new_full((count,), 1020)
    return lambda: render(*arguments, pixels, pixels).square().sum().backward()


def random_rays(size, count, device, learned=False):
    """From a sphere round the volume, towards points within it."""
    geo = tt.Geometry(nVoxel=size, dVoxel=1)
    x = torch.rand(size, size, size, device=device, requires_grad=True)
    origins = 2 * size * torch.nn.functional.normalize(torch.randn(count, 3, device=device))
    directions = size * (torch.rand(count, 3, device=device) - 0.5) - origins
    origins.requires_grad_(learned), directions.requires_grad_(learned)
    return lambda: tt.project_rays(x, origins, directions, geo).square().sum().backward()


def no_operator(device):
    """What a step costs before any operator."""
    x = torch.rand(16384, device=device, requires_grad=True)
    return lambda: (2 * x).square().sum().backward()


def as_cuda_graph(step):
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        step()
    graph.step = step  # the graph reads the tensors that it holds
    return graph.replay


def steps(device, shrink):
    """Each row's name, and what makes its step. `shrink` divides every size."""
    scanner = {"DSO": 1000, "DSD": 1536, "sVoxel": 256, "sDetector": 409.6}
    side = 512 // shrink
    fan = tt.Geometry(**scanner, nVoxel=(1, side, side), nDetector=(1, 768 // shrink))
    cone = tt.Geometry(**scanner, nVoxel=128 // shrink, nDetector=192 // shrink)
    yield "16 fan images, 60 angles each", partial(own_angles, fan, 16, device)
    yield "the same, through `fdk` too", partial(own_angles, fan, 16, device, True)
    yield "4 volumes, 60 angles each", partial(own_angles, cone, 4, device)
    yield "the same, through `fdk` too", partial(own_angles, cone, 4, device, True)
    x, pixels = torch.rand(side // 2, side, side, device=device), 200 // shrink
    for count, name in (1, "one radiograph"), (32, "32 radiographs"):
        for model in "Siddon", "Joseph":
            make = partial(radiographs, x, pixels, count, model)
            yield f"{name}, {model}", make
            if count == 1 and device == "cuda":
                yield "the same, as a CUDA graph", lambda make=make: as_cuda_graph(make())
        if importlib.util.find_spec("nanodrr"):
            yield f"{name}, nanodrr", partial(nanodrr_radiographs, x, pixels, count)
    rays = partial(random_rays, 128 // shrink, 16384 // shrink, device)
    yield "16,384 random rays", rays
    yield "the same, with the rays' gradient too", partial(rays, learned=True)
    yield "`2 * x` in place of an operator", partial(no_operator, device)


def time_a_step(step, device, count):
    """Milliseconds: the median of five loops of `count` steps, each waiting only at its end."""

    def loop():
        for _ in range(count):
            step()

    step(), step()
    return statistics.median(wall_time(loop, device) for _ in range(5)) / count


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true", help="only see that it runs")
    tiny = parser.parse_args(arguments).tiny
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    warnings.simplefilter("ignore", tt.errors.ScanWarning)  # random angles can leave a wide gap
    print(f"{torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}\n")
    print("| step | ms | on one thread |\n|---|---|---|")
    for name, make in steps(device, 32 if tiny else 1):
        step, count = make(), 1 if tiny else 30
        usual = time_a_step(step, device, count)
        with torch.autograd.set_multithreading_enabled(False):
            print(f"| {name} | {usual:.3g} | {time_a_step(step, device, count):.3g} |", flush=True)


if __name__ == "__main__":
    main()
