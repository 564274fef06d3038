"""A geometry's tensors stay on their device: nothing waits for them, and graphs follow them."""

import contextlib
import gc

import numpy as np
import pytest
import torch
from harness import COPIES, FAMILIES, assert_same, both_ways, saved_and_loaded
from scans import OPERATORS, PROJECTION_TYPES, RAY_MODELS, cone, error, operators, quietly, turn
from scipy.spatial.transform import Rotation

import torch_tigre as tt

GPU = pytest.mark.gpu
RANDOM = np.random.default_rng(0)
ANGLES = turn(12, 0.21) + RANDOM.uniform(-0.1, 0.1, 12)
TWO_SCANS = np.stack([ANGLES, 0.7 * ANGLES + 0.4])[..., None]  # a full one and a short one
SHAPE = (4, 6, 8)


def scanner(**changes):
    """Its offsets keep rays and voxels off the kinks, where gradients jump."""
    fields = {"nVoxel": SHAPE, "nDetector": (6, 12), "offOrigin": (0.13, -0.2, 0.31), "COR": 0.17}
    return cone(**fields | changes)


def pose(rotation, translation):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(rotation).as_matrix(), translation
    return matrix


FIXED = tt.VectorGeometry.from_geometry(scanner(), ANGLES)
VECTORS = ("source", "centre", "u", "v")
# No one view of a disturbed orbit ties with another for a bound of fdk's weights.
DISTURBED = [getattr(FIXED, name) + RANDOM.normal(0, 1e-3, (12, 3)) for name in VECTORS]
POSES = np.stack([pose((0.1, -0.2, 0.3), (0.3, 0.1, -0.2)), pose((0.4, 0.1, 0), (0, 0.7, 0.2))])
ORIGINS = RANDOM.normal(0, 9, (40, 3))
UNWATCHED = {"niter": 2, "verbose": False, "check_data": False}
DIRECTIONS = RANDOM.normal(0, 1, (40, 3)) - ORIGINS


def by_vectors(*vectors):
    fields = dict(zip(VECTORS, vectors, strict=True))
    return tt.VectorGeometry(**fields, nVoxel=SHAPE, dVoxel=1, nDetector=(6, 12))


def there_and_back(A):
    return lambda x: A.T(A(x))


def filtered(A, **options):
    return lambda x: quietly(A.fdk)(A(x), **options)


def through(back, geo, angles=None, **options):
    return lambda x: back(tt.Ax(x, geo, angles), geo, angles, **options)


def along_some_rays(A):
    def function(x):
        index = torch.arange(3, 860, 7, device=x.device)
        return tt.project_rays(x, *A.rays(index), A, "Joseph")

    return function


def each_step(build):
    """The function builds its geometry anew at each call."""
    return lambda *parameters: lambda x: build(*parameters)(x)


def posed(matrix):
    return tt.Projector(FIXED.moved(matrix=matrix), None, "Joseph")


