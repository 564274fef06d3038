"""Rigid motions and the ready-made trajectories."""

import numpy as np
import pytest
import torch
from scans import TABLE, cone, error, tiny, turn
from scipy.spatial.transform import Rotation

import torch_tigre as tt
from torch_tigre.trajectories import helix, laminography, tomosynthesis

V = tt.VectorGeometry
FIVE = turn(5, 0.3)
CENTRE, AXES = np.array([0.5, -0.8, 0.3]), np.array([2.2, 1.5, 1.0])
BODY = tt.phantoms.Ellipsoids([(1, *CENTRE, *AXES)])


def exact(body, *form):
    return body.projections(*form, dtype=torch.float64)


@pytest.mark.parametrize("name", ["offsets", "curved, shifted", "parallel tilted"])
@pytest.mark.parametrize("form", ["as_rotvec", "as_matrix"])
def test_a_motion_moves_the_object(name, form, device):
    geo, angles = TABLE[name]
    turns, shifts = Rotation.random(5, 0), np.random.default_rng(0).uniform(-1, 1, (5, 3))
    bodies = [
        tt.phantoms.Ellipsoids([(1, *(R.apply(CENTRE) + t), *AXES, *R.as_euler("ZYZ"))])
        for R, t in zip(turns, shifts, strict=True)
    ]
    want = [exact(body, geo, angles) for body in bodies]
    still, rotation = V.from_geometry(geo, angles), getattr(turns, form)()
    assert error(exact(BODY, still.moved(rotation[0], shifts[0])), want[0]) < 1e-9
    moving = still.moved(torch.tensor(rotation, device=device), shifts)
    assert error(exact(BODY, moving), torch.stack([want[i][i] for i in range(5)])) < 1e-9
    assert error(exact(BODY, still), exact(BODY, geo, angles)) < 1e-9


@pytest.mark.parametrize("views", [3, 5])
def test_one_view_turned_backwards_is_a_circular_scan(views):
    angles = turn(views, 0.3)
    turns = Rotation.from_rotvec(np.outer(-angles, (0, 0, 1)))
    for rotation in [turns.as_matrix()] + [turns.as_rotvec()] * (views != 3):
        got = V.from_geometry(tiny(), [0]).moved(rotation)
        assert got.source == pytest.approx(61.3 * np.c_[np.cos(angles), np.sin(angles), 0 * angles])


@pytest.mark.parametrize("size", [0, 1e-9, 1, np.pi])
def test_the_gradient_of_a_pose(size, device):
    geo, x = V.from_geometry(tiny(), FIVE[:2]), torch.rand(3, 4, 5, device=device).double()
    pose = x.new_tensor([0.6 * size, 0, 0.8 * size, 0.1, 0.2, 0.3]).requires_grad_()
    weights = torch.rand(2, 4, 7, device=device).double()

    def loss(pose):
        return (weights * tt.Ax(x, geo.moved(pose[:3], pose[3:]), None, "interpolated")).sum()

    assert torch.autograd.gradcheck(loss, pose, eps=1e-7, rtol=1e-4, nondet_tol=1e-9)


def ellipsoid_chords(starts, directions):
    o, d = (starts - CENTRE) / AXES, directions / AXES
    a, b, c = (d * d).sum(-1), (o * d).sum(-1), (o * o).sum(-1) - 1
    return 2 * np.sqrt(np.maximum(b * b - a * c, 0)) / a * np.linalg.norm(directions, axis=-1)


def by_hand(name, angles):
    """The trajectory's arguments, the direction to its source, its rise, and its panel's axes."""
    cos, sin, zero = np.cos(angles), np.sin(angles), 0 * angles
    out, u, v = np.c_[cos, sin, zero], np.c_[-sin, cos, zero], np.c_[zero, zero, zero + 1]
    if name == "helix":
        return (1.5,), out, 1.5 * v * (angles[:, None] - 0.1) / (2 * np.pi), out, u, v
    if name == "laminography":
        out, v = np.cos(0.6) * out + np.sin(0.6) * v, np.cos(0.6) * v - np.sin(0.6) * out
        return (0.6,), out, 0 * v, out, u, v
    return (), out, 0 * v, *np.broadcast_to(np.eye(3)[:, None], (3, len(angles), 3))


@pytest.mark.parametrize("mode", ["cone", "parallel"])
@pytest.mark.parametrize("name", tt.trajectories.__all__)
def test_trajectories_against_analytic_chords(name, mode, device):
    angles = 0.1 + np.linspace(-1, 1, 5) * (0.5 if name == "tomosynthesis" else 5)
    arguments, *parts = by_hand(name, angles)
    out, rise, normal, u, v = (part[:, None, None] for part in parts)
    rows, columns = (0.5 * (np.arange(n) - (n - 1) / 2) for n in (14, 20))
    pixels = rows[:, None, None] * v + columns[:, None] * u + rise
    if mode == "cone":
        source = 20 * out + rise
        want = ellipsoid_chords(source, pixels - 10 * normal - source)
    else:
        want = ellipsoid_chords(pixels, out)
    geo = cone(mode=mode, DSO=20, DSD=30, nVoxel=(32, 52, 60), dVoxel=0.1, dDetector=0.5)
    geo.nDetector = (14, 20)
    scan = getattr(tt.trajectories, name)(geo, angles, *arguments)
    assert type(scan.centre) is np.ndarray
    assert error(exact(BODY, scan), want) < 1e-9
    assert error(tt.Ax(BODY.volume(scan, samples=2, device=device), scan), want) < 0.05  # voxels


@pytest.mark.parametrize(
    "make", [helix, laminography, lambda geo, angles, scale: tomosynthesis(geo, angles * scale)]
)
def test_trajectories_have_gradients(make, device):
    values = [-0.4, 0.1, 0.5], 0.7, 60
    leaves = [torch.tensor(v, dtype=torch.float64, device=device).requires_grad_() for v in values]

    def rows(angles, number, distance):
        return make(tiny(DSO=distance), angles, number).to_astra().to(device)

    assert torch.autograd.gradcheck(rows, leaves)


def moved(views, *motion):
    return V.from_geometry(tiny(), turn(views)).moved(*motion)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: moved(5, 0.1), "rotation vectors"),
        (lambda: moved(5, np.eye(4)), r"got shape \(4, 4\)"),
        (lambda: moved(5, np.diag([1, 1, -1])), "determinant 1"),
        (lambda: moved(5, 2 * np.eye(3)), "orthonormal"),
        (lambda: moved(3, np.eye(3)), "one matrix or three rotation vectors"),
        (lambda: moved(5, np.zeros((4, 3))), "each of the 5 views"),
        (lambda: moved(5, None, (1, 2)), "translation must be"),
        (lambda: moved(5, None, (1, 2, np.inf)), "translation must be finite"),
        (lambda: helix(tiny(), np.zeros((5, 3)), 1), r"shape \(views,\)"),
        (lambda: helix(tiny(), FIVE, (1, 2)), "feed must be one number"),
        (lambda: laminography(tiny(), FIVE, 30), "radians"),
        (lambda: tomosynthesis(tiny(), np.linspace(-15, 15, 9)), "radians"),
        (lambda: tomosynthesis(tiny(), [-25, 0, 25]), "radians"),
        (lambda: tomosynthesis(tiny(detector="curved"), [0.1]), "curved"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
