"""Every plan that the CPU back end may choose gives the reference's answer.

Scans that are small enough for a dense matrix are too quick to be worth sharing a walk. So these
tests impose each plan in turn, and only the last few leave the choice to the back end.
"""

import functools
import math

import numpy as np
import pytest
import reference
import symmetric_scans
import torch
from scans import MODELS, TABLE, adjoint_gap, cone, tiny, turn
from symmetric_scans import EIGHT, square, tolerance_of, worst

from torch_tigre import _backends as backends
from torch_tigre import _models
from torch_tigre._backends import symmetry
from torch_tigre._backends.cpu import extension, sharing
from torch_tigre._backends.cpu.sharing import UNTURNED, Plan, Sharing
from torch_tigre._core.scan import Part
from torch_tigre._geometry.reading import read_scan

# The drivers cut these into several runs of a column, bands of rows, tiles or staged blocks.
# Their samples are coarse, or the reference would be slow.
FAR = {"DSO": 1000, "DSD": 1900, "accuracy": 6}
LARGE = {
    "tall": (tiny(**FAR, nVoxel=(261, 2, 2), nDetector=(270, 2)), turn(4, 0.3)),
    "wide": (tiny(**FAR, nVoxel=(2, 66, 66), nDetector=(2, 67)), turn(4, 0.3)),
    "many views": (square(2, nDetector=(2, 3), dDetector=1.1), turn(132, 0.3)),
}
MIRRORED = {
    "curved, level": (square(detector="curved", DSO=19.3, DSD=43.1, nDetector=(5, 8)), EIGHT),
    "even slices, even rows": (square(nVoxel=(4, 6, 6)), EIGHT),
    "odd slices, odd rows": (square(nDetector=(5, 8)), EIGHT),
    "source inside, level": (square(DSO=2.2, DSD=25), EIGHT),
}
OTHERS = {f"plain {name}": scan for name, scan in TABLE.items()} | MIRRORED | LARGE
SCANS = symmetric_scans.SCANS | OTHERS


@functools.cache
def matrix_of(name, model):
    if name in OTHERS:
        return torch.from_numpy(reference.MATRICES[model](*OTHERS[name]))
    return symmetric_scans.expected(name, model)


def every_sharing(scan, model, dtype, items=16, is_whole=True):
    found = [
        turns
        for turns in symmetry.TURNS
        if is_whole and symmetry.partners(scan, model, dtype, turns) is not None
    ]
    for turns in UNTURNED, *found:
        yield from sharing.sharings(scan, model, items, turns, is_whole)


@pytest.fixture
def imposed(monkeypatch):
    """A function that gives a model's map to projections and its map back, under given plans."""

    def operators(scan, model, plans, part=None):
        slices, views, rows = (part or scan.whole).counts
        shapes = (views, rows, scan.panel_shape[1]), (slices, *scan.volume_shape[1:])

        def apply(to_volume, source):
            monkeypatch.setattr(sharing, "plans", lambda *_: plans)
            target = source.new_full((*source.shape[:-3], *shapes[to_volume]), math.nan)
            backends.run(scan, model, to_volume, source, target, part)
            return target

        return functools.partial(apply, False), functools.partial(apply, True)

    return operators


def in_one_piece(scan, lanes):
    return [Plan(lanes, 1, scan.volume_shape[1], scan.views)]


def in_pieces(scan, lanes):
    """One item by itself, and then two groups, in two or three slabs and several runs of walks."""
    thickness, walks = scan.volume_shape[1] // 3 + 1, scan.views // 8 + 1
    return [Plan(Sharing(), 1), Plan(lanes, 2, thickness, walks, first=1)]


def noise(scan, plans, dtype):
    items = sum(plan.groups * plan.sharing.items for plan in plans)
    shapes = scan.volume_shape, scan.projection_shape[-3:]
    return [torch.randn(*scan.batch_shape, items, *shape, dtype=dtype) for shape in shapes]


def assert_agrees(got_y, got_x, matrix, x, y, tolerance):
    assert worst(got_y, (x.flatten(1).double() @ matrix.T).view(y.shape), 1) < tolerance
    assert worst(got_x, (y.flatten(1).double() @ matrix).view(x.shape), 1) < tolerance


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", SCANS)
def test_every_plan_agrees_with_the_reference(name, model, dtype, imposed):
    matrix, tolerance = matrix_of(name, model), tolerance_of(name, dtype)
    scan, model = read_scan(*SCANS[name]), _models.MODELS[model]
    for lanes in every_sharing(scan, model, dtype):
        for plans in in_one_piece(scan, lanes), in_pieces(scan, lanes):
            forward, back = imposed(scan, model, plans)
            x, y = noise(scan, plans, dtype)
            assert_agrees(forward(x), back(y), matrix, x, y, tolerance)
        assert adjoint_gap(forward, back, x, y) < (3e-6 if dtype == torch.float32 else 1e-13)


@pytest.mark.parametrize("model", ["Siddon", "Joseph", "FDK"])
@pytest.mark.parametrize("name", [*MIRRORED, *LARGE, "even", "odd", "fan", "parallel"])
def test_those_plans_include_four_turns_with_their_mirror_images(name, model):
    found = every_sharing(read_scan(*SCANS[name]), _models.MODELS[model], torch.float32)
    assert Sharing(2, symmetry.Turns(4, 1), mirrored=True, upright=True) in found