# Each step is a maker of a function of two volumes, and the values of the maker's parameters.
STEPS = {
    "Ax and Atb": (lambda a: through(tt.Atb, scanner(), a), ANGLES),
    "Ax and fdk": (lambda a: through(tt.fdk, scanner(), a), TWO_SCANS),
    **{
        model: (lambda a, m=model: there_and_back(tt.Projector(scanner(), a, m)), TWO_SCANS)
        for model in PROJECTION_TYPES
    },
    "a new Projector": (each_step(lambda a: filtered(tt.Projector(scanner(), a))), ANGLES),
    "Euler angles": (
        lambda a: there_and_back(tt.Projector(scanner(), a)),
        np.c_[ANGLES, RANDOM.uniform(-0.3, 0.3, (12, 2))],
    ),
    "a subset by a slice": (lambda a: there_and_back(tt.Projector(scanner(), a)[1::3]), ANGLES),
    "a subset by a list": (lambda a: there_and_back(tt.Projector(scanner(), a)[[7, 0, 2]]), ANGLES),
    "a new subset": (each_step(lambda a: tt.Projector(scanner(), a)[[7, 0, 2]]), TWO_SCANS),
    "fdk with angles": (lambda a: filtered(tt.Projector(scanner(), a), filter="cosine"), ANGLES),
    "fdk with offDetector": (
        lambda offset: filtered(tt.Projector(scanner(offDetector=offset), ANGLES)),
        (0.3, 5.1),
    ),
    "fdk on a curved panel": (
        lambda a: filtered(tt.Projector(scanner(detector="curved"), a)),
        ANGLES,
    ),
    "fdk with vectors": (lambda *v: filtered(tt.Projector(by_vectors(*v))), *DISTURBED),
    "a rotation and a translation": (
        each_step(lambda r, t: tt.Projector(FIXED.moved(r, t), None, "Joseph")),
        (0.1, -0.2, 0.3),
        RANDOM.normal(0, 0.3, (12, 3)),
    ),
    "a pose an item": (each_step(posed), POSES[:, None]),
    "from_geometry": (
        each_step(lambda a: tt.Projector(tt.VectorGeometry.from_geometry(scanner(), a))),
        TWO_SCANS,
    ),
    "helix": (
        each_step(lambda a, feed: tt.Projector(tt.trajectories.helix(scanner(), a, feed))),
        ANGLES,
        1.3,
    ),
    "laminography": (
        each_step(lambda a, tilt: tt.Projector(tt.trajectories.laminography(scanner(), a, tilt))),
        ANGLES,
        0.4,
    ),
    "tomosynthesis": (
        each_step(lambda a: tt.Projector(tt.trajectories.tomosynthesis(scanner(), a))),
        ANGLES / 9 - 0.3,
    ),
    "A.rays": (lambda a: along_some_rays(tt.Projector(scanner(), a)), ANGLES),
    "project_rays": (
        lambda o, d: lambda x: tt.project_rays(x, o, d, scanner(), "interpolated"),
        ORIGINS,
        DIRECTIONS,
    ),
    "cgls": (lambda a: through(tt.algorithms.cgls, scanner(), a, **UNWATCHED), ANGLES),
    "sirt": (
        lambda a: through(tt.algorithms.sirt, scanner(), a, **UNWATCHED),
        TWO_SCANS,
    ),
}


def prepared(step, device, dtype=torch.float32):
    """The step's function, its input, and its parameters, which are float64."""
    make, *values = STEPS[step]
    parameters = [torch.nn.Parameter(torch.tensor(np.array(v), device=device)) for v in values]
    x = torch.rand(2, *SHAPE, generator=torch.Generator().manual_seed(0))
    return make(*parameters), x.to(device, dtype), *parameters


def with_gradients(function, x, *parameters):
    """The output, and the gradients of a sum with uneven weights, so that they do not cancel."""
    x = x.detach().requires_grad_()
    y = function(x)
    weights = torch.arange(y.numel(), device=y.device, dtype=torch.float64).square().sin()
    return y.detach(), *torch.autograd.grad(y, (x, *parameters), weights.view(y.shape).to(y.dtype))


@contextlib.contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        pytest.param("cpu", torch.float32, id="cpu-float32"),
        pytest.param("cuda", torch.float32, id="cuda-float32", marks=GPU),
        pytest.param("cuda", torch.float64, id="cuda-float64", marks=GPU),
    ],
)
def test_results_and_gradients_are_those_of_the_cpu_in_float64(step, device, dtype):
    got = with_gradients(*prepared(step, device, dtype))
    want = with_gradients(*prepared(step, "cpu", torch.float64))
    assert {tensor.device.type for tensor in got} == {device}
    single = dtype == torch.float32
    assert_same(got[:2], want[:2], 3e-4 if single else 1e-9)
    # On noise the slopes jump from cell to cell, and rounding moves a few samples across.
    assert_same(got[2:], want[2:], 3e-2 if single else 1e-7)


