"""`fdk_filter` and `fdk_backproject`, which compose to `fdk`."""

import helices
import numpy as np
import pytest
import torch
from scans import changed, cone, error, fan, turn

import torch_tigre as tt

HALF_FAN = cone(offDetector=(0, 14))
SCANS = {
    "circle": (cone(), turn(12)),
    "short scan": (cone(), np.linspace(0, 4, 12)),
    "half fan": (HALF_FAN, turn(12)),
    "curved": (cone(detector="curved"), turn(12)),
    "parallel": (cone(mode="parallel"), turn(12) / 2),
    "batch": (changed(cone(), offDetector=np.array([[(0, 0)], [(0, 14)]])), turn(12)),
    "learned": (cone(), torch.tensor(turn(12), requires_grad=True)),
    "helix": (helices.helix(helices.small(), 0.8, 16), None),
}


@pytest.mark.parametrize(
    "options", [{}, {"filter": "hann", "cutoff": 0.7}, {"filter": [1, 0.5], "pad": True}], ids=str
)
@pytest.mark.parametrize("name", SCANS)
def test_they_compose_to_fdk(name, options, device):
    A = tt.Projector(*SCANS[name])
    y = torch.rand(2, *A.range_shape, device=device, requires_grad=True)
    got = A.fdk_backproject(A.fdk_filter(y, **options), mask=True)
    want, x = A.fdk(y, mask=True, **options), torch.randn_like(got)
    assert error(got, want) < 1e-6
    assert error(*(torch.autograd.grad(v, y, x)[0] for v in (got, want))) < 1e-5


def test_the_filter_of_an_impulse_is_the_ramp(device):
    A = tt.Projector(fan(mode="parallel", dDetector=0.5), turn(12) / 2).as_2d()
    y = torch.zeros(A.range_shape, device=device)
    y[3, 90] = 1
    apart = np.arange(192) - 90
    ramp = np.where(apart % 2, -1 / (np.pi * np.maximum(np.abs(apart), 1)) ** 2, (apart == 0) / 4)
    q = A.fdk_filter(y)
    assert error(q[3], ramp * (np.pi / 12) / 0.5) < 1e-6
    assert error(A.fdk_backproject(q), A.Atb(q)) < 1e-6


def test_numpy_data_and_pieces(device):
    y = np.random.default_rng(0).random((12, 22, 36), np.float32)
    y[..., [0, -1]] = 0  # so that they look like an object within the field of view
    A = tt.Projector(HALF_FAN, turn(12), compute_on=device, max_memory=4 << 20)
    with tt._inspection.of_every_kind(False):
        q = A.fdk_filter(y)
    assert isinstance(q, np.ndarray)
    assert error(A.fdk_backproject(q), tt.fdk(torch.tensor(y), HALF_FAN, turn(12))) < 1e-5


def test_views_of_another_shape_are_refused():
    A = tt.Projector(HALF_FAN, turn(12))
    q = A.fdk_filter(torch.zeros(A.range_shape), dowang=False)
    with pytest.raises(
        ValueError, match=r"shape \(\.\.\., 12, 22, 50\).*the same parker and dowang"
    ):
        A.fdk_backproject(q)
    assert not A.fdk_backproject(q, dowang=False).any()
