"""The hybrid, GMRES and reweighted methods, against dense matrices in float64."""

import warnings

import numpy as np
import pytest
import scans
import scipy.optimize
import torch
from dense_problem import DATA, START, A, D, M, solve
from harness import saved_bytes
from scans import error

import torch_tigre as tt
from torch_tigre.algorithms import basis, gmres

INIT, RESIDUAL = START.reshape(A.domain_shape), DATA - M @ START
BACK = M.T @ DATA
GAIN = np.sum((M @ BACK) ** 2) / np.sum(BACK**2)
LEVEL = np.abs(BACK).max() / GAIN  # the peak of the first step of steepest descent
BY_FDK = {"backprojector": "FDK"}


def krylov_space(matrix, vector, size):
    space = vector[:, None]
    for _ in range(size - 1):
        space = np.linalg.qr(space)[0]
        space = np.c_[space, matrix @ space[:, -1]]
    return np.linalg.qr(space)[0]


def least(matrix, data):
    return np.linalg.lstsq(matrix, data, rcond=None)[0]


def penalty(x, smoothing):
    """The matrix Dᵀ w D of the quadratic that touches TV at x, and its weights w."""
    weights = 1 / np.sqrt(((D @ x) ** 2).sum(0) + smoothing**2)
    return np.einsum("aij,i,aik->jk", D, weights, D), weights


def best_within(space, x, matrix):
    """The point of x + space with the least |M x - DATA|² + xᵀ matrix x."""
    normal = M.T @ M + matrix
    return x + space @ least(space.T @ normal @ space, space.T @ (BACK - normal @ x))


def test_hybrid_lsqr_solves_tikhonovs_problem_in_the_subspace(device):
    space = krylov_space(M.T @ M, M.T @ RESIDUAL, 7)
    want = START + space @ least(np.r_[M @ space, 2.5 * np.eye(7)], np.r_[RESIDUAL, np.zeros(7)])
    assert error(solve("hybrid_lsqr", device, 7, init=INIT, lmbda=2.5), want) < 1e-9


def test_hybrid_lsqr_stays_at_tikhonovs_solution(device, dtype):
    want = np.linalg.solve(M.T @ M + np.eye(60), BACK)
    assert (
        error(solve("hybrid_lsqr", device, 150, dtype=dtype), want) < 200 * torch.finfo(dtype).eps
    )


@pytest.mark.parametrize("backprojector", ["matched", "FDK"])
@pytest.mark.parametrize("name", ["ab_gmres", "ba_gmres"])
def test_gmres_has_the_least_residual_in_its_subspace(name, backprojector, device, monkeypatch):
    monkeypatch.setattr(gmres, "RESTART", 6)
    B, want = M.T, START
    if backprojector == "FDK":
        B = A.fdk(torch.eye(len(M)).double().view(-1, *A.range_shape)).flatten(1).T.numpy()
    for size in [6, 3] if backprojector == "FDK" else [9]:
        residual, left = DATA - M @ want, B if name == "ba_gmres" else np.eye(len(M))
        space = krylov_space(B @ M, B @ residual, size)
        want = want + space @ least(left @ M @ space, left @ residual)
    assert error(solve(name, device, 9, init=INIT, backprojector=backprojector), want) < 1e-9


def test_ba_gmres_with_fdk_warns_once_it_goes_past_ten_iterations():
    with pytest.warns(UserWarning, match="going past 10 iterations") as caught:
        solve("ba_gmres", "cpu", 11, **BY_FDK)
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        solve("ba_gmres", "cpu", 10, **BY_FDK)
        solve("ba_gmres", "cpu", 30, callback=lambda count, _: count == 10, **BY_FDK)
        solve("ba_gmres", "cpu", 11)
        solve("ab_gmres", "cpu", 11, **BY_FDK)


