"""fdk on laminography, against Gaussian blobs with their missing cone removed."""

import functools

import numpy as np
import pytest
import reference
import torch
from scans import cone, error, quietly, turn
from scipy import fft
from scipy.spatial.transform import Rotation

import torch_tigre as tt
from torch_tigre.errors import ScanWarning

SHAPE, PANEL, TURN = (16, 20, 20), (56, 64), turn(60, 0.1)
BLOBS = [(1.0, (3.0, -2.0, 1.5), 2.0), (0.7, (-4.0, 3.0, -2.0), 1.7)]  # height, (x, y, z), sigma
FAR, PARALLEL = 5000, None  # the source's distance from the volume's centre


def scanner(distance, **changes):
    """Its pixels are half a voxel wide at the volume's centre."""
    beam = {"mode": "parallel", "dDetector": 0.5}
    if distance is not PARALLEL:
        beam = {"DSO": distance, "DSD": 2 * distance, "dDetector": 1}
    return cone(**{"nVoxel": SHAPE, "nDetector": PANEL} | beam | changes)


def euler(tilt, angles=TURN):
    return np.stack(np.broadcast_arrays(angles, -np.deg2rad(tilt), 0.0), -1)


def vectors(tilt, distance, angles=TURN, **changes):
    return tt.VectorGeometry.from_geometry(scanner(distance, **changes), euler(tilt, angles))


def line_integrals(A, unit=1.0):
    """The blobs' own, along a projector's rays."""
    (origin, direction), total = A.rays(), 0
    nearest = origin - direction * torch.linalg.vecdot(origin, direction)[..., None]
    nearest, direction = (nearest / unit).float(), direction.float()
    for height, centre, sigma in BLOBS:
        miss = ((torch.tensor(centre) - nearest) ** 2).sum(-1) - (
            direction @ torch.tensor(centre)
        ) ** 2
        total = total + height * sigma * np.sqrt(2 * np.pi) * torch.exp(-miss / (2 * sigma**2))
    return unit * total


