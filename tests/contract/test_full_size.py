"""The tuned kernels against the generic ones, at sizes where they take their widest variants."""

import numpy as np
import pytest
import torch
from scans import MODELS, adjoint_gap, error, pair, turn
from symmetric_scans import tilted

import torch_tigre as tt

pytestmark = pytest.mark.gpu


def scanner(voxels, pixels, **changes):
    fields = {"DSO": 1000, "DSD": 1536, "nVoxel": voxels, "dVoxel": 256 / max(voxels)}
    return tt.Geometry(**fields, nDetector=pixels, dDetector=409.6 / pixels[1], **changes)


FIVE, TWELVE = turn(5, 0.05), turn(12, 0.05)
CLIMB = np.outer(np.arange(-150, 150) * 0.04, (1, 0, 0))
SCANS = {
    "a pixel a voxel": (scanner((256,) * 3, (256, 256)), FIVE, 1),
    "fine pixels": (scanner((256,) * 3, (512, 512)), FIVE, 1),
    "odd": (scanner((250, 301, 333), (251, 333)), FIVE, 1),
    "diagonal views": (scanner((64,) * 3, (97, 97)), turn(8), 3),
    "rolled": (scanner((256,) * 3, (512, 512), rotDetector=(0.005, 0, 0)), FIVE, 1),
    "tilted": (scanner((256,) * 3, (384, 384)), tilted(FIVE, 0.5), 1),
    "slit": (
        scanner((256,) * 3, (64, 512), offOrigin=np.outer(FIVE * 30 - 90, (1, 0, 0))),
        FIVE,
        1,
    ),
    "helix": (
        scanner((128, 256, 256), (64, 736), detector="curved", offOrigin=CLIMB),
        0.05 + np.arange(300) / 150,
        1,
    ),
    "turns in slabs": (scanner((256,) * 3, (256, 256)), TWELVE, 1),
    "turns, fine pixels": (scanner((200, 255, 255), (512, 512)), TWELVE, 1),
    "turns, curved": (scanner((256,) * 3, (512, 512), detector="curved"), TWELVE, 6),
    "turns, tilted": (scanner((256,) * 3, (384, 384)), tilted(TWELVE, 0.9), 1),
    "turns, short": (scanner((256,) * 3, (512, 512)), turn(60, 0.05)[:34], 1),
    "on its side": (
        scanner((128,) * 3, (256, 256), rotDetector=(np.pi / 2, 0, 0)),
        turn(80, 0.05),
        1,
    ),
    "curved fan": (scanner((1, 512, 512), (1, 768), detector="curved"), turn(152, 0.05), 1),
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
