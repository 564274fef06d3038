"""What every iterative method takes: `weights`, `tol`, `pad`, and an operator of the user's own."""

import numpy as np
import pytest
import reference
import scipy.sparse.linalg
import torch
from scans import KRYLOV, METHODS, cone, error, fan, solve, tiny, turn

import torch_tigre as tt
from torch_tigre.phantoms import Ellipsoids

GEO, ANGLES = tiny(), turn(7, 0.3)
A, M = tt.Projector(GEO, ANGLES), torch.tensor(reference.siddon(GEO, ANGLES))
NO_SUBSETS = [*KRYLOV, "sirt", "mlem", "ista", "fista"]


def data(device, *batch):
    return (A(torch.rand(*batch, 3, 4, 5).double()) + 0.2 * torch.rand(*batch, 7, 4, 7)).to(device)


@pytest.mark.parametrize("name", KRYLOV)
def test_weighted_krylov_iterates_are_scipys_on_the_scaled_matrix(name, device):
    y, weights = data("cpu"), torch.rand(7, 4, 7).double()
    root, solver = (
        weights.flatten().sqrt(),
        getattr(scipy.sparse.linalg, name.replace("cgls", "lsqr")),
    )
    want = solver((root[:, None] * M).numpy(), (root * y.flatten()).numpy(), 0, 0, 0, 0, 6)[0]
    options = {"lmbda": 0} if name == "lsmr" else {}
    got, l2 = solve(name, y.to(device), A, 6, weights=weights, computel2=True, **options)
    assert error(got.flatten(), want) < 1e-9
    assert error(l2[0, -1], (root * (M @ torch.tensor(want) - y.flatten())).norm()) < 1e-9


@pytest.mark.parametrize("name", METHODS)
def test_weights_that_are_all_alike_change_nothing(name, device):
    y = data(device)
    for weight in 1, 1e4:
        assert error(solve(name, y, A, 2, weights=weight), solve(name, y, A, 2)) < 1e-5


@pytest.mark.parametrize("init", [None, "FDK"])
@pytest.mark.parametrize("name", METHODS)
def test_data_of_weight_zero_may_be_anything(name, init, device):
    y, kept = data(device, 2), torch.rand(2, 7, 4, 7) > 0.2
    want = solve(name, y, A, 2, weights=kept, init=init)
    assert error(want, solve(name, y, A, 2, init=init)) > 1e-3
    for value in torch.nan, torch.inf, 3e38:
        spoilt = y.masked_fill(~kept.to(device), value)
        assert error(solve(name, spoilt, A, 2, weights=kept, init=init), want) < 1e-6
    masked = np.ma.masked_greater(spoilt.cpu().numpy(), 1e30)
    assert error(solve(name, masked, A, 2, init=init), want) < 1e-6


@pytest.mark.parametrize("name", [*NO_SUBSETS, "sart", "sart_tv"])
def test_masking_views_is_leaving_them_out(name, device):
    y, kept = data(device), torch.tensor([1, 0, 1, 1, 0, 1, 1]).bool()
    got = solve(name, y, A, 3, weights=kept[:, None, None])
    assert error(got, solve(name, y[kept], A[kept], 3)) < 1e-5


@pytest.mark.parametrize("name", ["sirt", "sart", "ossart", "mlem", "cgls", "fista"])
def test_a_view_of_little_weight_does_little_harm(name, device):
    scan, truth = (
        tt.Projector(fan(), turn(40)),
        Ellipsoids([(1, 3, 0, 0, 20)]).volume(fan()).to(device),
    )
    y, weights = scan(truth), torch.ones(40, 1, 1)
    clean = error(solve(name, y, scan, 10), truth)
    y[-1], weights[-1] = 20 * y[-1], 1e-4
    assert error(solve(name, y, scan, 10, weights=weights), truth) < 1.2 * clean
    assert error(solve(name, y, scan, 10), truth) > 1.4 * clean


