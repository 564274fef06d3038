import pytest
import torch
from harness import CALLS
from scans import FEW_VIEWS, OPERATORS, TABLE, error, operators, quietly, tiny, turn
from torch.autograd import gradcheck, gradgradcheck

import torch_tigre as tt


def check(function, *inputs):
    atomics = {"nondet_tol": 1e-12 if inputs[0].is_cuda else 0.0}
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True, **atomics)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **atomics)


def leaf(shape, device):
    return torch.randn(shape, device=device, dtype=torch.float64, requires_grad=True)


SCANS = {
    "cone": tiny(
        nVoxel=(2, 3, 2), nDetector=(2, 4), offDetector=(0.2, 1.5), rotDetector=(0.1, 0, 0)
    ),
    "parallel": tiny(mode="parallel", nVoxel=(1, 3, 3), nDetector=(1, 5), dDetector=0.9),
}


@FEW_VIEWS
@pytest.mark.parametrize(
    ("name", "model"),
    CALLS,
)
@pytest.mark.parametrize("scan", SCANS)
def test_gradcheck(scan, name, model, device):
    operator, shape = operators(tt.Projector(SCANS[scan], turn(4, 0.2), model))[name]
    check(operator, leaf(shape, device))


@pytest.mark.parametrize("function", [tt.Ax, tt.Atb, tt.fdk])
def test_gradcheck_of_the_functions(function, device):
    shape = (1, 3, 3) if function is tt.Ax else (3, 1, 5)
    check(lambda x: function(x, SCANS["parallel"], turn(3, 0.2)), leaf((2, *shape), device))


def test_gradcheck_of_a_learned_filter(device):
    A = tt.Projector(SCANS["cone"], turn(4, 0.2))
    check(lambda y, w: A.fdk(y, filter=w, cutoff=0.8), leaf(A.range_shape, device), leaf(3, device))


def test_hessian_vector_product(device):
    A = tt.Projector(*TABLE["offsets"])
    x, v, b = (torch.randn(s, device=device) for s in (A.domain_shape,) * 2 + (A.range_shape,))
    product = torch.autograd.functional.hvp(lambda x: (A(x) - b).square().sum() / 2, x, v)[1]
    assert error(product, A.T(A(v))) < 1e-6


@pytest.mark.parametrize("name", OPERATORS)
def test_no_tensor_is_saved_for_backward(name, device):
    operator, shape = operators(tt.Projector(*TABLE["cone"]))[name]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda t: t):
        y = quietly(operator)(leaf(shape, device))
    assert y.requires_grad
    assert not saved
