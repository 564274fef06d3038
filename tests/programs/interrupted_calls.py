"""Sends itself Ctrl-C's signal during each kind of CPU call. Left alone, each takes long."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import torch_tigre as tt
from torch_tigre import _backends as backends
from torch_tigre._backends import wedge
from torch_tigre._core.scan import Scan
from torch_tigre._geometry.reading import read_scan
from torch_tigre._geometry.wedge import wedge_of
from torch_tigre._models import FDK, INTERPOLATED, SIDDON, Model

THREADS = int(sys.argv[1])
BACK_ENDS = str(Path(backends.__file__).parent)
DRIVERS_CALLERS = "apply", "pose_gradient", "pose_tangent", "_run_rays", "_on_cpu"


def calls_of(model: Model, pixels: int, views: int) -> dict[str, Callable[[], object]]:
    scan = read_scan(geometry(pixels), np.linspace(0, 2 * np.pi, views, endpoint=False))
    x, y = torch.ones(scan.volume_shape), torch.ones(scan.projection_shape)
    rates = torch.ones(scan.vectors.shape, dtype=torch.float64)
    calls = {
        "forward": lambda: backends.run(scan, model, False, x, torch.empty_like(y)),
        "back": lambda: backends.run(scan, model, True, y, torch.empty_like(x)),
        "gradient": lambda: backends.pose_gradient(scan, model, x, y),
        "tangent back": lambda: tangent(scan, model, True, y, rates, x),
        "tangent": lambda: tangent(scan, model, False, x, rates, y),
    }
    return {f"{model.name} {name}": call for name, call in calls.items()}


def tangent(scan: Scan, model: Model, to_volume: bool, *tensors: torch.Tensor) -> None:
    source, rates, like = tensors
    backends.pose_tangent(scan, model, to_volume, source, rates, torch.zeros_like(like))


def geometry(pixels: int) -> tt.Geometry:
    """A ray through it takes about ten thousand samples."""
    sizes = {"nVoxel": 256, "dVoxel": 1, "nDetector": pixels, "dDetector": 400 / pixels}
    return tt.Geometry(DSO=1000, DSD=1500, accuracy=0.025, **sizes)


def ray_list_calls() -> dict[str, Callable[[], object]]:
    x, origin = torch.ones(256, 256, 256), torch.tensor([-300.0, 0, 0])
    directions = torch.tensor([1.0, 0, 0]) + 0.1 * torch.rand(1_000_000, 3)
    seen: list[Scan] = []
    run, backends.run = backends.run, lambda scan, *_: seen.append(scan)
    y = tt.project_rays(x, origin, directions, geometry(4), "interpolated").fill_(1)
    backends.run, scan, y = run, seen[0], y.view(-1, 1, 1)
    return {
        "rays forward": lambda: backends.run(scan, INTERPOLATED, False, x, y.clone()),
        "rays back": lambda: backends.run(scan, INTERPOLATED, True, y, x.clone()),
        "rays gradient": lambda: backends.ray_gradient(scan, INTERPOLATED, x, y),
    }


def helix_calls() -> dict[str, Callable[[], object]]:
    helix = tt.trajectories.helix(geometry(64), np.arange(1000) / 80, feed=200)
    own = wedge_of(read_scan(helix, None))
    x, q, every = torch.ones(256, 256, 256), torch.ones(own.shape), slice(0, own.shape[0])
    return {
        "helix forward": lambda: wedge.run(own, slice(0, 256), every, False, x, q.clone()),
        "helix back": lambda: wedge.run(own, slice(0, 256), every, True, q, x.clone()),
    }


def press_ctrl_c(times: list[float]) -> None:
    """Wait until the main thread has stayed in one call of a compiled driver for a while."""
    before = None
    while True:
        time.sleep(0.15)
        frame = sys._current_frames()[threading.main_thread().ident]
        place = frame.f_code.co_name, frame.f_lasti
        if place == before and place[0] in DRIVERS_CALLERS:
            break
        before = place
    times.append(time.process_time())
    os.kill(os.getpid(), signal.SIGINT)


def interrupt(name: str, call: Callable[[], object]) -> None:
    times: list[float] = []
    finger = threading.Thread(target=press_ctrl_c, args=(times,), daemon=True)
    finger.start()
    try:
        call()
        raise AssertionError(f"{name} ran to its end")
    except KeyboardInterrupt as error:
        stopped = time.process_time()
        place = traceback.extract_tb(error.__traceback__)[-1].filename
    finger.join()
    assert place.startswith(BACK_ENDS)
    # These are the processor's times, to which other work on the machine adds nothing.
    assert stopped - times[0] < THREADS * 1.0, f"{name} went on for {stopped - times[0]} s"
    idle = time.process_time()  # by now the call's arrays are freed, which takes time too
    time.sleep(0.1)
    assert time.process_time() - idle < 0.05, f"{name} left a thread running"


signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
torch.set_num_threads(THREADS)
# The interpolated model has the generic drivers, and the other two have those for upright panels.
CALLS = calls_of(INTERPOLATED, 256, 64) | calls_of(SIDDON, 512, 201) | calls_of(FDK, 4, 8000)
CALLS |= ray_list_calls() | helix_calls()
for case in CALLS.items():
    interrupt(*case)
print(f"interrupted {len(CALLS)} calls")