@GPU
@pytest.mark.parametrize("step", STEPS)
def test_a_warm_step_does_not_wait_for_the_gpu(step):
    arguments = prepared(step, "cuda")
    want = with_gradients(*arguments)
    with never_waiting():
        got = with_gradients(*arguments)
    assert_same(got, want, 1e-3)


@GPU
@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("family", FAMILIES)
def test_nor_does_a_step_with_new_angles_that_are_not_learned(family, name):
    def step(angles, x):
        return both_ways(operators(tt.Projector(FAMILIES[family], angles))[name][0], x)

    angles = torch.tensor(TWO_SCANS, device="cuda")
    shape = operators(tt.Projector(FAMILIES[family], ANGLES))[name][1]
    x = torch.rand(2, *shape, device="cuda")
    step(angles, x)
    with never_waiting():
        got = step(angles + 0.3, x)
    assert_same(got, quietly(step)(TWO_SCANS + 0.3, x.cpu().double()), 3e-4)


@GPU
@pytest.mark.parametrize("step", [step for step in STEPS if step != "a new subset"])
def test_a_cuda_graph_follows_the_parameters(step):
    function, x, *parameters = prepared(step, "cuda")
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        before = with_gradients(function, x, *parameters)[0]
    torch.cuda.current_stream().wait_stream(side)
    gc.collect()
    with torch.cuda.graph(graph):
        got = with_gradients(function, x, *parameters)

    for _ in range(2):
        for parameter in parameters:
            is_pose = parameter.shape[-2:] == (4, 4)
            (parameter.detach()[..., :3, 3] if is_pose else parameter.detach()).add_(0.06)
        graph.replay()
        want = with_gradients(function, x, *parameters)
        assert error(want[0], before) > 2e-3
        assert_same(got, want, 1e-3)
        before = want[0]


@pytest.fixture(
    params=[
        pytest.param(("cpu", True), id="cpu-vmap"),
        pytest.param(("cuda", True), id="cuda-vmap", marks=GPU),
        pytest.param(("cuda", False), id="cuda", marks=GPU),
    ]
)
def unchecked(request):
    """Calls a function on a batch of values in such a way that nobody can look at them."""
    device, mapped = request.param

    def call(function, x, *values):
        tensors = [torch.as_tensor(value).to(device) for value in (x, *values)]
        return (torch.vmap(function) if mapped else function)(*tensors).cpu()

    return call


# The vector that is spoilt, and the value that it gets.
BAD_VIEWS = {
    "a NaN source": ("source", np.nan),
    "an infinite centre": ("centre", np.inf),
    "a huge source": ("source", 1e30),
    "a huge step": ("u", 1e30),
    "no step": ("v", 0),
    "steps along each other": ("u", FIXED.v[5]),
    "the source on the panel": ("source", FIXED.centre[5]),
}


def spoilt_vectors(fault):
    """Three scans, of which the second has a bad view 5."""
    name, value = BAD_VIEWS[fault]
    vectors = {name: np.stack([getattr(FIXED, name)] * 3) for name in VECTORS}
    vectors[name][1, 5] = value
    return vectors.values()


@pytest.mark.parametrize("model", PROJECTION_TYPES)
@pytest.mark.parametrize("fault", BAD_VIEWS)
def test_a_bad_view_is_nan_and_spoils_no_other(fault, model, unchecked):
    x = torch.rand(3, *SHAPE)
    got = unchecked(lambda x, *v: tt.Ax(x, by_vectors(*v), None, model), x, *spoilt_vectors(fault))
    want = tt.Ax(x, FIXED, None, model)
    assert got[1, 5].isnan().all()
    got[1, 5] = want[1, 5]
    assert error(got, want) < 1e-4