@pytest.mark.parametrize("model", MODELS)
def test_each_scan_of_a_batch_keeps_its_own_views(model, imposed):
    geo, angles = square(), np.stack([turn(5, 0.3), turn(5, 0.7)])
    matrices = [torch.from_numpy(reference.MATRICES[model](geo, own)) for own in angles]
    scan, model = read_scan(geo, angles[..., None]), _models.MODELS[model]
    for lanes in every_sharing(scan, model, torch.float64):
        plans = in_pieces(scan, lanes)
        forward, back = imposed(scan, model, plans)
        x, y = noise(scan, plans, torch.float64)
        for one_scan in zip(forward(x), back(y), matrices, x, y, strict=True):
            assert_agrees(*one_scan, 1e-12)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", ["even slices, even rows", "curved"])
def test_a_part_of_a_scan_is_a_block_of_its_matrix(name, model, imposed):
    scan, part = read_scan(*SCANS[name]), Part(slice(1, 3), slice(2, 7), slice(1, 4))
    matrix = matrix_of(name, model).view(*scan.projection_shape, *scan.volume_shape)
    block = matrix[part.views, part.rows, :, part.slices].flatten(3).flatten(0, 2)
    for lanes in every_sharing(scan, _models.MODELS[model], torch.float64, is_whole=False):
        plans = in_pieces(scan, lanes)
        forward, back = imposed(scan, _models.MODELS[model], plans, part)
        x, y = noise(scan, plans, torch.float64)
        x, y = x[:, part.slices].contiguous(), y[:, part.views, part.rows].contiguous()
        assert_agrees(forward(x), back(y), block, x, y, 1e-12)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", ["even", "short", "odd slices, odd rows"])
def test_a_nan_reaches_only_what_its_element_reaches(name, model, imposed):
    matrix, scan = matrix_of(name, model), read_scan(*SCANS[name])
    for lanes in every_sharing(scan, _models.MODELS[model], torch.float64, items=1):
        plans = in_one_piece(scan, lanes)
        operators = imposed(scan, _models.MODELS[model], plans)
        sources = noise(scan, plans, torch.float64)
        for operator, source, weights in zip(operators, sources, (matrix.T, matrix), strict=True):
            element = int(weights.sum(1).argmax())
            source.view(-1)[element] = math.nan
            assert torch.equal(operator(source).isnan().flatten(), weights[element] > 1e-9)


@pytest.fixture
def restored_threads():
    count = torch.get_num_threads()
    yield
    torch.set_num_threads(count)


@pytest.mark.usefixtures("restored_threads")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", [*LARGE, "borderline cone", "curved", "laminography"])
def test_neither_threads_nor_vector_instructions_change_a_bit(
    name, model, dtype, imposed, monkeypatch
):
    monkeypatch.setattr(extension, "_STEPS_A_THREAD", 1)
    scan, model = read_scan(*SCANS[name]), _models.MODELS[model]
    for lanes in every_sharing(scan, model, dtype):
        plans = in_one_piece(scan, lanes)
        sources = noise(scan, plans, dtype)
        for operator, source in zip(imposed(scan, model, plans), sources, strict=True):
            results = []
            for threads, may_use_avx2 in (1, True), (1, False), (5, True):
                torch.set_num_threads(threads)
                monkeypatch.setattr(extension, "may_use_avx2", lambda given=may_use_avx2: given)
                results.append(operator(source))
            assert results[0].any()
            assert all(torch.equal(result, results[0]) for result in results[1:])


@pytest.mark.parametrize("model", ["Siddon", "FDK"])
@pytest.mark.parametrize(("views", "turns"), [(360, 4), (358, 2), (359, 1)])
def test_one_volume_shares_its_walks_between_as_many_turns_as_there_are(views, turns, model):
    scan = read_scan(cone(nVoxel=64, nDetector=96), turn(views, 0.3))
    (plan,) = sharing.plans(scan, _models.MODELS[model], torch.float32, 1, None)
    assert plan.sharing.turns.width == turns
    assert plan.sharing.mirrored


def test_a_large_volume_is_not_copied_for_the_sake_of_a_few_rays():
    scan = read_scan(cone(nVoxel=256, dVoxel=0.2, nDetector=64), turn(3))
    assert sharing.plans(scan, _models.SIDDON, torch.float32, 1, None) == [Plan(Sharing(), 1)]


@pytest.mark.parametrize("to_volume", [False, True])
@pytest.mark.parametrize("model", ["Siddon", "FDK"])
@pytest.mark.parametrize(("items", "side", "views"), [(1, 64, 40), (1, 24, 400), (7, 40, 20)])
def test_staged_copies_take_at_most_a_quarter_more_than_the_data(
    items, side, views, model, to_volume
):
    scan = read_scan(cone(nVoxel=side, dVoxel=None, sVoxel=40, nDetector=48), turn(views))
    x, y = torch.rand(items, *scan.volume_shape), torch.rand(items, *scan.projection_shape)
    source, target = (y, x) if to_volume else (x, y)
    with torch.profiler.profile(profile_memory=True) as profile:
        backends.run(scan, _models.MODELS[model], to_volume, source, target)
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    peak = max(np.cumsum([event.self_cpu_memory_usage for event in events]))
    assert 0 < peak <= 1.25 * (x.nbytes + y.nbytes)
