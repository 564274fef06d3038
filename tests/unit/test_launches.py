"""The CUDA routes, without a GPU. `record` checks each launch against its kernel's signature."""

import functools
import itertools
import math
import re
from unittest import mock

import helices
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from recording import GPUS, OnGpu, record, temporaries
from scans import ANYWHERE, cone, fan, quietly, tiny, turn

import torch_tigre as tt
from torch_tigre._analytic import redundancy_kernel
from torch_tigre._analytic.weights import fdk_weights
from torch_tigre._backends import cuda, wedge
from torch_tigre._backends.cuda import generic, planar, sharing, upright
from torch_tigre._backends.cuda.bounds import bounds_of, window
from torch_tigre._backends.cuda.call import TRANSPOSE, UNUSABLE, Size
from torch_tigre._core.scan import Part, Scan
from torch_tigre._formulas import Deferred
from torch_tigre._geometry import free_orbit
from torch_tigre._geometry.reading import read, read_scan, read_volume
from torch_tigre._geometry.wedge import wedge_of
from torch_tigre._models import MODELS, RAY_MODELS
from torch_tigre._nvrtc.sources import Source
from torch_tigre._ops.ray_list import volume_of

CLIMB = np.outer(np.arange(40) / 9, (1, 0, 0))
ROLLED = {"rotDetector": (0.1, 0, 0)}
SCANS = {
    "cone": (cone(), turn(9)),
    "odd sizes": (tiny(dVoxel=(2, 0.7, 1.3), offOrigin=(0.4, -1, 0.7), COR=0.6), turn(5, 0.3)),
    "rolled": (cone(**ROLLED), turn(90)),
    "fine pixels": (cone(**ROLLED, nDetector=(40, 64), dDetector=0.8), turn(3)),
    "euler": (cone(), np.stack([turn(5), np.linspace(-1, 1, 5), turn(5)], 1)),
    "parallel": (cone(mode="parallel"), turn(7)),
    "parallel slices": (cone(mode="parallel", nDetector=(16, 44), dDetector=1), turn(7)),
    "fan": (fan(), turn(11)),
    "curved": (cone(detector="curved"), turn(40)),
    "helix": (cone(nVoxel=(60, 8, 8), nDetector=(6, 16), offOrigin=CLIMB), np.arange(40) / 9),
    "source inside": (cone(DSO=10), turn(1)),
    "one pixel": (cone(nVoxel=(3, 300, 5), DSO=100, nDetector=(1, 1)), turn(2)),
    "one column": (cone(detector="curved", nVoxel=(70, 8, 8), nDetector=(300, 1)), turn(2)),
}
FAR = {"DSO": 4000, "DSD": 8000}
# Each with the items that it is run on. They are too large to allocate.
HUGE = {
    "volume": (cone(**FAR, nVoxel=1400, nDetector=(1400, 1400)), turn(12), 1),
    "rolled volume": (cone(**FAR, **ROLLED, nVoxel=1400, nDetector=(1400, 1400)), turn(12), 1),
    "projections": (cone(nVoxel=(4, 5, 6), nDetector=(1024, 1024), dDetector=0.4), turn(2100), 1),
    "batch": (cone(nVoxel=32), turn(2), 65600),
    "batch of images": (fan(**FAR, nVoxel=(1, 512, 512), nDetector=(1, 1500)), turn(60), 9000),
}
DTYPES, DIRECTIONS = (torch.float32, torch.float64), (False, True)


def repeated(scan, batch):
    """The same scan for each item of a batch."""
    vectors = scan.vectors if scan.is_fixed else scan.vectors.numpy()
    vectors = np.broadcast_to(vectors, (*batch, *vectors.shape)).copy()
    return scan.with_vectors(vectors if scan.is_fixed else on_gpu(vectors))


def on_gpu(numbers):
    return torch.as_tensor(numbers).detach().as_subclass(OnGpu)


def with_tensor_angles(geo, angles):
    """Its layout has a circle, unless they are Euler angles."""
    recipe, live = read(geo, torch.tensor(angles, requires_grad=True))
    scan = recipe.scan(live)
    return scan.with_vectors(on_gpu(scan.vectors))


@functools.cache
def forms_of(name):
    """A scan in each form that reaches the back end."""
    fixed = read_scan(*(SCANS | HUGE)[name][:2])
    return {
        "fixed": fixed,
        "angles": with_tensor_angles(*(SCANS | HUGE)[name][:2]),
        "vectors": fixed.with_vectors(on_gpu(fixed.vectors)),
    }


