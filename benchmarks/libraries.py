"""Each library's operators on one workload, as calls without arguments on data on the device.

An adapter takes a workload, volumes (batch, nz, ny, nx) and projections (batch, views, nv, nu).
It returns its calls by operator, or none if the library cannot describe the scan. The result of
"Ax" has the projections' shape, or is a list of their items.
"""

from functools import partial

import peers
import torch

import torch_tigre as tt


def ours(work, x, y):
    A = tt.Projector(work.geo, work.angles)
    transpose = A.T
    calls = {"Ax": lambda: A(x), "A.T": lambda: transpose(y), "Atb": lambda: A.Atb(y)}
    return calls | ({"fdk": lambda: A.fdk(y)} if work.circular else {})


def our_others(work, x, y):
    """The operators that no peer is a yardstick for."""
    calls = {}
    for model in ("Joseph", "interpolated"):
        A = tt.Projector(work.geo, work.angles, model)
        calls |= {model: partial(A, x), f"{model}.T": partial(A.T, y)}
    if work.circular:
        leaf = y.detach().requires_grad_()
        calls["fdk backward"] = _backward(A.fdk(leaf), leaf, x)
    return calls


def our_geometry_gradients(work, x, y):
    """The backward pass of each operator, for its angles alone."""
    if work.angles is None:
        return {}
    angles = torch.tensor(work.angles, requires_grad=True)
    calls = {
        f"{model} by angles": _backward(tt.Ax(x, work.geo, angles, model), angles, y)
        for model in ("Siddon", "Joseph", "interpolated")
    }
    for function in [tt.Atb, tt.fdk][: 1 + work.circular]:
        calls[f"{function.__name__} by angles"] = _backward(
            function(y, work.geo, angles), angles, x
        )
    return calls


def _backward(output, leaf, gradient):
    return partial(torch.autograd.grad, output, leaf, gradient, retain_graph=True)


# By the module that each is imported as.
LIBRARIES = {
    "torch_tigre": ours,
    "astra": peers.astra,
    "leapctype": peers.leap,
    "diffct": peers.diffct,
    "mbirtorch": peers.mbirtorch,
    "nanodrr": peers.nanodrr,
    "tigre": peers.tigre,
    "itk": peers.itk,
}
