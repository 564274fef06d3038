"""Under `torch.use_deterministic_algorithms`, outputs and gradients repeat bit for bit."""

import pytest
import torch
from harness import CALLS, FAMILIES, both_ways
from scans import cone, operators, turn

import torch_tigre as tt

pytestmark = pytest.mark.usefixtures("deterministic")


def assert_repeats(function, x, *parameters):
    first = both_ways(function, x, *parameters)
    assert all(result.any() for result in first)
    for _ in range(2):
        assert all(map(torch.equal, both_ways(function, x, *parameters), first))


@pytest.mark.parametrize(("name", "model"), CALLS)
@pytest.mark.parametrize("family", FAMILIES)
def test_operators(family, name, model, device, dtype):
    operator, shape = operators(tt.Projector(FAMILIES[family], turn(8, 0.3), model))[name]
    assert_repeats(operator, torch.randn(shape, device=device, dtype=dtype))


def test_a_learned_filter(device):
    A, window = tt.Projector(cone(), turn(12)), torch.rand(5, device=device, requires_grad=True)
    y = torch.randn(2, *A.range_shape, device=device)
    assert_repeats(lambda y: A.fdk(y, filter=window), y, window)
