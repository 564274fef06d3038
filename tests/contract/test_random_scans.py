"""On random scans, each device's float32 kernels agree with the generic float64 CPU ones."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from random_scans import float32_tolerance, scanner
from scans import ANYWHERE, MODELS, adjoint_gap, error, pair, turn

import torch_tigre as tt


def curve(geo):
    """Bends the panel, if it would then span no more than it may: 160°, and 5° a column."""
    span = geo.sDetector[1] + 2 * np.abs(geo.offDetector).max()
    if span < 2 * geo.DSD and geo.dDetector[1] < 0.08 * geo.DSD:
        geo.detector = "curved"


@st.composite
def scans(draw, kind):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    parallel = draw(st.booleans()) and kind != "upright"
    slices = draw(st.sampled_from([1, 2, 7, 33, 70, 131, 260]))
    rows = draw(st.sampled_from([1, 3, 20, 65, 140]))
    if kind == "planar":
        slices = rows = min(slices, 7) if parallel else 1
    counts = np.array([slices, draw(st.integers(1, 40)), draw(st.integers(1, 40))])
    geo, views = scanner(draw, rng, parallel, counts, rows, 6, 45)
    size = geo.sVoxel
    geo.offOrigin = rng.uniform(-0.2, 0.2, (views, 3)) * size
    geo.offDetector = rng.uniform(-0.2, 0.2, (views, 2)) * geo.sDetector
    geo.COR = rng.uniform(-1, 1)
    geo.rotDetector = rng.uniform(-0.4, 0.4, 3) * [kind == "any", kind == "any", 1]
    if kind == "planar":
        geo.sDetector[0], geo.offOrigin[:, 0], geo.offDetector[:, 0] = size[0], 0, 0
    angles = rng.uniform(-3, 3, (views, 3) if kind == "any" else views)
    if not parallel and draw(st.booleans()):
        curve(geo)
    return geo, angles, draw(st.sampled_from([1, 2, 5, 17] if kind == "planar" else [1, 2]))


@st.composite
def turning_scans(draw):
    """Evenly spaced views, with perhaps one small fault in their symmetry."""
    rng, parallel = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.booleans())
    slices, rows = draw(st.sampled_from([(1, 1), (2, 3), (19, 20), (70, 33), (33, 140)]))
    side = draw(st.integers(2, 40))
    counts = np.array([slices, side, side + draw(st.sampled_from([0, 0, 3]))])
    geo, _ = scanner(draw, rng, parallel, counts, rows, 6, 45)
    geo.dVoxel[2] = geo.dVoxel[1]
    geo.offDetector = rng.uniform(-0.2, 0.2, 2) * geo.sDetector * [rows > 1, 1]
    quarters = draw(st.sampled_from([0, 0, 1, 2])) * (rows > 1)
    geo.rotDetector = quarters * np.pi / 2 + draw(st.sampled_from([0, 0, 0.1])) * (rows > 1), 0, 0
    if not (parallel or quarters == 1) and draw(st.booleans()):
        curve(geo)
    views = draw(st.sampled_from([6, 8, 12]))
    angles = rng.permutation(turn(views, rng.uniform(0.05, 0.2)))[draw(st.integers(0, 3)) :]
    fault = draw(st.sampled_from([0, 0, 1e-8, 1e-6, 1e-4, 1e-2]))
    if draw(st.booleans()):
        angles[0] += fault
    else:
        geo.offOrigin = 0, 0, fault * geo.sVoxel[2]
    return geo, angles, draw(st.sampled_from([1, 1, 2, 5]))


@st.composite
def helices(draw):
    """A few rows, which climb slowly through many slices."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    slices, rows = draw(st.sampled_from([(12, 3), (40, 33), (70, 100), (300, 20)]))
    counts = np.array([slices, draw(st.integers(3, 9)), draw(st.integers(3, 9))])
    seen, climb = rng.uniform(0.1, 0.3) * min(slices, 40), draw(st.sampled_from([-0.1, 0.05, 0.2]))
    geo = tt.Geometry(DSO=60, DSD=100, nVoxel=counts, dVoxel=1, nDetector=(rows, 12))
    geo.dDetector = np.array([seen / rows, rng.uniform(0.6, 1.2)]) / 0.6
    geo.offDetector = rng.uniform(-0.3, 0.3, 2) * geo.dDetector
    views = np.arange(-30, 30) + rng.uniform()
    geo.offOrigin = np.outer(views * climb + rng.uniform(-0.4, 0.4) * slices, (1, 0, 0))
    if draw(st.booleans()):
        curve(geo)
    return geo, 0.11 * views, draw(st.sampled_from([1, 2, 5]))


@ANYWHERE
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", ["planar", "upright", "any"])
@given(data=st.data())
def test_float32_agrees_with_float64(kind, model, device, data):
    assert_agrees(*data.draw(scans(kind)), model, device)


@ANYWHERE
@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=25)
@given(scan=turning_scans())
def test_so_it_does_on_scans_that_are_symmetric_or_nearly_so(model, planned_device, scan):
    assert_agrees(*scan, model, planned_device)


@ANYWHERE
@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=12)
@given(scan=helices())
def test_and_on_helices(model, planned_device, scan):
    assert_agrees(*scan, model, planned_device)


def assert_agrees(geo, angles, batch, model, device):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(batch, *geo.nVoxel, generator=generator, dtype=torch.float64)
    y = torch.randn(batch, len(angles), *geo.nDetector, generator=generator, dtype=torch.float64)
    x32, y32 = x.to(device, torch.float32), y.to(device, torch.float32)
    forward, back = pair(geo, angles, model, x32)
    exact_forward, exact_back = pair(geo, angles, model, x)

    def exact(geo):
        return [f(t) for f, t in zip(pair(geo, angles, model, x), (x, y), strict=True)]

    want = exact(geo)
    tolerance = float32_tolerance(geo, exact, want)
    assert error(forward(x32), want[0]) < tolerance
    assert error(back(y32), want[1]) < tolerance
    assert adjoint_gap(exact_forward, exact_back, x, y) < 1e-13
    assert adjoint_gap(forward, back, x32, y32) < tolerance / 10
