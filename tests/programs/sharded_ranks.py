"""Forks ranks that each compare a ShardedProjector with the whole scan's Projector.

Each saves the outcome of every check by name: None, or its traceback.
"""

import copy
import datetime
import io
import pickle
import sys
import time
import traceback
from functools import partial
from pathlib import Path
from unittest import mock

import helices
import numpy as np
import pytest
import torch
import torch.distributed as dist
from harness import STORED, Network, assert_same, both_ways
from scans import cone, error, turn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import torch_tigre as tt
from torch_tigre import algorithms
from torch_tigre.distributed import ShardedProjector

# data/stored/placed-1.pt holds this scan, so it may not change.
SMALL = {"nVoxel": (5, 8, 9), "nDetector": (8, 14)}
GEO, ANGLES = cone(**SMALL), turn(11, 0.2)  # 11 views share unevenly among 2 ranks and among 3
SCANS = [
    (GEO, ANGLES),
    (GEO, 4.2 * np.linspace(0, 1, 17) ** 1.2),  # a short scan with uneven steps
    (cone(**SMALL, offDetector=(0, 7)), turn(13)),  # a half fan
]
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function


def pair(device, geo=GEO, angles=ANGLES, dtype=torch.float64, **options):
    """The two projectors, a volume and the whole scan's data. They are the same on every rank."""
    A, whole = ShardedProjector(geo, angles, **options), tt.Projector(geo, angles)
    torch.manual_seed(0)
    x, y = (torch.rand(2, *shape, dtype=dtype) for shape in (A.domain_shape, whole.range_shape))
    return A, whole, x.to(device), y.to(device)


def assert_like_one_process(A, whole, x, y, tolerance):
    def gradients(B, y):
        v, data = x.clone().requires_grad_(), y.clone().requires_grad_()
        window = torch.linspace(1, 0.3, 4, dtype=x.dtype).requires_grad_()
        volumes = B.T(B(v) - data), B.Atb(data), B.fdk(data), B.fdk(B(v), filter=window)
        loss = (B(v + volumes[2]) - data).square().sum() + v.square().sum()
        loss = loss + sum((volume * v).sum() for volume in volumes)
        return *volumes, *torch.autograd.grad(loss, (v, window, data))

    *got, by_data = gradients(A, y[:, A.views])
    *want, by_all_data = gradients(whole, y)
    assert_same(
        (A(x), by_data, *got), (whole(x)[:, A.views], by_all_data[:, A.views], *want), tolerance
    )


@check
def shares_cover_the_scan(device):
    A, shares = ShardedProjector(GEO, ANGLES), [None] * dist.get_world_size()
    dist.all_gather_object(shares, list(range(11))[A.views])
    assert [view for share in shares for view in share] == list(range(11))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
    assert A.range_shape == A.T.domain_shape == (len(ANGLES[A.views]), 8, 14)


@check
def results_and_gradients(device):
    for scan in SCANS:
        assert_like_one_process(*pair(device, *scan), 1e-12)
    assert_like_one_process(*pair(device, dtype=torch.float32), 1e-4)


@check
def a_helix(device):
    geo, angles = helices.by_offsets(helices.small(), 0.9, 12)
    assert_like_one_process(*pair(device, geo, angles), 1e-12)
    A, _, _, y = pair(device, geo, angles)
    if A.views != slice(0, len(angles)):
        with pytest.raises(ValueError, match="cannot share a helix among ranks"):
            A.fdk_filter(y[:, A.views])
        with pytest.raises(ValueError, match="pad must be False for a helix"):
            A.fdk(y[:, A.views], pad=True)


@check
def the_halves_of_fdk(device):
    A, whole, _, y = pair(device, *SCANS[2])
    q = A.fdk_filter(y[:, A.views])
    assert_same([q, A.fdk_backproject(q)], [whole.fdk_filter(y)[:, A.views], whole.fdk(y)], 1e-12)


@check
def host_data_in_pieces(device):
    for scan in SCANS:
        assert_like_one_process(*pair("cpu", *scan, compute_on=device, max_memory=80_000), 1e-12)
    A, whole, _, y = pair("cpu")
    assert_same([A.fdk(y.numpy()[:, A.views])], [whole.fdk(y)], 1e-12)


@check
def only_sums_over_views_communicate(device):
    A, _, x, y = pair(device)
    for function, data, calls in [
        (A, x, [0, 1]),
        *((f, y[:, A.views], [1, 1]) for f in (A.T, A.fdk)),
    ]:
        with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as spy:
            result = function(data.clone().requires_grad_())
            assert spy.call_count == calls[0]
            result.sum().backward()
            assert spy.call_count == calls[1]