@functools.cache
def without_the_cone(tilt, axis=(0.0, 0.0, 1.0), size=96):
    """The blobs without the frequencies within `tilt` of the axis, from a padded grid."""
    steps = 2 * np.pi * fft.fftfreq(size)
    k = abs(steps[: size // 2 + 1]), steps[:, None], steps[:, None, None]  # along x, y and z

    def along(vector):
        return sum(part * n for part, n in zip(k, vector, strict=True))

    square, spectrum, tilt = sum(part**2 for part in k), 0, np.deg2rad(abs(tilt))
    for height, centre, sigma in BLOBS:
        place = np.add(centre, (np.array(SHAPE[::-1]) - 1) / 2)
        mass = height * (2 * np.pi * sigma**2) ** 1.5
        spectrum = spectrum + mass * np.exp(-square * sigma**2 / 2 - 1j * along(place))
    # A sample on the cone's edge counts for the share of its cell that lies outside the cone.
    across = np.sqrt((square - along(axis) ** 2).clip(0))
    outside = np.cos(tilt) * across - np.sin(tilt) * abs(along(axis))
    kept = (0.5 + outside / steps[1]).clip(0, 1)
    kept[0, 0, 0] = np.cos(tilt)
    return fft.irfftn(spectrum * kept)[tuple(map(slice, SHAPE))]


@functools.cache
def without_the_missed_planes(tilt, distance):
    """Every third voxel of the blobs, from their integrals over the planes that meet the orbit.

    A near source misses another cone at each point, which no one mask of frequencies describes.
    This is Radon's inversion, -1 / 8π² times the second derivative of the planes' integrals summed
    over their normals, with the first derivative set to zero on the planes that miss the orbit.
    """
    radius, level = distance * np.cos(np.deg2rad(tilt)), distance * np.sin(np.deg2rad(tilt))
    grid = np.meshgrid(*(np.arange(0, n, 3) - (n - 1) / 2 for n in SHAPE), indexing="ij")
    z, y, x = (part[..., None, None] for part in grid)
    azimuth = turn(48)[:, None]

    def derivatives(polar):
        first = second = 0
        for height, (a, b, c), sigma in BLOBS:
            sideways = (x - a) * np.cos(azimuth) + (y - b) * np.sin(azimuth)
            s = sideways * np.sin(polar) + (z - c) * np.cos(polar)
            bell = 2 * np.pi * height * np.exp(-(s**2) / (2 * sigma**2))
            first, second = first - s * bell, second + (s**2 / sigma**2 - 1) * bell
        return first * np.sin(polar), second * np.sin(polar)

    # The planes through a voxel meet the orbit between two polar angles, where they touch it.
    outward, below = x * np.cos(azimuth) + y * np.sin(azimuth), level - z
    low, high = np.arctan2(below, radius + outward), np.arctan2(below, outward - radius)
    nodes, weights = np.polynomial.legendre.leggauss(32)
    within = derivatives((low + high + (high - low) * nodes) / 2)[1] @ weights[:, None]
    total = within * (high - low) / 2
    for polar, sign in (low, 1), (high, -1):  # the first derivative jumps to zero at both
        total += sign * derivatives(polar)[0] / np.hypot(below, radius + sign * outward)
    return -total.mean((-2, -1)) / (4 * np.pi)


def image(geo, angles=None, device="cpu", **options):
    A = tt.Projector(geo, angles)
    return A.fdk(line_integrals(A).to(device), **options)


def gap_to_the_planes(x, tilt, distance):
    return error(x[::3, ::3, ::3], without_the_missed_planes(tilt, distance))


# Interpolating between pixels half a voxel apart blurs the blobs by 1.2%, at any tilt.
TOLERANCE = 0.016
BEAMS = pytest.mark.parametrize("distance", [FAR, PARALLEL], ids=["cone", "parallel"])


@BEAMS
@pytest.mark.parametrize("tilt", [10, 30, -45, 75])
def test_the_image_is_the_phantom_without_its_missing_cone(tilt, distance, device):
    from_vectors = tt.trajectories.laminography(scanner(distance), TURN, np.deg2rad(tilt))
    assert error(image(from_vectors, None, device), without_the_cone(tilt)) < TOLERANCE
    assert error(image(scanner(distance), euler(tilt), device), without_the_cone(tilt)) < TOLERANCE


@pytest.mark.parametrize("detector", ["flat", "curved"])
@pytest.mark.parametrize("tilt", [10, -45, 75])
def test_a_near_source_gives_all_that_its_planes_measure(tilt, detector, device):
    """At 75° the orbit's radius is 10, so the volume reaches beyond it."""
    x = image(scanner(40, detector=detector), euler(tilt), device)
    assert gap_to_the_planes(x, tilt, 40) < TOLERANCE + 0.002 * (detector == "curved")


@pytest.mark.parametrize(("tilt", "lean"), [(30, 0), (45, 90), (75, 90)])
def test_the_panel_may_be_upright_or_level(tilt, lean, device):
    geo, up = vectors(tilt, 40, nDetector=(90, 70)), np.array([0, 0, 1.0])
    geo.v = np.cos(np.deg2rad(lean)) * up - np.sin(np.deg2rad(lean)) * np.cross(geo.u, up)
    assert gap_to_the_planes(image(geo, None, device), tilt, 40) < TOLERANCE


@BEAMS
def test_the_panel_may_be_turned_and_mirrored(distance):
    geo = vectors(45, distance, rotDetector=(np.pi + 0.02, 0.3, 0.3), nDetector=(64, 72))
    assert error(image(geo), without_the_cone(45)) < TOLERANCE


@BEAMS
@pytest.mark.parametrize("unit", [1e-4, 1e3])
def test_finer_pixels_come_closer_in_any_unit(unit, distance):
    geo = scanner(distance and distance * unit, dVoxel=unit, nDetector=(80, 128))
    geo.dDetector = np.array([0.6, 0.5]) * unit / (1 if distance else 2)
    A = tt.Projector(geo, euler(45, TURN[::2]))
    assert error(A.fdk(line_integrals(A, unit)), without_the_cone(45)) < 0.007


@BEAMS
@pytest.mark.parametrize("tilt", [3, 40])
def test_the_axis_may_lie_anywhere(tilt, distance, device):
    rotation = Rotation.from_rotvec((0.9, -0.5, 0.3))
    geo = vectors(tilt, distance, nDetector=(64, 72)).moved(rotation.as_rotvec(), (1, -2, 1.5))
    want = without_the_cone(tilt, tuple(rotation.inv().apply([0, 0, 1])))
    assert error(image(geo, None, device), want) < TOLERANCE


@BEAMS
def test_a_small_offset_of_the_axis_gets_no_half_fan_weights(distance, device):
    A = tt.Projector(vectors(45, distance, COR=2))
    assert error(A.fdk(line_integrals(A).to(device)), without_the_cone(45)) < TOLERANCE
    y = torch.randn(A.range_shape, device=device)  # which reaches the edges, where they would act
    assert error(A.fdk(y), A.fdk(y, dowang=False)) < 1e-6
    assert error(A.fdk(y), A.fdk(y, dowang=True)) > 0.05


@BEAMS
def test_uneven_views_are_not_folded_onto_their_opposites(distance, device):
    angles = np.random.default_rng(0).permutation(np.r_[turn(90)[:45], turn(40)[20:]])
    assert error(image(vectors(45, distance, angles), None, device), without_the_cone(45)) < 0.02


@BEAMS
@pytest.mark.parametrize("kept", [np.r_[:40], np.r_[:36, 41]], ids=["short", "a stray view"])
def test_the_views_of_part_of_a_turn_count_equally(kept, distance):
    A = tt.Projector(vectors(45, distance))
    y = torch.zeros(A.range_shape)
    y[kept] = torch.rand(len(kept), *PANEL)
    part = tt.Projector(vectors(45, distance, TURN[kept]))
    assert error(quietly(part.fdk)(y[kept]), A.fdk(y) * len(TURN) / len(kept)) < 1e-4
    assert error(quietly(part.fdk)(y[kept]), part.fdk(y[kept], parker=False)) < 1e-6


@BEAMS
@pytest.mark.parametrize("tilt", [2, 5])
@pytest.mark.parametrize("kind", ["short", "half fan"])
def test_a_slight_tilt_keeps_the_weights_of_an_ordinary_scan(kind, tilt, distance):
    angles, shift = (TURN[:38], 0) if kind == "short" else (TURN, 10)
    x = image(scanner(distance, COR=shift), euler(tilt, angles))
    assert (
        error(x, without_the_cone(0)) < TOLERANCE + 0.02 * tilt
    )  # as in a slice at that cone angle


def test_a_band_of_an_ordinary_scans_rows_keeps_parkers_weights():
    """Its rays are 8° from the orbit's plane, but its panel is upright."""
    whole = scanner(100, offOrigin=(14, 0, 0), nDetector=(112, 64))
    band = scanner(100, offOrigin=(14, 0, 0), offDetector=(28, 0))
    assert error(image(band, TURN[:40]), image(whole, TURN[:40])) < 1e-4


@BEAMS
@pytest.mark.parametrize("form", ["fixed", "learned", "hidden by vmap"])
def test_each_scan_of_a_batch_has_its_own_tilt(form, distance, device):
    geo, tilts = scanner(distance, COR=1), (0, -45)
    angles = np.stack([euler(0, TURN * 0.7), euler(-45)])  # the ordinary one is a short scan
    y = line_integrals(tt.Projector(geo, angles)).to(device)
    if form != "fixed":
        angles = torch.tensor(angles, device=device, requires_grad=form == "learned")

    def reconstruct(y, angles):
        return tt.fdk(y, geo, angles)

    x = (torch.vmap(reconstruct) if form == "hidden by vmap" else reconstruct)(y, angles)
    assert max(map(error, x, map(without_the_cone, tilts))) < TOLERANCE


def test_a_raised_panel_with_only_its_angles_as_a_tensor(device):
    level = 40 * np.cos(np.pi / 6)
    raised = {"offOrigin": (-20, 0, 0), "offDetector": (-40, 1), "nDetector": (90, 70)}
    geo = scanner(level, **raised)
    y = line_integrals(tt.Projector(geo, TURN)).to(device)
    angles = torch.tensor(TURN, device=device, requires_grad=True)
    assert gap_to_the_planes(tt.fdk(y, geo, angles), 30, 40) < TOLERANCE
    short = quietly(tt.fdk)(y[:40], geo, angles[:40])
    assert error(short, tt.fdk(y[:40], geo, TURN[:40], parker=False)) < 1e-4


@pytest.mark.parametrize("distance", [30, PARALLEL], ids=["cone", "parallel"])
def test_the_tilt_and_the_angles_have_gradients(distance, device):
    geo = scanner(distance, nVoxel=(3, 4, 4), nDetector=(12, 14), COR=0.2)
    y = torch.rand(7, 12, 14, dtype=torch.float64, device=device)
    given = [torch.tensor(n, device=device, dtype=y.dtype) for n in (TURN[::9], 0.7)]
    assert torch.autograd.gradcheck(
        lambda *learned: tt.fdk(y, tt.trajectories.laminography(geo, *learned)),
        [tensor.requires_grad_() for tensor in given],
        fast_mode=True,
        nondet_tol=1e-9,
    )


@BEAMS
def test_padding_mends_blobs_that_overhang_the_panel(distance):
    A = tt.Projector(vectors(30, distance, nDetector=(56, 24), COR=0.5))
    y, seen, want = line_integrals(A), A.field_of_view(), torch.tensor(without_the_cone(30))
    assert error(A.fdk(y)[seen], want[seen]) > 0.09
    assert error(A.fdk(y, pad=True)[seen], want[seen]) < 0.05


@pytest.mark.parametrize("distance", [40, PARALLEL], ids=["cone", "parallel"])
def test_the_mask_keeps_what_every_view_sees(distance, device):
    geo = vectors(50, distance, nDetector=(24, 30), COR=1).moved((0.2, 0, 0.1), (0.5, 0, 1))
    points = np.c_[reference.voxel_centres(scanner(distance)), np.ones(np.prod(SHAPE))]
    column, row, depth = (geo.to_matrices() @ points.T).swapaxes(0, 1)
    seen = ((abs(column / depth - 14.5) <= 15) & (abs(row / depth - 11.5) <= 12)).all(0)
    assert 0.05 < seen.mean() < 0.5
    x = tt.fdk(torch.rand(60, 24, 30, device=device), geo, mask=True)
    assert np.array_equal(x.cpu().flatten() != 0, seen)


def with_a_still_panel(distance):
    geo = vectors(45, distance)
    geo.u, geo.v = np.tile([1.0, 0, 0], (60, 1)), np.tile([0, 1.0, 0], (60, 1))
    return geo, None


FAULTS = {
    "spans 234°, and laminography needs a full turn": lambda d: (scanner(d), euler(30, TURN[:40])),
    "spans 180°, and laminography": lambda d: (scanner(d), euler(30, TURN[:31:15])),
    "gaps of 66°, 66°": lambda d: (scanner(d), euler(30, TURN[np.r_[:20, 30:50]])),
    "20.0 pixels off .* no opposites": lambda d: (scanner(d, COR=10), euler(30)),
    "axis is off the panel": lambda d: (scanner(d, COR=17), euler(30)),
    "orbit: its panel's rows are more than 5° from": with_a_still_panel,
    "orbit: its panel's rows are more": lambda d: (vectors(30, d, rotDetector=(0.1, 0, 0)), None),
    "orbit: the tilt of its rays varies": lambda d: (scanner(d), euler(30 + 2 * np.cos(2 * TURN))),
    "tilt of its rays varies": lambda d: (vectors(60 + 2 * np.cos(2 * TURN), d), None),
    "orbit: its rays are tilted by more than 85°[^.]*nothing[.]": lambda d: (
        scanner(d),
        euler(89.5),
    ),
    "orbit: its rays are tilted by more than 85°": lambda d: (vectors(-90, d), None),
}


@BEAMS
@pytest.mark.parametrize("message", FAULTS)
def test_what_is_not_modelled_warns_with_its_cause(message, distance):
    A = tt.Projector(*FAULTS[message](distance))
    with pytest.warns(ScanWarning) as caught:
        assert A.fdk(torch.ones(A.range_shape)).isfinite().all()
    assert pytest.RaisesExc(ScanWarning, match=message).matches(caught[0].message)


def test_a_batch_warns_about_its_tilted_scan():
    angles = np.stack([euler(0, TURN[:40]), euler(30, TURN[:40])])
    with pytest.warns(ScanWarning, match="laminography needs a full turn"):
        tt.fdk(torch.ones(2, 40, *PANEL), scanner(FAR), angles)
