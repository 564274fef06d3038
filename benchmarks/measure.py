"""The time and the memory of one whole call."""

import functools
import statistics
import threading
import time

import torch

SLOW_MS = 500  # A call that takes this long is timed only once, and not run again for its memory.


def backward_pass(forward, leaves, gradients):
    """A call that finds the leaves' gradients. Only its first use runs `forward`."""
    outputs = functools.cache(forward)
    return lambda: torch.autograd.grad(outputs(), leaves, gradients, retain_graph=True)


def wall_time(call, device):
    """Milliseconds from the call until the device is idle."""
    torch.get_device_module(device).synchronize()
    start = time.perf_counter()
    call()
    torch.get_device_module(device).synchronize()
    return 1e3 * (time.perf_counter() - start)


def median_time(call, device, seconds):
    """The median milliseconds of three warm calls, or of as many as fit into `seconds`."""
    times = []
    while sum(times) < 1e3 * seconds or (len(times) < 3 and min(times, default=0) < SLOW_MS):
        times.append(wall_time(call, device))
    return statistics.median(times)


def peak_memory(call):
    """MiB of GPU memory that a call takes beyond its input and output: torch's, plus any other.

    The second is polled from the driver, so it can miss a short peak.
    """

    def outside_torch():
        free, total = torch.cuda.mem_get_info()
        return total - free - torch.cuda.memory_reserved()

    def poll():
        while not done.is_set():
            samples.append(outside_torch())

    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    samples, done = [outside_torch()], threading.Event()
    poller = threading.Thread(target=poll)
    poller.start()
    try:
        output = call()
        torch.cuda.synchronize()
    finally:
        done.set()
        poller.join()
    inside = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del output
    return (inside + max(samples) - samples[0]) / 2**20
