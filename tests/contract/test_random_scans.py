"""On random scans, each device's float32 kernels agree with the generic float64 CPU ones."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from random_scans import float32_tolerance, scanner
from scans import ANYWHERE, MODELS, adjoint_gap, error, pair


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
    return geo, angles, draw(st.sampled_from([1, 2, 5, 17] if kind == "planar" else [1, 2]))


@ANYWHERE
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", ["planar", "upright", "any"])
@given(data=st.data())
def test_float32_agrees_with_float64(kind, model, device, data):
    geo, angles, batch = data.draw(scans(kind))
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
