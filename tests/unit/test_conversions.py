"""To and from ASTRA's arrays and projection matrices."""

import numpy as np
import pytest
import reference
import torch
from scans import TABLE, error, tiny, turn

import torch_tigre as tt

V = tt.VectorGeometry
FLAT = [name for name, (geo, _) in TABLE.items() if geo.detector == "flat"]
FIVE = turn(5, 0.3)


def grids(geo):
    return {name: getattr(geo, name) for name in ("nDetector", "nVoxel", "dVoxel", "accuracy")}


def kind(geo):
    return "parallel3d_vec" if geo.mode == "parallel" else "cone_vec"


def vectors(geo):
    ray = geo.direction if geo.source is None else geo.source
    return torch.stack([ray, geo.centre, geo.u, geo.v])


@pytest.mark.parametrize("name", FLAT)
def test_round_trips_keep_the_rays(name, device):
    geo, angles = TABLE[name]
    x = torch.rand(tuple(geo.nVoxel), dtype=torch.float64, device=device)
    want = reference.interpolated(geo, angles) @ x.cpu().numpy().ravel()
    given = V.from_geometry(geo, angles)
    scales = np.array([-3e-7, 1, 2e9, -1, 0.3])[: len(angles), None, None]
    for twin in (
        V.from_astra(kind(geo), given.to_astra(), **grids(geo)),
        V.from_astra(kind(geo), torch.tensor(given.to_astra(), device=device), **grids(geo)),
        V.from_matrices(torch.tensor(given.to_matrices() * scales, device=device), **grids(geo)),
        V.from_matrices(list(given.to_matrices()), **grids(geo)),
    ):
        assert error(tt.Ax(x, twin, None, "interpolated").flatten(), want) < 1e-9


@pytest.mark.parametrize("name", FLAT)
def test_matrices_take_a_point_on_a_ray_to_its_pixel(name):
    geo, angles = TABLE[name]
    points = [[*(start + 3.7 * along), 1] for start, along, _ in reference.rays_of(geo, angles)]
    matrices = V.from_geometry(geo, angles).to_matrices()
    column, row, depth = np.einsum(
        "nij,npj->inp", matrices, np.reshape(points, (len(angles), -1, 4))
    )
    rows, columns = np.indices(geo.nDetector).reshape(2, -1)
    assert np.abs(column / depth - columns).max() < 1e-9
    assert np.abs(row / depth - rows).max() < 1e-9
    assert (depth > 0).all()


def test_a_pinhole_camera():
    K = np.array([[100, 0, 2], [0, 50, 1], [0, 0, 1]])
    P = K @ np.c_[np.eye(3), (0, 0, 200)]
    geo = V.from_matrices(-2 * P, nDetector=(3, 7), nVoxel=4, dVoxel=1)
    want = [[0, 0, -200, 2, 0, 0, 2, 0, 0, 0, 4, 0]]  # the panel's plane is z = 0
    assert geo.to_astra() == pytest.approx(np.array(want))
    assert geo.to_matrices()[0] == pytest.approx(P)


@pytest.mark.parametrize("mode", ["cone", "parallel"])
def test_fdk_does_not_depend_on_where_a_matrix_puts_the_panel(mode, device):
    geo = tiny(mode=mode, nDetector=(6, 15), offOrigin=(0.4, -1, 0.7), offDetector=(0.3, 0.5))
    y = torch.rand(30, 6, 15, dtype=torch.float64, device=device)
    twin = V.from_matrices(V.from_geometry(geo, turn(30)).to_matrices(), **grids(geo))
    assert error(tt.fdk(y, twin), tt.fdk(y, geo, turn(30))) < 1e-8


@pytest.mark.parametrize("mode", ["cone", "parallel"])
def test_gradients_agree_with_differences(mode, device):
    geo, angles = tiny(mode=mode, COR=0.3), FIVE[:2]
    given = V.from_geometry(geo, angles)

    def check(function, *values):
        leaves = [torch.tensor(v, device=device).double().requires_grad_() for v in values]
        assert torch.autograd.gradcheck(lambda *a: function(*a).to(device), leaves, eps=1e-7)

    def from_matrices(P):
        if mode == "parallel":  # a step in the last row would make it a cone beam
            P = torch.cat([P[:, :2], P.new_tensor(given.to_matrices()[:, 2:])], 1)
        return vectors(V.from_matrices(P, **grids(geo)))

    def from_geometry(turned, shift):
        return vectors(V.from_geometry(tiny(mode=mode, offOrigin=shift), turned))

    check(from_geometry, angles, [0.1, 0.2, 0.3])
    check(from_matrices, given.to_matrices())
    check(lambda a: V.from_astra(kind(geo), a, **grids(geo)).to_matrices(), given.to_astra())
    check(lambda a: V.from_astra(kind(geo), a, **grids(geo)).to_astra(), given.to_astra())


