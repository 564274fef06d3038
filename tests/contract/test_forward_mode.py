"""Forward-mode derivatives for the geometry, and poses as 4 x 4 matrices."""

import copy

import numpy as np
import pytest
import torch
from harness import CALLS, FAMILIES, assert_same
from scans import ANYWHERE, PROJECTION_TYPES, TABLE, cone, error, operators, quietly, tiny, turn
from scipy.spatial.transform import Rotation
from torch import func
from torch.autograd import forward_ad

import torch_tigre as tt

UNEVEN = turn(9, 0.21) + np.random.default_rng(0).uniform(-0.1, 0.1, 9)
OFF = {"offOrigin": (0.13, -0.2, 0.31), "COR": 0.17}  # so that no ray or voxel sits on a kink
SCANS = {
    "per view": TABLE["per view"],
    "short scan": (tiny(**OFF, dVoxel=(1.3, 0.7, 1)), UNEVEN * 0.7),
    "curved half fan": (
        tiny(**OFF, detector="curved", DSO=13, DSD=25, offDetector=(0.3, 3.1)),
        UNEVEN,
    ),
    "parallel": (tiny(**OFF, mode="parallel", dDetector=0.87), UNEVEN / 2),
}
BASE = tt.VectorGeometry.from_geometry(tiny(**OFF), UNEVEN)


def tensor(value, device="cpu"):
    return torch.tensor(np.array(value, float), device=device)


def of_one_field(name, model, geo, angles, field, device, batch=(), dtype=torch.float64):
    """An operator's result as a function of one field, and that field's present value."""
    shape = operators(tt.Projector(geo, angles))[name][1]
    x = torch.randn(*batch, *shape, generator=torch.Generator().manual_seed(0)).to(device, dtype)

    @quietly
    def function(value):
        moved = copy.copy(geo)
        vars(moved).update({} if field == "angles" else {field: value})
        A = tt.Projector(moved, value if field == "angles" else angles, model)
        return operators(A)[name][0](x)

    return function, tensor(angles if field == "angles" else getattr(geo, field), device)


def assert_tangent(function, value, label):
    """Along a random direction, it equals a central difference and transposes the gradient."""
    direction = torch.randn(value.shape, dtype=value.dtype).to(value) * value.abs().clamp(min=1)
    result, tangent = func.jvp(function, (value,), (direction,))
    ahead, behind = (function(value + side * direction) for side in (1e-7, -1e-7))
    want = (ahead - behind) / 2e-7
    assert error(result, (ahead + behind) / 2) < 1e-6, label
    # The result is rounded to about 1e-14 of itself, and the difference divides that by its step.
    assert (tangent - want).norm() < 1e-5 * want.norm() + 3e-7 * result.norm(), label
    weights, leaf = torch.randn_like(result), value.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(function(leaf), leaf, weights)
    got, want = float((tangent * weights).sum()), float((gradient * direction).sum())
    assert got == pytest.approx(want, rel=1e-8, abs=1e-9), label


@pytest.mark.parametrize(("name", "model"), CALLS)
@pytest.mark.parametrize("scan", SCANS)
def test_each_fields_tangent_is_its_central_difference(scan, name, model, device):
    geo, angles = SCANS[scan]
    distances = () if geo.mode == "parallel" else ("DSO", "DSD")
    for field in "angles", *distances, "COR", "offOrigin", "offDetector", "rotDetector":
        assert_tangent(*of_one_field(name, model, geo, angles, field, device), field)


@pytest.mark.parametrize(("name", "model"), CALLS)
@pytest.mark.parametrize("scan", ["short scan", "parallel"])
def test_so_is_each_vectors(scan, name, model, device):
    geo, rng = tt.VectorGeometry.from_geometry(*SCANS[scan]), np.random.default_rng(0)
    fields = "direction" if scan == "parallel" else "source", "centre", "u", "v"
    for field in fields:  # so that one view sets each bound of fdk's weights
        setattr(geo, field, getattr(geo, field) + rng.normal(0, 1e-3, (9, 3)))
    for field in fields:
        assert_tangent(*of_one_field(name, model, geo, None, field, device), field)