@check
def second_derivatives_and_transforms(device):
    A, whole, x, _ = pair(device)
    v, want = torch.zeros_like(x, requires_grad=True), whole.T(whole(x))
    (slope,) = torch.autograd.grad(A(v).square().sum() / 2, v, create_graph=True)

    def normal(volume):
        return A.T(A(volume))

    compiled = torch.compile(normal, backend="eager")
    got = torch.autograd.grad(slope, v, x)[0], torch.func.vmap(normal)(x), compiled(x)
    assert_same([*got, torch.func.jvp(normal, (2 * x,), (x,))[1]], [want] * 4, 1e-12)
    assert A.norm(device=device) == pytest.approx(whole.norm(device=device), rel=1e-5)


@check
def selective_checkpointing(device):
    A, whole, x, _ = pair(device)
    keep = partial(create_selective_checkpoint_contexts, [torch.ops.torch_tigre.linear.default])

    def checkpointed(v):
        return checkpoint(lambda v: A.T(A(v)).square(), v, use_reentrant=False, context_fn=keep)

    want = both_ways(lambda v: whole.T(whole(v)).square(), x)
    assert_same(both_ways(checkpointed, x), want, 1e-12)


@check
def iterative_methods_and_their_gradients(device):
    A, whole, x, y = pair(device)
    for name in ("cgls", "sirt", "lsqr", "lsmr", "mlem", "fista"):

        def run(B, y, name=name):
            y, start = y.clone().requires_grad_(), x.clone().requires_grad_()
            options = {"hyper": 500} if name == "fista" else {}
            image, norms = getattr(algorithms, name)(
                y, B, niter=3, init=start, computel2=True, verbose=False, **options
            )
            return image, norms, *torch.autograd.grad(image, (start, y), x)

        *got, by_data = run(A, y[:, A.views])
        *want, by_all_data = run(whole, y)
        assert_same((*got, by_data), (*want, by_all_data[:, A.views]), 1e-9)


@check
def methods_that_keep_a_basis_of_data(device):
    A, whole, x, y = pair(device)
    for method, options in [
        (algorithms.ab_gmres, {"backprojector": "FDK"}),
        (algorithms.ba_gmres, {"backprojector": "FDK"}),
        (algorithms.hybrid_flsqr_tv, {}),
        (algorithms.irn_tv_cgls, {"niter_outer": 2}),
    ]:
        found = []
        for scan, views in (A, A.views), (whole, slice(None)):
            data = y.clone().requires_grad_()
            image = method(data[:, views], scan, niter=2, verbose=False, **options)
            found.append((image, torch.autograd.grad(image, data, x)[0][:, A.views]))
        assert_same(*found, 1e-8)


@check
def iterative_methods_on_host_data(device):
    A, whole, _, y = pair("cpu", compute_on=device, max_memory=80_000)
    for method in (algorithms.cgls, algorithms.sirt):
        options = {"niter": 2, "init": "FDK", "verbose": False}
        assert (
            error(method(y.numpy()[:, A.views], A, **options), method(y, whole, **options)) < 1e-9
        )


@check
def weights_tol_pad_and_prox(device):
    A, whole, x, y = pair(device)
    weights = y.abs() / (1 + y.abs())
    options = {"niter": 30, "tol": 0.05, "pad": True, "verbose": False}
    for method in (algorithms.lsmr, algorithms.sirt):
        got = method(y[:, A.views], A, weights=weights[:, A.views], **options)
        assert error(got, method(y, whole, weights=weights, **options)) < 1e-8

    def step(scan, views):
        weight = y.new_tensor(30.0).requires_grad_()
        image = algorithms.prox(x, y[:, views], scan, weight, weights=weights[:, views], tol=1e-10)
        return image, *torch.autograd.grad(image.square().sum(), weight)

    assert max(map(error, step(A, A.views), step(whole, slice(None)))) < 1e-7


@check
def one_rank_stops_them_all(device):
    A, whole, _, y = pair(device)
    callback = (lambda done, _: done == 2) if dist.get_rank() == 0 else None
    got = algorithms.cgls(y[:, A.views], A, niter=9, callback=callback, verbose=False)
    assert error(got, algorithms.cgls(y, whole, niter=2, verbose=False)) < 1e-9


