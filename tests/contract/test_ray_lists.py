"""`A.rays` and `project_rays`, against the dense reference and analytic chords."""

import numpy as np
import pytest
import reference
import torch
from harness import assert_same, both_ways
from scans import RAY_MODELS, TABLE, error, tiny, turn

import torch_tigre as tt

BOX = tt.Geometry(nVoxel=(3, 4, 5), dVoxel=(2, 0.5, 1))  # 5 along x, 2 along y and 6 along z


def random_rays(*shape, spread=1.0, device="cpu", dtype=torch.float64):
    """They aim near the volume's centre, from inside it and from outside."""
    origins = 4 * spread * torch.randn(*shape, 3, dtype=dtype)
    directions = spread * torch.randn(*shape, 3, dtype=dtype) - origins
    return origins.to(device), directions.to(device)


def dense(model, geo, origins, directions):
    """The reference's matrix for any rays."""
    pairs = zip(*(t.double().numpy(force=True) for t in (origins, directions)), strict=True)
    rays = [(o, d / np.linalg.norm(d), 0) for o, d in pairs]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reference, "rays_of", lambda *_: rays)
        return torch.tensor(reference.MATRICES[model](geo, None))


def tolerance_for(dtype):
    return 1e-4 if dtype == torch.float32 else 1e-10


@pytest.mark.parametrize("name", TABLE)
def test_a_projectors_rays_are_the_references(name, device):
    geo, angles = TABLE[name]
    A = tt.Projector(geo, torch.tensor(angles, device=device))
    origins, directions = A.rays()
    assert origins.shape == directions.shape == (*A.range_shape, 3)
    assert (origins.dtype, origins.device.type) == (torch.float64, device)
    origins, directions = (t.reshape(-1, 3).cpu().numpy() for t in (origins, directions))
    points, units, _ = map(np.array, zip(*reference.rays_of(geo, angles), strict=True))
    assert error(directions, units) < 1e-12
    if geo.mode != "parallel":
        assert error(origins, points) < 1e-12
    else:  # on the pixel's line, and before all of the volume
        assert np.abs(np.cross(origins - points, units)).max() < 1e-12
        assert ((origins * units).sum(-1) < -np.linalg.norm(geo.sVoxel) / 2).all()


@pytest.mark.parametrize("model", RAY_MODELS)
@pytest.mark.parametrize("name", TABLE)
def test_integrals_along_them_are_the_projections(name, model, device):
    A = tt.Projector(*TABLE[name], model)
    x = torch.randn(A.domain_shape, device=device, dtype=torch.float64)
    got = both_ways(lambda x: tt.project_rays(x, *A.rays(device=device), A, model), x)
    assert_same(got, both_ways(A, x), 1e-10)


@pytest.mark.parametrize("name", ["offsets", "curved, shifted", "parallel tilted"])
@pytest.mark.parametrize(
    "index", [[7, 0, 7, 101], [[1, 2, 3], [-1, -2, 50]], 33, []], ids=["list", "2D", "one", "none"]
)
def test_an_index_counts_rays_as_flatten_does(index, name, device):
    geo, angles = TABLE[name]
    A = tt.Projector(geo, np.stack([angles, angles + 0.3]).reshape(2, 5, -1))
    picked = torch.tensor(index, dtype=torch.int64)
    for given in index, picked.numpy(), picked.to(device), picked.to(device, torch.int32):
        for got, whole in zip(A.rays(given), A.rays(), strict=True):
            assert got.device == torch.as_tensor(given).device
            assert error(got, whole.flatten(1, 3)[:, picked]) < 1e-12


def test_a_subsets_rays_come_in_the_dtype_and_on_the_device_asked_for(device):
    A = tt.Projector(*TABLE["per view"])
    for got, whole in zip(
        A[[3, 1]].rays(device=device, dtype=torch.float32), A.rays(), strict=True
    ):
        assert (got.dtype, got.device.type) == (torch.float32, device)
        assert error(got, whole[[3, 1]]) < 1e-7


def test_a_bad_index_is_refused():
    A = tt.Projector(*TABLE["cone"])
    for index in [140], [-141]:
        with pytest.raises(IndexError, match="scan's 140 rays"):
            A.rays(index)
    for index in [0.5], torch.ones(140, dtype=torch.bool):
        with pytest.raises(TypeError, match="index must hold whole numbers"):
            A.rays(index)


@pytest.mark.parametrize("model", RAY_MODELS)
@pytest.mark.parametrize("name", ["offsets", "curved, shifted", "parallel tilted"])
def test_rays_pass_their_gradients_to_a_learned_geometry(name, model, device):
    geo, angles = TABLE[name]
    A = tt.Projector(geo, torch.nn.Parameter(torch.tensor(angles, device=device)), model)
    x = torch.randn(A.domain_shape, device=device, dtype=torch.float64)
    index = torch.randperm(np.prod(A.range_shape), device=device)[:70]
    got = both_ways(lambda x: tt.project_rays(x, *A.rays(index), A, model), x, A.angles)
    assert_same(got, both_ways(lambda x: A(x).flatten()[index], x, A.angles), 1e-8)


