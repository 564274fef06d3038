"""Every model, both ways, against independent dense matrices and against TIGRE's recordings."""

import functools
import json
import types
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from scans import MODELS, TABLE, error, pair

import torch_tigre as tt

RECORDINGS = dict(np.load(Path(__file__).parents[1] / "data" / "tigre-recordings.npz"))


@functools.cache
def expected(name, model):
    return torch.from_numpy(reference.MATRICES[model](*TABLE[name]))


def dense(operator, shape, like):
    """(outputs, inputs)."""
    basis = torch.eye(int(np.prod(shape)), dtype=like.dtype, device=like.device)
    return operator(basis.view(-1, *shape)).flatten(1).T


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", TABLE)
def test_dense_matrices(name, model, device, dtype):
    geo, angles = TABLE[name]
    like = torch.empty(0, device=device, dtype=dtype)
    forward, back = pair(geo, angles, model, like)
    matrix = dense(forward, tuple(geo.nVoxel), like)
    transposed = dense(back, (len(angles), *geo.nDetector), like)
    tolerance = 3e-5 if dtype == torch.float32 else 1e-12
    assert error(matrix, expected(name, model)) < tolerance
    assert error(transposed.T, expected(name, model)) < tolerance
    assert error(transposed.T, matrix) < tolerance
    assert matrix.min() >= 0
    assert transposed.min() >= 0


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", TABLE)
def test_deterministic_mode_gives_the_same_numbers(name, model, device, dtype):
    geo, angles = TABLE[name]
    x = torch.randn(2, *geo.nVoxel, device=device, dtype=dtype)
    y = torch.randn(2, len(angles), *geo.nDetector, device=device, dtype=dtype)
    forward, back = pair(geo, angles, model, x)
    matrix, tolerance = expected(name, model), 3e-5 if dtype == torch.float32 else 1e-12
    assert error(forward(x).flatten(1), x.flatten(1).cpu().double() @ matrix.T) < tolerance
    assert error(back(y).flatten(1), y.flatten(1).cpu().double() @ matrix) < tolerance


CALLS = {
    "Ax_siddon": ("noise", tt.Ax, 1e-4),
    "Ax_interpolated": ("volume", functools.partial(tt.Ax, projection_type="interpolated"), 3e-3),
    "Atb_fdk": ("projections", tt.Atb, 1e-3),
} | {
    f"fdk_{name}": ("scan", functools.partial(tt.fdk, filter=name), 2e-3)
    for name in ("ram_lak", "shepp_logan", "cosine", "hamming", "hann")
}


@pytest.mark.parametrize("key", [key for key in RECORDINGS if key.split("/")[1] in CALLS])
def test_tigre_recordings(key, device, dtype):
    case, output = key.split("/")
    source, call, tolerance = CALLS[output]
    geo = types.SimpleNamespace(**json.loads(str(RECORDINGS[f"{case}/geometry"])))
    data = torch.tensor(RECORDINGS[f"{case}/{source}"], device=device, dtype=dtype)
    assert error(call(data, geo, RECORDINGS[f"{case}/angles"]), RECORDINGS[key]) < tolerance
