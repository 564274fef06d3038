"""More than 2³¹ elements. The far end of the data is checked against a small scan of it."""

import pytest
import torch
from scans import FEW_VIEWS, MODELS, cone, error, pair, turn

import torch_tigre as tt

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("large")]
PANELS = {"upright": (0, 0, 0), "rolled": (0.01, 0, 0)}


@pytest.fixture(autouse=True)
def _room():
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 48 << 30:
        pytest.skip("needs 48 GiB of free GPU memory")
    yield
    torch.cuda.empty_cache()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("panel", PANELS)
def test_a_large_volume(panel, model):
    """The orbit is level with the middle of the last 32 of 1,300 slices."""
    fields = {"DSO": 4000, "DSD": 8000, "nDetector": (8, 700), "dDetector": (1.7, 4.1)}
    fields["rotDetector"] = PANELS[panel]
    tall = cone(**fields, nVoxel=(1300, 1300, 1300), offOrigin=(-634, 0, 0))
    thin, angles = cone(**fields, nVoxel=(32, 1300, 1300)), turn(2, 0.3)
    x = torch.ones(1300, 1300, 1300, device="cuda")
    x[-32:] = torch.linspace(1, 2, 32, device="cuda")[:, None, None]
    y = torch.rand(2, 8, 700, device="cuda")
    (forward, back), (thin_forward, thin_back) = (pair(g, angles, model, x) for g in (tall, thin))
    assert error(forward(x), thin_forward(x[-32:].double())) < 1e-3
    del x
    # Float32 has heights of 640 to 6e-5, and the rays rise by 1e-4 a voxel or more: so where one
    # passes from slice to slice is vague. The interpolated samples move with the volume's centre.
    tolerance = {"Siddon": 3e-3, "interpolated": 3e-2}.get(model, 1e-3)
    assert error(back(y)[-32:], thin_back(y.double())) < tolerance


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("panel", PANELS)
def test_large_projections(panel, model):
    geo = cone(nVoxel=(4, 5, 6), nDetector=(1024, 1024), dDetector=0.4, rotDetector=PANELS[panel])
    angles, x = turn(2100, 0.1), torch.rand(4, 5, 6, device="cuda")
    forward, back = pair(geo, angles, model, x)
    last_forward, last_back = pair(geo, angles[-1:], model, x.double())
    y = forward(x)
    assert error(y[-1:], last_forward(x.double())) < 1e-3
    y[:-1] = 0
    assert error(back(y), last_back(y[-1:].double())) < 1e-3


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(32, 32, 32), (1, 128, 256)], ids=["3D", "2D"])
def test_a_large_batch(shape, model):
    geo = cone(DSO=400, DSD=800, nVoxel=shape, nDetector=(min(shape[0], 6), 9), dDetector=7)
    x = torch.rand(65600, *shape, device="cuda")
    forward, back = pair(geo, turn(2, 0.3), model, x)
    exact_forward, exact_back = pair(geo, turn(2, 0.3), model, x[0].double())
    y = forward(x)
    assert error(y[-1], exact_forward(x[-1].double())) < 1e-4
    del x
    assert error(back(y)[-1], exact_back(y[-1].double())) < 1e-4


@FEW_VIEWS
def test_fdk_of_large_projections():
    geo, angles = cone(nVoxel=(4, 5, 6), nDetector=(1024, 1024), dDetector=0.4), turn(2100)
    A = tt.Projector(geo, angles)
    y = torch.zeros(A.range_shape, device="cuda")
    y[-1].uniform_()
    sparse = torch.stack([0 * y[-1], y[-1]]).double()
    want = tt.fdk(sparse, geo, angles[[1049, -1]]) * 2 / 2100
    assert error(A.fdk(y), want) < 2e-3


def test_running_out_of_memory_is_torchs_error_and_does_no_harm():
    y = torch.rand(12, 22, 36, device="cuda")
    with pytest.raises(torch.OutOfMemoryError):
        tt.Atb(y, cone(nVoxel=8192, dVoxel=0.01), turn(12))
    assert error(tt.Atb(y, cone(), turn(12)), tt.Atb(y.cpu(), cone(), turn(12))) < 1e-5
