"""Which views share a walk, and that a partner is its leader turned, by the reference's account."""

import sys
import tracemalloc

import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from scans import MODELS, changed, cone, error, tiny, turn
from symmetric_scans import tilted

import torch_tigre as tt
from torch_tigre import _models
from torch_tigre._backends import borderline
from torch_tigre._backends.symmetry import TOLERANCE, TURNS, partners

FOURS, QUARTERS, HALVES = TURNS
SIDE = 32
DEGREES = turn(360, 0.01)
SHUFFLED = np.random.default_rng(0).permutation(360)


def square(**changes):
    return cone(**{"nVoxel": (16, SIDE, SIDE)} | changes)


def scan_of(geo, angles=None):
    return tt.Projector(geo, angles)._scan()


def table_of(scan, model="Siddon", turns=FOURS, dtype=torch.float32, **options):
    """The table of partners, after a check of what every table promises."""
    table = partners(scan, _models.MODELS[model], dtype, turns, **options)
    if table is not None:
        assert (table.dtype, table.shape[1]) == (np.int32, turns.width)
        assert (table[:, 0] >= 0).all()
        assert sorted(table[table != -1]) == list(range(scan.views))
        assert len(table) < scan.views
    return table


def walks(geo, angles, *arguments, **options):
    scan = scan_of(geo, angles)
    table = table_of(scan, *arguments, **options)
    return scan.views if table is None else len(table)


def pairs(table, turns):
    """Each leader with each of its partners, and the quarter turns between them."""
    rows = [] if table is None else table
    return [(r[0], r[k], k * turns.step) for r in rows for k in range(1, turns.width) if r[k] >= 0]


def lifted(heights):
    return square(offOrigin=np.outer(heights, (1, 0, 0)))