@pytest.mark.parametrize("name", OPERATORS[1:])
@pytest.mark.parametrize("fault", BAD_VIEWS)
def test_a_bad_view_makes_its_volume_nan_and_spoils_no_other(fault, name, unchecked):
    def back(y, *vectors):
        return operators(tt.Projector(by_vectors(*vectors)))[name][0](y)

    y = torch.rand(3, 12, 6, 12)
    got = unchecked(back, y, *spoilt_vectors(fault))
    assert got[1].isnan().all()
    assert error(got[::2], operators(tt.Projector(FIXED))[name][0](y[::2])) < 1e-4


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("family", FAMILIES)
def test_so_does_a_bad_angle_in_every_family_of_kernels(family, value, name, unchecked):
    def call(x, angles):
        return operators(tt.Projector(FAMILIES[family], angles))[name][0](x)

    angles = np.stack([ANGLES[::2, None]] * 2)
    x = torch.rand(2, *operators(tt.Projector(FAMILIES[family], angles))[name][1])
    want = quietly(call)(x, angles)
    angles[1, 3] = value
    got, bad = unchecked(call, x, angles), (1, 3) if name == "A" else 1
    assert got[bad].isnan().all()
    got[bad] = want[bad]
    assert error(got, want) < 3e-4


@pytest.mark.parametrize(
    "matrix",
    [
        np.full((4, 4), np.nan),
        pose((0, 0, 0), (np.inf, 0, 0)),
        pose((0, 0, 0), (1e30, 0, 0)),
        np.diag([0.0, 0, 0, 1]),
        np.diag([2.0, 2, 2, 1]),
        np.diag([-1.0, 1, 1, 1]),
        POSES[0].T,
    ],
    ids=["NaN", "infinite", "huge", "zero", "scaled", "mirrored", "transposed"],
)
def test_a_bad_pose_gives_nan_and_spoils_no_other_gradient(matrix, unchecked):
    def gradient(x, matrix):
        return torch.func.grad(lambda m: posed(m)(x).square().sum())(matrix)

    x, matrices = torch.rand(2, *SHAPE, dtype=torch.float64), np.stack([POSES[0], matrix])[:, None]
    got = unchecked(lambda x, m: posed(m)(x), x, matrices)
    assert got[1].isnan().all()
    assert error(got[0], posed(POSES[0])(x[0])) < 1e-9
    slopes = unchecked(gradient, x, matrices)
    assert error(slopes[0, 0], gradient(x[0], torch.tensor(POSES[0]))) < 1e-7
    assert slopes[1].isnan().any()


@pytest.mark.parametrize("model", RAY_MODELS)
def test_a_bad_ray_is_nan_and_spoils_no_other(model, dtype, unchecked):
    def integrals(x, origins, directions):
        return tt.project_rays(x, origins, directions, scanner(), model)

    def gradient(x, origins, directions):
        return torch.func.grad(lambda o: integrals(x, o, directions).sum())(origins)

    x = torch.rand(2, *SHAPE, dtype=dtype)
    origins, directions = (torch.tensor(np.stack([a, a])).to(dtype) for a in (ORIGINS, DIRECTIONS))
    want, slopes = (function(x, origins, directions) for function in (integrals, gradient))
    origins[1, :4, 0] = torch.tensor([np.nan, np.inf, -np.inf, 1e30])
    directions[1, 4:6, 1], directions[1, 6] = torch.tensor([np.nan, np.inf]), 0
    bad = torch.zeros(2, 40, dtype=torch.bool)
    bad[1, :7] = True
    got = unchecked(integrals, x, origins, directions)
    assert torch.equal(got.isnan(), bad)
    assert error(got[~bad], want[~bad]) < 1e-4
    assert error(unchecked(gradient, x, origins, directions)[~bad], slopes[~bad]) < 3e-2


@GPU
def test_an_index_out_of_range_gives_a_ray_of_nan():
    A, index = tt.Projector(FIXED), torch.tensor([5, 864, -865, 2**40, -1], device="cuda")
    for got, want in zip(A.rays(index), A.rays([5, 863]), strict=True):
        assert got[1:4].isnan().all()
        assert error(got[::4], want) < 1e-12


