"""Gradients for the geometry, against central differences in float64."""

import copy
import functools
import io

import numpy as np
import pytest
import torch
from scans import PROJECTION_TYPES, TABLE, cone, error, fan, quietly, tiny, turn
from torch.autograd import forward_ad

import torch_tigre as tt

FIELDS = ("angles", "DSO", "DSD", "COR", "offOrigin", "offDetector", "rotDetector")
CALLS = {
    **{model: functools.partial(tt.Ax, projection_type=model) for model in PROJECTION_TYPES},
    "matched": lambda *a: tt.Atb(*a, "matched"),
    "Atb": tt.Atb,
    "fdk": quietly(tt.fdk),
}
UNEVEN = turn(9, 0.21) + np.random.default_rng(0).uniform(-0.1, 0.1, 9)
OFF = {"offOrigin": (0.13, -0.2, 0.31), "COR": 0.17}  # so that no ray or voxel sits on a kink
SCANS = {name: TABLE[name] for name in ("per view", "curved, shifted", "parallel tilted")} | {
    "circle": (tiny(**OFF, dVoxel=(1.3, 0.7, 1), offDetector=(0.3, 0.2)), UNEVEN),
    "source inside": (tiny(**OFF, DSO=1.2, DSD=5), UNEVEN),
    "short scan": (tiny(**OFF), UNEVEN * 0.7),
    "half fan": (tiny(**OFF, nDetector=(4, 9), offDetector=(0.3, 3.1)), UNEVEN),
    "curved half fan": (
        tiny(**OFF, detector="curved", DSO=13, DSD=25, offDetector=(0.3, 3.1)),
        UNEVEN,
    ),
    "parallel": (tiny(**OFF, mode="parallel", dDetector=0.87), UNEVEN / 2),
}


def leaf(value):
    return torch.tensor(np.array(value, float), requires_grad=True)


def loss_of(call, geo, angles, device, dtype=torch.float64):
    """A random weighted sum of the result, as a function of some fields."""
    with torch.no_grad():
        A = tt.Projector(geo, angles)
    shapes = A.domain_shape, A.range_shape
    shapes = shapes[:: 1 if call in PROJECTION_TYPES else -1]
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(2, *shape, generator=generator).to(device, dtype) for shape in shapes)

    def loss(fields):
        moved = copy.copy(geo)
        vars(moved).update(fields)
        return (CALLS[call](x, moved, fields.get("angles", angles)) * weight).sum()

    return loss


def assert_slopes(loss, fields):
    """Each field's gradient, along a random direction, to a tolerance that follows that field."""
    gradients = torch.autograd.grad(loss(fields), list(fields.values()), materialize_grads=True)
    still = {name: value.detach() for name, value in fields.items()}
    for (name, value), gradient in zip(still.items(), gradients, strict=True):
        assert gradient.isfinite().all(), name
        direction = torch.randn_like(value) * value.abs().clamp(min=1)  # distances need long steps
        ahead, behind = (loss(still | {name: value + side * direction}) for side in (1e-7, -1e-7))
        want = (ahead - behind).item() / 2e-7
        # The loss is rounded to about 1e-13, and the difference divides that by its step.
        rounding = 2e-6 + 1e-7 * float(gradient.abs().max())
        got = float((gradient * direction).sum())
        assert got == pytest.approx(want, rel=1e-5, abs=rounding), name


def all_fields(geo, angles):
    return {name: leaf(angles if name == "angles" else getattr(geo, name)) for name in FIELDS}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("name", SCANS)
def test_every_field(name, call, device):
    assert_slopes(loss_of(call, *SCANS[name], device), all_fields(*SCANS[name]))


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("name", ["circle", "short scan", "curved half fan", "parallel"])
def test_vectors(name, call, device):
    geo, vectors = SCANS[name][0], tt.VectorGeometry.from_geometry(*SCANS[name])
    names = "direction" if geo.mode == "parallel" else "source", "centre", "u", "v"
    noise = np.random.default_rng(0).normal(0, 1e-4, (4, 9, 3))  # so that one view sets each bound
    fields = {n: leaf(getattr(vectors, n) + e) for n, e in zip(names, noise, strict=True)}
    kept = {n: getattr(geo, n) for n in ("nVoxel", "dVoxel", "nDetector", "detector")}
    assert_slopes(loss_of(call, tt.VectorGeometry(**fields, **kept), None, device), fields)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("geo", [cone(**OFF), fan(COR=0.17)], ids=["3D", "2D"])
