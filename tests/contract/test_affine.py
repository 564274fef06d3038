"""Volumes that an affine places in the world, against analytic values in world coordinates."""

import copy

import numpy as np
import pytest
import reference
import torch
from harness import COPIES, FAMILIES, assert_same, both_ways
from scans import (
    FEW_VIEWS,
    OPERATORS,
    PROJECTION_TYPES,
    RAY_MODELS,
    cone,
    error,
    operators,
    tiny,
    turn,
)
from scipy.spatial.transform import Rotation

import torch_tigre as tt

MIDDLE = np.array([31.0, -17, 52])  # where in the world the scanners look
NEARBY = MIDDLE + np.array([0.31, -0.2, 0.13])  # and where the volumes have their centres
TURNED = Rotation.from_rotvec((0.3, -0.5, 0.4)).as_matrix()
# The steps along the array's three axes, as columns.
STEPS = {
    "TIGRE's order": np.eye(3)[::-1] * (1.2, 0.8, 1),
    "permuted": np.eye(3)[:, [1, 2, 0]] * (1.2, 0.8, 1),
    "nibabel's LAS": np.diag([-0.9, 0.9, 1.25]),
    "nibabel's LPS": np.diag([-0.9, -0.9, 1.25]),
    "oblique": TURNED * (1.2, 0.8, 1),
    "sheared": np.array([[1, 0.2, 0], [0, 0.9, 0.35], [0.1, 0, 1.1]]),
    "sheared, left-handed": TURNED @ np.array([[1, 0.2, 0], [0, -0.9, 0.35], [0, 0, 1.1]]),
}
SCANNERS = {
    "cone": tiny(nDetector=(5, 7), offDetector=(0.2, 0.3)),
    "curved": tiny(nDetector=(5, 7), offDetector=(0.2, 0), detector="curved", DSO=13, DSD=25),
    "parallel": tiny(nDetector=(5, 7), mode="parallel", dDetector=(0.83, 0.9)),
}
ANGLES = turn(5, 0.3)
each_grid = pytest.mark.parametrize("grid", STEPS)


def affine_of(steps, shape, centre=NEARBY):
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = steps, centre - steps @ (np.array(shape) - 1) / 2
    return affine


def in_the_world(scanner, angles, affine, shape):
    """The scanner, carried to MIDDLE, round a volume with this affine."""
    views = tt.VectorGeometry.from_geometry(scanner, angles)
    parallel = scanner.mode == "parallel"
    ray = {"direction": views.direction} if parallel else {"source": views.source + MIDDLE}
    panel = {name: getattr(views, name) for name in ("u", "v", "nDetector", "detector")}
    return tt.VectorGeometry(
        **ray, **panel, centre=views.centre + MIDDLE, nVoxel=shape, affine=affine
    )


def placed(grid, scanner=SCANNERS["cone"], angles=ANGLES, shape=(3, 4, 5)):
    return in_the_world(scanner, angles, affine_of(STEPS[grid], shape), shape)


def positions(geo):
    """Each voxel's centre in the world, as (voxels, 3)."""
    index = np.indices(tuple(geo.nVoxel)).reshape(3, -1).T
    return index @ geo.affine[:3, :3].T + geo.affine[:3, 3]


def world_rays(scanner, angles):
    points, units, starts = map(np.array, zip(*reference.rays_of(scanner, angles), strict=True))
    return points + MIDDLE - 80 * units * np.isinf(starts)[:, None], units


def chords(geo, origins, units):
    """The length of each ray in each voxel, which is a unit cube in the array's own coordinates."""
    inverse = np.linalg.inv(geo.affine[:3, :3])
    offsets, steps = (positions(geo) - origins[:, None]) @ inverse.T, (units @ inverse.T)[:, None]
    with np.errstate(divide="ignore"):
        a, b = (offsets - 0.5) / steps, (offsets + 0.5) / steps
    enter, leave = np.minimum(a, b).max(-1).clip(0), np.maximum(a, b).min(-1)
    return torch.tensor((leave - enter).clip(0))


