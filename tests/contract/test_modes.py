"""Autocast, casts of a module, checkpointing, inference mode and meta tensors."""

import copy

import pytest
import torch
from harness import Network, assert_same, both_ways, small
from scans import OPERATORS, error, operators
from torch.utils.checkpoint import checkpoint

import torch_tigre as tt


def test_a_long_ray_does_not_overflow_under_autocast(device):
    geo = tt.Geometry(mode="parallel", nVoxel=(1, 2, 512), dVoxel=1, nDetector=(1, 2), dDetector=1)
    x = torch.full((1, 2, 512), 200, dtype=torch.float16, device=device)
    with torch.autocast(device, torch.float16):
        y = tt.Projector(geo, [0.0])(x)
    assert y.flatten().tolist() == pytest.approx([102_400] * 2, rel=1e-6)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("low", [torch.float16, torch.bfloat16])
def test_autocast_computes_in_float32(low, name, device):
    operator, shape = operators(small())[name]
    x = torch.randn(shape, device=device).to(low)
    with torch.autocast(device, low):
        y, gradient = both_ways(operator, x)
    assert (y.dtype, gradient.dtype) == (torch.float32, low)
    want = both_ways(operator, x.float())
    assert error(y, want[0]) < 1e-6
    assert error(gradient, want[1]) < torch.finfo(low).eps


def test_casts_and_moves_leave_the_geometry_exact(device):
    A = small()
    model = torch.nn.Sequential(copy.deepcopy(A)).half().to(device).bfloat16().to("meta")
    x = torch.randn(A.domain_shape, dtype=torch.float64, device=device)
    assert torch.equal(model(x), A(x))
    assert not model.state_dict()  # so nothing for DDP to broadcast, or for averaging to touch


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant, device):
    network = Network(small(), learn_filter=True).to(device)
    x = torch.randn(2, *network.A.domain_shape, device=device, requires_grad=True)
    y = checkpoint(network, x, use_reentrant=reentrant)
    y.backward(y.detach())
    got = y, x.grad, network.weight.grad, network.window.grad
    assert_same(got, both_ways(network, x, network.weight, network.window))


def test_training_after_a_first_call_in_inference_mode(device):
    with torch.inference_mode():
        A = small(0.123)
        x = torch.randn(A.domain_shape, device=device)
        first = Network(A).to(device)(x)
    got = both_ways(Network(A).to(device), x.clone())
    assert_same(got, both_ways(Network(A).double(), x.cpu().double()))
    assert error(first, got[0]) < 1e-6


@pytest.mark.parametrize("name", OPERATORS)
def test_meta_tensors_give_shapes_and_spoil_nothing(name):
    with torch.device("meta"):
        operator, shape = operators(small(0.234))[name]
        results = both_ways(operator, torch.empty(2, *shape))
    real = both_ways(operator, torch.randn(2, *shape))
    for result, want in zip(results, real, strict=True):
        assert (result.is_meta, result.shape, result.dtype) == (True, want.shape, want.dtype)
        assert want.std() > 0


@pytest.mark.parametrize("name", OPERATORS)
def test_results_are_fresh_and_inputs_are_not_written(name, device):
    operator, shape = operators(small())[name]
    x = torch.randn(shape, device=device, requires_grad=True)
    y = operator(x)
    weights = torch.randn_like(y)
    before = [t.detach().clone() for t in (x, y, weights)]
    y.backward(weights)
    both_ways(operator, torch.randn_like(x))
    assert all(map(torch.equal, (x, y, weights), before))
