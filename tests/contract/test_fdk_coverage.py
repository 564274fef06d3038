"""FDK where views or columns are missing: several arcs, stray views, truncation, field of view."""

import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from scans import TABLE, changed, cone, error, fan, quietly, turn

import torch_tigre as tt
from torch_tigre.errors import ScanWarning
from torch_tigre.phantoms import Ellipsoids

GEO = fan(nVoxel=(1, 48, 48), nDetector=(1, 128))
PARALLEL = fan(nVoxel=(1, 48, 48), nDetector=(1, 128), mode="parallel", dDetector=0.5, COR=3)
ELLIPSE = Ellipsoids([(1, 7, -5, 0, 15, 10, 10)])
INNER = Ellipsoids([(1, 7, -5, 0, 12, 7, 7)]).volume(GEO) > 0


def worst(geo, degrees, device="cpu", as_tensor=False):
    angles = np.deg2rad(degrees)
    y = ELLIPSE.projections(geo, angles).to(device)
    x = tt.fdk(y, geo, torch.tensor(angles, device=device) if as_tensor else angles)
    return float((x.cpu() - 1)[INNER].abs().max())


COMPLETE = {
    "a stray view": (GEO, np.r_[0:220, 290]),
    "a stray view near the end": (GEO, np.r_[0:220, 232]),
    "reference views": (GEO, np.r_[0:220, 0, 90, 180, 270]),
    "a reference view every 15°": (GEO, np.r_[0:220, 0:360:15]),
    "a stray cluster, backwards": (GEO, -np.r_[0:220, 280:284]),
    "coarse steps": (GEO, np.r_[0:221:5, 290]),
    "sparse steps": (GEO, np.r_[0:211:15, 290]),
    "dropouts in a full turn": (GEO, np.r_[0:100, 108:275, 282:360]),
    "two holes that other views fill": (GEO, np.r_[0:60, 100:150, 185:360]),
    "a narrow hole and a wide one": (GEO, np.r_[0:15, 23:250]),
    "off centre": (changed(GEO, offDetector=(0, 3)), np.r_[0:220, 290]),
    "curved": (changed(GEO, detector="curved"), np.r_[0:220, 290]),
    "a half fan with narrow holes": (
        changed(GEO, offDetector=(0, 40)),
        np.r_[0:90, 95:200, 205:360],
    ),
    "a stray parallel view": (PARALLEL, np.r_[0:181, 270]),
    "parallel arcs that fold together": (PARALLEL, np.r_[0:90, 270:360]),
    "a source far away": (changed(GEO, DSO=1e7, DSD=2e7), np.r_[0:181]),
    "far away, in uneven steps": (changed(GEO, DSO=1e7, DSD=2e7), np.r_[0:90:0.5, 90:181:2]),
}


@pytest.mark.parametrize("as_tensor", [False, True], ids=["fixed", "tensor"])
@pytest.mark.parametrize("name", COMPLETE)
def test_a_scan_with_every_line_is_right_and_has_no_warning(name, as_tensor, device):
    assert worst(*COMPLETE[name], device, as_tensor) < 0.01


@given(st.integers(200, 320), st.lists(st.floats(0, 360), min_size=1, max_size=6))
def test_more_views_never_spoil_a_short_scan(stop, strays):
    assert worst(GEO, np.r_[0:stop, strays]) < 0.01


@given(st.integers(10, 45), st.floats(0.3, 0.9))
def test_a_gated_scan_is_as_good_as_with_its_gaps_bridged(period, share):
    assert quietly(worst)(GEO, np.flatnonzero(np.arange(360) % period < share * period)) < 0.02


