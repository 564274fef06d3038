"""Each library's operators on one workload, as calls without arguments on data on the device.

An adapter takes a workload, volumes (batch, nz, ny, nx) and projections (batch, views, nv, nu).
It returns its calls by operator, or none if the library cannot describe the scan.

A call returns its result in our layout, as a tensor or as an iterable of the batch's items, so that
it can be compared with ours. A generator of items keeps a change of layout out of the time.
"""

from functools import partial

import peers
import torch
from measure import backward_pass

import torch_tigre as tt

USUAL = ["Ax", "A.T", "Atb", "fdk"]  # Our first two use Siddon's model, and Atb has FDK's weights.
MODELS = ["Joseph", "interpolated", "footprint"]
MORE = [*(model + way for model in MODELS for way in ("", ".T")), "fdk backward"]
BY_ANGLES = [f"{name} by angles" for name in ("Siddon", *MODELS, "Atb", "fdk")]


def ours(work, x, y):
    geo = work.geo
    A = tt.Projector(geo, work.angles)
    calls = {"Ax": partial(A, x), "A.T": partial(A.T, y), "Atb": partial(A.Atb, y)}
    for model in MODELS:
        other = tt.Projector(geo, work.angles, model)
        calls |= {model: partial(other, x), f"{model}.T": partial(other.T, y)}
    if work.has_fdk:
        leaf = y.detach().requires_grad_()
        calls["fdk"] = partial(A.fdk, y)
        calls["fdk backward"] = backward_pass(partial(A.fdk, leaf), leaf, x)
    return calls if work.angles is None else calls | _geometry_gradients(work, x, y)


def _geometry_gradients(work, x, y):
    """The backward pass of each of our operators, for its angles alone."""
    geo, angles = work.geo, torch.tensor(work.angles, requires_grad=True)
    calls = {
        f"{model} by angles": backward_pass(partial(tt.Ax, x, geo, angles, model), angles, y)
        for model in ("Siddon", *MODELS)
    }
    for function in [tt.Atb, tt.fdk] if work.has_fdk else [tt.Atb]:
        forward = partial(function, y, geo, angles)
        calls[f"{function.__name__} by angles"] = backward_pass(forward, angles, x)
    return calls


# Each library goes by the name of the module that it is imported as.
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
OURS, *PEERS = LIBRARIES
