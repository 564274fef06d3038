"""The time and the memory of one whole call."""

import statistics
import threading
import time

import torch


def wall_time(call, device):
    """Milliseconds from the call until the device is idle."""
    torch.get_device_module(device).synchronize()
    start = time.perf_counter()
    call()
    torch.get_device_module(device).synchronize()
    return 1e3 * (time.perf_counter() - start)


def median_time(call, device, seconds):
    """Of at least three warm calls, and as many more as fit into `seconds`."""
    times = []
    while len(times) < 3 or sum(times) < 1e3 * seconds:
        times.append(wall_time(call, device))
    return statistics.median(times)


def peak_memory(call):
    """MiB of GPU memory that a call takes beyond its input: torch's peak, plus anybody else's.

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
    before, samples, done = torch.cuda.memory_allocated(), [outside_torch()], threading.Event()
    poller = threading.Thread(target=poll)
    poller.start()
    wall_time(call, "cuda")
    done.set()
    poller.join()
    return (torch.cuda.max_memory_allocated() - before + max(samples) - samples[0]) / 2**20