@pytest.mark.parametrize("ray_type", [torch.float32, torch.float64], ids=["rays32", "rays64"])
@pytest.mark.parametrize("model", RAY_MODELS)
def test_any_rays_give_the_dense_matrix_and_its_transpose(model, ray_type, device, dtype):
    geo = tiny(dVoxel=(2, 0.7, 1.3), accuracy=0.7)
    rays = random_rays(90, device=device, dtype=ray_type)
    x, matrix = torch.randn(2, 3, 4, 5, dtype=dtype), dense(model, geo, *rays)
    got = both_ways(lambda x: tt.project_rays(x, *rays, geo, model), x.to(device))
    assert (got[0].dtype, got[0].device.type) == (dtype, device)
    want = both_ways(lambda x: x.flatten(1) @ matrix.T, x.double())
    assert_same(got, want, tolerance_for(dtype))


# An origin, a direction, and the length of that half line within BOX.
CHORDS = {
    "along x": ((-9, 0.2, 0.3), (1, 0, 0), 5),
    "against y": ((0.2, 9, 0.3), (0, -1, 0), 2),
    "along z": ((0.2, 0.1, -9), (0, 0, 1), 6),
    "corner to corner": ((-5, -2, -6), (5, 2, 6), 65**0.5),
    "across an edge": ((-3.5, 0.1, 1), (1, 0, 1), 2**0.5),
    "from inside": ((1.2, 0.1, 0.3), (1, 0, 0), 1.3),
    "from inside, backwards": ((1.2, 0.1, 0.3), (-1, 0, 0), 3.7),
    "from the centre": ((0, 0, 0), (3, 0, 4), 3.75),
    "inwards from a face": ((2.5, 0.1, 0.3), (-1, 0, 0), 5),
    "outwards from a face": ((2.5, 0.1, 0.3), (1, 0, 0), 0),
    "on the lower face": ((-9, -1, 0.3), (1, 0, 0), 5),
    "on the upper face": ((-9, 1, 0.3), (1, 0, 0), 0),
    "with a negative zero": ((-9, -1, 0.3), (1, -0.0, -0.0), 5),
    "a long direction": ((-9, 0.2, 0.3), (1e9, 0, 0), 5),
    "a short direction": ((-9, 0.2, 0.3), (1e-9, 0, 0), 5),
    "from far away": ((-3e6, 0.1, -4e6), (3, 0, 4), 7.5),
}


@pytest.mark.parametrize("name", CHORDS)
def test_siddon_gives_the_chord_of_a_box(name, device, dtype):
    origin, direction, length = CHORDS[name]
    rays = torch.tensor([[origin], [direction]], device=device, dtype=dtype)
    got = tt.project_rays(torch.ones(3, 4, 5, device=device, dtype=dtype), *rays, BOX)
    assert got.item() == pytest.approx(length, abs=tolerance_for(dtype) * 10)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_ray_on_an_inner_face_belongs_to_the_upper_voxel(sign, device, dtype):
    x = torch.rand(3, 4, 5, device=device, dtype=dtype)
    origins = [(-9 * sign, 0.5, 1), (0.5, -9 * sign, -1), (-1.5, 0, -9 * sign)]
    want = torch.stack([x[2, 3].sum(), 0.5 * x[1, :, 3].sum(), 2 * x[:, 2, 1].sum()])
    assert error(tt.project_rays(x, origins, sign * np.eye(3), BOX), want) < 1e-6


@pytest.mark.parametrize("model", RAY_MODELS)
def test_a_miss_is_exactly_zero_and_has_no_gradient(model, device, dtype):
    origins = [(9, 0, 0), (-9, 3, 0), (0, 0, 9), (-9, 0, 9), (1e7, 1e7, 0)]
    directions = [(1, 0.1, 0), (1, 0, 0), (1, 1, 0), (1, 0.3, -0.1), (-1, 0, 0)]
    rays = torch.tensor([origins, directions], device=device, dtype=dtype, requires_grad=True)
    x = torch.ones(3, 4, 5, device=device, dtype=dtype, requires_grad=True)
    y = tt.project_rays(x, *rays, BOX, model)
    for result in y, *torch.autograd.grad(y.sum(), (x, rays)):
        assert not result.any()


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 7.3, 1e30])
@pytest.mark.parametrize("model", RAY_MODELS)
def test_a_directions_length_does_not_matter(model, scale, device, dtype):
    x = torch.randn(3, 4, 5, device=device, dtype=dtype)
    origins, directions = random_rays(40, device=device, dtype=dtype)
    got, want = (tt.project_rays(x, origins, directions * s, BOX, model) for s in (scale, 1))
    assert error(got, want) < tolerance_for(dtype)