def test_a_start_by_fdk_bridges_dead_pixels(device):
    scan, kept = tt.Projector(fan(), turn(90)), torch.ones(90, 1, 192, dtype=torch.bool)
    y = Ellipsoids([(1, 0, 0, 0, 20)]).projections(fan(), turn(90)).to(device)
    kept[..., 100], kept[7], kept[..., 0] = False, False, False
    assert (
        error(solve("cgls", y, scan, 0, weights=kept, init="FDK"), scan.fdk(y).clamp(min=0)) < 1e-3
    )


@pytest.mark.parametrize("name", ["cgls", "lsmr", "sirt", "ossart", "mlem", "fista", "asd_pocs"])
def test_tol_stops_each_item_at_its_first_small_change(name, device):
    y, images = data(device, 2) ** torch.tensor([1, 3], device=device).view(2, 1, 1, 1), []
    solve(name, y, A, 40, callback=lambda _, x: images.append(x))
    x = torch.stack(images)
    small = x.diff(dim=0).flatten(2).norm(dim=2) <= 0.02 * x[1:].flatten(2).norm(dim=2)
    last = 1 + small.int().argmax(0)
    got, l2 = solve(name, y, A, 40, tol=0.02, computel2=True)
    assert small.any(0).all()
    assert error(got, x[last, [0, 1]]) < 1e-6
    assert l2[0].count_nonzero() == last.max() + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": -torch.ones(7)}, "weights must be finite and 0 or more; got -1 to -1"),
        ({"weights": torch.nan}, "weights must be finite"),
        ({"weights": torch.ones(7, 4)}, r"broadcast.*\(7, 4, 7\); got \(7, 4\)"),
        ({"tol": 2}, "tol must be a fraction.*got 2"),
        ({"pad": 4}, "pad must be True or False; got 4"),
        ({"init": np.ma.masked_all((3, 4, 5))}, "init must have no masked values"),
    ],
)
def test_a_bad_keyword_is_named(options, message, device):
    with pytest.raises(ValueError, match=message):
        solve("sirt", data(device), A, 1, **options)


TALL = cone(DSO=60, DSD=120, nVoxel=(12, 20, 20), nDetector=(40, 48), dDetector=1)
ROD, DISC = Ellipsoids([(1, 0, 0, 0, 8, 8, 500)]), Ellipsoids([(1, 0, 0, 0, 25)])
_HELIX = cone(
    DSO=60,
    DSD=120,
    nVoxel=(12, 20, 20),
    nDetector=(10, 24),
    offOrigin=np.outer(np.linspace(-9, 9, 90), (1, 0, 0)),
)
OVERHANGS = {
    "longer than the volume": (ROD, TALL, turn(30)),
    "a helix": (ROD, _HELIX, 3 * turn(90)),
    "wider than the volume": (DISC, fan(nVoxel=(1, 32, 32), nDetector=(1, 128)), turn(60)),
    "wider than the panel": (DISC, fan(nVoxel=(1, 40, 40), nDetector=(1, 80)), turn(60)),
}