@pytest.mark.parametrize("batch", [(), (2, 3)], ids=["shared data", "own data"])
@pytest.mark.parametrize(("name", "model"), CALLS)
def test_so_is_that_of_a_batch_of_scans(name, model, batch, device):
    angles = np.stack([UNEVEN, 0.75 * UNEVEN + 1])[:, None, :, None]
    assert_tangent(*of_one_field(name, model, tiny(**OFF), angles, "angles", device, batch), name)


@pytest.mark.parametrize(("name", "model"), CALLS)
def test_jacfwd_and_dual_tensors_agree_with_jacrev(name, model, device):
    geo = tiny(**OFF, offDetector=(0.3, 0.2), rotDetector=(0.02, -0.03, 0.05))
    for field in "angles", "DSO", "DSD", "COR", "offOrigin", "offDetector", "rotDetector":
        whole, value = of_one_field(name, model, geo, UNEVEN, field, device)

        def some(value, whole=whole):
            return whole(value).flatten()[17::13][:4]

        want, direction = func.jacrev(some)(value), torch.randn_like(value)
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(some(forward_ad.make_dual(value, direction))).tangent
        assert want.any(), field
        assert error(func.jacfwd(some)(value), want) < 1e-8, field
        assert error(tangent, want.reshape(4, -1) @ direction.flatten()) < 1e-8, field