def tolerance_for(dtype):
    return 2e-4 if dtype == torch.float32 else 1e-10


@each_grid
@pytest.mark.parametrize("scanner", SCANNERS)
def test_siddon_and_its_transpose_are_the_chords_of_the_voxels(scanner, grid, device, dtype):
    geo, rays = placed(grid, SCANNERS[scanner]), world_rays(SCANNERS[scanner], ANGLES)
    matrix, x = chords(geo, *rays), torch.randn(3, 4, 5, device=device, dtype=dtype)
    want = both_ways(lambda x: matrix @ x.flatten(), x.cpu().double())
    on_device = copy.copy(geo)
    on_device.centre = torch.tensor(geo.centre, device=device)
    for A in tt.Projector(geo), tt.Projector(on_device):
        assert_same((A(x).flatten(), A.T(A(x))), want, tolerance_for(dtype))
    got = both_ways(lambda x: tt.project_rays(x, *rays, geo), x)
    assert_same(got, want, tolerance_for(dtype))


def test_a_curved_panel_that_is_upright_on_a_sheared_grid(device, dtype):
    """In voxels its rows are level and its columns upright, but the radius of its arc slopes."""
    scanner = tiny(nDetector=(9, 21), dDetector=1.7, detector="curved", DSO=60, DSD=120)
    shape, steps = (6, 16, 8), np.array([[0, 0, 1], [0, 1, 0], [1, 0, 0.3]])
    geo = in_the_world(scanner, turn(1), affine_of(steps, shape), shape)
    matrix, A = chords(geo, *world_rays(scanner, turn(1))), tt.Projector(geo)
    x = torch.randn(shape, device=device, dtype=dtype)
    want = both_ways(lambda x: matrix @ x.flatten(), x.cpu().double())
    assert_same((A(x).flatten(), A.T(A(x))), want, tolerance_for(dtype))


@each_grid
@pytest.mark.parametrize("scanner", SCANNERS)
def test_atb_samples_the_panel_from_each_voxels_place(scanner, grid, device, dtype, monkeypatch):
    geo = placed(grid, SCANNERS[scanner])
    monkeypatch.setattr(reference, "voxel_centres", lambda _: positions(geo) - MIDDLE)
    y = torch.randn(5, 5, 7, dtype=dtype)
    weighted = y.double().numpy()
    if scanner != "parallel":  # vectors have the distance to the volume's centre in place of DSO
        distances = np.linalg.norm(geo.source - positions(geo).mean(0), axis=-1)
        weighted = weighted * (distances[:, None, None] / SCANNERS[scanner].DSO) ** 2
    want = weighted.ravel() @ reference.voxel_driven(SCANNERS[scanner], ANGLES)
    assert error(tt.Atb(y.to(device), geo).flatten(), want) < tolerance_for(dtype)


@each_grid
@pytest.mark.parametrize("model", ["interpolated", "Joseph"])
def test_the_other_models_integrate_a_gaussian_in_the_world(model, grid, device):
    scanner, centre = cone(nDetector=(9, 9), dDetector=2.3), MIDDLE + np.array([1.1, -0.7, 0.9])
    geo, (origins, units) = placed(grid, scanner, shape=(22, 26, 24)), world_rays(scanner, ANGLES)
    x = np.exp(-np.square(positions(geo) - centre).sum(-1) / (2 * 2.5**2)).reshape(22, 26, 24)
    misses = np.linalg.norm(np.cross(centre - origins, units), axis=-1)
    want = np.sqrt(2 * np.pi) * 2.5 * np.exp(-(misses**2) / (2 * 2.5**2))
    x = torch.tensor(x, device=device).float()
    got = tt.Ax(x, geo, None, model).flatten()
    assert error(got, want) < 0.03
    assert error(tt.project_rays(x, origins, units, geo, model), got) < 1e-4


