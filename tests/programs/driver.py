"""Asks the CUDA driver itself, since torch does not know what other libraries have done."""

import ctypes


def is_initialised():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0


def use_the_package_on_the_host():
    """All that a script may do before it forks."""
    import numpy as np
    import torch

    import torch_tigre as tt
    from torch_tigre.utilities.gpu import GpuIds

    assert not is_initialised(), "after importing"
    geo, angles = tt.geometry("parallel", (2, 4, 4)), np.arange(4) * np.pi / 4
    A = tt.Projector(geo, angles, gpuids=GpuIds())
    assert not is_initialised(), "after building a Projector"
    A.fdk(A(torch.ones(2, 4, 4)))
    A.norm(device="cpu")
    assert not is_initialised(), "after calls on CPU tensors"
    tt.Ax(np.ones((2, 4, 4)), geo, angles, gpuids=[])
    assert not is_initialised(), "after a call with gpuids=[]"
