"""A scan that is restated as an upright one gives the answers of the scan that was given.

The restating is plain torch, so the CPU back end stands in for the CUDA kernels here.
"""

import functools
import math

import numpy as np
import pytest
import reference
import torch
from recording import Memory
from scans import MODELS, cone, error, tiny, turn
from scipy.spatial.transform import Rotation

import torch_tigre as tt
from torch_tigre import _models
from torch_tigre._backends import cpu, symmetry
from torch_tigre._backends.cuda import bounds
from torch_tigre._backends.cuda import standing as restating
from torch_tigre._backends.cuda.standing import LEAN, run, standing

ANGLES = turn(8, 0.3)
QUARTER = np.pi / 2
# These rotations take z to each of the other axes.
UP = {"y": (QUARTER, 0, 0), "-y": (-QUARTER, 0, 0), "x": (0, QUARTER, 0), "-z": (np.pi, 0, 0)}


def scan_of(geo, angles=None):
    return tt.Projector(geo, angles)._scan()


def about(axis, angles=ANGLES, tilt=0.0):
    """The Euler angles of an orbit whose axis, and whose panel's columns, run along `axis`."""
    orbit = Rotation.from_euler("ZY", np.c_[angles, np.full(len(angles), tilt)])
    return (Rotation.from_rotvec(UP[axis]) * orbit).as_euler("ZYZ")


def rolled(angle, **changes):
    return tiny(rotDetector=(angle, 0, 0), **changes)


UNEVEN = {"dVoxel": (1.2, 0.7, 1), "offOrigin": (0.4, -0.3, 0.2), "offDetector": (0.7, -0.9)}
CURVED = {"detector": "curved", "DSO": 17.3, "DSD": 31.1, "offDetector": (0.7, -0.9)}
PARALLEL = {"mode": "parallel", "dDetector": (0.83, 0.9), "offDetector": (0.13, 0.21)}
CASES = {
    "upside down": (rolled(np.pi, **UNEVEN), ANGLES),
    "on its left side": (rolled(QUARTER, **UNEVEN), ANGLES),
    "on its right side": (rolled(-QUARTER, **UNEVEN), ANGLES),
    "upside down in float32": (rolled(float(np.float32(np.pi)), **UNEVEN), ANGLES),
    "leaning a little": (rolled(0.9 * LEAN, **UNEVEN), ANGLES),
    **{f"about {axis}": (tiny(**UNEVEN), about(axis)) for axis in ("x", "y", "-y")},
    "about x, on its side": (rolled(QUARTER, **UNEVEN), about("x")),
    "about y, on its other side": (rolled(-QUARTER, **UNEVEN), about("y")),
    "curved, upside down": (rolled(np.pi, **CURVED), ANGLES),
    "curved, about y": (tiny(**CURVED), about("y")),
    "parallel, on its side": (rolled(QUARTER, **PARALLEL), ANGLES),
    "parallel, about x": (tiny(**PARALLEL), about("x")),
    "fan about y": (tiny(nVoxel=(6, 1, 7), nDetector=(1, 9)), about("y")),
    "one row, upside down": (rolled(np.pi, nDetector=(1, 9), offDetector=(0.3, 0)), ANGLES),
}
LAMINOGRAPHY = tiny(nVoxel=(4, 3, 4)), about("y", tilt=0.3)


@functools.cache
def matrix_of(name, model):
    return torch.from_numpy(reference.MATRICES[model](*CASES[name]))


def applied(found, model, to_volume, source, shape):
    """The result of `run`, with the CPU back end for the kernels."""

    def apply(scan, source, target):
        assert source.is_contiguous()
        assert target.is_contiguous()
        shapes = [scan.volume_shape, scan.projection_shape]
        assert [source.shape[1:], target.shape[1:]] == (shapes[::-1] if to_volume else shapes)
        cpu.run(scan, _models.MODELS[model], to_volume, source, target, None)

    target, before = source.new_full((*source.shape[:-3], *shape), math.nan), source.clone()
    run(found, to_volume, source, target, apply)
    assert torch.equal(source, before)
    return target


def assert_matches(found, scan, model, matrix, batch=(2,)):
    x, y = torch.randn(*batch, *scan.volume_shape), torch.randn(*batch, *scan.projection_shape)
    forward = applied(found, model, False, x, scan.projection_shape)
    back = applied(found, model, True, y, scan.volume_shape)
    assert error(forward.flatten(-3), x.flatten(-3).double() @ matrix.T) < 1e-5
    assert error(back.flatten(-3), y.flatten(-3).double() @ matrix) < 1e-5


def assert_upright(found, model):
    assert bounds.is_upright(bounds.bounds_of(found.scan), model)
    if model is not _models.FDK:
        assert (found.scan.vectors[:, 9:12] @ found.scan.layout.steps[:, 2] > 0).all()
    else:  # these kernels take rows in either order
        assert not found.flipped
    assert standing(found.scan, model) is None


@pytest.fixture
def halved(monkeypatch):
    """Lets the smallest scans be taken in halves."""
    monkeypatch.setattr(restating, "_SMALL", 0)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", CASES)
