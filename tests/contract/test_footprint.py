"""What is particular to the footprint model. The tables of the other files hold it to the rest."""

import numpy as np
import pytest
import torch
from scans import changed, cone, error, fan, tiny, turn

import torch_tigre as tt
from torch_tigre.errors import ScanWarning

ANGLES = np.array([0.0, 0.2, np.pi / 4, 1.2])
SPHERES = tt.phantoms.Ellipsoids(
    [(0.02, 0, 0, 0, 0.8), (-0.01, 0.3, 0.1, 0, 0.25), (0.02, -0.3, -0.2, 0.2, 0.15)], relative=True
)


def scanner(pixel, **changes):
    """Its pixels are `pixel` voxels wide at the axis."""
    step = pixel if changes.get("mode") == "parallel" else 2 * pixel
    return cone(**{"nVoxel": 32, "nDetector": round(32 / pixel), "dDetector": step} | changes)


def averaged_siddon(x, geo, angles, rays=8):
    fine = changed(
        geo, nDetector=np.multiply(geo.nDetector, rays), dDetector=np.divide(geo.dDetector, rays)
    )
    return torch.nn.functional.avg_pool2d(tt.Ax(x, fine, angles), rays)


def tilted(degrees):
    return np.stack([ANGLES, np.full(4, np.deg2rad(degrees)), 0 * ANGLES], 1)


@pytest.mark.parametrize("pixel", [0.25, 1, 4])
@pytest.mark.parametrize(
    ("changes", "angles"),
    [({}, ANGLES), ({"detector": "curved"}, ANGLES), ({"mode": "parallel"}, tilted(30))],
    ids=["flat", "curved", "parallel, tilted"],
)
def test_it_is_the_mean_of_siddon_over_each_pixel(changes, angles, pixel, device):
    geo, angles = scanner(pixel, **changes), angles[:: 3 if pixel < 1 else 1]
    x = SPHERES.volume(geo, device=device)
    assert error(tt.Ax(x, geo, angles, "footprint"), averaged_siddon(x, geo, angles)) < 0.01


def test_in_a_parallel_plane_its_weights_are_areas(device):
    """A square's part in a strip, by clipping its polygon."""

    def area_below(corners, direction, level):
        kept = []
        for a, b in zip(corners, np.roll(corners, -1, 0), strict=True):
            over = a @ direction - level, b @ direction - level
            kept += [a] * int(over[0] <= 0)
            if over[0] * over[1] < 0:
                kept.append(a + (b - a) * over[0] / (over[0] - over[1]))
        x, y = np.reshape(kept, (-1, 2)).T
        return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2

    geo = tiny(mode="parallel", nVoxel=1, dVoxel=(1, 2, 3), nDetector=(1, 9), dDetector=0.47)
    corners = np.array([(-1.5, -1), (1.5, -1), (1.5, 1), (-1.5, 1)])
    edges = (np.arange(10) - 4.5) * 0.47
    areas = [[area_below(corners, (-np.sin(a), np.cos(a)), e) for e in edges] for a in ANGLES]
    got = tt.Ax(torch.ones(1, 1, 1, device=device), geo, ANGLES, "footprint")
    assert error(got[:, 0], np.diff(areas) / 0.47) < 1e-6


@pytest.mark.parametrize("pixel", [0.3, 1, 2.1, 5.3])
@pytest.mark.parametrize("roll", [0, 0.5])
def test_the_backprojection_of_ones_is_smooth(roll, pixel, device):
    """Each voxel gets its volume, over a beam's cross-section at its depth, times the secant."""
    geo = scanner(pixel, nVoxel=12, rotDetector=(roll, 0, 0))
    A = tt.Projector(geo, [0.3], "footprint")
    z, y, x = np.indices((12,) * 3) - 5.5
    depth = 200 - x * np.cos(0.3) - y * np.sin(0.3)
    distance = np.sqrt((x - 200 * np.cos(0.3)) ** 2 + (y - 200 * np.sin(0.3)) ** 2 + z**2)
    want = (200 / (pixel * depth)) ** 2 * distance / depth
    got = A.T(torch.ones(A.range_shape, device=device)).cpu().numpy()
    assert np.abs(got / want - 1).max() < 1e-3


@pytest.mark.parametrize("height", [0.01, 2, 50])
def test_a_2d_scan_ignores_the_height_of_its_row(height, device):
    x = SPHERES.volume(fan(), device=device)
    fine = tt.Ax(x, fan(nDetector=(1, 192 * 8), dDetector=1 / 8), ANGLES)
    got = tt.Ax(x, fan(dDetector=(height, 1)), ANGLES, "footprint")
    assert error(got, fine.unflatten(-1, (192, 8)).mean(-1)) < 1e-3


def test_where_rows_meet_slices_edge_to_edge_the_gradient_is_the_mean_of_both_sides(device, dtype):
    geo = cone(mode="parallel", nVoxel=(6, 5, 5), nDetector=(8, 9), dDetector=1)
    x, y = (torch.randn(shape, dtype=dtype).to(device) for shape in ((6, 5, 5), (4, 8, 9)))

    def loss(lift):
        offset = torch.stack([lift, 0 * lift])
        return (tt.Ax(x, changed(geo, offDetector=offset), ANGLES, "footprint") * y).sum()

    zero = torch.zeros((), dtype=torch.float64, requires_grad=True)
    want = loss(zero + 0.5) - loss(zero - 0.5)  # It is linear as far as the next row.
    assert error(torch.autograd.grad(loss(zero), zero)[0], want) < 0.05


def test_cgls_leaves_no_pattern_between_coarse_pixels(device):
    geo = cone(nVoxel=24, nDetector=13, dDetector=4.2)
    x = SPHERES.volume(geo, device=device)
    A = tt.Projector(geo, turn(25), "footprint")
    y = averaged_siddon(x, geo, turn(25))
    assert error(tt.algorithms.cgls(y, A, niter=10, verbose=False), x) < 0.28
    with pytest.warns(ScanWarning, match="2.1 voxels apart.*projection_type='footprint'"):
        holed = tt.algorithms.cgls(y, geo, turn(25), niter=10, verbose=False)
    assert error(holed, x) > 0.5


@pytest.mark.filterwarnings("error:The panel is rolled")
@pytest.mark.parametrize(
    ("roll", "pixel", "warns"),
    [(20, 0.5, True), (-70, 0.5, True), (20, 1, False), (3, 0.5, False), (90, 0.5, False)],
)
def test_it_warns_of_moire_where_there_is_some(roll, pixel, warns):
    geo = scanner(pixel, rotDetector=(np.deg2rad(roll), 0, 0))
    x, A = SPHERES.volume(geo), tt.Projector(geo, ANGLES[1:3], "footprint")
    if warns:
        with pytest.warns(ScanWarning, match="rolled by 20°.*moiré"):
            y = A(x)
    else:
        y = A(x)
    assert (error(y, averaged_siddon(x, geo, ANGLES[1:3], 4)) > 0.01) == warns


def test_a_list_of_rays_is_refused():
    with pytest.raises(
        ValueError, match="projection_type must be a model of rays; got 'footprint'"
    ):
        tt.project_rays(torch.ones(3, 4, 5), (9, 0, 0), (-1, 0, 0), tiny(), "footprint")
