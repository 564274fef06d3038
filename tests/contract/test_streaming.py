"""Host data that is computed in pieces: the numbers, and the memory that they take."""

import numpy as np
import pytest
import reference
import torch
from harness import CALLS, FAMILIES, assert_same, both_ways, least
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import ANYWHERE, MODELS, OPERATORS, TABLE, cone, error, fan, operators, quietly, turn

import torch_tigre as tt

ROUNDING = {torch.float32: 2e-5, torch.float64: 1e-12}
HELIX = np.outer(np.linspace(-30, 30, 14), (1, 0, 0))
SCANS = FAMILIES | {
    "tall": cone(nVoxel=(75, 12, 10), nDetector=(90, 16), offDetector=(3, 0)),
    "helix": cone(nVoxel=(70, 12, 10), nDetector=(6, 16), offOrigin=HELIX),
    "half fan": cone(offDetector=(0, 20)),
    "curved": cone(detector="curved", DSO=40, DSD=70, offDetector=(4, 0)),
    "slices": cone(mode="parallel", nDetector=(16, 44), dDetector=(1, 0.9), COR=0.3),
}


def operator(geo, angles, name, model="Siddon", **places):
    function, shape = operators(tt.Projector(geo, angles, model, **places))[name]
    return quietly(function), shape


def capped(geo, angles, name, model, device, x, times):
    """The operator under `times` the least cap, and that cap."""

    def under(cap):
        return operator(geo, angles, name, model, compute_on=device, max_memory=cap)[0]

    cap = int(times * least(lambda cap: under(cap)(x)))
    return under(cap), cap


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", TABLE)
def test_the_smallest_pieces_add_up_to_the_reference(name, model, device):
    geo, angles = TABLE[name]
    matrix = torch.from_numpy(reference.MATRICES[model](geo, angles))
    call = ("A.Atb", "Siddon") if model == "FDK" else ("A.T", model)
    y = torch.randn(operator(geo, angles, *call)[1], dtype=torch.float64)
    x, gradient = both_ways(capped(geo, angles, *call, device, y, 1)[0], y)
    assert error(x.flatten(), y.flatten() @ matrix) < 1e-11
    assert error(gradient.flatten(), matrix @ x.flatten()) < 1e-11


@pytest.mark.parametrize(("name", "model"), CALLS)
@pytest.mark.parametrize("scan", SCANS)
def test_results_and_gradients_equal_those_in_memory(scan, name, model, device, parts):
    whole, shape = operator(SCANS[scan], turn(14, 0.2), name, model)
    x = torch.randn(2, *shape)
    want = both_ways(whole, x.to(device))
    parts.clear()
    got = both_ways(capped(SCANS[scan], turn(14, 0.2), name, model, device, x, 2)[0], x)
    assert all(t.is_cpu and t.is_contiguous() for t in got)
    assert_same(got, want, ROUNDING[x.dtype])
    assert len(parts) >= 4
    assert all(part and place.type == device for part, place in parts)


@pytest.mark.parametrize("mode", ["parallel", "cone"])
@pytest.mark.parametrize("pitch", [0.2, 0.8, 1, 1 / 3])
@pytest.mark.parametrize("roll", [0, np.pi])
def test_a_ray_along_the_face_between_two_slabs_counts_once(mode, pitch, roll, device, dtype):
    panel = {"nDetector": (61, 3), "dDetector": (pitch, 0.4), "offDetector": (7 * pitch, 0)}
    geo = cone(mode=mode, nVoxel=(50, 4, 4), rotDetector=(roll, 0, 0), **panel)
    x = torch.arange(1, 51, dtype=dtype)[:, None, None].expand(50, 4, 4)
    y = capped(geo, [0.0], "A", "Siddon", device, x, 1)[0](x)
    torch.testing.assert_close(y, tt.Ax(x.to(device), geo, [0.0]).cpu(), rtol=1e-4, atol=0)
    level = y[0, 30 + (7 if roll else -7), 1] / 4  # which rounding may tip into either slice
    assert 25 - 1e-4 < level < 26 + 1e-4


@ANYWHERE
@settings(max_examples=25)
@given(
    st.sampled_from(CALLS),
    st.sampled_from(["cone", "parallel"]),
    st.tuples(st.integers(1, 80), st.integers(1, 20), st.integers(1, 20)),
    st.tuples(st.integers(1, 70), st.integers(1, 24)),
    st.sampled_from([0, 0.02, 0.6]),
    st.floats(-20, 20),
    st.floats(1, 12),
)
def test_random_scans_and_caps(device, call, mode, volume, panel, tilt, height, times):
    geo = cone(mode=mode, nVoxel=volume, nDetector=panel, DSO=70, offOrigin=(height, 0.3, 0))
    angles = np.stack([turn(5, 0.3), np.full(5, tilt), np.zeros(5)], 1)
    whole, shape = operator(geo, angles, *call)
    x = torch.randn(shape)
    got = both_ways(capped(geo, angles, *call, device, x, times)[0], x)
    for first, second in zip(got, both_ways(whole, x.to(device)), strict=True):
        assert error(first, second) < ROUNDING[x.dtype]


