"""torch.compile, torch.export and opcheck give what eager calls give."""

import ast
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import PROGRAMS, Network, assert_same, both_ways, run_python, small
from scans import cone, error, fan, turn
from torch.utils.checkpoint import checkpoint

import torch_tigre as tt
from torch_tigre import _backends as backends
from torch_tigre._analytic.prefilter import Prefilter
from torch_tigre._execution import Operator
from torch_tigre._geometry.reading import read_scan
from torch_tigre._models import MODELS

A = small()
SYMBOLIC_FFT = pytest.mark.skipif(
    torch.__version__ < "2.7", reason="torch 2.6 cannot trace rfft with a dynamic batch"
)


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()
    with torch._inductor.config.patch(compile_threads=1):
        yield
    torch.compiler.reset()


def whole(function, **options):
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def volumes(device, batch=2):
    return torch.randn(batch, *A.domain_shape, device=device)


def assert_like(function, network, x):
    got, want = (both_ways(f, x, *network.parameters()) for f in (function, network))
    assert_same(got, want)


def test_inductor(device):
    network = Network(A).to(device)
    assert_like(torch.compile(network, fullgraph=True), network, volumes(device))


@pytest.mark.gpu
def test_reduce_overhead_replays_cuda_graphs(monkeypatch):
    network, calls, run = Network(A).cuda(), [], backends.run
    compiled = torch.compile(network, fullgraph=True, mode="reduce-overhead")
    monkeypatch.setattr(backends, "run", lambda *a: (calls.append(None), run(*a))[1])
    for _ in range(5):
        x = volumes("cuda")
        want = both_ways(network, x, network.weight)
        assert calls
        calls.clear()
        torch.compiler.cudagraph_mark_step_begin()
        assert_same(both_ways(compiled, x, network.weight), want)
    assert not calls  # a replay runs no Python of ours


@SYMBOLIC_FFT
def test_one_graph_serves_every_batch_with_a_learned_filter(device):
    network = Network(A, learn_filter=True).to(device)
    compiled = whole(network, dynamic=True)
    assert_like(compiled, network, volumes(device, 3))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_like(compiled, network, volumes(device, 7))


def test_a_graph_follows_its_projector_and_options(device):
    def function(A, x, cutoff):
        y = A(x) + x.new_ones(A.range_shape)
        return A.fdk(y, filter="hann", cutoff=cutoff) + A.Atb(y) / 100

    compiled, x = whole(function), volumes(device)
    for B, cutoff in (A, 0.9), (A, 0.5), (A, 0.7), (small(0.4), 0.7), (A[::2], 0.7):
        assert error(compiled(B, x, cutoff), function(B, x, cutoff)) < 1e-5


@pytest.mark.parametrize("name", ["checkpoint", "vmap of grad", "jvp"])
def test_transforms_inside_a_graph(name, device):
    network, x = Network(A).to(device).requires_grad_(False), volumes(device)
    if name == "checkpoint":
        assert_same(
            both_ways(whole(lambda x: checkpoint(network, x, use_reentrant=False)), x),
            both_ways(network, x),
        )
    elif name == "jvp":
        tangent = whole(lambda x, v: torch.func.jvp(network, (x,), (v,))[1])(volumes(device), x)
        assert error(tangent, network(x)) < 1e-5
    else:
        gradient = torch.func.vmap(torch.func.grad(lambda x: network(x).square().sum() / 2))
        assert error(whole(gradient)(x), both_ways(network, x)[1]) < 1e-5


@pytest.mark.filterwarnings("error:Dynamo")  # which it says when it strays into the back ends
def test_the_functions_follow_a_changing_geometry(device):
    geo, angles = cone(nVoxel=A.domain_shape, nDetector=(6, 10)), turn(8)

    def step(x):
        y = tt.Ax(2 * x, geo, angles) + 1
        z = tt.fdk(y, geo, angles) + tt.Atb(y, geo, angles, "matched") / 100
        z = z + tt.Projector(geo, angles)[::2].T(y[:, ::2]) / 100
        z.square().sum().backward()
        return z.detach()

    compiled, results = torch.compile(step, backend="aot_eager"), []
    x = volumes(device)
    for shift in (0.0, 0.7):
        geo.offOrigin[1] = shift
        first, second = (x.clone().requires_grad_() for _ in range(2))
        results.append(compiled(first))
        assert_same((results[-1], first.grad), (step(second), second.grad))
    assert error(*results) > 0.01


def test_a_wrong_shape_is_named_while_compiling():
    with pytest.raises(RuntimeError, match=r"must have shape \(\.\.\., nz, ny, nx\)"):
        whole(lambda x: A(x))(torch.ones(4, 8, 6))


@SYMBOLIC_FFT
@pytest.mark.parametrize("strict", [False, True])
def test_export_with_any_batch(strict, device):
    network, any_batch = Network(A, learn_filter=True).to(device), torch.export.Dim("batch", max=99)
    program = torch.export.export(
        network, (volumes(device),), dynamic_shapes=[{0: any_batch}], strict=strict
    )
    exported, x = program.module(), volumes(device, 5)
    assert_same(both_ways(exported, x), both_ways(network, x))
    assert error(torch.func.jvp(exported, (x,), (x,))[1], network(x)) < 1e-5
    assert error(torch.func.vmap(exported)(x[None])[0], network(x)) < 1e-5


def test_a_fresh_process_loads_an_exported_graph_and_compiles(device, tmp_path):
    network, x = Network(small(0.77)).to(device), volumes(device)
    torch.export.save(torch.export.export(network, (x,)), tmp_path / "network.pt2")
    torch.save(x, tmp_path / "x.pt")
    run_python(PROGRAMS / "fresh_compiler.py", tmp_path)
    exported, compiled = torch.load(tmp_path / "results.pt")
    assert_same(exported, both_ways(network, x))
    assert_same(compiled, both_ways(network, x))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("stage", "is_fixed"), [*itertools.product(MODELS, [True, False]), ("prefilter", True)]
)
def test_opcheck(stage, is_fixed, transposed, device):
    half_fan = fan(nVoxel=(1, 5, 6), nDetector=(1, 12), offDetector=(0, 2.5))
    scan = read_scan(half_fan, np.arange(6) * np.pi / 3 + 0.1)
    prefilter = Prefilter("hann", 0.9, None, None) if stage == "prefilter" else None
    operator = Operator.of(MODELS.get(stage), prefilter)
    shape = operator.shapes(scan, transposed)[0]
    x = torch.randn(2, *shape, device=device, dtype=torch.float64, requires_grad=True)
    vectors = torch.tensor(scan.vectors, device=device, requires_grad=True)
    given = (None, scan.text) if is_fixed else (vectors, scan.layout.text)
    arguments = x, *given, operator.text, transposed
    results = torch.library.opcheck(torch.ops.torch_tigre.apply.default, arguments)
    assert set(results.values()) == {"SUCCESS"}


def test_isinstance_is_given_tuples():
    """torch 2.6 cannot trace isinstance(x, A | B). Later ones can, so they would hide the fault."""
    unions = [
        f"{path.name}:{node.lineno}"
        for path in Path(tt.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) == "isinstance"
        and isinstance(node.args[1], ast.BinOp)
    ]
    assert unions == []