def test_a_restated_scan_is_upright_and_gives_the_same_answers(name, model):
    scan = scan_of(*CASES[name])
    found = standing(scan, _models.MODELS[model])
    if model == "FDK" and bounds.is_upright(bounds.bounds_of(scan), _models.FDK):
        assert found is None
        return
    if model == "footprint" and standing(scan, _models.JOSEPH).transposed:
        assert found is None or not found.transposed  # its shape differs between rows and columns
        return
    assert_upright(found, _models.MODELS[model])
    assert not found.in_halves(2)
    assert_matches(found, scan, model, matrix_of(name, model))


@pytest.mark.usefixtures("halved")
@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize("name", [name for name in CASES if "side" in name and "row" not in name])
def test_halves_of_the_views_give_the_same_answers(name, batch):
    scan = scan_of(*CASES[name])
    found = standing(scan, _models.SIDDON)
    assert found.in_halves(1)
    assert_matches(found, scan, "Siddon", matrix_of(name, "Siddon"), batch)


@pytest.mark.parametrize("model", [name for name in MODELS if name != "footprint"])
def test_a_grid_in_world_coordinates(model):
    geo, angles = CASES["about x, on its side"]
    given = tt.VectorGeometry.from_geometry(geo, angles)
    turned, shift = Rotation.from_rotvec((0.3, -0.5, 0.9)).as_matrix(), np.array([5.0, -7, 11])
    steps = turned @ np.diag(geo.dVoxel)[::-1]
    affine = np.r_[np.c_[steps, shift - steps @ (np.array(geo.nVoxel) - 1) / 2], [[0, 0, 0, 1]]]
    points = {name: getattr(given, name) @ turned.T + shift for name in ("source", "centre")}
    pixels = {name: getattr(given, name) @ turned.T for name in ("u", "v")}
    grids = {"nVoxel": geo.nVoxel, "nDetector": geo.nDetector, "affine": affine}
    scan = scan_of(tt.VectorGeometry(**points, **pixels, **grids))
    found = standing(scan, _models.MODELS[model])
    assert_upright(found, _models.MODELS[model])
    matrix = matrix_of("about x, on its side", model)
    if model == "FDK":  # vectors have the source's distance from the volume's centre for DSO
        scale = (np.linalg.norm(given.source, axis=1) / geo.DSO) ** 2
        matrix = matrix * torch.from_numpy(scale).repeat_interleave(28)[:, None]
    assert_matches(found, scan, model, matrix)


@pytest.mark.parametrize("model", MODELS)
def test_a_tilted_orbit_about_y_comes_to_turn_about_z(model):
    scan = scan_of(*LAMINOGRAPHY)
    found = standing(scan, _models.MODELS[model])
    table = symmetry.partners(found.scan, _models.MODELS[model], torch.float32, symmetry.TURNS[0])
    assert table.shape == (2, 4)
    assert_matches(found, scan, model, torch.from_numpy(reference.MATRICES[model](*LAMINOGRAPHY)))


@pytest.mark.parametrize("model", _models.MODELS.values(), ids=MODELS)
@pytest.mark.parametrize(
    ("geo", "angles"),
    [
        (tiny(), ANGLES),
        (tiny(rotDetector=(0, 0, 0.3)), ANGLES),
        (rolled(1.1 * LEAN), ANGLES),
        (rolled(np.pi + 1.1 * LEAN), ANGLES),
        (tiny(rotDetector=(np.pi, 1.1 * LEAN, 0)), ANGLES),
        (tiny(rotDetector=np.outer(np.arange(8) == 5, (np.pi, 0, 0))), ANGLES),
        (rolled(QUARTER, **CURVED), ANGLES),
        (tiny(nVoxel=(4, 3, 4)), about("y", turn(7), tilt=0.3)),
        (tiny(), np.stack([ANGLES, ANGLES + 1])[..., None] + [0, 0, 0]),
    ],
    ids=[
        "upright",
        "yawed",
        "leaning",
        "upside down and leaning",
        "upside down and pitched",
        "one view upside down",
        "curved on its side",
        "no symmetry",
        "a batch of scans",
    ],
)
def test_scans_that_are_left_as_they_are(geo, angles, model):
    assert standing(scan_of(geo, angles), model) is None


@pytest.mark.parametrize("axis", UP)
@pytest.mark.parametrize("roll", [0, QUARTER, np.pi])
def test_rays_along_faces_keep_to_the_upper_voxel(axis, roll):
    # Every ray runs along an edge of four voxels, and the outermost lie on the volume's faces.
    geo = rolled(roll, mode="parallel", nVoxel=(4, 4, 4), nDetector=(5, 5), dDetector=1)
    plain = tt.VectorGeometry.from_geometry(geo, turn(4))
    scan = scan_of(plain.moved(rotation=UP[axis]))
    found = standing(scan, _models.SIDDON)
    if found is None:
        assert (axis, roll) == ("-z", np.pi)
        return
    x = torch.randn(4, 4, 4)
    want = torch.zeros(4, 5, 5)
    for view, (ray, _, u, v) in enumerate(np.rint(scan.vectors[:, :12]).reshape(4, 4, 3)):
        for row, column in np.ndindex(5, 5):
            point = (2 + (column - 2) * u + (row - 2) * v).astype(int)
            if point.max() < 4:
                index = [slice(None) if along else at for along, at in zip(ray, point, strict=True)]
                want[view, row, column] = x[tuple(index[::-1])].sum()
    assert error(applied(found, "Siddon", False, x, (4, 5, 5)), want) < 1e-6