@each_grid
def test_fdk_recovers_a_ball_at_its_place_in_the_world(grid, device):
    scanner, angles = cone(nDetector=(36, 36), dDetector=1.2), turn(40, 0.1)
    geo, centre = placed(grid, scanner, angles, (14, 16, 15)), MIDDLE + np.array([2, -1.5, 1])
    ball = tt.phantoms.Ellipsoids([(0.02, *centre, 4.3)])
    x = tt.fdk(ball.projections(geo, device=device), geo).flatten().cpu().numpy()
    distances = np.linalg.norm(positions(geo) - centre, axis=-1)
    assert np.abs(x[distances < 3] / 0.02 - 1).max() < 0.05
    assert np.abs(x[(distances > 5.6) & (distances < 7)] / 0.02).mean() < 0.05


@each_grid
def test_a_phantom_is_placed_in_the_world(grid, device):
    centre, axes = MIDDLE + np.array([0.6, -0.4, 0.3]), np.array([3.1, 1.7, 2.3])
    geo, body = placed(grid, shape=(7, 9, 8)), tt.phantoms.Ellipsoids([(2, *centre, *axes)])
    inside = np.square((positions(geo) - centre) / axes).sum(-1) < 1
    assert error(body.volume(geo, device=device).flatten(), 2.0 * inside) == 0
    origins, units = world_rays(SCANNERS["cone"], ANGLES)
    start, step = (origins - centre) / axes, units / axes
    a, b, c = (step * step).sum(-1), (start * step).sum(-1), (start * start).sum(-1) - 1
    want = 4 * np.sqrt((b * b - a * c).clip(0)) / a
    assert error(body.projections(geo, device=device).flatten(), want) < 1e-6


@FEW_VIEWS
@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("order", "flips"), [((0, 1, 2), (0, 2)), ((2, 1, 0), (0,)), ((1, 2, 0), ())]
)
def test_an_array_may_be_stored_in_any_order(order, flips, family, name, device):
    def stored(x):
        return x.permute(order).flip(flips)

    scanner, angles = FAMILIES[family], turn(4, 0.3)
    signs = [-1 if axis in flips else 1 for axis in range(3)]
    steps, shape = np.eye(3)[::-1][:, order] * signs, scanner.nVoxel[list(order)]
    A = tt.Projector(in_the_world(scanner, angles, affine_of(steps, shape, MIDDLE), shape))
    plain, shape = operators(tt.Projector(scanner, angles))[name]
    x = torch.randn(shape)
    got = operators(A)[name][0]((stored(x) if name == "A" else x).to(device))
    assert error(got, plain(x.double()) if name == "A" else stored(plain(x.double()))) < 3e-4


@each_grid
@pytest.mark.parametrize("scanner", ["cone", "parallel"])
def test_rays_matrices_and_the_geometry_are_given_back_in_the_world(scanner, grid):
    geo, (points, units) = placed(grid, SCANNERS[scanner]), world_rays(SCANNERS[scanner], ANGLES)
    A, x = tt.Projector(geo), torch.randn(3, 4, 5, dtype=torch.float64)
    origins, directions = (part.reshape(-1, 3).numpy() for part in A.rays())
    assert error(directions, units) < 1e-12
    assert np.abs(np.cross(origins - points, units)).max() < 1e-10
    assert error(tt.project_rays(x, *A.rays(), A), A(x)) < 1e-10

    on_rays = np.c_[points + 20 * units, np.ones(len(points))].reshape(5, 35, 4)
    images = on_rays @ geo.to_matrices().swapaxes(-1, -2)
    pixels = np.indices((5, 7)).reshape(2, -1)[::-1].T
    assert np.abs(images[..., :2] / images[..., 2:] - pixels).max() < 1e-9

    fields = {"nDetector": (5, 7), "nVoxel": (3, 4, 5), "affine": geo.affine}
    assert error(A.geometry().affine, geo.affine) < 1e-15
    for again in tt.VectorGeometry.from_matrices(-3 * geo.to_matrices(), **fields), A.geometry():
        assert error(tt.Ax(x, again), A(x)) < 1e-9