def test_a_projector_keeps_a_snapshot_of_plain_angles(device):
    angles, x = torch.tensor(ANGLES, device=device), torch.rand(SHAPE, device=device)
    A, want = tt.Projector(scanner(), angles), tt.Ax(x, scanner(), ANGLES)
    angles += 1
    assert not A.state_dict()
    assert error(A(x), want) < 1e-4
    assert error(A[2:5](x), want[2:5]) < 1e-4
    assert error(A(x.cpu()), want) < 1e-4


@pytest.mark.parametrize("how", COPIES)
def test_it_is_stored_as_a_fixed_projector(how, device):
    A, x = tt.Projector(scanner(), torch.tensor(TWO_SCANS, device=device)), torch.rand(2, *SHAPE)
    fixed = tt.Projector(scanner(), TWO_SCANS)
    for copied, want in (COPIES[how](A), fixed), (COPIES[how](A[[4, 1]]), fixed[[4, 1]]):
        assert isinstance(copied.geometry().source, np.ndarray)
        assert error(copied(x), want(x)) < 1e-6


def test_its_file_holds_no_tensor_of_the_gpu(device):
    A, places = tt.Projector(scanner(), torch.tensor(ANGLES, device=device)), set()
    loaded = saved_and_loaded(A, map_location=lambda storage, place: places.add(place))
    assert places <= {"cpu"}
    assert loaded.range_shape == (12, 6, 12)


class Simulated(torch.utils.data.Dataset):
    def __init__(self, A, volumes):
        self.A, self.volumes = A, volumes

    def __len__(self):
        return len(self.volumes)

    def __getitem__(self, index):
        return self.A(self.volumes[index])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_it_projects_numpy_data_in_a_forked_worker(device):
    A, x = tt.Projector(scanner(), torch.tensor(ANGLES, device=device)), torch.rand(3, *SHAPE)
    want = A(x.to(device))
    loader = torch.utils.data.DataLoader(
        Simulated(A, x.numpy()), num_workers=1, multiprocessing_context="fork", timeout=120
    )
    assert error(torch.cat(list(loader)), want) < 1e-4
    assert error(A(x.to(device)), want) < 1e-6


LARGE = (160, 168, 176)  # over 2**22 voxels


@pytest.fixture(scope="module")
def large_volume():
    """It is smooth, so that float32 moves no gradient by much."""
    z, y, x = torch.meshgrid(*(torch.linspace(0, 1, n) for n in LARGE), indexing="ij")
    return 2 + torch.sin(7 * x + 3 * y) * torch.cos(5 * z - 4 * y)


def peak_bytes(function):
    """The result of a warm call, and the most memory that it took on the GPU."""
    function()
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return function(), torch.cuda.max_memory_allocated() - before


