"""torch.func, against an operator's matrix and its transpose."""

import math

import pytest
import torch
from scans import OPERATORS, error, operators, tiny, turn
from torch import func

import torch_tigre as tt


@pytest.fixture(params=OPERATORS)
def case(request, device):
    """An operator from vectors to vectors, its matrix by plain calls, and a vector."""
    operator, shape = operators(tt.Projector(tiny(), turn(5, 0.2)))[request.param]
    basis = torch.eye(math.prod(shape), dtype=torch.float64, device=device)
    matrix = operator(basis.view(-1, *shape)).flatten(1).T
    return lambda x: operator(x.view(shape)).flatten(), matrix, torch.randn_like(basis[0])


def test_vmap_over_any_axes(case):
    f, matrix, x = case
    batch = torch.randn(2, len(x), 3, dtype=x.dtype, device=x.device)
    assert error(func.vmap(func.vmap(f, 1, 1))(batch), matrix @ batch) < 1e-12


def test_gradients_of_each_sample(case):
    f, matrix, x = case
    batch = torch.stack([x, x.flip(0)])
    gradients = func.vmap(func.grad(lambda x: f(x).square().sum() / 2))(batch)
    assert error(gradients, batch @ matrix.T @ matrix) < 1e-12


def test_jvp(case):
    f, matrix, x = case
    value, tangent = func.jvp(f, (x,), (x.flip(0),))
    assert error(value, matrix @ x) < 1e-12
    assert error(tangent, matrix @ x.flip(0)) < 1e-12


@pytest.mark.parametrize("jacobian", [func.jacrev, func.jacfwd])
def test_jacobians(jacobian, case):
    f, matrix, x = case
    assert error(jacobian(f)(x), matrix) < 1e-12


@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd])
def test_hessians_through_curves_on_both_sides(inner, outer, case):
    f, matrix, x = case
    directions = torch.randn(len(x), 3, dtype=x.dtype, device=x.device)

    def hessian(f):
        return outer(inner(lambda t: f((x + directions @ t).sin()).square().sum()))(x[:3])

    assert error(hessian(f), hessian(lambda x: matrix @ x)) < 1e-11


def test_the_functions_on_a_scan_first_seen_under_a_transform(device):
    geo, angles = tiny(DSO=22.2), torch.tensor(turn(5), device=device)

    def loss(x):
        return tt.fdk(tt.Ax(x, geo, angles), geo, angles, cutoff=0.63).square().sum()

    x = torch.randn(2, 3, 4, 5, device=device)
    got = func.vmap(func.grad(loss))(x)
    assert error(got, torch.autograd.grad(loss(x.requires_grad_()), x)[0]) < 1e-5


def test_vmap_over_a_grid_is_refused():
    def project(size):
        return tt.Ax(torch.ones(3, 4, 5), tiny(dVoxel=size), turn(5))

    with pytest.raises(NotImplementedError, match="dVoxel must have its values at hand"):
        func.vmap(project)(torch.ones(2, 3))