@pytest.mark.parametrize("model", RAY_MODELS)
def test_float32_volumes_lose_nothing_to_a_far_origin(model, device):
    x, (_, directions) = torch.randn(3, 4, 5), random_rays(40)
    points, units = torch.randn(40, 3).double(), directions / directions.norm(dim=-1, keepdim=True)
    got = tt.project_rays(x.to(device), points - 1e7 * units, units, BOX, model)
    assert error(got, dense(model, BOX, points - 20 * units, units) @ x.double().flatten()) < 1e-4


@pytest.mark.parametrize("model", RAY_MODELS)
def test_gradcheck_passes_for_the_volume_and_the_rays_in_both_modes(model, device):
    x = torch.randn(2, 2, 3, 2, dtype=torch.float64).to(device)
    origins, directions = random_rays(2, 1, 4, spread=0.4, device=device)
    geo = tt.Geometry(nVoxel=(2, 3, 2), dVoxel=(1, 0.7, 1.3))
    inputs = [value.clone().requires_grad_() for value in (x, origins, directions[0, 0])]
    assert torch.autograd.gradcheck(
        lambda *inputs: tt.project_rays(*inputs, geo, model),
        inputs,
        eps=1e-7,
        nondet_tol=1e-10,
        check_forward_ad=True,
    )


@pytest.mark.parametrize("model", RAY_MODELS)
def test_the_gradient_is_the_adjoint(model, device, dtype):
    geo = tt.Geometry(nVoxel=(9, 40, 35), dVoxel=(2, 0.7, 1.3))
    x = torch.randn(2, 9, 40, 35, device=device, dtype=dtype, requires_grad=True)
    y = tt.project_rays(x, *random_rays(500, spread=8, device=device, dtype=dtype), geo, model)
    weights = torch.randn_like(y)
    gap = (y * weights).sum() - (x * torch.autograd.grad(y, x, weights)[0]).sum()
    assert gap.abs() < tolerance_for(dtype) / 100 * y.norm() * weights.norm()


@pytest.mark.parametrize(
    ("volumes", "origins", "directions"),
    [
        ((2,), (2, 6), (2, 6)),
        ((2, 3), (2, 1, 6), (6,)),
        ((), (2, 6), (3, 1, 6)),
        ((3, 1), (2, 1), (6,)),
        ((3, 2), (), (2, 6)),
        ((2,), (6,), ()),
        ((2,), (), ()),
    ],
    ids=str,
)
def test_volumes_origins_and_directions_broadcast(volumes, origins, directions, device):
    x = torch.randn(*volumes, 3, 4, 5, dtype=torch.float64).to(device)
    rays = [torch.randn(*s, 3, dtype=x.dtype).to(device) / 2 for s in (origins, directions)]
    rays = [part.requires_grad_() for part in rays]
    shape = torch.broadcast_shapes((*volumes, 1), origins, directions)

    def looped(x):
        xs = x.expand(*shape[:-1], 3, 4, 5).reshape(-1, 3, 4, 5)
        lists = (part.expand(*shape, 3).reshape(-1, shape[-1], 3) for part in rays)
        items = zip(xs, *lists, strict=True)
        return torch.stack([tt.project_rays(*item, BOX, "Joseph") for item in items]).view(shape)

    got = both_ways(lambda x: tt.project_rays(x, *rays, BOX, "Joseph"), x, *rays)
    assert_same(got, both_ways(looped, x, *rays), 1e-10)


def test_vmap_maps_over_the_volumes_or_the_rays(device):
    def integrals(*inputs):
        return tt.project_rays(*inputs, BOX)

    x, rays = torch.randn(2, 3, 4, 5).double().to(device), random_rays(2, 9, device=device)
    assert error(torch.vmap(integrals)(x, *rays), integrals(x, *rays)) < 1e-12
    got = torch.vmap(integrals, (None, 1, 1), 1)(x[0], *rays)
    assert error(got, integrals(x[0], *rays)) < 1e-12
    got = torch.vmap(integrals, (0, None, None))(x, *rays)
    assert error(got, integrals(x[:, None], *rays)) < 1e-12


def test_no_rays_give_no_integrals_and_a_zero_gradient(device):
    x = torch.ones(2, 3, 4, 5, device=device)
    y, gradient = both_ways(lambda x: tt.project_rays(x, *random_rays(0, device=device), BOX), x)
    assert y.shape == (2, 0)
    assert not gradient.any()