@pytest.mark.filterwarnings("ignore:ba_gmres with")
@pytest.mark.parametrize("name", ["ab_gmres", "ba_gmres"])
def test_gmres_holds_still_once_its_subspace_is_the_whole_space(name, device):
    class Square:
        domain_shape = range_shape = (3,)

        def __call__(self, x):
            return x * x.new_tensor([1, 2, 4])

        T = __call__

        def fdk(self, y):
            return y + 0.5 * y.roll(1, -1)

    y = torch.tensor([[1.0, 2, 4], [0, 0, 0]], device=device)
    assert error(scans.solve(name, y, Square(), 55, **BY_FDK), [[1, 1, 1], [0, 0, 0]]) < 1e-6


@pytest.mark.parametrize("lmbda", [None, 0.4])
def test_irn_follows_its_formula(lmbda, device):
    want, strength = START, lmbda or 0.01 * LEVEL * GAIN / 5
    for smoothing in 1, 0.1, 0.01, 1e-3, 1e-3:
        matrix = strength * penalty(want, smoothing * LEVEL)[0]
        normal = M.T @ M + matrix
        want = best_within(krylov_space(normal, BACK - normal @ want, 3), want, matrix)
    got = solve("irn_tv_cgls", device, 3, init=INIT, lmbda=lmbda, niter_outer=5)
    assert error(got, want) < 1e-9


def test_flexible_lsqr_follows_its_formula(device):
    x = START
    for iteration in range(13):
        matrix, weights = penalty(x, LEVEL * max(0.5**iteration, 1e-3))
        if iteration % 10 == 0:
            start, data, images, directions = x, [DATA - M @ x], [], []
            images.append(M.T @ data[0] - 0.36 * matrix @ x)
        else:
            images.append(M.T @ np.linalg.qr(np.transpose(data))[0][:, -1])
        v = np.linalg.qr(np.transpose(images))[0][:, -1]
        # Five steps of conjugate gradients, scaled by a diagonal, as a Galerkin solution
        shifted, scaling = 4 * np.eye(60) + LEVEL * matrix, 1 / (4 + 4 * LEVEL * weights)
        space = krylov_space(scaling[:, None] * shifted, scaling * v, 5)
        directions.append(space @ least(space.T @ shifted @ space, space.T @ v))
        data.append(M @ directions[-1])
        x = best_within(np.linalg.qr(np.transpose(directions))[0], start, 0.36 * matrix)
        x = x + least(M.sum(1, keepdims=True), DATA - M @ x)
    assert error(solve("hybrid_flsqr_tv", device, 13, init=INIT, lmbda=0.6), x) < 1e-8


@pytest.mark.parametrize(
    ("name", "niter", "options"),
    [
        ("irn_tv_cgls", 10, {"lmbda": 0.25, "niter_outer": 20}),
        ("hybrid_flsqr_tv", 800, {"lmbda": 0.5}),
    ],
)
def test_the_reweighted_methods_reach_the_minimum_of_their_sum(name, niter, options, device):
    def total(x):
        lengths = np.sqrt(((D @ x) ** 2).sum(0) + (1e-3 * LEVEL) ** 2)
        slope = M.T @ (M @ x - DATA) + 0.25 * np.einsum("aij,ai->j", D, D @ x / lengths)
        return np.sum((M @ x - DATA) ** 2) + 0.5 * lengths.sum(), 2 * slope

    want = scipy.optimize.minimize(total, START, jac=True, method="BFGS").x
    assert error(solve(name, device, niter, dtype=torch.float32, **options), want) < 1e-3


def test_flexible_lsqr_leaves_air_empty_where_no_ray_passes(device):
    geo = scans.cone(DSO=36, DSD=72, nVoxel=(16, 12, 12), nDetector=(8, 16))
    scan = tt.Projector(geo, scans.turn(24))
    rod = tt.phantoms.Ellipsoids([(1, 0, 0, 0, 5, 5, 1e3)]).volume(geo).to(device)
    x = scans.solve("hybrid_flsqr_tv", scan(rod), scan, 10)
    assert x[[0, -1], 0, 0].abs().max() < 0.1  # corners beyond the cone, and outside the rod