def test_several_arcs_have_gradients_for_their_angles(device):
    angles = torch.tensor(np.deg2rad(np.r_[0.3:230:7.1, 283]), device=device, requires_grad=True)
    geo = fan(nVoxel=(1, 4, 4), nDetector=(1, 12), dDetector=1.7)
    y = torch.rand(len(angles), 1, 12, dtype=torch.float64, device=device)
    assert torch.autograd.gradcheck(
        lambda a: tt.fdk(y, geo, a), angles, fast_mode=True, nondet_tol=1e-9
    )


@pytest.mark.parametrize(
    ("geo", "degrees", "message"),
    [
        (GEO, np.r_[0:30, 180:210], "gaps of 151°"),
        (GEO, np.r_[0:30, 120:150, 240:270], "gaps of 31°, 31°, 31°"),
        (GEO, np.r_[0:80, 110:220], "gaps of 31°"),
        (GEO, np.r_[0:185, 270], "gaps of 86°, 90°"),
        (GEO, [0, 180], "180° from one direction to the next"),
        (changed(GEO, offDetector=(0, 40)), np.r_[0:220, 290], "gaps of 71°, 70°"),
        (changed(GEO, offDetector=(0, 40)), np.flatnonzero(np.arange(360) % 24 < 8), "gaps of 17°"),
        (PARALLEL, np.r_[0:4:0.1, 90:94:0.1], "86° from one direction"),
        (PARALLEL, np.r_[0:161], "gaps of 20°"),
        (PARALLEL, np.r_[0:40, 90:130], "gaps of 51°, 51°"),
        (PARALLEL, [0], "too few"),
        (PARALLEL, [0, 90], "too few"),
    ],
)
def test_missing_lines_get_a_warning(geo, degrees, message):
    with pytest.warns(ScanWarning) as caught:
        worst(geo, degrees)
    assert pytest.RaisesExc(ScanWarning, match=message).matches(caught[0].message)


@pytest.mark.parametrize("geo", [GEO, PARALLEL], ids=["cone", "parallel"])
@pytest.mark.parametrize("turns", [1, 4, 10])
@pytest.mark.parametrize("views", [6, 9, 24])
def test_a_sparse_scan_has_no_gaps_even_if_it_is_repeated(views, turns, geo):
    degrees = np.arange(views * turns) * 360 / views
    degrees = degrees % 360 + np.random.default_rng(0).normal(0, 0.1, len(degrees)) * (turns > 1)
    assert worst(geo, degrees) < 0.2


RADIUS = torch.hypot(torch.arange(64) - 31.5, torch.arange(64)[:, None] - 31.5)[None]
_WIDE = fan(nDetector=(1, 128))
_FLAT_REACH = 200 * np.sin(np.arctan(64 / 400))
REACHES = {  # each with the radius of its field of view
    "fan": (_WIDE, turn(360), _FLAT_REACH),
    "half fan": (changed(_WIDE, nDetector=(1, 80), offDetector=(0, -24)), turn(360), _FLAT_REACH),
    "curved": (
        changed(_WIDE, detector="curved", DSO=70, DSD=140),
        turn(360),
        70 * np.sin(64 / 140),
    ),
    "parallel": (changed(_WIDE, mode="parallel", dDetector=0.4), turn(180) / 2, 25.6),
    "short": (_WIDE, turn(220) * 22 / 36, _FLAT_REACH),
}


@pytest.mark.parametrize("overhang", [1.1, 1.4, 1.7])
@pytest.mark.parametrize("name", REACHES)
def test_padding_mends_a_disc_that_is_wider_than_the_panel(name, overhang, device):
    geo, angles, reach = REACHES[name]
    y = Ellipsoids([(1, 0, 0, 0, overhang * reach)]).projections(geo, angles).to(device)
    assert tt.fdk(y, geo, angles)[0.95 * reach > RADIUS].max() > 1.25
    x = tt.fdk(y, geo, angles, pad=True).cpu()
    assert (x - 1)[0.5 * reach > RADIUS].abs().max() < 0.02
    assert (x - 1)[0.95 * reach > RADIUS].abs().max() < 0.1


