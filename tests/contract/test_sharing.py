"""Sharing one walk between views, or between the items of a batch, never changes an answer."""

import functools
import types

import numpy as np
import pytest
import reference
import torch
from scans import MODELS, adjoint_gap, changed, error, pair, tiny, turn


def square(side=6, **changes):
    return tiny(**{"nVoxel": (3, side, side), "nDetector": (4, 8)} | changes)


def tilted(angles, tilt):
    return np.stack([angles, 0 * angles + tilt, 0 * angles], 1)


EIGHT = turn(8, 0.3)
ONE_VIEW = np.arange(8) == 5
PARALLEL = {"mode": "parallel", "dDetector": 1}

SCANS = {
    "even": (square(), EIGHT),
    "odd": (square(5), EIGHT),
    "oblong": (square(nVoxel=(3, 4, 6), dVoxel=(1, 1.3, 0.8)), EIGHT),
    "float32 angles": (square(), EIGHT.astype(np.float32)),
    "shuffled and repeated": (square(), EIGHT[[5, 0, 3, 6, 0, 1, 7, 2, 4, 2]]),
    "both ends of the turn": (square(), np.linspace(0.3, 0.3 + 2 * np.pi, 9)),
    "short": (square(), EIGHT[:5]),
    "no symmetry": (square(), turn(7, 0.3)),
    "tilted panel": (square(rotDetector=(0.2, -0.15, 0.1), offDetector=(0.7, -1), COR=0.4), EIGHT),
    "upside down": (square(rotDetector=(np.pi, 0, 0), offDetector=(0.7, -1)), EIGHT),
    "on its side": (square(rotDetector=(np.pi / 2, 0, 0), offDetector=(0.7, -1)), EIGHT),
    "laminography": (square(), tilted(EIGHT, 0.5)),
    "curved": (square(detector="curved", DSO=9.3, DSD=23.1, offDetector=(0.7, -1)), EIGHT),
    "fan": (square(nVoxel=(1, 6, 6), nDetector=(1, 9)), EIGHT),
    "parallel": (square(**PARALLEL, nDetector=(3, 8)), EIGHT),
    # These miss symmetry by little, but by enough to show in float32.
    "one angle astray": (square(), EIGHT + 3e-4 * ONE_VIEW),
    "one panel astray": (square(offDetector=np.outer(ONE_VIEW, (2e-3, 0))), EIGHT),
    "volume off the axis": (square(offOrigin=(0, 0, 5e-4)), EIGHT),
    "voxels nearly square": (square(dVoxel=(1, 1, 1.0003)), EIGHT),
    # These miss it by enough to show in float64 alone.
    "one angle barely astray": (square(), EIGHT + 1e-9 * ONE_VIEW),
    "a slow helix": (square(offOrigin=np.outer(np.arange(8), (1e-9, 0, 0))), EIGHT),
    # These have rays along faces in four views, and along diagonals in the other four.
    "borderline cone": (square(nVoxel=(4, 6, 6), nDetector=(5, 7)), turn(8)),
    "borderline cone, offset": (square(nDetector=(4, 7), COR=1), turn(8)),
    "borderline cone, odd": (square(5, nDetector=(4, 7), COR=0.5), turn(8)),
    "borderline fan": (square(nVoxel=(1, 6, 6), nDetector=(1, 9)), turn(8)),
    "borderline parallel": (square(**PARALLEL, nDetector=(4, 7)), turn(8)),
    "borderline parallel, odd": (square(5, **PARALLEL, nDetector=(3, 6)), turn(8)),
}


@functools.cache
def expected(name, model):
    """The reference's matrix. It has no rules for borderline rays, so it is nudged to obey ours."""
    geo, angles = SCANS[name]
    if "borderline" in name:
        fields = "DSO DSD COR nVoxel dVoxel nDetector dDetector offOrigin offDetector rotDetector"
        names = *fields.split(), "mode", "detector", "accuracy"
        geo = types.SimpleNamespace(**{field: getattr(geo, field) for field in names})
        if model == "Siddon":  # lowering the volume puts a ray along a face in the voxel above
            geo.offOrigin = np.full(3, -1e-11)
        if model == "Joseph":  # a ray crosses more voxels along x if they are shorter along it
            geo.dVoxel = geo.dVoxel * np.array([1, 1, 1 - 1e-11])
    return torch.from_numpy(reference.MATRICES[model](geo, angles))


