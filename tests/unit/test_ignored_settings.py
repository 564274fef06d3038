"""Settings that would have no effect, and scans that cannot be what was meant, get a warning."""

import types
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import error, fan, quietly, tiny, turn

import torch_tigre as tt
from torch_tigre.errors import ScanWarning

ANGLES, X = turn(5), torch.rand(3, 4, 5)
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "name",
    ["angles", "COR", "dso", "off_detector", "geo", "mode", "nVoxel", "compute_on", "Filter"],
)
@pytest.mark.parametrize("form", [lambda A: A, lambda A: A[:2], lambda A: A.T, lambda A: A.as_2d()])
def test_an_assignment_that_a_projector_would_ignore(name, form):
    A = form(tt.Projector(fan(), ANGLES))
    with pytest.warns(ScanWarning, match=f"Assigning {name} has no effect") as caught:
        setattr(A, name, 3.0)
    assert caught[0].filename == __file__


def test_assignments_that_take_effect_have_no_warning():
    A = tt.Projector(tiny(), torch.nn.Parameter(torch.tensor(ANGLES)))
    A.angles, A.projection_type = torch.nn.Parameter(torch.tensor(ANGLES + 1)), "Joseph"
    A.filter, A.label = "hann", "mine"
    assert error(A(X), tt.Ax(X, tiny(), ANGLES + 1, "Joseph")) < 1e-5
    with pytest.warns(ScanWarning, match="Set projection_type on its projector"):
        A.T.projection_type = "Siddon"


@pytest.mark.parametrize(
    ("name", "value", "meant"),
    [
        ("Mode", "parallel", "mode"),
        ("offdetector", (0, 5), "offDetector"),
        ("dso", 3, "DSO"),
        ("FILTER", "hann", "filter"),
        ("rot_detector", (1, 0, 0), "rotDetector"),
    ],
)
@pytest.mark.parametrize("kind", [lambda geo: geo, lambda geo: types.SimpleNamespace(**vars(geo))])
def test_a_field_in_another_letter_case(kind, name, value, meant):
    geo = kind(tiny(offDetector=(0, 1)))
    setattr(geo, name, value)
    with pytest.warns(ScanWarning, match=f"geo.{name} is no field.*Did you mean geo.{meant}"):
        tt.Ax(X, geo, ANGLES)
    setattr(geo, name, getattr(geo, meant))
    tt.Ax(X, geo, ANGLES)


def test_a_field_of_the_other_kind_of_geometry():
    geo = tt.VectorGeometry.from_geometry(tiny(), ANGLES)
    geo.COR = 3
    with pytest.warns(ScanWarning, match="A VectorGeometry has no COR"):
        tt.Ax(X, geo)


@pytest.mark.parametrize(
    "change", [lambda p: p.data.add_(0.3), lambda p: torch.optim.SGD([p], 0.1).step()]
)
def test_a_projector_on_a_function_of_a_parameter_says_when_that_has_moved(change, device):
    shift = torch.nn.Parameter(torch.zeros(1))
    A = tt.Projector(tiny(), (torch.tensor(ANGLES) + shift.sin()).to(device))
    A(X.to(device)).square().sum().backward()
    change(shift)
    for scan in A, quietly(A.__getitem__)([0]):
        with pytest.warns(ScanWarning, match="angles was computed from a tensor that has changed"):
            scan(X.to(device))


@pytest.mark.parametrize(
    "angles",
    [
        np.linspace(0, 197.3, 400),
        np.arange(0, 360, 0.1125) + RNG.normal(0, 0.02, 3200),
        np.arange(1571) * 0.1146 - 90,
        RNG.uniform(0, 360, 30),
        np.linspace(0, 200, 96, endpoint=False),
        *np.arange(180) + RNG.normal(0, 0.02, (20, 180)),
        np.linspace(-12.3, 12.3, 15),
        np.arange(2000) * 1.37,
        np.c_[turn(9), np.full(9, 30), np.zeros(9)],
    ],
)
def test_degrees_with_any_step(angles):
    with pytest.warns(ScanWarning, match="looks like degrees"):
        tt.Projector(tiny(), angles)


@pytest.mark.parametrize(
    "angles",
    [
        np.arange(3600) * np.pi / 180 + RNG.normal(0, 1e-3, 3600),
        np.arange(1234) * 2 * np.pi / 100,
        np.arange(300) * np.pi * (3 - 5**0.5),
        np.arange(500) * np.pi / (6.5 + 5**0.5 / 2),
        np.linspace(0, 21.7, 500),
        np.arange(30000) * 0.0051,
    ],
)
def test_many_turns_in_radians(angles):
    assert tt.Projector(tiny(), angles).range_shape[0] == len(angles)


def test_a_helix_may_turn_any_number_of_times():
    angles = np.linspace(0, 14.6 * np.pi, 1000)
    tt.Projector(tiny(offOrigin=np.outer(angles / 20, (1, 0, 0))), angles)
    tt.trajectories.helix(tiny(), angles, 0.3)
    with pytest.warns(ScanWarning, match="looks like degrees"):
        tt.trajectories.helix(tiny(), np.degrees(angles), 0.3)


@pytest.mark.parametrize(
    ("geo", "message"),
    [
        (fan(offDetector=(24, 0)), "No ray meets"),
        (fan(dVoxel=1e-3), "No ray meets"),
        (tiny(mode="parallel", offOrigin=(9, 0, 0)), "No ray meets"),
        (tiny(detector="curved", offDetector=(0, 40)), "No ray meets"),
        (fan(dVoxel=1000), "source is inside.*same unit"),
    ],
)
@pytest.mark.parametrize("angles", [ANGLES, torch.tensor(ANGLES, requires_grad=True)], ids=type)
def test_a_scan_that_cannot_see_its_volume(geo, message, angles):
    with pytest.warns(ScanWarning, match=message):
        tt.Projector(geo, angles)


@settings(max_examples=150)
@given(st.sampled_from([{}, {"mode": "parallel"}, {"detector": "curved"}]), st.integers(0, 10**6))
def test_no_scan_that_sees_its_volume_is_said_to_miss_it(beam, seed):
    rng = np.random.default_rng(seed)
    geo = tiny(
        **beam, DSO=15, DSD=30, offOrigin=rng.normal(0, 4, 3), rotDetector=rng.normal(0, 0.2, 3)
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        y = tt.Ax(torch.ones(3, 4, 5), geo, rng.uniform(0, 6, 1))
    assert not (y.any() and any("No ray" in str(warning.message) for warning in caught))


def test_masked_angles_are_refused():
    with pytest.raises(ValueError, match="angles must have no masked values"):
        tt.Ax(X, tiny(), np.ma.masked_greater(ANGLES, 5))


@pytest.mark.parametrize(
    ("shape", "hint"),
    [
        ((5, 192), "add them with unsqueeze"),
        ((192, 5), "Transpose it"),
        ((1, 5, 192), r"movedim\(\(-2, -3, -1\), \(-3, -2, -1\)\)"),
        ((7, 192, 1, 5), r"movedim\(\(-1, -2, -3\)"),
    ],
)
def test_a_wrong_shape_gets_the_remedy_that_fits(shape, hint):
    with pytest.raises(ValueError, match=hint):
        tt.Atb(torch.ones(shape), fan(), ANGLES)


def test_a_missing_grid_is_named():
    with pytest.raises(ValueError, match=r"needs nDetector.*got none of them\.$"):
        tt.Projector(tt.Geometry(DSO=9, DSD=20, nVoxel=2, dVoxel=1), ANGLES)
