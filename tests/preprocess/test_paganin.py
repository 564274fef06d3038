import numpy as np
import pytest
import torch
from faults import propagated, soft_balls

import torch_tigre as tt
from torch_tigre.errors import ScanWarning
from torch_tigre.preprocess import paganin, phase

BEAM = {"energy": 20, "delta_beta": 500}
TRUTH = soft_balls(72, 96)
# At the object, pixels are 1.5 by 1 micrometres, and the distance is 15 mm.
MEASURED = propagated(TRUTH, (1.5e-6, 1e-6), 0.015, **BEAM)
GRID = {"nDetector": (72, 96), "nVoxel": 8, "dVoxel": 1e-3}
CONE = tt.Geometry(DSO=20, DSD=80, dDetector=(6e-3, 4e-3), **GRID)  # which magnifies 4 times
PARALLEL = tt.Geometry(mode="parallel", dDetector=(1.5e-3, 1e-3), **GRID)


@pytest.mark.parametrize(
    "scan",
    [
        {"distance": 15, "pixel_size": (1.5e-3, 1e-3)},
        {"distance": 15e3, "pixel_size": np.array((1.5, 1)), "unit": "um"},
        {"geo": PARALLEL, "distance": 15},
        {"geo": tt.Projector(PARALLEL, [0.3]), "distance": 15},
        {"geo": CONE},
        {"geo": tt.VectorGeometry.from_geometry(CONE, [0.3, 1])},
        {
            "geo": tt.Geometry(DSO=20, DSD=30, dDetector=1, **GRID),
            "distance": 60,
            "pixel_size": (6e-3, 4e-3),
        },
    ],
)
def test_fresnel_propagation_is_undone(device, dtype, scan):
    got = paganin(torch.tensor(MEASURED, device=device, dtype=dtype), **scan, **BEAM)
    assert got.dtype == dtype
    assert np.linalg.norm(MEASURED - TRUTH) > np.linalg.norm(TRUTH)
    assert np.linalg.norm(got.cpu().numpy() - TRUTH) < 0.005 * np.linalg.norm(TRUTH)


@pytest.mark.parametrize("shape", [(1, 1, 128), (1, 3, 128), (1, 128, 1)])
def test_nothing_wraps_round(device, shape):
    """The step's transmission relaxes as an exponential, whose decay length is 6.08 pixels here."""
    place = np.arange(128) - 63.5
    tail = 0.25 * np.exp(-abs(place) / 6.082)
    steps = [np.where(place < 0, 0, np.log(2)), -np.log(np.where(place < 0, 1 - tail, 0.5 + tail))]
    y, want = (np.broadcast_to(s[:, None] if shape[2] == 1 else s, shape) for s in steps)
    got = paganin(torch.tensor(y, device=device), distance=15, pixel_size=1e-3, **BEAM)
    np.testing.assert_allclose(got.cpu(), want, atol=1e-3)


@pytest.mark.filterwarnings("ignore:Paganin's filter")
@pytest.mark.parametrize("pixel_size", [1e-7, 1e-2, 1e3])
def test_an_opaque_object_stays_finite_at_any_pixel_size(device, pixel_size):
    y = torch.zeros(1, 9, 20, device=device)
    y[..., 5:15] = 200
    assert paganin(y, distance=15, pixel_size=pixel_size, **BEAM).isfinite().all()


@pytest.mark.parametrize(("scale", "outcome"), [(1e-3, "blurs all"), (1e6, "next to nothing")])
def test_lengths_in_another_unit_have_a_warning(scale, outcome):
    with pytest.warns(ScanWarning, match=outcome):
        paganin(MEASURED, distance=15 * scale, pixel_size=1e-3 * scale, **BEAM)


def test_chunks_and_gradients(device, monkeypatch):
    y = torch.rand(2, 2, 3, 5, dtype=torch.float64, device=device, requires_grad=True)
    whole = paganin(y, CONE, **BEAM)
    monkeypatch.setattr(phase, "_CHUNK", 1)
    torch.testing.assert_close(paganin(y, CONE, **BEAM), whole)
    assert torch.autograd.gradcheck(lambda y: paganin(y, CONE, **BEAM), y, fast_mode=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"distance": 1}, "pixel_size must be given"),
        ({"geo": PARALLEL}, "distance must be given"),
        ({"geo": CONE, "distance": -1}, "distance must be a positive"),
        ({"geo": CONE, "pixel_size": (1, 2, 3)}, "pixel_size must be a positive"),
        ({"geo": CONE, "energy": 20000}, "must be in keV"),
        ({"geo": CONE, "delta_beta": 0}, "delta_beta must"),
        ({"geo": CONE, "unit": "inch"}, "unit must be one of"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        paganin(TRUTH, **BEAM | arguments)
