"""One call on several devices. The CPU twice, and one GPU twice, stand in for two GPUs."""

import sys
import threading

import helices
import numpy as np
import pytest
import torch
from harness import CALLS, assert_same, both_ways, least, run_python
from scans import OPERATORS, changed, cone, error, fan, operators, quietly, turn

import torch_tigre as tt
from torch_tigre import _backends as backends
from torch_tigre import algorithms
from torch_tigre._core import arrays
from torch_tigre._execution import placement, shares

LISTS = [
    pytest.param(["cpu", "cpu", "cpu"], id="the CPU thrice"),
    pytest.param(["cuda:0", "cuda:0"], marks=pytest.mark.gpu, id="one GPU twice"),
    pytest.param(["cpu", "cuda"], marks=pytest.mark.gpu, id="a GPU and the CPU"),
    pytest.param([1, 0], marks=pytest.mark.gpu(count=2), id="two GPUs"),
]
SCANS = {
    "cone": (cone(offDetector=(3, 0)), turn(14, 0.2)),
    "slices": (cone(mode="parallel", nDetector=(16, 44), dDetector=1), turn(14, 0.2)),
    "helix": (helices.helix(helices.small(), 1.2, 24), None),
}


@pytest.fixture(params=LISTS)
def devices(request):
    return request.param


@pytest.fixture
def workers(monkeypatch):
    """The device of each thread that reached a back end."""
    seen, run = {}, backends.run

    def noted(*arguments):
        seen[threading.current_thread()] = device = arguments[3].device
        assert device.type == "cpu" or torch.cuda.current_device() == device.index
        run(*arguments)

    monkeypatch.setattr(backends, "run", noted)
    return seen


def operator(scan, name, model="Siddon", **places):
    function, shape = operators(tt.Projector(*scan, model, **places))[name]
    return quietly(function), shape


@pytest.mark.parametrize(("name", "model"), [*CALLS[:4], CALLS[-1]])
@pytest.mark.parametrize("scan", SCANS)
def test_results_and_gradients_are_those_of_one_device_and_repeat(scan, name, model, devices):
    whole, shape = operator(SCANS[scan], name, model)
    x = torch.randn(2, *shape)

    def under(cap):
        return operator(SCANS[scan], name, model, compute_on=devices, max_memory=cap)[0]

    function = under(3 * least(lambda cap: under(cap)(x)))
    got = both_ways(function, x)
    assert_same(got, both_ways(whole, x))
    assert torch.equal(function(x), got[0])


@pytest.mark.parametrize("name", OPERATORS)
def test_each_device_has_one_worker(name, devices, workers):
    function, shape = operator(SCANS["cone"], name, compute_on=devices)
    function(torch.randn(shape))
    listed = placement.requested(devices, None, False).devices()
    assert sorted(map(str, workers.values())) == sorted(map(str, listed))


@pytest.mark.parametrize("batch", [(), (0,), (2,), (5, 7)])
@pytest.mark.parametrize("name", OPERATORS)
def test_batches_of_images(name, batch, devices):
    scan = fan(nVoxel=(1, 9, 8), nDetector=(1, 24)), turn(7, 0.1)
    whole, shape = operator(scan, name)
    x = torch.randn(*batch, *shape)
    assert error(operator(scan, name, compute_on=devices)[0](x), whole(x)) < 1e-4


@pytest.mark.parametrize("batch", [1, 24])
def test_the_gradient_for_the_geometry(batch, devices):
    angles = torch.nn.Parameter(torch.tensor(turn(6, 0.2)))
    scan = changed(cone(nVoxel=6), offOrigin=(0.31, 0.17, 0.23)), angles
    x = torch.randn(batch, 6, 6, 6, dtype=torch.float64)
    got = both_ways(operator(scan, "A", compute_on=devices)[0], x, angles)
    assert_same(got, both_ways(operator(scan, "A")[0], x, angles), 1e-9)


def test_an_iterative_method(devices):
    y = tt.Ax(torch.rand(16, 24, 32), *SCANS["cone"]).double()
    options = {"niter": 2, "verbose": False, "check_data": False}
    got = algorithms.cgls(y, *SCANS["cone"], compute_on=devices, **options)
    assert error(got, algorithms.cgls(y, *SCANS["cone"], **options)) < 1e-9


def test_one_workers_error_reaches_the_caller_and_leaves_no_thread(devices, monkeypatch):
    function, shape = operator(SCANS["cone"], "A", compute_on=devices)
    run, x = backends.run, torch.randn(shape)
    want, threads = function(x), set(threading.enumerate())

    def failing(*arguments):
        if arguments[5].views.stop == 14:
            raise MemoryError("the last worker's")
        run(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(backends, "run", failing)
        with pytest.raises(MemoryError, match="the last worker's"):
            function(x)
    assert set(threading.enumerate()) <= threads
    assert torch.equal(function(x), want)


def test_shares_follow_the_speeds_and_leave_no_device_idle(monkeypatch):
    monkeypatch.setattr(shares, "_speed", float)
    found = shares.divided(shares.Share.whole(1, 50, 103), False, [60, 40, 0.01])
    assert [share.views for share in found] == [slice(0, 61), slice(61, 102), slice(102, 103)]
    for speeds, items in ([132, 1], 16), ([1, 1], 8):
        assert shares.divided(shares.Share.whole(16, 50, 103), True, speeds)[0].items.stop == items


@pytest.mark.parametrize(
    "gpuids",
    [
        pytest.param([0, 0], marks=pytest.mark.gpu),
        pytest.param([0, 1], marks=pytest.mark.gpu(count=2)),
    ],
)
def test_numpy_data_uses_all_of_gpuids(gpuids, workers):
    x = np.random.default_rng(0).random((16, 24, 32), np.float32)
    got = tt.Ax(x, *SCANS["cone"], gpuids=gpuids)
    assert sorted(device.index for device in workers.values()) == gpuids
    assert torch.cuda.current_device() == 0
    assert error(got, tt.Ax(x, *SCANS["cone"], gpuids=[])) < 1e-4


def test_several_gpuids_become_a_placement(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(arrays.importlib.util, "find_spec", bool)
    assert placement.for_numpy(None, [2, 0], 0).compute_on == "cuda:2+cuda:0"
    with pytest.raises(ValueError, match=r"3 GPUs.*got \[0, 3\]"):
        placement.for_numpy(None, [0, 3], 0)


@pytest.mark.gpu
def test_workers_on_one_gpu_share_its_cap():
    geo = cone(nVoxel=160, dVoxel=0.2, nDetector=200, dDetector=0.5)
    A = tt.Projector(geo, turn(90), compute_on=[0, 0], max_memory=24 << 20)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    both_ways(A, torch.randn(A.domain_shape))
    assert torch.cuda.max_memory_allocated() - before <= 24 << 20


@pytest.mark.skipif(
    (3, 12) <= sys.version_info < (3, 12, 3),
    reason="this Python starts no thread once the main one has ended",
)
def test_a_thread_that_outlives_the_main_one(device):
    program = f"""
import threading, torch
from scans import cone, error, turn
import torch_tigre as tt

def late():
    threading.main_thread().join()
    x = torch.rand(16, 24, 32)
    for devices in {device!r}, [{device!r}] * 2:
        y = tt.Ax(x, cone(), turn(5), compute_on=devices, max_memory=2e5)
        print(error(y, tt.Ax(x, cone(), turn(5))) < 1e-4)

threading.Thread(target=late).start()
"""
    assert run_python("-c", program).split() == ["True", "True"]