def test_a_lean_that_decides_the_side_of_a_face_is_kept():
    # The middle row's rays run along the face between two slices: half just above it, half below.
    scan = scan_of(rolled(np.pi + LEAN / 2, nVoxel=(4, 4, 5), nDetector=(5, 8)), ANGLES)
    assert standing(scan, _models.SIDDON) is None
    assert standing(scan, _models.JOSEPH) is not None


def test_josephs_ties_between_the_level_axes_are_kept():
    # The middle column's rays are diagonal. They slope, so that the major axis matters.
    geo = tiny(DSO=9, DSD=17, COR=0.4)
    for axis in "x", "y":
        angles = about(axis, turn(4, np.pi / 4))
        scan = scan_of(geo, angles)
        # A tie goes to the first axis, so the reference's voxels are made a little shorter on it.
        shorter = tiny(DSO=9, DSD=17, COR=0.4, dVoxel=(1, 1 - 1e-9, 1 - 2e-9))
        matrix = torch.from_numpy(reference.joseph(shorter, angles))
        assert_matches(standing(scan, _models.JOSEPH), scan, "Joseph", matrix)


@pytest.mark.parametrize("detector", ["flat", "curved"])
def test_josephs_ties_with_the_axis_of_the_orbit_are_refused(detector):
    # In the first view, the outer rows' middle rays rise at 45 degrees.
    geo = tiny(DSO=9, DSD=12, nDetector=(3, 5), dDetector=(12, 1), detector=detector)
    scan = scan_of(geo, about("y", turn(4)))
    assert standing(scan, _models.JOSEPH) is None
    assert standing(scan, _models.SIDDON) is not None


def full_size(name):
    fields = {"DSO": 1000, "DSD": 1536, "nVoxel": (256,) * 3, "nDetector": (512, 512)}
    roll = {"upside down": np.pi, "sideways": QUARTER}.get(name, 0)
    geo = cone(**fields, dDetector=0.8, rotDetector=(roll, 0, 0))
    geo = tt.VectorGeometry.from_geometry(geo, turn(360))
    if name == "matrices":
        grids = {"nDetector": (512, 512), "nVoxel": (256,) * 3, "dVoxel": 1}
        return tt.VectorGeometry.from_matrices(geo.to_matrices().astype(np.float32), **grids)
    return geo.moved(rotation=UP["y"]) if name == "about y" else geo


@pytest.mark.parametrize(
    ("name", "model"),
    [
        (name, model)
        for name in ("upside down", "sideways", "about y", "matrices")
        for model in MODELS
        if (name, model) != ("upside down", "FDK")  # which needs no restating
        and (name, model) != ("sideways", "footprint")  # which cannot have it
    ],
)
def test_real_scans_stand_upright_in_fours_within_the_memory_limit(name, model):
    model = _models.MODELS[model]
    found = standing(scan_of(full_size(name)), model)
    assert_upright(found, model)
    for scan in found.scan, *(half.scan for half in found.halves):
        table = symmetry.partners(scan, model, torch.float32, symmetry.TURNS[0], True)
        assert table.shape == (scan.views // 4, 4)
    volume, projections = 4 * 256**3, 4 * 360 * 512**2
    share = 0.51 if found.in_halves(1) else 1
    for to_volume, packed in (False, volume), (True, share * projections):
        assert found.extra_bytes(to_volume, 1) + packed <= 1.25 * (volume + projections)


@pytest.mark.usefixtures("halved")
@pytest.mark.parametrize("to_volume", [False, True])
@pytest.mark.parametrize("voxels", [(3, 4, 5), (6, 5, 5), (9, 8, 7)])
@pytest.mark.parametrize("roll", [QUARTER, -QUARTER, np.pi])
@pytest.mark.parametrize("axis", ["x", "y", "z"])
def test_extra_bytes_are_those_that_are_held(axis, roll, voxels, to_volume):
    scan = scan_of(rolled(roll, nVoxel=voxels), ANGLES if axis == "z" else about(axis))
    found = standing(scan, _models.SIDDON)
    x, y = torch.zeros(2, *voxels), torch.zeros(2, *scan.projection_shape)
    held = []
    with Memory(x, y) as memory:
        tensors = (y, x) if to_volume else (x, y)
        run(found, to_volume, *tensors, lambda *_: held.append(memory.held))
    assert max(held) == found.extra_bytes(to_volume, 2)
    assert memory.peak <= 1.25 * (x.nbytes + y.nbytes)
