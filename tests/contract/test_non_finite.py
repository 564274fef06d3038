"""NaN and infinity reach the output, as gradient scalers expect, and stay in their batch item."""

import math

import pytest
import torch
from harness import CALLS, FAMILIES, Network, small
from scans import FEW_VIEWS, error, operators, transpose_of, turn

import torch_tigre as tt


@FEW_VIEWS
@pytest.mark.parametrize("gradient", [False, True], ids=["output", "gradient"])
@pytest.mark.parametrize(("name", "model"), CALLS)
@pytest.mark.parametrize("family", FAMILIES)
def test_they_reach_all_that_their_element_reaches(family, name, model, gradient, device):
    operator, shape = operators(tt.Projector(FAMILIES[family], turn(4, 0.3), model))[name]
    x = torch.zeros(shape, device=device)
    if gradient:
        operator, x = transpose_of(operator, shape, x), operator(x)
    middle = tuple(n // 2 for n in x.shape)
    x[middle] = 1
    response = operator(x).abs()
    reached = response > 1e-3 * response.max()
    assert reached.any()

    batch = torch.rand(7, *x.shape, device=device)
    clean = operator(batch[::2])
    for item, value in (1, math.nan), (3, math.inf), (5, -math.inf):
        batch[item][middle] = value
    result = operator(batch)
    assert not result[1::2, reached].isfinite().any()
    assert error(result[::2], clean) < 1e-5


def test_a_gradient_scaler_skips_the_step_that_overflows(device):
    network = Network(small()).to(device)
    optimiser = torch.optim.SGD(network.parameters(), 1e-3)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**40, backoff_factor=2.0**-40)
    x, moved = torch.rand(network.A.domain_shape, device=device), []
    for _ in range(2):
        before = network.weight.detach().clone()
        optimiser.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = network(x).half().float().square().mean()  # overflows above the operators
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        moved.append(not torch.equal(network.weight, before))
    assert moved == [False, True]
    assert network.weight.isfinite().all()
