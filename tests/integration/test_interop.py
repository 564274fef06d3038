"""The deepinv and SciPy adapters, under those libraries' own solvers, against dense matrices."""

import copy
import functools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import reference
import torch
from scans import ANYWHERE, PROJECTION_TYPES, TABLE, error, fan, tiny, turn
from scipy.sparse import linalg

import torch_tigre as tt
from torch_tigre.interop import to_deepinv, to_scipy

# The shapes that deepinv sees after (B, C). One slice or one row alone makes no 2D scan.
SHAPES = {
    "fan": ((6, 7), (5, 9)),
    "cone": ((3, 4, 5), (5, 4, 7)),
    "one slice": ((1, 4, 5), (5, 4, 7)),
    "one row": ((3, 4, 5), (5, 1, 7)),
}
# Its matrix has full column rank, so least squares has one answer.
FULL_RANK = {"nVoxel": (1, 4, 5), "nDetector": (1, 9), "dDetector": 1.3}
SCANS = TABLE | {"full rank": (tiny(**FULL_RANK), turn(11, 0.3))}


@functools.cache
def matrix(scan):
    return reference.siddon(*SCANS[scan])


def projector(scan):
    return tt.Projector(*SCANS[scan])


def rows(batch):
    return batch.detach().cpu().double().flatten(2).numpy()


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def regularised(M, y, weight):
    """For each row of y, the x that minimises |Mx - y|² + weight |x|²."""
    return y @ M @ np.linalg.inv(M.T @ M + weight * np.eye(M.shape[1]))


@pytest.fixture(scope="module")
def dinv():
    return pytest.importorskip("deepinv", reason="needs deepinv")


def test_importing_loads_neither_library():
    code = "import sys, torch_tigre.interop; sys.exit(bool({'deepinv', 'scipy'} & {*sys.modules}))"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.parametrize(("adapt", "library"), [(to_deepinv, "deepinv"), (to_scipy, "scipy")])
def test_a_missing_library_gives_the_pip_command(adapt, library, monkeypatch):
    A = projector("fan")
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=f"pip install {library}"):
        adapt(A)


def test_bad_arguments_are_named():
    A = projector("fan")
    with pytest.raises(TypeError, match=r"got TransposedProjector.*A_adjoint"):
        to_deepinv(A.T)
    with pytest.raises(TypeError, match=r"got Geometry.*tt\.Projector"):
        to_scipy(tiny())
    for dtype in np.float16, complex, int, torch.float32, None:
        with pytest.raises(ValueError, match=r"dtype must be np\.float32 or np\.float64"):
            to_scipy(A, dtype=dtype)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("scan", SHAPES)
def test_physics_is_the_matrix(dinv, scan, normalize, device):
    physics = to_deepinv(projector(scan), normalize=normalize, device=device)
    M = matrix(scan) / (np.linalg.norm(matrix(scan), 2) if normalize else 1)
    x, y = (torch.randn(2, 3, *shape, device=device) for shape in SHAPES[scan])
    assert isinstance(physics, dinv.physics.LinearPhysics)
    for got, like, want in (physics(x), y, rows(x) @ M.T), (physics.A_adjoint(y), x, rows(y) @ M):
        assert (got.shape, got.device, got.dtype) == (like.shape, like.device, like.dtype)
        assert error(rows(got), want) < 2e-5


@pytest.mark.parametrize("model", PROJECTION_TYPES)
@pytest.mark.parametrize("scan", ["fan", "cone"])
def test_deepinv_finds_the_adjoint_exact(dinv, scan, model, device, dtype):
    physics = to_deepinv(tt.Projector(*TABLE[scan], model))
    gap = physics.adjointness_test(num_samples=8, device=device, dtype=dtype)
    assert gap < (1e-5 if dtype == torch.float32 else 1e-13)


def test_deepinv_finds_the_norm(dinv, device):
    x, norm = torch.ones(1, 1, 6, 7, device=device), np.linalg.norm(matrix("fan"), 2)
    for normalize, want in (False, norm), (True, 1):
        physics = to_deepinv(projector("fan"), normalize=normalize)
        found = physics.compute_norm(x.double(), tol=1e-9, squared=False, verbose=False)
        assert found.item() == pytest.approx(want, rel=1e-5)
    assert physics.operator_norm == pytest.approx(norm, rel=1e-5)


@ANYWHERE
def test_a_zero_operator_cannot_be_normalised(dinv):
    with pytest.raises(ValueError, match="every ray misses"):
        to_deepinv(tt.Projector(tiny(offOrigin=(500, 0, 0)), turn(3)), normalize=True)


