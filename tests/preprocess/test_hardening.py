import numpy as np
import pytest
import torch
from faults import counted, hardened
from real_scans import real_file

import torch_tigre as tt
from torch_tigre.errors import ScanWarning
from torch_tigre.phantoms import Ellipsoids
from torch_tigre.preprocess import correct_hardening, fit_hardening, line_integrals

TURN = np.linspace(0, 2 * np.pi, 90, endpoint=False)
PART = Ellipsoids([(0.03, 2, 0, 0, 28, 20, 200), (-0.03, 8, 5, 0, 6, 6, 100)])


def scanner(**fields):
    usual = {"DSO": 200, "DSD": 400, "nDetector": (1, 96), "dDetector": 1.5}
    return tt.Geometry(nVoxel=(1, 64, 64), dVoxel=1, **usual | fields)


def crookedness(got, want):
    """The relative error that is left once `got` is scaled to fit."""
    return np.linalg.norm(got * (want**2).sum() / (got * want).sum() - want) / np.linalg.norm(want)


SCANS = {
    "fan": (scanner(), TURN),
    "parallel": (scanner(mode="parallel", dDetector=0.75, offDetector=(0, 3)), TURN / 2),
    "short": (scanner(offOrigin=(0, 2, -1)), TURN * 0.6),
    "half fan": (scanner(nDetector=(1, 64), offDetector=(0, 28)), TURN),
    "curved": (scanner(detector="curved"), TURN),
    "binned cone": (scanner(nDetector=(4, 259), dDetector=0.55, offDetector=(0.5, -4)), TURN),
    "axis along x": (
        tt.VectorGeometry.from_geometry(scanner(), TURN).moved((0, np.pi / 2, 0)),
        None,
    ),
}


@pytest.mark.parametrize("name", SCANS)
def test_a_polychromatic_scan_is_made_linear(device, name):
    geo, angles = SCANS[name]
    want = PART.projections(*SCANS["fan" if angles is None else name]).numpy()
    y = torch.tensor(hardened(want), device=device)
    got = correct_hardening(y, fit_hardening(y, geo, angles)).cpu().numpy()
    assert crookedness(y.cpu().numpy(), want) > 0.04
    assert crookedness(got, want) < 0.004


def test_noise_and_units_do_not_mislead_the_fit():
    want = PART.projections(scanner(), TURN).numpy()
    y = line_integrals(counted(hardened(want), 1000), white=1000)
    tiny = tt.Geometry(
        DSO=2e-4, DSD=4e-4, nDetector=(1, 96), dDetector=1.5e-6, nVoxel=4, dVoxel=1e-6
    )
    coefficients = fit_hardening(y, tt.Projector(tiny, TURN))
    assert crookedness(correct_hardening(hardened(want), coefficients), want) < 0.01


def test_a_known_polynomial_and_its_scale():
    linear = PART.projections(scanner(), TURN).numpy()
    y = (np.sqrt(1 + 0.8 * linear) - 1) / 0.4  # so that y + 0.2 y² is linear
    coefficients = fit_hardening(y, scanner(), TURN, degree=2)
    np.testing.assert_allclose(coefficients / coefficients[1], [0, 1, 0.2], atol=0.004)
    core = Ellipsoids([(1, 2, 0, 0, 25, 17, 200), (-1, 8, 5, 0, 9, 9, 100)])  # without the edges
    inside = core.volume(scanner()).numpy() > 0.5
    before, after = (
        tt.fdk(data, scanner(), TURN)[inside].mean()
        for data in (y, correct_hardening(y, coefficients))
    )
    assert after == pytest.approx(before, rel=0.005)


@pytest.mark.parametrize("radius", [5, 8])
def test_a_thin_rod_is_improved(radius):
    """Only the blurred rim of its slice shows what the polynomial does to short paths."""
    geo = scanner(nDetector=(1, 192), dDetector=0.75)
    want = Ellipsoids([(0.1, 10, 0, 0, radius, radius, 200)]).projections(geo, TURN).numpy()
    y = hardened(want)
    got = correct_hardening(y, fit_hardening(y, geo, TURN))
    assert crookedness(got, want) < 0.7 * crookedness(y, want)


