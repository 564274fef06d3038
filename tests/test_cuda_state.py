"""The operators leave torch's device, context, stream and memory to torch."""

import ctypes

import pytest
import torch
from scans import OPERATORS, cone, error, fan, operators, turn

import torch_tigre as tt

pytestmark = pytest.mark.gpu


def state():
    context = ctypes.c_void_p()
    assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)) == 0
    return torch.cuda.current_device(), torch.cuda.current_stream(), context.value


def test_training_goes_on_and_nothing_else_changes():
    geo, angles = cone(), turn(12)
    held, x = torch.randn(1000, device="cuda"), torch.rand(2, 1, 16, 24, 32, device="cuda")
    copy, before, losses = held.cpu(), state(), []
    network = torch.nn.Conv3d(1, 1, 3, padding=1).cuda()
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(100):
        residual = tt.Ax(network(x) - x, geo, angles)
        loss = tt.fdk(residual, geo, angles).square().mean()
        loss = loss + 1e-5 * tt.Atb(residual, geo, angles).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        assert state() == before
    assert torch.equal(held.cpu(), copy)
    assert losses[-1] < 0.1 * losses[0]


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize(
    "geo", [cone(), fan(), cone(rotDetector=(0.1, 0, 0))], ids=["cone", "fan", "rolled"]
)
def test_calls_queue_on_the_current_stream_and_return_at_once(geo, name):
    operator, shape = operators(tt.Projector(geo, turn(12)))[name]
    values, side = torch.randn(shape, device="cuda"), torch.cuda.Stream()

    def both_ways(x):
        y = operator(x.requires_grad_())
        return y, *torch.autograd.grad(y, x, y.detach())

    want = both_ways(values.cpu().double())
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        both_ways(values * 0)  # compiles, and fills this stream's pool
        x = values * 0
        torch.cuda._sleep(600_000_000)
        got = both_ways(x.copy_(values))
        assert not side.query()
    side.synchronize()
    assert max(map(error, got, want)) < 1e-4