# Each scan, and the walks that it needs in fours, in pairs a quarter turn apart, and in halves.
ALL, NONE = (90, 180, 180), (360, 360, 360)
GAINS = {
    "a whole turn": (square(), DEGREES, ALL),
    "from zero": (square(), turn(360), ALL),
    "clockwise": (square(), -DEGREES, ALL),
    "float32 angles": (square(), DEGREES.astype(np.float32), ALL),
    "torch's linspace": (square(), torch.linspace(0, 2 * np.pi, 361)[:-1].numpy(), ALL),
    "float32 degrees": (square(), np.deg2rad(np.arange(360, dtype=np.float32)), ALL),
    "shuffled": (square(), DEGREES[SHUFFLED], ALL),
    "both ends of the turn": (square(), np.linspace(0, 2 * np.pi, 361), (91, 181, 181)),
    "every view twice": (square(), np.repeat(DEGREES, 2), (180, 360, 360)),
    "one view four times": (square(), np.full(4, 0.3), (4, 4, 4)),
    "200 degrees": (square(), DEGREES[:200], (90, 110, 180)),
    "200 degrees across zero": (square(), DEGREES[:200] - 2, (90, 110, 180)),
    "half a turn": (square(), DEGREES[:180], (90, 90, 180)),
    "80 degrees": (square(), DEGREES[:80], (80, 80, 80)),
    "one view missing": (square(), DEGREES[1:], (90, 180, 180)),
    "358 views": (square(), turn(358, 0.01), (179, 358, 179)),
    "359 views": (square(), turn(359), (359, 359, 359)),
    "one view": (square(), DEGREES[:1], (1, 1, 1)),
    "tilted panel": (square(rotDetector=(0.2, -0.15, 0.1)), DEGREES, ALL),
    "offset panel": (square(offDetector=(3.1, -7.3), COR=0.7), DEGREES, ALL),
    "laminography": (square(), tilted(DEGREES, 0.5), ALL),
    "rays along z": (square(COR=0.37), tilted(DEGREES, np.pi / 2), ALL),
    "curved panel": (square(detector="curved", offDetector=(1, 0.3)), DEGREES, ALL),
    "parallel beam": (square(mode="parallel"), DEGREES, ALL),
    "raised volume": (square(offOrigin=(2.3, 0, 0)), DEGREES, ALL),
    "two circles": (lifted(np.repeat([-3, 3], 360)), np.tile(DEGREES, 2), (180, 360, 360)),
    "helix": (lifted(np.linspace(-4, 4, 360)), DEGREES, NONE),
    "volume off the axis": (square(offOrigin=(0, 0, 0.01)), DEGREES, NONE),
    "oblong volume": (cone(), DEGREES, (360, 360, 180)),
    "oblong voxels": (square(dVoxel=(1, 1, 1.001)), DEGREES, (360, 360, 180)),
    "elliptical orbit": (square(DSO=200 + 9 * np.cos(2 * DEGREES)), DEGREES, (180, 360, 180)),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", GAINS)
def test_scans_gain_as_they_should(name, model):
    geo, angles, want = GAINS[name]
    assert tuple(walks(geo, angles, model, turns, settles_ties=True) for turns in TURNS) == want


@pytest.mark.parametrize("name", [name for name in GAINS if "32" not in name and "'" not in name])
def test_exact_scans_gain_in_float64_too(name):
    geo, angles, want = GAINS[name]
    assert tuple(walks(geo, angles, "FDK", turns, torch.float64) for turns in TURNS) == want


def test_float32_angles_are_too_coarse_for_float64_data():
    assert walks(square(), DEGREES.astype(np.float32), dtype=torch.float64) == 360


def test_leaders_are_in_the_order_of_their_angles():
    angles = DEGREES[SHUFFLED]
    steps = np.diff(angles[table_of(scan_of(square(), angles))[:, 0]]) % (2 * np.pi)
    assert np.allclose(steps, np.pi / 180)


def test_batches_of_scans_and_learned_scans_share_nothing():
    batch = np.stack([tilted(DEGREES, 0)] * 2)
    assert table_of(scan_of(square(), batch)) is None
    assert table_of(scan_of(square(), torch.tensor(DEGREES, requires_grad=True))) is None


def test_the_interpolated_model_needs_even_counts():
    odd = square(nVoxel=(16, 31, 31))
    assert [walks(odd, DEGREES, "interpolated", turns) for turns in TURNS] == [360] * 3
    assert walks(odd, DEGREES, "Joseph") == 90


def test_only_the_voxel_driven_model_minds_where_depth_is_counted_from():
    # The source and the panel stay where they are in the first view, but its DSO is longer.
    first = np.arange(4) == 0
    geo = square(DSO=200 + 5 * first, offOrigin=np.outer(first, (0, 0, 5)))
    assert walks(geo, turn(4), "Siddon") == 1
    assert walks(geo, turn(4), "FDK") > 1


def test_only_the_views_with_borderline_rays_are_left_alone():
    # The middle column's rays run along a face in four views, and along a diagonal in four others.
    scan = scan_of(square(nDetector=(22, 35)), turn(360))
    for model, alone in ("Siddon", [0, 90, 180, 270]), ("Joseph", [45, 135, 225, 315]):
        table = table_of(scan, model)
        assert sorted(table[table[:, 1] < 0, 0]) == alone
    assert len(table_of(scan, "Joseph", HALVES)) == 180
    assert len(table_of(scan, "Joseph", settles_ties=True)) == 90
    assert len(table_of(scan, "FDK")) == 90


def test_rays_along_a_face_across_z_share_only_if_their_heights_are_equal():
    geo = square(nDetector=(21, 36))
    assert walks(geo, turn(4, 0.3)) == 1
    wobble = np.outer([1e-6, -1e-6, 1e-6, -1e-6], (1, 0, 0))
    assert walks(changed(geo, offOrigin=wobble), turn(4, 0.3)) == 4
    assert walks(square(offOrigin=wobble), turn(4, 0.3)) == 1


def test_a_ray_that_the_tables_put_on_a_face_is_left_alone():
    # With a panel 1,000 voxels away, they do that to a parallel ray within 1e-11 of the face.
    ahead = np.array([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
    fields = {"direction": ahead, "u": np.roll(ahead, -1, 0), "v": (0, 0, 1), "dVoxel": 1}
    fields |= {"nVoxel": (3, 4, 4), "nDetector": (3, 5)}
    for miss, want in (2e-12, 4), (1e-9, 1):
        geo = tt.VectorGeometry(centre=1000 * ahead + miss * fields["u"], **fields)
        assert walks(geo, None, dtype=torch.float64) == want


def small(**changes):
    return tiny(**{"nVoxel": (3, 4, 4), "nDetector": (4, 6)} | changes)


EIGHT = turn(8, 0.3)
SMALL = {
    "cone": (small(offDetector=(0.4, 0.9), rotDetector=(0.2, -0.1, 0.1), COR=0.3), EIGHT),
    "shuffled laminography": (small(), tilted(EIGHT[[5, 0, 3, 6, 1, 7, 2]], 0.6)),
    "curved": (small(detector="curved", DSO=7.3, DSD=23.1, offDetector=(0.4, 0.9)), EIGHT),
    "parallel, odd": (small(mode="parallel", nVoxel=(3, 5, 5), dDetector=(0.83, 0.9)), EIGHT),
    "oblong": (small(nVoxel=(3, 4, 6), dVoxel=(1, 1.3, 0.8)), EIGHT),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", SMALL)
def test_a_partner_sees_what_its_leader_sees_of_the_turned_volume(name, model):
    geo, angles = SMALL[name]
    matrices = reference.MATRICES[model](geo, angles).reshape(len(angles), -1, *geo.nVoxel)
    found = [
        p for turns in TURNS for p in pairs(table_of(scan_of(geo, angles), model, turns), turns)
    ]
    assert found or (name, model) == ("parallel, odd", "interpolated")
    for leader, partner, quarters in found:
        # From the axis of x towards that of y, as R turns.
        want = np.rot90(matrices[leader], quarters, (-1, -2)).copy()
        assert error(matrices[partner], want) < 1e-12


def directions_and_points(geo, angles):
    """Each ray's direction and its closest approach to the centre, as (views, pixels, 3) each."""
    points, directions, _ = zip(*reference.rays_of(geo, angles), strict=True)
    points, directions = (np.reshape(w, (len(angles), -1, 3)) for w in (points, directions))
    return directions, points - directions * (points * directions).sum(-1, keepdims=True)


def turned(points, quarters):
    from_above = (points[..., 0] + 1j * points[..., 1]) * 1j**quarters
    return np.stack([from_above.real, from_above.imag, points[..., 2]], -1)


@given(
    field=st.sampled_from(["angles", "offOrigin", "offDetector", "rotDetector", "DSO", "DSD"]),
    beam=st.sampled_from([{}, {"detector": "curved"}, {"mode": "parallel", "dDetector": 1.1}]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    turns=st.sampled_from(TURNS),
    seed=st.integers(0, 2**32),
)
def test_nearly_symmetric_scans_share_within_the_tolerance_alone(field, beam, dtype, turns, seed):
    rng, side, distance = np.random.default_rng(seed), 8, 20
    fields = {"nVoxel": (side,) * 3, "nDetector": (7, 8), "DSO": distance, "DSD": 37} | beam
    exact = {"angles": tilted(turn(4, rng.uniform(0.1, 0.6)), rng.uniform(-0.5, 0.5))}
    exact |= {"offOrigin": np.zeros((4, 3)), "offDetector": np.full((4, 2), 0.3)}
    exact |= {"rotDetector": np.full((4, 3), 0.1), "DSO": np.full(4, 20.0), "DSD": np.full(4, 37.0)}
    nudge = rng.uniform(-1, 1, exact[field].shape) * TOLERANCE[dtype]
    limit = TOLERANCE[dtype] * (side + (0 if "mode" in beam else distance / 4))
    for size in 0.05, *2 ** rng.uniform(-1, 7, 4), 1e4:
        values = exact | {field: exact[field] + size * nudge}
        angles, geo = values.pop("angles"), tiny(**fields | values)
        found = pairs(table_of(scan_of(geo, angles), "FDK", turns, dtype), turns)
        if size == 0.05:
            assert len(found) == 4 - 4 // turns.width
        directions, points = directions_and_points(geo, angles)
        for leader, partner, quarters in found:
            for t in -side / 2, side / 2:
                ends = points + t * directions
                misses = np.linalg.norm(turned(ends[leader], quarters) - ends[partner], axis=-1)
                # The reference has its own rounding, which matters in float64.
                assert misses.max() <= 1.05 * limit + 2e-14


@given(
    beam=st.sampled_from([{}, {"detector": "curved"}, {"mode": "parallel", "dDetector": 0.5}]),
    counts=st.tuples(*[st.integers(1, 6)] * 5),
    roll=st.sampled_from([0, np.pi / 4, np.pi / 2, 0.3]),
    shift=st.tuples(*[st.sampled_from([0, 0.5, 1, 0.37])] * 2),
)
def test_borderline_rays_are_found_as_by_trying_every_ray(beam, counts, roll, shift):
    fields = {"nVoxel": counts[:3], "nDetector": counts[3:], "DSO": 12, "DSD": 24, "dDetector": 2}
    geo = tiny(**fields | beam, rotDetector=(roll, 0, 0))
    geo.offDetector = np.multiply(shift, geo.dDetector)
    angles = np.r_[tilted(turn(8), 0), tilted(turn(4), np.pi / 4), tilted(turn(2, 0.3), 0.4)]
    # These views have a ray along x or a diagonal that is not the central one.
    fan = 1 / 12 if geo.detector == "curved" else np.arctan(1 / 12)
    angles = np.r_[angles, tilted(turn(8, fan), 0)]
    scan, (directions, points) = scan_of(geo, angles), directions_and_points(geo, angles)
    small = np.full(len(angles), 1e-9)
    for axis, count in enumerate(counts[2::-1]):
        to_faces = np.abs(points[..., axis, None] - (np.arange(count + 1) - count / 2)).min(-1)
        want = ((np.abs(directions[..., axis]) < 1e-11) & (to_faces < 1e-11)).any(1)
        assert np.array_equal(borderline.along_faces(scan, axis, small), want)
        major = (np.abs(directions[..., axis]) > np.abs(directions).max(-1) - 1e-9).any(1)
        assert borderline.may_be_major(scan, axis)[major].all()
    want = (np.abs(np.abs(directions[..., 0]) - np.abs(directions[..., 1])) < 1e-11).any(1)
    assert np.array_equal(borderline.along_diagonals(scan, small), want)


@pytest.mark.parametrize("model", ["Siddon", "Joseph"])
@pytest.mark.parametrize("repeats", [False, True], ids=["distinct", "repeated"])
def test_host_work_grows_linearly_with_the_views(repeats, model):
    """Time is too noisy to assert, so this counts Python's calls and the most memory in use."""

    def work(views):
        angles = np.tile(turn(8, 0.01), views // 8) if repeats else turn(views, 0.01)
        scan, calls = scan_of(square(rotDetector=(0.1, 0, 0)), angles), []
        profiler = sys.getprofile()
        tracemalloc.start()
        sys.setprofile(lambda *_: calls.append(None))
        try:
            table = partners(scan, _models.MODELS[model], torch.float32, FOURS)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            sys.setprofile(profiler)
            tracemalloc.stop()
        assert len(table) < 0.3 * views
        return np.array([len(calls), peak])

    assert (work(8000) / work(1000) < [2, 9]).all()