def test_two_materials_have_a_warning():
    coated = Ellipsoids([(0.05, 0, 0, 0, 28, 25, 200), (-0.02, 0, 0, 0, 21, 18, 200)])
    with pytest.warns(ScanWarning) as caught:
        fit_hardening(hardened(coated.projections(scanner(), TURN).numpy()), scanner(), TURN)
    assert "several materials, or too dense" in str(caught[0].message)


def test_only_a_few_rows_of_a_large_scan_are_read():
    """The panel is 20 rows too high, so the orbit's plane is that far under its middle."""
    angles = np.linspace(0, 2 * np.pi, 1200, endpoint=False)
    sinogram, reads = hardened(PART.projections(scanner(), angles).numpy()), []

    class Lazy:
        shape = 1200, 101, 96

        def __getitem__(self, index):
            reads.append(index)
            return np.broadcast_to(sinogram, self.shape)[index]

    fit_hardening(Lazy(), scanner(nDetector=(101, 96), offDetector=(30, 0)), angles)
    assert reads == [(slice(0, 1200, 3), slice(30, 31)), (slice(0, 1200, 240), slice(0, 101))]


def test_doubtful_fits_have_warnings():
    geo = scanner(nDetector=(3, 96))
    y = np.expm1(PART.projections(geo, TURN).numpy() / 2)  # a parabola for this turns over
    y[:, 0] *= 10
    with pytest.warns(ScanWarning, match="polynomial falls"):
        fit_hardening(y, geo, TURN, degree=2)
    narrow = scanner(nDetector=(1, 60))
    with pytest.warns(ScanWarning, match="edge of the field of view"):
        fit_hardening(PART.projections(narrow, TURN), narrow, TURN, degree=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "solid object"),
        ({"y": np.zeros((90, 2, 96))}, "geometry's shape"),
        ({"y": np.full((90, 1, 96), np.nan)}, "must be finite"),
        ({"degree": 6}, "degree must"),
        ({"row": 1}, "row must"),
        ({"geo": scanner(offOrigin=np.outer(TURN, (2, 0, 0)))}, "circular scan"),
        ({"angles": np.c_[TURN, 0 * TURN + 0.6, 0 * TURN]}, "circular scan"),
    ],
)
def test_bad_fits(change, message):
    with pytest.raises(ValueError, match=message):
        fit_hardening(**{"y": np.zeros((90, 1, 96)), "geo": scanner(), "angles": TURN} | change)


def test_the_polynomial_and_its_gradients(device):
    y = torch.tensor([0.0, 1, 2], device=device, requires_grad=True)
    coefficients = torch.tensor([1.0, 2, 3], requires_grad=True)
    result = correct_hardening(y, coefficients)
    result.sum().backward()
    assert result.tolist() == [1, 6, 17]
    assert y.grad.tolist() == [2, 8, 14]
    assert coefficients.grad.tolist() == [3, 3, 5]
    for bad in 0.1, [1], [0, np.nan]:
        with pytest.raises(ValueError, match="coefficients must"):
            correct_hardening(y, bad)


def test_the_helsinki_disc_becomes_flat():
    path = real_file("scans/helsinki/htc2022_ta_full.mat")
    data = pytest.importorskip("scipy.io").loadmat(path, simplify_cells=True)["CtDataFull"]
    y = tt.preprocess.subtract_air(data["sinogram"][::3, None])
    angles = np.deg2rad(data["parameters"]["angles"][::3])
    geo = scanner(DSO=410.66, DSD=553.74, nDetector=(1, 560), dDetector=0.2)
    images = [
        tt.fdk(v, geo, angles)[0] for v in (y, correct_hardening(y, fit_hardening(y, geo, angles)))
    ]
    rim_over_middle = [x[27:37, :2].mean() / x[29:35, 29:35].mean() for x in images]
    assert rim_over_middle[0] > 1.2
    assert rim_over_middle[1] == pytest.approx(1, abs=0.03)