def test_float32_agrees_with_float64(geo, call, device):
    fields = {"angles": leaf(UNEVEN), "DSO": leaf(200), "COR": leaf(0.17)}
    got, want = (
        torch.autograd.grad(loss_of(call, geo, UNEVEN, *kind)(fields), list(fields.values()))
        for kind in ((device, torch.float32), ("cpu", torch.float64))
    )
    # On noise the slopes jump from cell to cell, and rounding moves a few samples across.
    for name, first, second in zip(fields, got, want, strict=True):
        assert error(first, second) < 2e-2, name


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("angle_type", [np.float32, np.float64])
@pytest.mark.parametrize("mode", ["cone", "parallel"])
def test_finite_along_the_axes(mode, angle_type, call, device, dtype):
    geo = tiny(mode=mode, nVoxel=4, nDetector=5, dDetector=1)
    angles = (np.arange(4) * np.pi / 2).astype(angle_type)
    fields = all_fields(geo, angles)
    loss_of(call, geo, angles, device, dtype)(fields).backward()
    unused = ("DSO", "DSD") if mode == "parallel" else ()
    for name in fields.keys() - unused:
        assert (fields[name].grad.abs() < 1e4).all(), name


def test_the_data_keeps_its_gradient_and_a_list_may_hold_tensors(device):
    x = torch.randn(3, 4, 5, device=device, requires_grad=True)
    shift, whole = leaf(0.4), leaf([0, 0.4])
    tt.Ax(x, tiny(offDetector=[0, shift.to(device), 0]), UNEVEN).square().sum().backward()
    A = tt.Projector(tiny(offDetector=(0, 0.4)), UNEVEN)
    assert error(x.grad, 2 * A.T(A(x))) < 1e-5
    tt.Ax(x, tiny(offDetector=whole.to(device)), UNEVEN).square().sum().backward()
    assert float(shift.grad) == pytest.approx(float(whole.grad[1]))


def test_the_datas_gradient_can_be_differentiated_by_the_geometry():
    x, y = torch.randn(3, 4, 5, dtype=torch.float64), torch.randn(9, 4, 7, dtype=torch.float64)

    def loss(fields):
        start = x.clone().requires_grad_()
        residual = tt.Ax(start, tiny(**OFF), fields["angles"], "Joseph") - y
        return torch.autograd.grad(residual.square().sum(), start, create_graph=True)[0].sum()

    assert_slopes(loss, {"angles": leaf(UNEVEN)})


@pytest.mark.parametrize("method", ["cgls", "sirt"])
def test_through_an_iterative_method(method):
    y = torch.rand(9, 4, 7, dtype=torch.float64)

    def loss(fields):
        return getattr(tt.algorithms, method)(
            y, tiny(**OFF), fields["angles"], 2, verbose=False
        ).sum()

    assert_slopes(loss, {"angles": leaf(UNEVEN)})


def test_torch_func(device):
    x, angles = torch.randn(3, 4, 5, device=device, dtype=torch.float64), torch.tensor(UNEVEN)

    def sums(angles):
        return tt.Ax(x, tiny(**OFF), angles, "Joseph").sum((1, 2))

    want = torch.diag(sums(angles + 1e-7) - sums(angles - 1e-7)) / 2e-7
    assert error(torch.func.jacrev(sums)(angles), want) < 1e-5


@pytest.mark.parametrize("call", CALLS)
def test_a_second_derivative_raises(call):
    angles = leaf(UNEVEN)
    loss = loss_of(call, tiny(), UNEVEN, "cpu")({"angles": angles})
    (gradient,) = torch.autograd.grad(loss, angles, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        gradient.sum().backward()


def test_what_has_no_derivative_raises():
    x = torch.ones(3, 4, 5)
    with pytest.raises(NotImplementedError, match="dVoxel requires a gradient"):
        tt.Ax(x, tiny(dVoxel=leaf([1, 1, 1])), UNEVEN)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="dVoxel requires"):
        tt.Ax(x, tiny(dVoxel=forward_ad.make_dual(torch.ones(3), torch.ones(3))), UNEVEN)
    with pytest.raises(ValueError, match=r"offDetector is a list with an nn\.Parameter"):
        tt.Projector(tiny(offDetector=[0, torch.nn.Parameter(leaf(1))]), UNEVEN)


def learning(device="cpu"):
    geo = tiny(**OFF, offDetector=torch.nn.Parameter(torch.tensor([0.3, 0.2])))
    return geo, tt.Projector(geo, torch.nn.Parameter(leaf(UNEVEN)), "Joseph").to(device)