@pytest.mark.parametrize("scan", ["cone", "slices", "half fan", "curved"])
@pytest.mark.parametrize(("name", "model"), [*CALLS[:4], ("A", "Joseph"), ("A", "interpolated")])
def test_gradients_for_the_geometry(scan, name, model, device):
    angles = torch.nn.Parameter(torch.tensor(turn(6, 0.2)))
    offset = torch.nn.Parameter(torch.tensor([0.31, 0.17, 0.23], dtype=torch.float64))
    geo = tt.Geometry(**{k: v for k, v in vars(SCANS[scan]).items() if k != "offOrigin"})
    geo.offOrigin = offset
    whole, shape = operator(geo, angles, name, model)
    x = torch.randn(shape, dtype=torch.float64)
    got = both_ways(capped(geo, angles, name, model, device, x, 5)[0], x, angles, offset)
    assert_same(got, both_ways(whole, x.to(device), angles, offset), 1e-10)


@pytest.mark.parametrize(
    "options",
    [{"filter": "hann", "cutoff": 0.7}, {"parker": False}, {"filter": [1, 0.5, 0.1]}],
    ids=["named", "switch", "values"],
)
def test_fdk_keeps_its_options_on_a_short_scan(options, device):
    geo, angles, y = cone(), np.linspace(0, 4, 15), torch.randn(15, 22, 36)
    got = tt.fdk(y, geo, angles, compute_on=device, max_memory=2e5, **options)
    assert error(got, tt.fdk(y.to(device), geo, angles, **options)) < ROUNDING[y.dtype]


def test_a_learned_filter_gets_its_gradient(device):
    window, y = torch.linspace(1, 0.2, 5, device=device).requires_grad_(), torch.randn(8, 22, 36)

    def fdk(**places):
        return lambda y: tt.fdk(y, cone(), turn(8), filter=window, **places)

    got = both_ways(fdk(compute_on=device, max_memory=2e5), y, window)
    assert_same(got, both_ways(fdk(), y.to(device), window))


@pytest.mark.parametrize("batch", [(0,), (2, 5), (300,)])
@pytest.mark.parametrize("name", OPERATORS)
def test_batches(batch, name, device):
    geo = fan(nVoxel=(1, 9, 8), nDetector=(1, 24))
    whole, shape = operator(geo, turn(7), name)
    x = torch.randn(*batch, *shape)
    got = operator(geo, turn(7), name, compute_on=device, max_memory=2e5)[0](x)
    assert error(got, whole(x.to(device))) < ROUNDING[x.dtype]


@ANYWHERE
def test_a_volume_that_no_ray_meets_gives_zeros(device, parts):
    A = tt.Projector(cone(offOrigin=(500, 0, 0)), turn(3), compute_on=device)
    assert not A(torch.ones(A.domain_shape)).any()
    assert not A.T(torch.ones(A.range_shape)).any()
    assert not parts


LARGER = {
    "cone": cone(nVoxel=(150, 160, 170), dVoxel=0.2, nDetector=(190, 200), dDetector=0.5),
    "rolled": cone(nVoxel=96, dVoxel=0.3, nDetector=190, dDetector=0.5, rotDetector=(0.1, 0, 0)),
    "half fan": cone(nVoxel=96, dVoxel=0.3, nDetector=190, dDetector=0.5, offDetector=(0, 30)),
    "slices": cone(mode="parallel", nVoxel=(90, 200, 200), nDetector=(90, 300), dDetector=1),
    "curved": cone(nVoxel=96, dVoxel=0.3, nDetector=150, dDetector=0.5, detector="curved"),
    "long rows": fan(nVoxel=(1, 300, 300), dVoxel=0.2, nDetector=(1, 9000), dDetector=0.02),
}


@pytest.mark.gpu
@pytest.mark.parametrize("times", [1, 3, 20])
@pytest.mark.parametrize(("name", "model"), CALLS[:4] + CALLS[-2:])
@pytest.mark.parametrize("scan", LARGER)
def test_the_gpu_holds_no_more_than_the_cap(scan, name, model, times):
    angles = turn(4 if times == 1 else 61)
    whole, shape = operator(LARGER[scan], angles, name, model)
    x = torch.randn(5 if scan == "long rows" else 1, *shape)
    function, cap = capped(LARGER[scan], angles, name, model, "cuda", x, times)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    got = both_ways(function, x)
    assert torch.cuda.max_memory_allocated() - before <= cap
    assert torch.cuda.memory_allocated() <= before
    assert_same(got, both_ways(whole, x.cuda()))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["A", "A.Atb"])
def test_so_does_the_gradient_for_the_geometry(name):
    angles, cap = torch.nn.Parameter(torch.tensor(turn(61, 0.1))), 16 << 20
    function, shape = operator(LARGER["cone"], angles, name, compute_on="cuda", max_memory=cap)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    function(torch.randn(shape)).square().sum().backward()
    assert torch.cuda.max_memory_allocated() - before <= cap
    assert angles.grad.all()


@pytest.mark.gpu
def test_blocks_larger_than_the_pinned_buffer_on_a_busy_stream():
    geo = cone(nVoxel=(256, 300, 300), dVoxel=0.1, nDetector=(300, 400), dDetector=0.25)
    x, stream = torch.randn(2, 256, 300, 300), torch.cuda.Stream()
    want = both_ways(tt.Projector(geo, turn(90)), x.cuda())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        got = both_ways(tt.Projector(geo, turn(90), compute_on="cuda", max_memory=3e8), x)
        assert torch.cuda.current_stream() == stream
    assert_same(got, want)