@pytest.mark.parametrize("solver", ["CG", "lsqr"])
def test_least_squares_and_prox(dinv, solver, device):
    physics, M = to_deepinv(projector("full rank"), max_iter=60, tol=1e-7), matrix("full rank")
    y, z = (torch.randn(2, 1, *shape, device=device).double() for shape in ((11, 9), (4, 5)))
    assert error(rows(physics.A_dagger(y, solver=solver)), rows(y) @ np.linalg.pinv(M).T) < 1e-4
    want = rows(z) + regularised(M, rows(y) - rows(z) @ M.T, 1 / 0.5)
    assert error(rows(physics.prox_l2(z, y, 0.5, solver=solver)), want) < 1e-4


def test_proximal_gradient_descent_finds_the_tikhonov_solution(dinv, device):
    physics = to_deepinv(projector("cone"), normalize=True).to(device)
    y = torch.randn(2, 1, 5, 4, 7, device=device)
    solver = dinv.optim.PGD(
        dinv.optim.L2(), dinv.optim.Tikhonov(), lambda_reg=0.2, stepsize=1.0, max_iter=80
    )
    M = matrix("cone") / np.linalg.norm(matrix("cone"), 2)
    assert error(rows(solver(y, physics)), regularised(M, rows(y), 0.2)) < 1e-4


@pytest.mark.parametrize("normalize", [False, True])
def test_fbp_recovers_a_disc(dinv, normalize, device):
    geo, angles = fan(), turn(24)
    physics = to_deepinv(tt.Projector(geo, angles), normalize=normalize)
    chords = torch.tensor(reference.disc_chords(geo, angles), device=device).float()
    y = chords.reshape(1, 1, 24, 192) / physics.operator_norm
    inside = np.hypot(*(reference.voxel_centres(geo)[:, :2] - (5, -3)).T) < 15
    for x in physics.fbp(y), physics.A_dagger(y, fbp=True, filter="hann"):
        assert x.shape == (1, 1, 64, 64)
        np.testing.assert_allclose(rows(x)[0, 0, inside], 0.02, rtol=0.01)
    with pytest.raises(ValueError, match="Did you mean 'hann'"):
        physics.A_dagger(y, fbp=True, filter="han")


def test_noise_is_added_by_the_call_alone(dinv, device):
    physics = to_deepinv(projector("cone"), noise_model=dinv.physics.GaussianNoise(0.1)).to(device)
    x = torch.zeros(20, 1, 3, 4, 5, device=device)
    assert not physics.A(x).any()
    assert physics(x).std().item() == pytest.approx(0.1, rel=0.05)
    assert physics(x, sigma=2.0).std().item() == pytest.approx(2, rel=0.05)


def test_stacked_subsets_are_the_whole_scan(dinv, device):
    A, x = projector("fan"), torch.randn(1, 1, 6, 7, device=device)
    physics, M = dinv.physics.stack(to_deepinv(A[::2]), to_deepinv(A[1::2])), matrix("fan")
    assert error(rows(physics.A_adjoint(physics(x))), rows(x) @ M.T @ M) < 2e-5


def test_other_layouts_are_refused(dinv):
    physics = to_deepinv(projector("fan"))
    with pytest.raises(ValueError, match=r"x must have shape \(B, C, 6, 7\); got \(1, 6, 7\)"):
        physics(torch.ones(1, 6, 7))
    for method in physics.A_adjoint, physics.fbp:
        for shape in (2, 5, 1, 9), (2, 1, 9, 5):
            with pytest.raises(ValueError, match=r"y must have shape \(B, C, 5, 9\)"):
                method(torch.ones(shape))


def test_gradients_reach_the_data(dinv, device):
    physics, M = to_deepinv(projector("fan"), tol=1e-7), matrix("fan")
    x, y = (torch.randn(2, 1, *s, device=device).double().requires_grad_() for s in SHAPES["fan"])
    assert error(rows(torch.autograd.grad(physics(x), x, y)[0]), rows(y) @ M) < 1e-12
    (gradient,) = torch.autograd.grad(physics.prox_l2(x, y, 0.5), y, x)
    assert error(rows(gradient), rows(x) @ regularised(M, np.eye(len(M)), 2).T) < 1e-4


def test_a_learned_geometry_gets_its_gradient_through_prox(dinv, device):
    angles, shift = turn(11, 0.3), torch.nn.Parameter(torch.tensor(0.3, dtype=torch.float64))
    scan = functools.partial(tiny, **FULL_RANK)
    A = tt.Projector(scan(COR=shift), angles, "Joseph")
    physics = to_deepinv(A, device=device, max_iter=15, tol=1e-12)
    assert dict(physics.named_parameters()).keys() == {"projector.COR"}
    assert A.COR.device.type == device

    y = torch.randn(1, 1, 11, 9, device=device).double()
    physics.prox_l2(0.0, y, 0.01).square().sum().backward()
    low, high = (
        np.square(regularised(reference.joseph(scan(COR=c), angles), rows(y), 100)).sum()
        for c in (0.3 - 1e-6, 0.3 + 1e-6)
    )
    assert A.COR.grad.item() == pytest.approx((high - low) / 2e-6, rel=1e-3)


