"""Ellipsoid phantoms: their voxels, their line integrals, and the Shepp-Logan heads."""

import numpy as np
import pytest
import reference
import torch
from scans import TABLE, cone, error, fan, turn
from scipy.spatial.transform import Rotation

import torch_tigre as tt
from torch_tigre import phantoms
from torch_tigre.phantoms import Ellipsoids, shepp_logan
from torch_tigre.utilities.sample_loader import load_head_phantom
from torch_tigre.utilities.sl3d import shepp_logan_3d

BODIES = [
    (0.7, 0.3, -0.2, 0.1, 2.3, 1.4, 0.9, 0.4, 0.9, -0.3),
    (-0.2, -0.6, 0.5, 0, 0.8, 1.5, 1.1, 2, 0, 0),
]


def quadrics():
    """Each body as its value, its centre c, and Q with (p - c) Q (p - c) < 1 inside."""
    for value, *body in BODIES:
        R = Rotation.from_euler("ZYZ", body[6:]).as_matrix()
        yield value, np.array(body[:3]), R @ np.diag(np.power(body[3:6], -2)) @ R.T


@pytest.mark.parametrize("name", TABLE)
def test_projections_are_the_chords_between_the_roots(name, device):
    geo, angles = TABLE[name]
    want = []
    for point, direction, start in reference.rays_of(geo, angles):
        want.append(0.0)
        for value, centre, Q in quadrics():
            p = point - centre
            roots = np.roots([direction @ Q @ direction, 2 * p @ Q @ direction, p @ Q @ p - 1])
            if np.isreal(roots).all():
                want[-1] += value * np.ptp(np.maximum(roots, start))
    got = Ellipsoids(BODIES).projections(geo, angles, device=device, dtype=torch.float64)
    assert got.device.type == device
    assert got.shape == (len(angles), *geo.nDetector)
    np.testing.assert_allclose(got.cpu().ravel(), want, rtol=0, atol=1e-9)


def test_voxels_hold_the_bodies_that_their_centres_are_in(device, dtype):
    geo = cone(nVoxel=(9, 14, 17), dVoxel=(0.41, 0.29, 0.31), offOrigin=(5, 6, 7))
    points = reference.voxel_centres(geo)
    want = sum(v * (((points - c) @ Q * (points - c)).sum(1) < 1) for v, c, Q in quadrics())
    got = Ellipsoids(BODIES).volume(geo, device=device, dtype=dtype)
    assert (got.device.type, got.dtype) == (device, dtype)
    assert error(got, want.reshape(9, 14, 17)) < 1e-6


def test_a_relative_phantom_on_one_slice_is_its_middle_section():
    disc = Ellipsoids([(1, 0, 0, 0, 0.8, 0.8, 0.6)], relative=True).volume(fan(), samples=4)
    assert disc.mean() == pytest.approx(np.pi * 0.8**2 / 4, rel=2e-3)


def test_samples_are_the_centres_of_a_finer_grid():
    phantom = Ellipsoids([*BODIES, (1, 2.7, 0, 0, 1), (1, 0, 50, 0, 1)])  # partly, wholly outside
    points = reference.voxel_centres(cone(nVoxel=18, dVoxel=1 / 3))
    fine = sum(v * (((points - c) @ Q * (points - c)).sum(1) < 1) for v, c, Q in quadrics())
    fine += np.linalg.norm(points - (2.7, 0, 0), axis=1) < 1
    want = fine.reshape(6, 3, 6, 3, 6, 3).mean((1, 3, 5))
    assert error(phantom.volume(cone(nVoxel=6), samples=3), want) < 1e-6


def test_relative_lengths_are_half_widths_along_each_axis():
    geo, angles = cone(dVoxel=(2, 0.5, 1.25)), turn(3)  # half-widths: x 20, y 6, z 16
    relative = Ellipsoids([(1, 0.2, -0.1, 0.3, 0.5)], relative=True)
    absolute = Ellipsoids([(1, 4, -0.6, 4.8, 10, 3, 8)])
    assert torch.equal(relative.volume(geo), absolute.volume(geo))
    assert error(relative.projections(geo, angles), absolute.projections(geo, angles)) < 1e-6


def test_projected_voxels_converge_to_the_exact_integrals(device):
    phantom = Ellipsoids([(1, 0.2, -0.1, 0.1, 0.7, 0.4, 0.6, 0.5, 0.3, 0)], relative=True)
    angles, errors = turn(4, 0.2), []
    for n in (32, 128):
        geo = cone(nVoxel=n, dVoxel=None, sVoxel=(16, 24, 32), offOrigin=(1, -2, 3), COR=1.5)
        y = tt.Ax(phantom.volume(geo, device=device), geo, angles)
        errors.append(error(y, phantom.projections(geo, angles)))
    assert errors[1] < errors[0] / 2  # edges converge at least as the root of the voxel size


def test_chunks_change_nothing(monkeypatch):
    head, geo, angles = shepp_logan(), cone(), turn(5)
    whole = head.volume(geo), head.projections(geo, angles)
    monkeypatch.setattr(phantoms, "_CHUNK", 2400)
    assert torch.equal(head.volume(geo), whole[0])
    assert error(head.projections(geo, angles), whole[1]) < 1e-7


def test_a_long_body_is_a_disc_in_a_fan_beam():
    got = Ellipsoids([(0.02, 5, -3, 0, 20, 20, 1e6)]).projections(fan(), turn(7))
    assert error(got, reference.disc_chords(fan(), turn(7))) < 1e-6


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ((1, 0, 0, 0, 5), "list of bodies"),
        ([(1, 0, 0, 5)], "list of bodies"),
        ([(1, 0, 0, 0, 0)], "positive semi-axes"),
        ([(np.nan, 0, 0, 0, 1)], "finite"),
    ],
)
def test_bad_bodies_are_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        Ellipsoids(rows)


def test_the_head_is_float32_from_0_to_1_in_any_shape():
    head = load_head_phantom(np.array([41, 60, 50]))
    assert (head.shape, head.dtype, head.min(), head.max()) == ((41, 60, 50), np.float32, 0, 1)
    assert head[20, 30, 25] == pytest.approx(0.2)  # brain
    assert head[20, 30, 19] == head[20, 30, 30] == 0  # the ventricles, at x = ±0.22
    assert np.array_equal(load_head_phantom([1, 60, 50])[0], head[20])


@pytest.mark.parametrize(
    ("variant", "brain", "ventricle"), [("kak-slaney", 1.02, 1.0), ("yu-ye-wang", 0.2, 0.0)]
)
def test_tigres_heads_span_minus_one_to_one(variant, brain, ventricle):
    head, table = shepp_logan_3d([9, 101, 101], variant, get_ellipsoids=True)
    assert table.shape == (10, 10)
    assert np.flatnonzero(head[4, 50])[[0, -1]].tolist() == [16, 84]  # |x| < 0.69
    assert head[4, 40, 50] == pytest.approx(brain)
    assert head[3, 65, 34] == pytest.approx(ventricle, abs=1e-6)  # along the one turned by 108°
    assert head[3, 35, 34] == pytest.approx(brain)