def test_a_projector_registers_its_parameters_and_follows_them(device):
    geo, A = learning(device)
    part, x = A[1:][::2], torch.randn(3, 4, 5, device=device)
    assert list(A.state_dict()) == ["offDetector", "angles"]
    geo.COR = 5  # the rest stays as it was
    optimiser = torch.optim.SGD(A.half().parameters(), 1e-3)
    assert (A.offDetector.dtype, A.angles.dtype) == (torch.float32, torch.float64)
    A.fdk(A(x)).square().sum().backward()
    optimiser.step()
    now = tiny(**OFF, offDetector=A.offDetector.tolist()), A.angles.tolist(), "Joseph"
    assert error(A.angles, UNEVEN) > 1e-5
    assert error(A(x), tt.Ax(x, *now)) < 1e-6
    assert error(part(x), A(x)[1::2]) < 1e-6
    assert error(A.T(A(x)), tt.Projector(*now).T(A(x))) < 1e-6
    assert torch.autograd.grad(part(x).sum(), A.angles)[0].ne(0).tolist() == [False, True] * 4 + [
        False
    ]


def test_a_projector_passes_gradients_to_other_tensors_and_refuses_their_updates():
    angles, x = leaf(UNEVEN), torch.randn(3, 4, 5)
    A = tt.Projector(tiny(), angles)
    assert not list(A.parameters())
    got, want = (torch.autograd.grad(y.sum(), angles)[0] for y in (A(x), tt.Ax(x, tiny(), angles)))
    assert torch.equal(got, want)
    angles.data += 1
    with pytest.raises(RuntimeError, match="angles has changed since"):
        A(x)
    with pytest.raises(AttributeError, match="built with a fixed COR"):
        A.COR = torch.nn.Parameter(torch.zeros(()))
    with pytest.raises(ValueError, match="offDetector requires a gradient, so it needs all 2"):
        tt.Ax(x, tiny(offDetector=leaf(0)), UNEVEN)


def test_some_views_follow_replaced_and_parametrised_fields():
    A, x = learning()[1], torch.randn(3, 4, 5)
    part, before = A[:3], A(x)
    A.load_state_dict({name: value + 0.3 for name, value in A.state_dict().items()}, assign=True)
    torch.nn.utils.parametrize.register_parametrization(A, "offDetector", torch.nn.Tanh())
    assert error(A(x), before) > 0.1
    assert torch.equal(part(x), A(x)[:3])


def test_numpy_data_builds_no_graph():
    saved, y = [], np.ones((9, 4, 7), np.float32)
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda t: t):
        x = tt.algorithms.sirt(y, learning()[1], None, 2, verbose=False)
    assert x.any()
    assert not saved


def test_a_learning_projector_is_stored_copied_and_compiled():
    A, x, file = learning()[1][::2], torch.randn(3, 4, 5), io.BytesIO()
    torch.save(A, file)
    for twin in torch.load(io.BytesIO(file.getvalue())), copy.deepcopy(A):
        assert torch.equal(twin(x), A(x))
        twin.whole.angles.data += 0.1
        assert error(twin(x), A(x)) > 0.01
    compiled = torch.compile(A, backend="aot_eager")
    for _ in range(2):
        got, want = (
            torch.autograd.grad(f(x).square().sum(), A.whole.angles)[0] for f in (compiled, A)
        )
        assert torch.equal(got, want)
        A.whole.angles.data += 0.1


@pytest.mark.gpu
def test_a_cuda_graph_refuses_a_learning_projector(monkeypatch):
    A, x = learning()[1], torch.ones(3, 4, 5, device="cuda")
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(RuntimeError, match="CUDA graph cannot follow"):
        A(x)


def test_check_geo_leaves_a_parameter_in_place():
    geo = learning()[0]
    parameter = geo.offDetector
    geo.check_geo(UNEVEN)
    assert geo.offDetector is parameter


@pytest.mark.parametrize("field", ["angles", "motion"])
def test_a_change_between_the_two_passes_leaves_the_gradient_alone(field, device):
    x, views = torch.randn(3, 4, 5).double(), tt.VectorGeometry.from_geometry(tiny(), [0.3, 1.2])

    def gradient(change):
        p = torch.tensor([0.3, 1.2, -0.4], dtype=torch.float64, device=device, requires_grad=True)
        geometry = (tiny(), p) if field == "angles" else (views.moved(p, p), None)
        loss = tt.Ax(x.to(device), *geometry, "Joseph").square().sum()
        with torch.no_grad():
            p += change
        return torch.autograd.grad(loss, p)[0]

    assert error(gradient(0.5), gradient(0)) < 1e-12