def test_numpy_data_gives_numpy_results_for_rays_of_any_kind(device):
    x, rays = torch.randn(3, 4, 5), random_rays(20)
    want = dense("Siddon", BOX, *rays) @ x.double().flatten()
    for kind in torch.Tensor.numpy, torch.Tensor.tolist, lambda part: part.to(device):
        got = tt.project_rays(x.numpy(), *map(kind, rays), BOX)
        assert isinstance(got, np.ndarray)
        assert got.dtype == np.float32
        assert error(got, want) < 1e-4


def test_only_the_volumes_grid_is_read():
    x, rays = torch.randn(3, 4, 5), random_rays(20)
    geo = tiny(dVoxel=BOX.dVoxel, offOrigin=(1, 2, 3), COR=2)
    for grid in geo, tt.Projector(geo, turn(3)), tt.VectorGeometry.from_geometry(geo, turn(3)):
        assert torch.equal(tt.project_rays(x, *rays, grid), tt.project_rays(x, *rays, BOX))


@pytest.mark.parametrize("shape", [(3, 4, 5), (2, 35, 37), (34, 3, 66)], ids=str)
@pytest.mark.parametrize("model", RAY_MODELS)
def test_deterministic_mode_repeats_and_is_the_transpose(model, shape, device, deterministic):
    geo = tt.Geometry(nVoxel=shape, sVoxel=(5, 4, 6), accuracy=1.5)
    rays, weights = random_rays(12, device=device), torch.randn(2, 12)
    x = torch.zeros(2, *shape, device=device, requires_grad=True)
    # Each ray comes many times with other weights, so that the order of a sum shows in its bits.
    shares = torch.rand(2, 50, 12)
    y = tt.project_rays(x, *(part.repeat(50, 1) for part in rays), geo, model)
    cotangent = (shares * weights[:, None]).flatten(1).to(device)
    first, *others = (torch.autograd.grad(y, x, cotangent, True)[0] for _ in range(3))
    assert all(torch.equal(first, other) for other in others)
    want = (shares.sum(1) * weights).double() @ dense(model, geo, *rays)
    assert error(first.flatten(1), want) < 1e-4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"origins": np.ones((6, 2))}, r"origins must be \(x, y, z\).*got shape \(6, 2\)"),
        ({"directions": np.ones((3, 6))}, r"directions must be \(x, y, z\).*got shape \(3, 6\)"),
        ({"directions": np.ones((5, 3))}, r"\(6,\) for origins and \(5,\) for directions"),
        (
            {"origins": np.ones((3, 6, 3))},
            r"must broadcast.*\(2,\) for the volumes and \(3,\) for the rays",
        ),
        ({"origins": (0, np.nan, 0)}, "origins must be finite"),
        ({"directions": (np.inf, 0, 0)}, "directions must be finite"),
        ({"directions": (0, 0, 0)}, "directions must not be zero"),
        ({"x": torch.ones(5, 4, 3)}, r"3, 4, 5.*\(5, 4, 3\)"),
        ({"projection_type": "FDK"}, "projection_type.*FDK"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    good = {"x": torch.ones(2, 3, 4, 5), "origins": np.ones((6, 3)), "directions": np.ones((6, 3))}
    with pytest.raises(ValueError, match=message):
        tt.project_rays(**good | changes, geo=BOX)


def test_a_second_derivative_for_the_rays_raises(device):
    origins, directions = random_rays(6, device=device)
    x = torch.randn(3, 4, 5, device=device, dtype=torch.float64)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.func.hessian(lambda o: tt.project_rays(x, o, directions, BOX).sum())(origins)


@pytest.mark.parametrize(
    ("origin", "direction", "message"),
    [
        ((-1e13, 0, 0), (1, 0, 0), "origins must lie within 1e11 voxels"),
        ((-9, 0, 0), (1e-100, 0, 0), "directions must not be zero, nor under 1e-50"),
        ((-9, 0, 0), (1e200, 0, 0), "directions must not be zero, nor under 1e-50 or over 1e50"),
    ],
)
def test_rays_that_float64_cannot_place_are_refused(origin, direction, message):
    with pytest.raises(ValueError, match=message):
        tt.project_rays(torch.ones(3, 4, 5), origin, direction, tiny())


def test_an_index_of_rays_may_have_any_strides_and_nothing_else_passes_for_one():
    A = tt.Projector(tiny(), [0.1, 0.7])
    assert_same(A.rays(np.arange(5)[::-1]), A.rays([4, 3, 2, 1, 0]), 1e-15)
    for index in slice(0, 5), torch.where(torch.ones(A.range_shape)):
        with pytest.raises(TypeError, match="one array of whole numbers"):
            A.rays(index)
    for dtype in np.float32, torch.int32:
        with pytest.raises(TypeError, match="dtype must be a float type of torch"):
            A.rays(dtype=dtype)
    with pytest.raises(ValueError, match=r"for the rays.*reshape origins and directions"):
        tt.project_rays(torch.ones(3, 3, 4, 5), *A.rays(), A)