def data(scan, items, dtype=torch.float32, part=None, device="cpu"):
    """Volumes and projections, with so many items for each of the batch's scans."""
    slices, views, rows = (part or scan.whole).counts
    shapes = (slices, *scan.volume_shape[1:]), (views, rows, scan.panel_shape[1])
    return [torch.empty(*scan.batch_shape, items, *s, dtype=dtype, device=device) for s in shapes]


def applied(scan, model, to_volume, tensors, part=None, limits=GPUS["H100"], in_order=False):
    source, target = tensors[::-1] if to_volume else tensors
    with mock.patch.object(torch, "are_deterministic_algorithms_enabled", return_value=in_order):
        return record(cuda.run, scan, model, to_volume, source, target, part, limits=limits)


def afresh(scan):
    """Without the tables that an earlier call made, as each call of an operator gets it."""
    return scan if scan.is_fixed else Scan(scan.layout, scan.vectors)


def assert_tables_hold_every_view(launches, views):
    """Or, where views share their walks, each walk and then the list of its lanes' views."""
    for one in launches:
        given = dict(zip(one.kernel.parameters, one.arguments, strict=True))
        shared = [a.tobytes() for parameter, a in given.items() if parameter.type == "Sharing"]
        walks = sharing._FORM.unpack(shared[0])[6] if shared else 0
        for table in (argument for parameter, argument in given.items() if parameter.is_table):
            listed = walks and walks + -(-walks * one.constants["WIDTH"] // table.shape[-1])
            assert math.prod(table.shape[:-1]) == (listed or views), one.name


def assert_spoils_last(launches, scan, to_volume, target):
    """A scan of tensors ends with the launch that spoils unusable views. A fixed one has none."""
    spoilers = [one for one in launches if one.source is UNUSABLE]
    assert len(spoilers) == (not scan.is_fixed)
    if spoilers:
        assert launches[-1] is spoilers[0]
        assert spoilers[0].name == ("spoil_volumes" if to_volume else "spoil_projections")
        assert spoilers[0].arguments[0] is target
        assert spoilers[0].blocks == math.prod(target.shape[: -3 if to_volume else -2])


def kernels_in(launches):
    return {(one.source.file, one.name) for one in launches}


def batches_of(name):
    """Each form with five items that share it, and as six scans of one item."""
    for scan in forms_of(name).values():
        yield scan, 5
        yield repeated(scan, (3, 2)), 1


@functools.cache
def check_operators(name, model):
    """Checks the operator and its transpose in every setting, and returns the kernels reached."""
    reached = set()
    modes = [  # only the generic kernels take float64 or have another deterministic form
        (torch.float32, "H100", False),
        (torch.float32, "T4", True),
        (torch.float64, "H100", True),
        (torch.float64, "T4", False),
    ]
    for (scan, items), (dtype, gpu, in_order) in itertools.product(batches_of(name), modes):
        tensors = data(scan, items, dtype)
        for to_volume in DIRECTIONS:
            launches = applied(afresh(scan), model, to_volume, tensors, None, GPUS[gpu], in_order)
            target = tensors[not to_volume]
            writers = (one for one in launches if one.source is not UNUSABLE)
            assert any(argument is target for one in writers for argument in one.arguments)
            assert_tables_hold_every_view(launches, math.prod(scan.vectors.shape[:-1]))
            assert_spoils_last(launches, scan, to_volume, target)
            if in_order:
                assert not {"scatter_rays", "scatter_voxels"} & {one.name for one in launches}
            reached |= kernels_in(launches)
    return reached


@functools.cache
def check_derivatives(name, model):
    """As `check_operators`, for the poses' gradient and for tangents."""
    reached = set()
    for (scan, items), dtype in zip(batches_of(name), DTYPES * 2 + DTYPES[::-1], strict=True):
        tensors, views = data(scan, items, dtype), math.prod(scan.vectors.shape[:-1])
        launches = record(cuda.pose_gradient, afresh(scan), model, *tensors, None)
        # Each block writes one pose's worth of sums.
        assert launches[-1].arguments[2].shape[1:-1] == scan.vectors.shape[:-1]
        assert math.prod(launches[-1].arguments[2].shape[:-1]) == launches[-1].blocks
        rates = torch.ones(scan.vectors.shape, dtype=torch.float64)
        for to_volume in DIRECTIONS:
            source, target = tensors[::-1] if to_volume else tensors
            more = record(cuda.pose_tangent, afresh(scan), model, to_volume, source, rates, target)
            assert_spoils_last(more, scan, to_volume, target)
            launches += more
        assert_tables_hold_every_view(launches, views)
        reached |= kernels_in(launches)
    return reached


def ray_list(shape, dtype, geo=None):
    """Its rays are not contiguous."""
    rays = torch.ones(*shape, 12, dtype=dtype)[..., ::2]
    return Scan(volume_of(read_volume(geo or cone())), rays)


@functools.cache
def check_lists_of_rays(model):
    """As `check_operators`. Each call is one launch, on the caller's own data."""
    reached = set()
    for shape, real, given_as in itertools.product([(1,), (130,), (3, 2, 70)], DTYPES, DTYPES):
        scan = ray_list(shape, given_as)
        tensors = data(scan, 2, real)
        calls = [record(cuda.ray_gradient, scan, model, *tensors)]
        for to_volume, in_order in itertools.product(DIRECTIONS, (False, True)):
            calls.append(applied(scan, model, to_volume, tensors, in_order=in_order))
        for launches in calls:
            assert len(launches) == 1
            assert set(map(id, launches[0].arguments[:2])) == set(map(id, tensors))
            reached |= kernels_in(launches)
    return reached


every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
every_ray_model = pytest.mark.parametrize("model", RAY_MODELS, ids=lambda model: model.name)


@every_model
@pytest.mark.parametrize("name", SCANS)
def test_an_operators_launches_suit_their_kernels(name, model):
    assert check_operators(name, model)


@every_model
@pytest.mark.parametrize("name", SCANS)
def test_a_derivatives_launches_suit_their_kernels(name, model):
    assert check_derivatives(name, model)


@every_ray_model
def test_the_launches_for_a_list_of_rays_suit_their_kernels(model):
    assert check_lists_of_rays(model)


def check_helices():
    """As `check_operators`, for a helix's backprojection in an upright and in an oblique volume."""
    upright_helix, reached = helices.helix(helices.small(), 0.8, 16), set()
    scans = upright_helix, upright_helix.moved(rotation=(0.3, 0, 0))
    for geo, dtype, to_volume in itertools.product(scans, DTYPES, DIRECTIONS):
        own = wedge_of(read_scan(geo, None))
        tensors = [torch.empty(2, *shape, dtype=dtype) for shape in (geo.nVoxel, own.shape)]
        block = wedge._Block.of(own, slice(0, int(geo.nVoxel[0])), slice(0, own.shape[0]))
        source, target = tensors[::-1] if to_volume else tensors
        launches = record(wedge._on_gpu, block, 2, to_volume, source, target, limits=GPUS["T4"])
        reached |= kernels_in(launches)
    return reached


@ANYWHERE
def test_the_cases_reach_every_kernel_of_every_source():
    reached = check_helices().union(*map(check_lists_of_rays, RAY_MODELS))
    for case in itertools.product(SCANS, MODELS.values()):
        reached |= check_operators(*case) | check_derivatives(*case)
    pattern = r"__global__ void\s+(?:__launch_bounds__[^;{]*?\)\s+)?(\w+)\([^()]*\)\s*\{"
    assert reached == {
        (source.file, name)
        for source in Source.every
        if source is not redundancy_kernel.SOURCE  # which has a test file of its own
        for name in re.findall(pattern, source.text({}))
    }


@every_model
@pytest.mark.parametrize("name", HUGE)
def test_data_of_over_two_billion_elements_stays_within_a_gpus_limits(name, model):
    for scan, dtype in zip(forms_of(name).values(), DTYPES[:1] * 2 + DTYPES[1:], strict=True):
        tensors = data(scan, HUGE[name][2], dtype, device="meta")
        assert max(tensor.numel() for tensor in tensors) >= 2**31
        launches = record(cuda.pose_gradient, afresh(scan), model, *tensors, None)
        for to_volume in DIRECTIONS:
            launches += applied(afresh(scan), model, to_volume, tensors)
        if math.prod(scan.volume_shape) >= 2**31:
            assert {one.constants.get("INDEX", "Long") for one in launches} == {"Long"}


@every_model
@pytest.mark.parametrize("name", SCANS)
def test_more_scans_in_a_batch_take_no_more_launches(name, model):
    def counts(scan):
        tensors = data(scan, 1)
        calls = [applied(afresh(scan), model, to_volume, tensors) for to_volume in DIRECTIONS]
        calls.append(record(cuda.pose_gradient, afresh(scan), model, *tensors, None))
        return [len(launches) for launches in calls]

    for scan in forms_of(name).values():
        assert counts(repeated(scan, (7,))) == counts(scan)


@every_model
@pytest.mark.parametrize("name", ["cone", "curved", "parallel"])
def test_vectors_that_are_not_computed_yet_take_no_launch_of_their_own(name, model):
    ready = repeated(forms_of(name)["vectors"], (3,))
    layout, tensors = ready.layout, data(ready, 2)
    arguments = *map(on_gpu, ready.vectors.split(3, -1)[:4]), layout.centre
    waiting = Deferred(free_orbit.FORMULAS[layout.parallel], arguments, (3, ready.views))
    for to_volume in DIRECTIONS:
        got, want = (
            applied(Scan(layout, vectors), model, to_volume, tensors)
            for vectors in (waiting, ready.vectors)
        )
        assert [one.name for one in got] == [one.name for one in want]
        assert_tables_hold_every_view(got, 3 * ready.views)


@every_ray_model
@pytest.mark.parametrize("form", ["fixed", "angles", "list"])
def test_few_rays_through_a_large_volume_make_no_pass_over_it(form, model):
    """The scan is one radiograph of 200² from 256 x 512², and the list has 16,384 rays."""
    geo = cone(DSO=1000, DSD=1500, nVoxel=(256, 512, 512), nDetector=(200, 200))
    if form == "list":
        scan = ray_list((16384,), torch.float32, geo)
    else:
        scan = (read_scan if form == "fixed" else with_tensor_angles)(geo, turn(1, 0.3))
    tensors = data(scan, 1, device="meta")
    if form == "list":
        launches = record(cuda.ray_gradient, scan, model, *tensors)
    else:
        launches = record(cuda.pose_gradient, scan, model, *tensors, None)
    for to_volume in DIRECTIONS:
        launches += applied(scan, model, to_volume, tensors)
    assert not any(one.source is TRANSPOSE for one in launches)
    assert all(t.numel() < tensors[0].numel() / 10 for t in temporaries(launches, *tensors))


def parts_of(scan, family):
    """The whole, one line of one slice, and something between."""
    nz, views, nv = scan.whole.counts
    yield scan.whole
    for slices, rows in (slice(0, 1), slice(nv - 1, nv)), (slice(nz // 3, nz), slice(nv // 2, nv)):
        some = slice(0, 1) if slices.stop < nz else slice(views // 2, views)
        yield Part(slices, some, slices if family is planar else rows)


def assert_within(tensors, bounds, itemsize):
    """Each tensor needs a bound of its own, since the allocator rounds each up."""
    sizes = sorted((tensor.nbytes for tensor in tensors), reverse=True)
    assert len(sizes) <= len(bounds)
    for size, bound in zip(sizes, sorted(bounds, reverse=True), strict=False):
        assert size <= bound * itemsize


@every_model
@pytest.mark.parametrize("name", [*SCANS, "batch of images"])
def test_a_part_keeps_to_its_familys_workspace(name, model):
    scan, device = forms_of(name)["fixed"], "meta" if name in HUGE else "cpu"
    cases = [(1, DTYPES[0], "T4"), (2, DTYPES[0], "H100"), (3, DTYPES[1], "H100")]
    cases.append((6, DTYPES[0], "H100"))  # two groups of four, if the views are few
    for items, dtype, gpu in [*cases, (70 if name in HUGE else 9, DTYPES[0], "T4")]:
        family = cuda.family_of(scan, model, dtype, GPUS[gpu].shared)
        for part in parts_of(scan, family):
            tensors = data(scan, items, dtype, part, device)
            size = Size(items, *tensors[0].shape[-3:], tensors[1].numel())
            for to_volume in DIRECTIONS:
                launches = applied(scan, model, to_volume, tensors, part, GPUS[gpu])
                bounds = cuda.workspace(scan, model, dtype, GPUS[gpu].shared, to_volume, size)
                assert_within(temporaries(launches, *tensors), bounds, dtype.itemsize)
                assert_tables_hold_every_view(launches, part.counts[1])
            launches = record(cuda.pose_gradient, scan, model, *tensors, part, limits=GPUS[gpu])
            bounds = generic.gradient_workspace(model, part.counts[1], size)
            assert_within(temporaries(launches, *tensors), bounds, dtype.itemsize)


@st.composite
def circular_scans(draw):
    """A geometry whose source may all but touch the volume, and a seed for some angles."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    mode = draw(st.sampled_from(["cone", "cone", "cone", "parallel"]))
    is_flat, is_tilted = draw(st.sampled_from([(False, False), (False, True), (True, False)]))
    counts, sizes = rng.integers(4, 200, 3), 2 ** rng.uniform(-1, 1, 3)
    pixels, pitch = rng.integers(8, 400, 2), 2 ** rng.uniform(-1, 2, 2)
    origin, offset = rng.uniform(-0.3, 0.3, 3) * counts * sizes, rng.uniform(-20, 20, 2)
    if is_flat:
        counts[0], pixels[0], origin[0], offset[0] = 1, 1, 0, 0
    radius = np.hypot(*((counts / 2 + 8) * sizes + np.abs(origin))[1:])
    distance = radius * draw(st.sampled_from([1.05, 1.3, 2, 4, 10])) * rng.uniform(1, 1.2)
    geo = tt.Geometry(
        mode=mode,
        DSO=distance,
        DSD=distance * rng.uniform(1.1, 3),
        nVoxel=counts,
        dVoxel=sizes,
        nDetector=pixels,
        dDetector=pitch,
        offOrigin=origin,
        offDetector=offset,
        COR=rng.uniform(-3, 3),
        rotDetector=rng.uniform(-0.3, 0.3, 3) * (is_tilted, is_tilted, 1),
    )
    return geo, int(rng.integers(2**32))


@quietly
def circle_and_fixed(geo, seed):
    """The scan at random angles, which are a tensor in the first and fixed in the second."""
    angles = np.random.default_rng(seed).uniform(-10, 10, 1000)
    turning = with_tensor_angles(geo, angles[:3])
    assert turning.layout.circle is not None
    return turning, read_scan(geo, angles)


@given(circular_scans())
def test_a_sampled_circles_bounds_hold_at_any_angle(case):
    sampled, exact = map(bounds_of, circle_and_fixed(*case))
    for block in (1, 1.5, 0), (8, 0.5, 0.5), (8, 1, 1.5), (4, 0, 0), (32, 0, 0):
        assert np.greater_equal(window(sampled, *block), window(exact, *block)).all(), block
    for model in RAY_MODELS:
        if "upright" in model.tuned and upright.serves(sampled, model, GPUS["H100"].shared):
            assert upright._columns_a_cell(sampled, model) >= upright._columns_a_cell(exact, model)


@given(circular_scans())
def test_a_sampled_circle_picks_no_family_that_a_fixed_scan_would_refuse(case):
    turning, fixed = circle_and_fixed(*case)
    for model, limits in itertools.product(MODELS.values(), GPUS.values()):
        family = cuda.family_of(turning, model, torch.float32, limits.shared)
        # The upright kernels can serve a slit, and leave it to the oblique ones only for speed.
        with mock.patch.object(upright, "_slices_seen", return_value=math.inf):
            assert family is None or family.serves(bounds_of(fixed), model, limits.shared), (
                model.name
            )


@settings(max_examples=20)
@given(circular_scans())
def test_the_circle_of_fdks_extended_panel_stands_for_its_views(case):
    turning = circle_and_fixed(*case)[0]
    hidden = Scan(turning.layout, turning.vectors.as_subclass(torch.Tensor))
    with mock.patch("torch_tigre._analytic.weights.known", return_value=None):  # as on a GPU
        weights = fdk_weights(hidden, None, None)
    first = np.reshape(weights.layout.circle, (6, 3))
    for view in weights.vectors.numpy().reshape(-1, 6, 3):
        # A turn about z keeps these heights, and the products of these steps with each other.
        got, want = ([v[1] - v[5], v[2], v[3], v[4] - v[5]] for v in (view, first))
        np.testing.assert_allclose(view[:, 2], first[:, 2], atol=1e-9)
        np.testing.assert_allclose(np.inner(got, got), np.inner(want, want), atol=1e-6)


@every_model
@pytest.mark.parametrize("name", ["cone", "rolled", "parallel", "fan"])
def test_a_common_scan_keeps_its_family_if_its_angles_alone_are_a_tensor(name, model):
    fixed, angles, vectors = (
        cuda.family_of(scan, model, torch.float32, GPUS["H100"].shared)
        for scan in forms_of(name).values()
    )
    assert angles is fixed
    assert vectors is None