@GPU
@pytest.mark.parametrize("model", PROJECTION_TYPES)
@pytest.mark.parametrize("motion", ["angle", "pose"])
@pytest.mark.parametrize("pixels", [16, 200])
def test_a_radiograph_of_a_large_volume_copies_it_for_many_rays_at_most(
    pixels, motion, model, large_volume
):
    geo = cone(DSO=600, DSD=1000, nVoxel=LARGE, nDetector=(pixels, pixels), dDetector=230 / pixels)
    upright = tt.VectorGeometry.from_geometry(geo, [0.4])

    def step(x):
        values = np.array([0.4]) if motion == "angle" else POSES[0]
        leaf = torch.tensor(values, device=x.device, requires_grad=True)
        scan = (geo, leaf) if motion == "angle" else (upright.moved(matrix=leaf), None)
        y = tt.Ax(x, *scan, model)
        return y.detach(), torch.autograd.grad(y[..., : pixels // 3].sum(), leaf)[0]

    x = large_volume.cuda()
    (y, gradient), peak = peak_bytes(lambda: step(x))
    want = step(large_volume.double())
    assert error(y, want[0]) < 1e-4
    assert error(gradient, want[1]) < 3e-2
    # Footprints visit every voxel, however few the pixels, and so repay a copy.
    assert pixels > 16 or model == "footprint" or peak < x.nbytes / 4
    back = tt.Projector(geo, torch.tensor([0.4], device="cuda", dtype=torch.float64), model).T
    assert error(back(y), tt.Projector(geo, [0.4], model).T(want[0])) < 3e-3


@GPU
@pytest.mark.parametrize("model", RAY_MODELS)
@pytest.mark.parametrize("count", [64, 30_000])
def test_a_list_of_rays_never_copies_a_large_volume(count, model, large_volume):
    origins = 200 * torch.randn(count, 3)
    directions, geo = 30 * torch.randn(count, 3) - origins, cone(nVoxel=LARGE)
    arguments = large_volume.cuda(), origins.cuda(), directions.cuda()
    got, peak = peak_bytes(lambda: tt.project_rays(*arguments, geo, model))
    want = tt.project_rays(large_volume.double(), origins, directions, geo, model)
    assert error(got, want) < 1e-4
    assert peak < large_volume.nbytes / 4


@pytest.fixture
def whole():
    """Compiles a function as one graph, with nothing left over from other tests."""
    torch.compiler.reset()
    yield lambda function: torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.compiler.reset()


class Learning(torch.nn.Module):
    """It learns two scans' angles, and uses them whole, in part, and through fdk."""

    def __init__(self):
        super().__init__()
        self.A = tt.Projector(scanner(), torch.nn.Parameter(torch.tensor(TWO_SCANS)), "Joseph")
        self.part = self.A[[7, 0, 2]]

    def forward(self, x):
        return self.A.fdk(self.A(x)) + self.part.T(self.part(x)) / 10


def assert_follows(traced, eager, x, parameters, change):
    """The two agree in results and gradients, before and after a change that matters."""
    results = []
    for _ in range(2):
        got, want = (with_gradients(f, x, *parameters) for f in (traced, eager))
        assert_same(got, want, 1e-8)
        results.append(got[0])
        change()
    assert error(*results) > 1e-3


def test_a_learned_projector_compiles_whole(device, whole):
    network, x = Learning().to(device), torch.rand(2, *SHAPE, device=device, dtype=torch.float64)
    angles = network.A.angles
    assert_follows(whole(network), network, x, [angles], lambda: angles.detach().add_(0.1))


def test_a_learned_projectors_rays_compile_whole(device, whole):
    function, x, angles = prepared("A.rays", device, torch.float64)
    assert_follows(whole(function), function, x, [angles], lambda: angles.detach().add_(0.1))


@pytest.mark.skipif(torch.__version__ < "2.11", reason="its Dynamo cannot read a Geometry")
def test_compiled_project_rays_follows_a_changed_voxel_size(device, whole):
    _, x, origins, directions = prepared("project_rays", device, torch.float64)
    geo = scanner(dVoxel=(1, 0.7, 1.3))

    def function(x):
        return tt.project_rays(x, origins, directions, geo, projection_type="Joseph")

    def change():
        geo.dVoxel = geo.dVoxel * (2, 1, 0.8)

    assert_follows(whole(function), function, x, [origins, directions], change)


def test_an_exported_projector_follows_its_parameters(device):
    network, x = Learning().to(device), torch.rand(2, *SHAPE, device=device, dtype=torch.float64)
    exported = torch.export.export(network, (x,)).module()
    before = exported(x)
    assert error(before, network(x)) < 1e-9
    state = {name: value + 0.1 for name, value in network.state_dict().items()}
    for module in exported, network:
        module.load_state_dict(state, strict=False)  # torch 2.6 exports one name for a shared one
    assert error(exported(x), before) > 1e-3
    assert error(exported(x), network(x)) < 1e-9