@pytest.mark.parametrize(
    ("name", "niter"), [("cgls", 10), ("sirt", 30), ("ossart", 8), ("fista", 15)]
)
@pytest.mark.parametrize("case", OVERHANGS)
def test_padding_keeps_what_overhangs_out_of_the_image(case, name, niter, device):
    phantom, geo, angles = OVERHANGS[case]
    y, scan = phantom.projections(geo, angles).to(device), tt.Projector(geo, angles)
    assert solve(name, y, scan, niter, check_data=False).max() > 1.35
    x = solve(name, y, scan, niter, pad=True)
    assert x.shape == scan.domain_shape
    assert x.max() < 1.3
    assert abs(x[len(x) // 2, 10, 10] - 1) < 0.15


def test_padding_gives_back_the_voxels_that_were_asked_for(device):
    geo, seen = fan(nVoxel=(1, 20, 31), offOrigin=(0, 3, -5), nDetector=(1, 96)), []
    phantom = Ellipsoids([(1, 0, 0, 0, 20), (1, -4, 5, 0, 4)])
    scan = tt.Projector(tt.VectorGeometry.from_geometry(geo, turn(90)))
    y, truth = phantom.projections(geo, turn(90)).to(device), phantom.volume(geo, samples=4)
    watch = {"callback": lambda _, x: seen.append(x), "Quameasopts": "RMSE"}
    x, _ = solve("ossart", y, scan, 25, pad=True, init=torch.ones(1, 20, 31), **watch)
    assert error(x, truth) < 0.05
    assert torch.equal(seen[-1], x)


def test_padding_a_speck_in_a_wide_scan_is_refused():
    with pytest.raises(ValueError, match="may grow a volume 64 times"):
        solve(
            "cgls",
            torch.zeros(3, 23, 37),
            tt.Projector(cone(dVoxel=0.01, nDetector=(23, 37)), turn(3)),
            1,
            pad=True,
        )


class Matrix:
    """An operator that knows nothing of this package."""

    def __init__(self, matrix, domain_shape, range_shape):
        self.matrix, self.domain_shape, self.range_shape = matrix, domain_shape, range_shape

    def __call__(self, x):
        y = x.flatten(-len(self.domain_shape)) @ self.matrix.T.to(x)
        return y.unflatten(-1, self.range_shape)

    @property
    def T(self):
        return Matrix(self.matrix.T, self.range_shape, self.domain_shape)

    def __getitem__(self, views):
        rows = self.matrix.unflatten(0, (self.range_shape[0], -1))[views]
        return Matrix(rows.flatten(0, 1), self.domain_shape, (len(rows), *self.range_shape[1:]))


@pytest.mark.parametrize(
    "shapes", [((3, 4, 5), (7, 4, 7)), ((12, 5), (7, 28)), ((60,), (196,))], ids=str
)
@pytest.mark.parametrize("name", METHODS)
def test_an_operator_of_ones_own_is_solved(name, shapes, device):
    own, truth = Matrix(M.to(device), *shapes), 1 + torch.rand(2, *shapes[0], device=device)
    y, weights = own(truth), torch.rand(shapes[1]) + 0.5
    x = solve(name, y, own, 10, weights=weights, init=torch.ones(shapes[0]))
    assert x.shape == truth.shape
    assert error(own(x), y) < 0.06
    if name in (*KRYLOV, "mlem"):
        want = solve(name, y.view(2, 7, 4, 7).double(), A, 4, weights=weights.view(7, 4, 7))
        assert error(solve(name, y.double(), own, 4, weights=weights).view(2, 3, 4, 5), want) < 1e-6


def test_fista_finds_the_norm_of_an_operator_that_takes_ones_to_zero():
    differences = torch.eye(9).diff(dim=0).double()
    own, y = Matrix(differences, (9,), (8,)), torch.rand(8).double()
    want = differences.T @ y / (1.02 * torch.linalg.matrix_norm(differences, 2) ** 2)
    assert error(solve("ista", y, own, 1, tviter=0, noneg=False), want) < 1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad": True}, "pad=True needs the values of a Projector"),
        ({"init": "FDK"}, "init='FDK' needs a Projector"),
        ({"init": "multigrid"}, "init='multigrid' needs a Projector"),
        ({"backprojection_type": "FDK"}, "backprojection_type='FDK' needs a Projector"),
        ({"OrderStrategy": "angularDistance"}, "needs a Projector's angles"),
        ({"compute_on": "cpu"}, "compute_on applies to a geometry or a Projector"),
    ],
)
def test_what_needs_a_geometry_says_so(options, message):
    with pytest.raises(ValueError, match=message):
        solve("sart", torch.ones(7, 28), Matrix(M, (60,), (7, 28)), 1, **options)