@each_grid
@pytest.mark.parametrize("scanner", SCANNERS)
def test_moving_the_object_multiplies_its_affine(scanner, grid, device):
    turned, pose = Rotation.from_rotvec((0.2, 0.1, -0.7)).as_matrix(), np.eye(4)
    pose[:3, :3], pose[:3, 3] = turned, MIDDLE - turned @ MIDDLE + (0.3, 0.2, -0.4)
    geo = placed(grid, SCANNERS[scanner])
    want = in_the_world(SCANNERS[scanner], ANGLES, pose @ geo.affine, (3, 4, 5))
    for matrix in pose, torch.tensor(pose, device=device):
        A, B = (tt.Projector(g, None, "Joseph") for g in (geo.moved(matrix=matrix), want))
        for name, (operator, shape) in operators(A).items():
            x = torch.randn(shape, device=device, dtype=torch.float64)
            assert error(operator(x), operators(B)[name][0](x)) < 1e-9, name


@pytest.mark.parametrize("model", PROJECTION_TYPES)
def test_vectors_and_rays_have_their_derivatives_in_the_world(model, device):
    geo = placed("sheared, left-handed")
    x = torch.randn(3, 4, 5, dtype=torch.float64).to(device)
    rays = torch.tensor(np.array(world_rays(SCANNERS["cone"], ANGLES)), device=device)[:, 9::31]

    def there_and_back(motion):
        A = tt.Projector(geo.moved(*motion), None, model)
        return A.Atb(A(x))

    def integrals(rays):
        return tt.project_rays(x, *rays, geo, model)

    cases = [(there_and_back, x.new_full((2, 3), 0.01)), (integrals, rays)]
    for function, value in cases[: 1 + (model in RAY_MODELS)]:
        direction = torch.randn(value.shape, dtype=x.dtype).to(device)
        want = (function(value + 1e-8 * direction) - function(value - 1e-8 * direction)) / 2e-8
        assert error(torch.func.jvp(function, (value,), (direction,))[1], want) < 1e-5
        (gradient,) = torch.func.vjp(function, value)[1](want)
        assert error((gradient * direction).sum(), want.square().sum()) < 1e-5


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_keeps_the_affine(how):
    geo, x = placed("sheared, left-handed"), torch.randn(3, 4, 5)
    want = tt.Ax(x, geo)
    assert torch.equal(tt.Ax(x, COPIES[how](geo)), want)
    assert torch.equal(COPIES[how](tt.Projector(geo))(x), want)
    geo.source = torch.nn.Parameter(torch.tensor(geo.source))
    assert error(COPIES[how](tt.Projector(geo))(x), want) < 1e-6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"affine": np.eye(3)}, r"one 4 x 4 matrix.*got shape \(3, 3\)"),
        ({"affine": np.stack([np.eye(4)] * 2)}, r"use moved\(matrix=\)"),
        ({"affine": affine_of(np.eye(3), (3, 4, 5)).T}, "Is it transposed"),
        ({"affine": np.diag([1.0, 0, 1, 1])}, "not zero, nor in one plane"),
        ({"affine": np.diag([1, np.nan, 1, 1])}, "affine must be finite"),
        ({"dVoxel": 2}, "dVoxel must be unset"),
        ({"nVoxel": None}, "needs nVoxel"),
    ],
)
def test_a_bad_affine_is_refused(changes, message):
    geo = placed("sheared")
    for name, value in changes.items():
        setattr(geo, name, value)
    with pytest.raises(ValueError, match=message):
        tt.Projector(geo)


def test_an_affine_cannot_be_learned():
    geo = placed("sheared")
    geo.affine = torch.tensor(geo.affine, requires_grad=True)
    with pytest.raises(NotImplementedError, match="affine requires a gradient"):
        tt.Projector(geo)