@pytest.mark.parametrize(("name", "model"), CALLS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_float32_tangent_agrees_with_float64(family, name, model, device):
    def tangent(device, dtype):
        scan = FAMILIES[family], UNEVEN[::2]
        function, value = of_one_field(name, model, *scan, "angles", device, (), dtype)
        return func.jvp(function, (value,), (torch.ones_like(value),))[1]

    got, want = tangent(device, torch.float32), tangent("cpu", torch.float64)
    assert got.dtype == torch.float32
    # On noise the slopes jump from cell to cell, and rounding moves a few samples across.
    close = (got.cpu() - want).abs() <= 1e-2 * want.abs() + 1e-3 * want.abs().mean()
    assert close.double().mean() > 0.98


@pytest.mark.parametrize(("name", "model"), CALLS)
def test_the_tangents_of_the_data_and_the_geometry_add_up(name, model, device):
    def function(x, angles, offset):
        return operators(tt.Projector(tiny(**OFF, offDetector=offset), angles, model))[name][0](x)

    x = torch.randn((3, 4, 5) if name == "A" else (9, 4, 7), dtype=torch.float64).to(device)
    inputs = x, tensor(UNEVEN, device), tensor((0.3, 0.2), device)
    directions = tuple(torch.randn(value.shape, dtype=x.dtype).to(device) for value in inputs)
    ahead, behind = (
        function(*(value + side * d for value, d in zip(inputs, directions, strict=True)))
        for side in (1e-7, -1e-7)
    )
    assert error(func.jvp(function, inputs, directions)[1], (ahead - behind) / 2e-7) < 1e-5


def test_a_projectors_parameters_take_tangents_through_functional_call(device):
    A = tt.Projector(tiny(**OFF), torch.nn.Parameter(tensor(UNEVEN, device)), "Joseph")
    x, part = torch.randn(3, 4, 5, device=device, dtype=torch.float64), A[[6, 1]]
    for module, key in (A, "angles"), (part, "whole.angles"):

        def function(angles, module=module, key=key):
            return func.functional_call(module, {key: angles}, (x,))

        assert_tangent(function, tensor(UNEVEN + 0.1, device), key)


@pytest.mark.parametrize("method", ["cgls", "sirt"])
def test_a_tangent_passes_through_an_iterative_method(method, device):
    y = torch.rand(9, 4, 7, dtype=torch.float64).to(device)

    def solve(angles):
        return getattr(tt.algorithms, method)(y, tiny(**OFF), angles, 2, verbose=False)

    assert_tangent(solve, tensor(UNEVEN, device), method)


@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("name", ["A", "A.T", "A.Atb", "A.fdk"])
def test_a_second_derivative_raises(name, outer, inner, device):
    function, value = of_one_field(name, "Joseph", tiny(**OFF), UNEVEN, "COR", device)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        outer(inner(lambda value: function(value).sum()))(value)


@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
def test_the_datas_derivative_can_be_differentiated_by_the_geometry(outer, inner, device):
    x, y = (torch.randn(s, dtype=torch.float64).to(device) for s in ((3, 4, 5), (9, 4, 7)))

    def product(scale, shift):
        return (tt.Ax(x * scale, tiny(COR=shift), UNEVEN, "Joseph") * y).sum()

    one, shift = tensor(1, device), tensor(0.17, device)
    want = (product(one, shift + 1e-7) - product(one, shift - 1e-7)) / 2e-7
    assert error(outer(inner(product, 0), 1)(one, shift), want) < 1e-5


@pytest.mark.parametrize("model", PROJECTION_TYPES)
def test_gauss_newton_registers_a_volume_to_two_radiographs(model, device):
    geo = cone(DSO=60, DSD=110, nVoxel=14, nDetector=(20, 20), dDetector=1.5)
    grid = torch.stack(torch.meshgrid(*[torch.arange(14.0) - 6.5] * 3, indexing="ij"), -1).double()
    centres = tensor([(2.5, -2, 1), (-2, 2.5, 2), (0, -1, -3)])[:, None, None, None]
    x = torch.exp(-(grid - centres).square().sum(-1) / 5).sum(0).to(device)
    views = tt.VectorGeometry.from_geometry(geo, [0.3, 1.7])

    def render(pose):
        return tt.Ax(x, views.moved(pose[:3], pose[3:]), None, model).flatten()

    truth = tensor([0.1, -0.08, 0.12, 0.6, -0.4, 0.5], device)
    measured, pose = render(truth), torch.zeros_like(truth)
    for _ in range(12):
        jacobian = func.jacfwd(render)(pose)
        residual = measured - render(pose)
        pose = pose + torch.linalg.solve(jacobian.T @ jacobian, jacobian.T @ residual)
    # Siddon's slopes jump at every edge of a voxel, so its last steps gain little.
    assert error(pose, truth) < (1e-2 if model == "Siddon" else 1e-6)


def matrix_of(rotation, translation):
    """The 4 x 4 pose, by a matrix exponential."""
    axes = torch.eye(3, dtype=rotation.dtype, device=rotation.device)
    skew = torch.linalg.cross(*torch.broadcast_tensors(axes, rotation[..., None, :]))
    top = torch.cat([torch.matrix_exp(skew), translation[..., None]], -1)
    return torch.cat([top, top.new_tensor([0, 0, 0, 1]).expand_as(top[..., :1, :])], -2)


@pytest.mark.parametrize("shape", [(), (1,), (9,), (2, 1), (2, 9), (2, 3, 1)], ids=str)
@pytest.mark.parametrize("scan", ["short scan", "curved half fan", "parallel"])
def test_a_matrix_is_its_rotation_and_translation(scan, shape, device):
    geo = tt.VectorGeometry.from_geometry(*SCANS[scan])
    x = torch.randn(3, 4, 5, dtype=torch.float64).to(device)
    motion = [torch.randn(*shape, 3, dtype=x.dtype).to(device).requires_grad_() for _ in range(2)]
    matrix = matrix_of(*motion)
    got, want = (
        (y := tt.Ax(x, moved), *torch.autograd.grad(y.square().sum(), motion))
        for moved in (geo.moved(matrix=matrix), geo.moved(*motion))
    )
    assert got[0].shape[:-3] == shape[:-1]
    assert_same(got, want, 1e-8)
    on_the_host = geo.moved(matrix=matrix.numpy(force=True))
    assert isinstance(on_the_host.centre, np.ndarray)
    assert error(tt.Ax(x, on_the_host), want[0]) < 1e-9


def test_a_matrix_moves_the_object_as_it_moves_points():
    turned, shift = Rotation.from_rotvec((0.4, -0.9, 0.3)), np.array([0.5, -0.3, 0.8])
    matrix, centre = np.eye(4), np.array([1.0, 0.4, -0.6])
    matrix[:3, :3], matrix[:3, 3] = turned.as_matrix(), shift
    before, after = (
        tt.phantoms.Ellipsoids([(1, *point, 1.5)])
        for point in (centre, turned.apply(centre) + shift)
    )
    assert error(before.projections(BASE.moved(matrix=matrix)), after.projections(BASE)) < 1e-5


def test_two_motions_in_turn_are_their_product(device):
    first, second = matrix_of(*torch.randn(2, 2, 3, dtype=torch.float64).to(device))
    x = torch.randn(3, 4, 5, device=device, dtype=torch.float64)
    got = tt.Ax(x, BASE.moved(matrix=first).moved(matrix=second))
    assert error(got, tt.Ax(x, BASE.moved(matrix=first @ second))) < 1e-9


@pytest.mark.parametrize("model", PROJECTION_TYPES)
def test_each_entry_of_a_matrix_has_its_derivative(model, device):
    x = torch.randn(3, 4, 5, dtype=torch.float64).to(device)
    matrix = matrix_of(*torch.randn(2, 3, dtype=torch.float64) / 3).to(device)

    def render(top):
        return tt.Ax(x, BASE.moved(matrix=torch.cat([top, matrix[3:]])), None, model)

    assert_tangent(render, matrix[:3], model)


@ANYWHERE
@pytest.mark.parametrize("inside", [True, False], ids=["moved inside", "moved afterwards"])
def test_poses_composed_under_bfloat16_autocast_are_always_taken(inside, device):
    x = torch.rand(3, 4, 5, device=device)
    for a, b, c in matrix_of(*torch.randn(2, 100, 3, 3)).to(device):
        a = a.clone().requires_grad_()
        with torch.autocast(device, torch.bfloat16):
            composed = a @ b @ c
            moved = BASE.moved(matrix=composed) if inside else None
        moved = moved or BASE.moved(matrix=composed.float())
        exact = BASE.moved(matrix=a @ b @ c)
        assert composed.dtype == torch.bfloat16
        assert error(moved.source, exact.source) < 0.02
        # The panel stays rigid. A float32 matrix on a GPU is mended only if it is clearly off.
        tolerance = 1e-6 if inside or device == "cpu" else 1e-2
        assert error(moved.u.norm(dim=-1), torch.full((9,), 1.9)) < tolerance
        assert (moved.u * moved.v).sum(-1).abs().max() < tolerance * 1.9**2
        (gradient,) = torch.autograd.grad(tt.Ax(x, moved, None, "Joseph").sum(), a)
        assert gradient.isfinite().all()


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.diag([1.1, 1.1, 1.1, 1]), "orthonormal"),
        (np.diag([-1.0, 1, 1, 1]), "determinant 1"),
        (np.eye(4) + 0.01 * np.eye(4, k=1), "orthonormal"),
        (np.eye(4) + np.eye(4, k=-3), "Is it transposed"),
        (np.stack([np.eye(4), np.diag([0.0, 0, 0, 1])])[:, None], "orthonormal"),
        (np.full((4, 4), np.nan), "finite"),
        (np.eye(4)[:3], r"\(4, 4\).*got shape \(3, 4\)"),
    ],
    ids=["scaled", "mirrored", "sheared", "transposed", "one of two", "NaN", "three rows"],
)
def test_a_bad_matrix_is_refused_on_the_host(matrix, message, kind):
    with pytest.raises(ValueError, match=message):
        BASE.moved(matrix=kind(matrix))


def test_a_matrix_comes_alone_and_by_its_name():
    with pytest.raises(TypeError, match="Pass matrix alone"):
        BASE.moved(translation=(1, 0, 0), matrix=np.eye(4))
    with pytest.raises(ValueError, match="Pass a 4 x 4 pose as matrix="):
        BASE.moved(np.eye(4))