def test_results_share_no_memory_with_their_inputs():
    rows = torch.tensor(V.from_geometry(tiny(), FIVE).to_astra())
    geo, kept = V.from_astra("cone_vec", rows, **grids(tiny())), rows.clone()
    geo.source += 1
    V.from_geometry(tiny(), FIVE).source[:] = 0
    assert torch.equal(rows, kept)
    assert V.from_geometry(tiny(), FIVE).source == pytest.approx(kept[:, :3].numpy())


CONE = np.array([[9.0, 0, 1, 0], [0, 9, 1, 0], [0, 0, 1, 20]])
AFFINE = np.array([[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: V.from_astra("cone", np.ones((2, 12))), "kind must be one of"),
        (lambda: V.from_astra("cone_vec", np.ones((12, 2))), r"\(views, 12\); got \(12, 2\)"),
        (lambda: V.from_astra("cone_vec", np.full((2, 12), np.nan)), "finite"),
        (lambda: V.from_matrices(CONE.T, nDetector=4), r"\(views, 3, 4\); got \(4, 3\)"),
        (lambda: V.from_matrices(CONE), "needs nDetector"),
        (lambda: V.from_matrices(CONE[[0, 0, 2]], nDetector=4), "rank 3"),
        (lambda: V.from_matrices(AFFINE[[0, 0, 2]], nDetector=4), "rank 3"),
        (lambda: V.from_matrices(np.eye(3, 4), nDetector=4), "in front of the source"),
        (lambda: V.from_matrices([CONE, AFFINE], nDetector=4), "all affine.*index 1"),
        (lambda: V.from_geometry(*TABLE["curved"]).to_astra(), "flat panel"),
        (lambda: V.from_geometry(*TABLE["curved"]).to_matrices(), "flat panel"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.gpu
@pytest.mark.parametrize("beam", ["cone", "parallel3d"])
def test_real_astra_sees_the_same_rays(beam):
    astra = pytest.importorskip("astra")
    (nz, ny, nx), (dz, dy, dx), (nv, nu) = (40, 48, 56), (1.0, 1.0, 1.0), (52, 72)
    fields = {"nVoxel": (nz, ny, nx), "dVoxel": (dz, dy, dx), "nDetector": (nv, nu)}
    axes = [torch.arange(n, dtype=torch.float32) - (n - 1) / 2 for n in (nz, ny, nx)]
    z, y, x = torch.meshgrid(*axes, indexing="ij")
    blobs = [(1.0, 10, -6, 4, 4.0), (0.7, -9, 8, -5, 3.5), (0.5, 3, 9, 7, 3.0)]
    volume = sum(
        height * torch.exp(-((x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2) / (2 * width**2))
        for height, a, b, c, width in blobs
    ).cuda()
    ends = [side * n * d / 2 for n, d in ((nx, dx), (ny, dy), (nz, dz)) for side in (-1, 1)]
    grid = astra.create_vol_geom(ny, nx, nz, *ends)

    def gap(geo, theirs, views):
        projector = astra.create_projector("cuda3d", theirs, grid)
        out = volume.new_zeros(nv, views, nu)
        torch.cuda.synchronize()
        astra.projector3d.direct_FP(projector, volume, out=out)
        torch.cuda.synchronize()
        astra.projector3d.delete(projector)
        return error(tt.Ax(volume, geo, None, "Joseph"), out.transpose(0, 1))

    # ASTRA's own circular scan, in the vectors that it derives for it.
    pixel, distances = ((1.7, 1.9), (150.0, 120.0)) if beam == "cone" else ((0.9, 1.1), ())
    circle = astra.create_proj_geom(beam, *pixel, nv, nu, turn(7, 0.2), *distances)
    rows = astra.geom_2vec(circle)["Vectors"]
    imported = gap(V.from_astra(f"{beam}_vec", rows, **fields), circle, 7)

    geo = tt.Geometry(**fields, DSO=150, DSD=270, dDetector=pixel, offDetector=(2, -3))
    geo.mode, geo.rotDetector = beam.removesuffix("3d"), (0.2, 0.1, -0.15)
    ours = tt.trajectories.laminography(geo, turn(9, 0.1), 0.3).moved((0.1, 0.2, 0), (1, -2, 3))
    exported = gap(ours, astra.create_proj_geom(f"{beam}_vec", nv, nu, ours.to_astra()), 9)

    # ASTRA's textures interpolate with 8 bits. Half a pixel's shift gives several percent.
    assert max(imported, exported) < 5e-3, (imported, exported)
