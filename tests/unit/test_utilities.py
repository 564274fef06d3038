"""TIGRE's small utilities, on arrays and on tensors."""

import numpy as np
import pytest
import torch
from scans import adjoint_gap, cone, error, turn

import torch_tigre as tt
from torch_tigre.utilities.crop_CBCT import cropCBCT
from torch_tigre.utilities.im3Dnorm import im3DNORM
from torch_tigre.utilities.im_3d_denoise import im3ddenoise
from torch_tigre.utilities.Measure_Quality import Measure_Quality
from torch_tigre.utilities.pytorch_bindings import create_pytorch_operator

_INDEX = np.arange(24.0).reshape(2, 3, 4)
FIRST = np.sin(_INDEX) + 2
SECOND = FIRST + 0.3 * np.cos(3 * _INDEX) + 0.1
QUALITY = {  # what TIGRE 3.1.3's Measure_Quality returns for these two
    "RMSE": 0.2466408579514061,
    "nRMSE": 0.5324718514819702,
    "CC": 0.952087291977526,
    "MSSIM": 0.03542500183729957,
    "UQI": 0.9917129469846373,
    "SSD": 1.4599611074641365,
}


@pytest.fixture(params=["numpy", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def kind(request):
    return np.array if request.param == "numpy" else lambda x: torch.tensor(x, device=request.param)


def same_kind(got, given):
    if isinstance(given, torch.Tensor):
        return isinstance(got, torch.Tensor) and got.device == given.device
    return isinstance(got, np.ndarray | np.generic)


def test_quality_measures_are_tigres(kind):
    a, b = kind(FIRST), kind(SECOND)
    for pair in ((a, b), (FIRST, b), (a, SECOND)):
        got = Measure_Quality(*pair, list(QUALITY))
        assert same_kind(got, a)
        assert got.tolist() == pytest.approx(list(QUALITY.values()), rel=1e-12)
    for one in ("UQI", ["UQI"]):
        assert Measure_Quality(a, b, one).tolist() == pytest.approx(QUALITY["UQI"])


def test_quality_refuses_unknown_names_and_unequal_shapes():
    with pytest.raises(ValueError, match="Did you mean 'MSSIM'"):
        Measure_Quality(FIRST, SECOND, ["SSIM"])
    with pytest.raises(ValueError, match="one shape"):
        Measure_Quality(FIRST, SECOND[0], ["RMSE"])


@pytest.mark.parametrize("order", [1, 2, np.int64(3), np.inf, -np.inf])
def test_norms_are_numpys(order, kind):
    got = im3DNORM(kind(-FIRST), order)
    assert same_kind(got, kind(FIRST))
    assert float(got) == pytest.approx(np.linalg.norm(FIRST.ravel(), order))


def test_total_variation_of_one_voxel(kind):
    x = np.zeros((3, 4, 5))
    x[1, 2, 2] = 2
    assert float(im3DNORM(kind(x), "TV")) == pytest.approx(2 * (3 + 3**0.5))
    with pytest.raises(ValueError, match="normind"):
        im3DNORM(x, "nuc")


def test_denoising_shrinks_a_step_by_the_known_amount(kind):
    step = np.repeat([10.0, 14.0], 4) * np.ones((2, 3, 1))
    got = im3ddenoise(kind(step), iter=500, lmbda=5)
    assert same_kind(got, kind(step))
    shrink = 4 / (5 * 4)  # the range, over lmbda times the length of a plateau
    assert error(got, step + np.repeat([shrink, -shrink], 4)) < 1e-4


def test_cropping_keeps_a_cylinder(kind):
    ones = kind(np.ones((2, 4, 5), np.float32))
    got = cropCBCT(ones)
    assert same_kind(got, ones)
    assert got[1].tolist() == [[0, 0, 1, 0, 0], [0, 1, 1, 1, 0], [1] * 5, [0, 1, 1, 1, 0]]
    assert ones.all()


@pytest.mark.parametrize("gpuids", [None, ["0", "1"], tt.utilities.gpu.GpuIds()], ids=range(3))
def test_the_bindings_are_a_projector_and_its_transpose(gpuids, device):
    geo, angles = cone(), turn(5)
    ax, atb = create_pytorch_operator(geo, angles, gpuids)
    x = torch.randn(2, *ax.volume_dimension, device=device, requires_grad=True)
    y = torch.randn(2, *ax.sinogram_dimension, device=device)
    assert error(ax(x), tt.Ax(x, geo, angles)) < 1e-6
    assert adjoint_gap(ax, atb, x.detach(), y) < 1e-6
    assert error(torch.autograd.grad(ax(x), x, y)[0], atb(y)) < 1e-6