def test_flexible_lsqr_gives_the_best_flat_image_under_a_strong_penalty(device):
    want = np.full(60, least(M.sum(1, keepdims=True), DATA)[0])
    assert error(solve("hybrid_flsqr_tv", device, 3, lmbda=1e3), want) < 1e-3


def test_irn_records_every_iteration_and_tol_judges_rounds(device):
    y, images = torch.tensor(DATA, device=device).view(A.range_shape), []
    options = {"niter_outer": 6, "lmbda": 1, "computel2": True}
    scans.solve("irn_tv_cgls", y, A, 8, callback=lambda _, x: images.append(x), **options)
    ends = torch.stack(images[7::8]).flatten(1)
    rounds = 2 + int((ends.diff(dim=0).norm(dim=1) <= 0.05 * ends[1:].norm(dim=1)).int().argmax())
    x, l2 = scans.solve("irn_tv_cgls", y, A, 8, tol=0.05, **options)
    assert (l2.shape, l2.count_nonzero()) == ((1, 48), 8 * rounds)
    assert error(x.flatten(), ends[rounds - 1]) < 1e-9


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("hybrid_lsqr", {}),
        ("ab_gmres", BY_FDK),
        ("ba_gmres", BY_FDK),
        ("irn_tv_cgls", {"niter_outer": 2, "lmbda": 5}),
        ("hybrid_flsqr_tv", {"lmbda": 2}),
    ],
)
def test_gradients_and_vmap(name, options, device):
    def layer(y, init):
        return scans.solve(name, y, A, 3, init=init, **options)

    y = torch.tensor(np.stack([DATA, DATA[::-1]]), device=device).view(2, *A.range_shape)
    init = torch.tensor(INIT, device=device)
    assert error(torch.vmap(layer, (0, None))(y, init), layer(y, init)) < 1e-9
    inputs = y.requires_grad_(), init.requires_grad_()
    assert torch.autograd.gradcheck(layer, inputs, atol=1e-9, fast_mode=True, nondet_tol=1e-9)


@pytest.mark.parametrize("batch", [(), (2,)], ids=["one item", "a batch"])
@pytest.mark.parametrize("learns", [False, True])
def test_a_basis_stays_orthonormal_whatever_the_settings(batch, learns, device):
    vectors = torch.randn(12, *batch, 4, 16, 16, device=device, requires_grad=learns)
    space, before = basis.Basis(), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            units = torch.stack([space.extend(100 + x)[0] for x in vectors], -4)
    finally:
        torch.set_float32_matmul_precision(before)
    units = units.flatten(-3).double()
    assert error(units @ units.mT, torch.eye(12).expand(*batch, 12, 12)) < 1e-6


def test_autograd_keeps_each_vector_of_a_basis_once(device):
    vectors = torch.randn(64, 1, 16, 16, device=device, requires_grad=True)

    def build():
        space, results = basis.Basis(), []
        for x in vectors:
            space.add(x)
            results.append(space.overlaps(x))
        return torch.cat(results)

    assert saved_bytes(build) < 3 * vectors.nbytes


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ab_gmres", {"backprojector": "FBP"}, "backprojector must be one of 'matched', 'FDK'"),
        ("ba_gmres", BY_FDK | {"weights": 2}, "needs every ray to count alike; got weights"),
        ("irn_tv_cgls", {"niter_outer": 0}, "niter_outer must be a whole number, 1 or more; got 0"),
        ("hybrid_flsqr_tv", {"lmbda": -1}, "lmbda must be finite and 0 or more; got -1"),
    ],
)
def test_a_bad_keyword_is_named(name, options, message):
    with pytest.raises(ValueError, match=message):
        solve(name, "cpu", 1, **options)
