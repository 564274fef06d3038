"""Measures one library in a process of its own, so that a crash or a hang there spoils no other."""

import functools
import gc
import importlib
import multiprocessing
import os
import signal
import traceback
from concurrent import futures

import torch
from libraries import LIBRARIES, OURS, ours
from measure import SLOW_MS, median_time, peak_memory
from workloads import data


class Worker:
    """Starts its process when it is first needed, and a new one after that has been stopped."""

    def __init__(self, library, args):
        self.library, self.args, self.executor = library, args, None

    def measure(self, name, work, operator, timeout):
        """A row's figures or its "error", or None if the library lacks the operator for this scan.

        The row also has "stopped" if the process was lost.
        """
        if self.executor is None:
            context = multiprocessing.get_context("spawn")
            self.executor = futures.ProcessPoolExecutor(1, context)
            self.pid = self.executor.submit(os.getpid).result()
        job = self.executor.submit(_measure, self.library, name, work, operator, self.args)
        try:
            found = job.result(timeout)
        except futures.TimeoutError:
            os.kill(self.pid, signal.SIGTERM)
            found = {"error": f"It was stopped after {timeout:.3g} s.", "stopped": True}
        except futures.BrokenExecutor:
            found = {"error": "Its process crashed.", "stopped": True}
        if found and found.get("stopped"):
            self.close()
        return found

    def close(self):
        if self.executor is not None:
            self.executor.shutdown(wait=False)
            self.executor = None


# What follows runs in the worker's process.

_prepared = {}  # the latest workload's `Trial`, by its name


def _measure(library, name, work, operator, args):
    try:
        if name not in _prepared:
            _prepared.clear()
            gc.collect()
            torch.cuda.empty_cache()
            _prepared[name] = Trial(library, work, args)
        return _prepared[name].measure(operator)
    except Exception as error:
        traceback.print_exc(limit=-2)
        found = {"error": f"{type(error).__name__}: {error}"}
        return found if _device_works(args.device) else found | {"stopped": True}


def _device_works(device):
    """After a kernel's fault, every later call to CUDA fails in the same process."""
    try:
        return bool(torch.ones(1, device=device))
    except RuntimeError:
        return False


class Trial:
    """One library's calls on the data of one workload."""

    def __init__(self, library, work, args):
        torch.use_deterministic_algorithms(args.deterministic)
        if args.shared_kib and library == OURS:
            limit_shared_memory(args.shared_kib)
        self.library, self.args = library, args
        version = getattr(importlib.import_module(library), "__version__", None)
        x, y = data(work, args.device)
        self.label = {"version": version, "data MiB": (x.nbytes + y.nbytes) / 2**20}
        self.calls, self.our_calls = LIBRARIES[library](work, x, y), ours(work, x, y)
        self.measured = {}  # by call, since one may stand for two operators

    def measure(self, operator):
        if (call := self.calls.get(operator)) is None:
            return None
        if call not in self.measured:
            self.measured[call] = self.label | self._figures(operator, call)
        return self.measured[call]

    def _figures(self, operator, call):
        device = self.args.device
        output, found = call(), {}  # The first call is not timed, since it may compile kernels.
        if self.library != OURS and output is not None:
            torch.get_device_module(device).synchronize()  # A peer may use a stream of its own.
            found["difference"] = difference(operator, output, self.our_calls[operator]())
        del output
        found["ms"] = median_time(call, device, self.args.seconds)
        if device == "cuda" and found["ms"] < SLOW_MS:
            found["MiB"] = peak_memory(call)
        return found


def difference(operator, output, expected):
    """The relative L2 norm by which a peer's result differs from ours, or NaN if it has no values.

    Libraries scale their backprojections differently, and differ outside the field of view. So
    volumes are compared in the middle half of each axis, at the scale that fits best. They are
    first averaged down to four values an axis, which removes the moiré of Siddon's transpose.
    """
    if not torch.is_tensor(output):
        output = torch.stack([torch.as_tensor(item) for item in output])
    output = output.to(expected).reshape(expected.shape)
    if operator != "Ax":
        output, expected = _coarse_middle(output), _coarse_middle(expected)
        output = output * ((output * expected).sum() / output.square().sum())
    return float(torch.dist(output, expected) / expected.norm())


def _coarse_middle(volumes):
    middle = volumes[(..., *(slice(n // 4, n - n // 4) for n in volumes.shape[1:]))]
    return torch.nn.functional.adaptive_avg_pool3d(middle, 4).double()


@functools.cache
def limit_shared_memory(kib):
    """Make torch_tigre choose its kernels as on a GPU that gives a block this much."""
    from torch_tigre._nvrtc import launch

    real_limits, most = launch.limits, (kib << 10) - launch._STATIC_SHARED

    @functools.cache
    def limits(device):
        real = real_limits(device)
        return real._replace(shared=min(real.shared, most))

    launch.limits = limits
