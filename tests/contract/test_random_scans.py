"""On random scans, each device's float32 kernels agree with the generic float64 CPU ones."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scans import MODELS, adjoint_gap, error, pair

import torch_tigre as tt


@st.composite
def scans(draw, kind):
    """Hypothesis picks the structure. Lengths come from its seed, so that no ray lies on a face."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    parallel = draw(st.booleans()) and kind != "upright"
    slices = draw(st.sampled_from([1, 2, 7, 33, 70, 131, 260]))
    rows = draw(st.sampled_from([1, 3, 20, 65, 140]))
    if kind == "planar":
        slices = rows = min(slices, 7) if parallel else 1
    counts = np.array([slices, draw(st.integers(1, 40)), draw(st.integers(1, 40))])
    voxel = rng.uniform(0.5, 2, 3) if draw(st.booleans()) else np.ones(3)
    # Enough rays for a norm to mean something.
    size, views, columns = counts * voxel, draw(st.integers(3, 6)), draw(st.integers(12, 45))
    dso = np.linalg.norm(size) * draw(st.sampled_from([0.3, 1, 3, 20])) * rng.uniform(1, 2)
    zoom = 1 if parallel else rng.uniform(1, 3)
    panel = zoom * rng.uniform(0.5, 1.6, 2) * [size[0], size[1:].max()]
    geo = tt.Geometry(
        mode="parallel" if parallel else "cone",
        DSO=dso,
        DSD=dso * zoom,
        nVoxel=counts,
        dVoxel=voxel,
        nDetector=(rows, columns),
        sDetector=panel,
        offOrigin=rng.uniform(-0.2, 0.2, (views, 3)) * size,
        offDetector=rng.uniform(-0.2, 0.2, (views, 2)) * panel,
        COR=rng.uniform(-1, 1),
        rotDetector=rng.uniform(-0.4, 0.4, 3) * [kind == "any", kind == "any", 1],
    )
    if kind == "planar":
        geo.sDetector[0], geo.offOrigin[:, 0], geo.offDetector[:, 0] = size[0], 0, 0
    angles = rng.uniform(-3, 3, (views, 3) if kind == "any" else views)
    return geo, angles, draw(st.sampled_from([1, 2, 5, 17] if kind == "planar" else [1, 2]))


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
    # Float32 places a ray's passage from one slice to the next by its distance from the source,
    # and has its position to a few units in the last place, which matters if it grazes a face.
    geo.offOrigin = geo.offOrigin + 2.0**-22 * (geo.sVoxel + 32 * geo.dVoxel)
    moved_forward, moved_back = pair(geo, angles, model, x)
    tolerance = 5e-5 + 2e-7 * geo.DSO / geo.dVoxel.min()
    tolerance += max(error(moved_forward(x), exact_forward(x)), error(moved_back(y), exact_back(y)))
    assert error(forward(x32), exact_forward(x)) < tolerance
    assert error(back(y32), exact_back(y)) < tolerance
    assert adjoint_gap(exact_forward, exact_back, x, y) < 1e-13
    assert adjoint_gap(forward, back, x32, y32) < tolerance / 10
