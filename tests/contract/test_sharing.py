"""Sharing one walk between views, or between the items of a batch, never changes an answer."""

import numpy as np
import pytest
import torch
from scans import MODELS, adjoint_gap, changed, error, pair, tiny, turn
from symmetric_scans import SCANS, expected, tolerance_of, worst


def noise(name, batch, device, dtype):
    geo, angles = SCANS[name]
    shapes = geo.nVoxel, (len(angles), *geo.nDetector)
    return [torch.randn(batch, *shape, device=device, dtype=dtype) for shape in shapes]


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