def test_copies_of_a_physics(dinv, device):
    physics = to_deepinv(projector("fan"), normalize=True, max_iter=33).to(device)
    stored, x = pickle.dumps(physics), torch.randn(1, 1, 6, 7, device=device)
    assert b"interop.physics" not in stored
    M = matrix("fan") / np.linalg.norm(matrix("fan"), 2)
    for other in pickle.loads(stored), copy.deepcopy(physics), physics.clone():
        assert other.projector is not physics.projector
        assert other.max_iter == 33
        assert error(rows(other(x)), rows(x) @ M.T) < 2e-5
    physics.set_noise_model(dinv.physics.GaussianNoise(0.25))
    assert copy.deepcopy(physics).noise_model.sigma == 0.25
    with pytest.raises(ValueError, match="Upgrade torch_tigre"):
        physics.__setstate__({"version": 2})


@pytest.mark.parametrize("scan", ["fan", "cone"])
def test_operator_is_the_matrix(scan):
    A, M = projector(scan), matrix(scan)
    op = to_scipy(A)
    assert isinstance(op, linalg.LinearOperator)
    for view, want in (op, M), (op.T, M.T), (op.H, M.T), (op.T.T, M), (to_scipy(A.T), M.T):
        assert view.shape == want.shape
        Y, X = (noise(n, 3) for n in want.shape)
        assert error(view.matvec(X[:, 0]), want @ X[:, 0]) < 1e-12
        assert error(view.rmatvec(Y[:, 0]), want.T @ Y[:, 0]) < 1e-12
        assert error(view.matmat(X), want @ X) < 1e-12
        assert error(view.rmatmat(Y), want.T @ Y) < 1e-12
        assert error(view @ X[::-1, :1], want @ X[::-1, :1]) < 1e-12
        assert error(Y.T @ view, Y.T @ want) < 1e-12


def test_columns_are_one_batch():
    A, calls = projector("cone"), []
    A.register_forward_pre_hook(lambda _, inputs: calls.append(inputs[0].shape))
    to_scipy(A) @ noise(60, 8)
    assert calls == [(8, 3, 4, 5)]


@pytest.mark.parametrize("own", [np.float32, "float64", np.dtype("float64")])
@pytest.mark.parametrize("kind", ["bool", "int16", "int64", "f2", "f4", "f8", ">f8", "c8", "c16"])
def test_products_are_promoted_as_a_matrix_would(own, kind):
    op, M = to_scipy(projector("fan"), dtype=own), matrix("fan")
    real, imaginary = 9 * noise(2, 42)
    x = (real + 1j * imaginary if kind[0] == "c" else real).astype(kind)
    got, want = op @ x, M @ x
    assert (op.dtype, got.dtype) == (own, (M.astype(own) @ x).dtype)
    tolerance = 2e-5 if got.real.dtype == np.float32 else 1e-12
    assert np.linalg.norm(got - want) < tolerance * np.linalg.norm(want)


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")  # lsmr's own 1e100, in float32
@pytest.mark.parametrize(("kind", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-9)])
@pytest.mark.parametrize(("solver", "limit"), [(linalg.lsqr, "iter_lim"), (linalg.lsmr, "maxiter")])
def test_scipy_solves_least_squares(solver, limit, kind, tolerance):
    op, M, y = to_scipy(projector("full rank")), matrix("full rank"), noise(99).astype(kind)
    for damp in 0, 1.5:
        x = solver(op, y, damp=damp, atol=1e-13, btol=1e-13, **{limit: 60})[0]
        assert error(x, regularised(M, y, damp**2)) < tolerance


def test_scipy_solves_the_normal_equations():
    op, M, y = to_scipy(projector("full rank")), matrix("full rank"), noise(99)
    x, unconverged = linalg.cg(op.T @ op, op.T @ y)
    assert not unconverged
    assert error(x, regularised(M, y, 0)) < 1e-3


def test_scipy_finds_singular_values():
    op = to_scipy(projector("cone"), dtype=np.float64)
    found = linalg.svds(op, 3, v0=noise(60), return_singular_vectors=False)
    want = np.linalg.svd(matrix("cone"), compute_uv=False)[:3]
    assert error(np.sort(found), np.sort(want)) < 1e-10


def test_copies_of_an_operator():
    op = to_scipy(projector("fan"), dtype=np.float64).T
    stored = pickle.dumps(op)
    assert b"linear_operator" not in stored
    for other in pickle.loads(stored), copy.deepcopy(op):
        assert error(other @ np.eye(45, dtype=np.float32), matrix("fan").T) < 1e-12