@check
def a_rank_with_another_scan_fails_them_all(device):
    last, moved = dist.get_world_size() - 1, ANGLES + 1e-6 * (np.arange(11) == 4)
    odd = [
        ({"angles": moved}, "1 views have other angles.*from view 4"),
        ({"geo": cone(**SMALL, COR=0.1)}, "11 views have other"),
        ({"angles": ANGLES[:6]}, "the number of views is 6, not 11"),
        ({"geo": cone(nDetector=(8, 14))}, r"nVoxel is \(16, 24, 32\), not \(5, 8, 9\)"),
        ({"projection_type": "Joseph"}, "projection_type is Joseph, not Siddon"),
    ]
    odd = [(change, f"on rank {last}, unlike rank 0, {message}") for change, message in odd if last]
    odd += [({"geo": cone(DSO=np.nan)}, "DSO"), ({"compute_on": "gpu"}, "compute_on must")]
    odd += [({"angles": torch.nn.Parameter(torch.tensor(ANGLES))}, "takes a fixed geometry")]
    for change, message in odd:
        given = {"geo": GEO, "angles": ANGLES} | (change if dist.get_rank() == last else {})
        with pytest.raises(ValueError, match=message):
            ShardedProjector(**given)
    assert_like_one_process(*pair(device), 1e-12)


@check
def refusals(device):
    A, _, x, y = pair(device)
    with pytest.raises(NotImplementedError, match="cannot be exported"):
        torch.export.export(Network(A).to(device), (x,), strict=False)
    for adapter, given in ((tt.interop.to_deepinv, A), (tt.interop.to_scipy, A.T)):
        with pytest.raises(TypeError, match="must hold all its views"):
            adapter(given)
    with pytest.raises(TypeError, match=r"ossart\(\) visits subsets"):
        algorithms.ossart(y[:, A.views], A, niter=1)
    with pytest.raises(TypeError, match="cannot be sliced"):
        A[:2]
    with pytest.raises(TypeError, match=r"group must be a process group.*'Joseph'"):
        ShardedProjector(GEO, ANGLES, "Joseph")
    if dist.get_world_size() > 1:
        with pytest.raises(ValueError, match="Every rank needs a view"):
            ShardedProjector(GEO, ANGLES[:1])
        with pytest.raises(ValueError, match=r"has views \d+ to \d+.*y\[\.\.\., A\.views, :, :\]"):
            A.T(y)


@check
def a_group_of_some_ranks(device):
    members = list(range(dist.get_world_size()))[-2:]
    group = dist.new_group(members)
    if dist.get_rank() in members:
        A, *rest = pair(device, group=group)
        assert_like_one_process(copy.deepcopy(A), *rest, 1e-12)
        with pytest.raises(TypeError, match="group of its own cannot be pickled"):
            pickle.dumps(A)


@check
def a_checkpoint_from_one_rank_opens_on_all(device):
    (A, *rest), file = pair(device), io.BytesIO()
    torch.save(A, file)
    stored = [file.getvalue()]
    dist.broadcast_object_list(stored)
    assert_like_one_process(torch.load(io.BytesIO(stored[0])), *rest, 1e-12)


@check
def a_stored_one_opens(device):
    A = torch.load(STORED / "placed-1.pt")["sharded"]
    assert (type(A), A.projection_type, *A._placement) == (
        ShardedProjector,
        "Joseph",
        "cpu",
        200_000,
        False,
    )
    _, _, x, y = pair("cpu")
    whole = tt.Projector(GEO, ANGLES, "Joseph")
    assert_same((A(x), A.T(y[:, A.views])), (whole(x)[:, A.views], whole.T(y)), 1e-12)


def work(rank, folder, backend, size, kind):
    device = f"cuda:{rank % torch.cuda.device_count()}" if kind == "cuda" else "cpu"
    if kind == "cuda":
        torch.cuda.set_device(device)
    wait = datetime.timedelta(seconds=60)
    dist.init_process_group(backend, (folder / "store").as_uri(), wait, size, rank)
    outcomes = dict.fromkeys(CHECKS, "not reached")
    try:
        for name, function in CHECKS.items():
            function(device)
            outcomes[name] = None
        dist.barrier()
    except BaseException:  # after which the ranks are out of step
        outcomes[name] = traceback.format_exc()
    torch.save(outcomes, folder / f"rank{rank}.pt")
    time.sleep(1)  # lets gloo's threads finish: see "Ending a job" in docs/distributed.md
    dist.destroy_process_group()


if __name__ == "__main__":
    arguments = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4]
    torch.multiprocessing.start_processes(work, arguments, arguments[2], start_method="fork")
