"""The operators leave torch's device, context, stream and memory to torch."""

import copy
import ctypes
import gc

import pytest
import torch
from harness import CALLS, FAMILIES, Network, assert_same, both_ways, small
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
    values, before, losses = held.cpu(), state(), []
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
    assert torch.equal(held.cpu(), values)
    assert losses[-1] < 0.1 * losses[0]


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize(
    "geo", [cone(), fan(), cone(rotDetector=(0.1, 0, 0))], ids=["cone", "fan", "rolled"]
)
def test_calls_queue_on_the_current_stream_and_return_at_once(geo, name):
    operator, shape = operators(tt.Projector(geo, turn(12)))[name]
    values, side = torch.randn(shape, device="cuda"), torch.cuda.Stream()

    want = both_ways(operator, values.cpu().double())
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        both_ways(operator, values * 0)  # compiles, and fills this stream's pool
        x = values * 0
        torch.cuda._sleep(600_000_000)
        got = both_ways(operator, x.copy_(values))
        assert not side.query()
    side.synchronize()
    assert max(map(error, got, want)) < 1e-4


def assert_no_sync(function, x, *parameters):
    want = both_ways(function, x, *parameters)
    torch.cuda.set_sync_debug_mode("error")
    try:
        got = both_ways(function, x, *parameters)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(got, want)


@pytest.mark.parametrize(("name", "model"), CALLS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_warm_call_does_not_synchronise(family, name, model):
    operator, shape = operators(tt.Projector(FAMILIES[family], turn(12), model))[name]
    assert_no_sync(operator, torch.randn(shape, device="cuda"))


def test_nor_does_a_filter_given_by_its_values():
    A, learned = small(), torch.rand(5, device="cuda", requires_grad=True)
    y = torch.randn(A.range_shape, device="cuda")
    assert_no_sync(lambda y: A.fdk(y, filter=[1, 0.8, 0.1]), y)
    assert_no_sync(lambda y: A.fdk(y, filter=learned), y, learned)


@pytest.mark.parametrize("learn_filter", [False, True])
def test_a_cuda_graph_of_a_whole_training_step(learn_filter):
    network = Network(small(0.456 + learn_filter), learn_filter).cuda()
    twin, batches = copy.deepcopy(network).cpu().double(), torch.rand(6, 2, 4, 6, 8)
    optimiser, x = torch.optim.SGD(network.parameters(), 0.01), batches[0].cuda()

    def step(network, optimiser, x):
        optimiser.zero_grad()
        loss = (network(x) - x).square().mean()
        loss.backward()
        optimiser.step()
        return loss.detach()

    twin_optimiser = torch.optim.SGD(twin.parameters(), 0.01)
    losses = [step(twin, twin_optimiser, batch.double()) for batch in batches]
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(network, optimiser, x)
    torch.cuda.current_stream().wait_stream(side)
    optimiser.zero_grad()
    gc.collect()
    with torch.cuda.graph(graph):
        loss = step(network, optimiser, x)

    # The graph outlives its projector, and other scans take whatever memory that gave up.
    del network.A, twin.A
    for other in range(40):
        Network(small(2 + other / 50)).cuda()(x)
    gc.collect()
    for batch, want in zip(batches[1:], losses[1:], strict=True):
        x.copy_(batch)
        graph.replay()
        assert error(loss, want) < 1e-4
    assert_same(network.parameters(), twin.parameters())