@pytest.mark.parametrize("name", REACHES)
def test_padding_leaves_a_disc_within_the_panel_as_it_is(name, device):
    geo, angles, reach = REACHES[name]
    A = tt.Projector(geo, angles)
    y = Ellipsoids([(1, 0, 0, 0, 0.97 * reach)]).projections(geo, angles).to(device)
    assert error(A.fdk(y, pad=True, filter="hann"), A.fdk(y, filter="hann")) < 1e-4


def test_padding_and_masking_follow_each_scan_of_a_batch_and_have_gradients(device):
    offsets = np.reshape([[0, 0], [0, 6.0]], (2, 1, 2))
    small = {"nVoxel": (1, 12, 12), "nDetector": (1, 16), "dDetector": 1}
    y = (1 + torch.rand(2, 12, 1, 16, dtype=torch.float64)).to(device).requires_grad_()
    A = tt.Projector(fan(**small, offDetector=torch.tensor(offsets, device=device)), turn(12))
    got = A.fdk(y, pad=True, mask=True)
    for i, offset in enumerate(offsets[:, 0]):
        want = tt.fdk(y[i], fan(**small, offDetector=offset), turn(12), pad=True, mask=True)
        assert error(got[i], want) < 1e-9
    assert torch.autograd.gradcheck(
        lambda y: A.fdk(y, pad=True), y, fast_mode=True, nondet_tol=1e-9
    )
    assert torch.autograd.grad(A.fdk(0 * y, pad=True).sum(), y)[0].isfinite().all()


@pytest.mark.parametrize("name", REACHES)
def test_the_field_of_view_is_the_circle_that_the_outer_rays_touch(name, device):
    geo, angles, reach = REACHES[name]
    A = tt.Projector(geo, angles)
    seen = A.field_of_view(device=device)
    assert (seen.dtype, seen.device.type) == (torch.bool, device)
    assert torch.equal(
        seen.cpu()[(RADIUS - reach).abs() > 0.1], (reach > RADIUS)[(RADIUS - reach).abs() > 0.1]
    )
    assert torch.equal(A.as_2d().field_of_view(), seen.cpu()[0])
    y = torch.rand(2, *A.range_shape, device=device)
    assert error(A.fdk(y, mask=True), A.fdk(y) * seen) < 1e-6


@pytest.mark.parametrize(
    "name", ["cone", "anisotropic", "tilted panel", "upside down", "euler", "parallel", "one row"]
)
def test_the_field_of_view_is_what_every_view_sees(name):
    geo, angles = TABLE[name]
    fine = changed(geo, nVoxel=4 * geo.nVoxel, dVoxel=geo.dVoxel / 3)
    points = np.c_[reference.voxel_centres(fine), np.ones(np.prod(fine.nVoxel))]
    column, row, depth = (
        tt.VectorGeometry.from_geometry(fine, angles).to_matrices() @ points.T
    ).swapaxes(0, 1)
    nv, nu = geo.nDetector
    want = (
        (abs(column / depth - (nu - 1) / 2) <= nu / 2) & (abs(row / depth - (nv - 1) / 2) <= nv / 2)
    ).all(0)
    assert 0 < want.mean() < 1
    assert np.array_equal(quietly(tt.Projector(fine, angles).field_of_view)().flatten(), want)


@pytest.mark.parametrize("feed", [8, -8])
def test_a_helix_reaches_as_far_as_half_a_turn_does(feed):
    geo = cone(nVoxel=(80, 3, 3), dVoxel=0.5, nDetector=(6, 36))
    seen = tt.Projector(
        tt.trajectories.helix(geo, np.linspace(0, 6 * np.pi, 301), feed)
    ).field_of_view()
    # The source ends 12 from the middle, half a turn is 4 before that, and the rows reach 3.
    assert torch.equal(seen[:, 1, 1], (torch.arange(80) - 39.5).abs() / 2 < 12 - 4 + 3)