def tolerance_of(name, dtype):
    return 3e-5 if dtype == torch.float32 else 1e-8 if "borderline" in name else 1e-12


def noise(name, batch, device, dtype):
    geo, angles = SCANS[name]
    shapes = geo.nVoxel, (len(angles), *geo.nDetector)
    return [torch.randn(batch, *shape, device=device, dtype=dtype) for shape in shapes]


def worst(got, want, axes):
    """The greatest relative error of any entry of the first `axes` axes."""
    got, want = (t.cpu().double().flatten(axes) for t in (got, want))
    return float(((got - want).norm(dim=-1) / want.norm(dim=-1)).max())


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", SCANS)
def test_batches_of_one_to_seven_agree_with_the_reference(name, model, planned_device, dtype):
    device = planned_device
    matrix, tolerance = expected(name, model), tolerance_of(name, dtype)
    forward, back = pair(*SCANS[name], model, torch.empty(0, device=device, dtype=dtype))
    for batch in range(1, 8):
        x, y = noise(name, batch, device, dtype)
        want = (x.flatten(1).cpu().double() @ matrix.T).view(y.shape)
        assert worst(forward(x), want, 2) < tolerance
        want = (y.flatten(1).cpu().double() @ matrix).view(x.shape)
        assert worst(back(y), want, 1) < tolerance
        if batch in (1, 7):
            assert adjoint_gap(forward, back, x, y) < (3e-6 if dtype == torch.float32 else 1e-13)


def one_view(geo, angles, view):
    """The geometry and the angles of one view alone."""
    fields = {"offOrigin": geo.offOrigin, "offDetector": geo.offDetector}
    own = {name: value[view] for name, value in fields.items() if np.ndim(value) == 2}
    return changed(geo, **own), angles[view : view + 1]


def assert_as_one_at_a_time(geo, angles, model, x, y, tolerance):
    forward, back = pair(geo, angles, model, x)
    singles = [pair(*one_view(geo, angles, view), model, x) for view in range(len(angles))]
    assert worst(forward(x), torch.cat([project(x) for project, _ in singles], 1), 2) < tolerance
    total = sum(spread(y[:, [view]]) for view, (_, spread) in enumerate(singles))
    assert error(back(y), total) < tolerance


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", SCANS)
def test_views_agree_with_themselves_taken_one_at_a_time(name, model, planned_device):
    x, y = noise(name, 1, planned_device, torch.float32)
    assert_as_one_at_a_time(*SCANS[name], model, x, y, 3e-5)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("side", [37, 40])
@pytest.mark.parametrize("roll", [0, 0.1], ids=["upright", "rolled"])
def test_so_do_those_of_a_scan_that_fills_several_tiles(roll, side, model, planned_device):
    device = planned_device
    grids = {"nVoxel": (35, side, side), "nDetector": (37, 45), "DSO": 200, "DSD": 400}
    geo, angles = tiny(**grids, rotDetector=(roll, 0, 0)), turn(16)
    x, y = torch.randn(1, *geo.nVoxel, device=device), torch.randn(1, 16, 37, 45, device=device)
    assert_as_one_at_a_time(geo, angles, model, x, y, 2e-4)


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", ["even", "short", "upside down", "curved", "borderline cone"])
def test_results_repeat_bit_for_bit(name, model, planned_device):
    for batch in 1, 5:
        x, y = noise(name, batch, planned_device, torch.float32)
        first, again = pair(*SCANS[name], model, x), pair(*SCANS[name], model, x)
        for operator, twin, data in zip(first, again, (x, y), strict=True):
            result = operator(data)
            assert result.any()
            assert torch.equal(operator(data), result)
            assert torch.equal(twin(data), result)
