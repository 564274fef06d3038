"""The tuned kernels against the generic ones, at sizes where they take their widest variants."""

import numpy as np
import pytest
import torch
from scans import MODELS, adjoint_gap, error, pair, turn

import torch_tigre as tt

pytestmark = pytest.mark.gpu


def scanner(voxels, pixels, **changes):
    fields = {"DSO": 1000, "DSD": 1536, "nVoxel": voxels, "dVoxel": 256 / max(voxels)}
    return tt.Geometry(**fields, nDetector=pixels, dDetector=409.6 / pixels[1], **changes)


FIVE = turn(5, 0.05)
SCANS = {
    "a pixel a voxel": (scanner((256,) * 3, (256, 256)), FIVE, 1),
    "fine pixels": (scanner((256,) * 3, (512, 512)), FIVE, 1),
    "odd": (scanner((250, 301, 333), (251, 333)), FIVE, 1),
    "diagonal views": (scanner((64,) * 3, (97, 97)), turn(8), 3),
    "rolled": (scanner((256,) * 3, (512, 512), rotDetector=(0.005, 0, 0)), FIVE, 1),
    "tilted": (scanner((256,) * 3, (384, 384)), np.stack([FIVE, np.full(5, 0.5), 0 * FIVE], 1), 1),
    "slit": (
        scanner((256,) * 3, (64, 512), offOrigin=np.outer(FIVE * 30 - 90, (1, 0, 0))),
        FIVE,
        1,
    ),
    "fan": (scanner((1, 512, 512), (1, 768)), turn(150, 0.05), 19),
    "parallel slices": (tt.geometry("parallel", (300, 256, 256)), FIVE, 1),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", SCANS)
def test_float32_agrees_with_float64(name, model):
    """On noise, where nothing averages out: the bound is that of docs/conventions.md."""
    geo, angles, batch = SCANS[name]
    x = torch.randn(batch, *geo.nVoxel, device="cuda")
    y = torch.randn(batch, len(angles), *geo.nDetector, device="cuda")
    forward, back = pair(geo, angles, model, x)
    exact_forward, exact_back = pair(geo, angles, model, x.double())
    tolerance = 1e-4 + 2e-7 * geo.DSO / geo.dVoxel.min()
    assert error(forward(x), exact_forward(x.double())) < tolerance
    assert error(back(y), exact_back(y.double())) < tolerance
    assert adjoint_gap(forward, back, x, y) < 1e-6
