"""`fdk` on helices, against analytic phantoms and a plain reference of its backprojection."""

import dataclasses
import re

import helices
import numpy as np
import pytest
import reference
import torch
from helices import by_offsets, helix, scanner, small
from scans import adjoint_gap, changed, error, quietly, transpose_of

import torch_tigre as tt
from torch_tigre._analytic import rebinning
from torch_tigre._geometry.reading import read_scan
from torch_tigre._geometry.wedge import wedge_of
from torch_tigre.errors import ScanWarning
from torch_tigre.phantoms import Ellipsoids

WATER = 0.02
BALL = np.array([84.0, 49.0, 3.0])
DISCS = [(0.01, -49, 63, z, 42, 42, 3) for z in (-10.5, 0, 10.5)]
PHANTOM = Ellipsoids([(WATER, 0, 0, 0, 155, 140, 900), (0.01, *BALL, 28, 28, 9), *DISCS])
CURVED, FLAT = scanner(), scanner("flat")
SCANS = {
    "pitch 0.4": lambda: (helix(CURVED, 0.4), None),
    "pitch 1, downwards": lambda: (helix(CURVED, -1), None),
    "pitch 1.4, clockwise": lambda: (helix(CURVED, 1.4, sense=-1), None),
    "flat, pitch 1.4": lambda: (helix(FLAT, 1.4), None),
    "flat, by offOrigin": lambda: by_offsets(FLAT, 0.6),
    "flying focal spot": lambda: helices.with_flying_spot(CURVED, 1.2),
    "flying focal spot, flat": lambda: helices.with_flying_spot(FLAT, 1.2),
    "parallel": lambda: (helix(scanner("flat", mode="parallel", dDetector=(0.6, 5.5)), 1), None),
    "out of line": lambda: by_offsets(
        scanner("flat", rotDetector=(0.01, 0.03, 0.04), offDetector=(3, 8)), 0.8
    ),
    "upside down": lambda: by_offsets(scanner("flat", rotDetector=(np.pi, 0, 0)), 0.8),
    "moved": lambda: (helix(CURVED, 1).moved((0.01, 0.005, 0.4), (9, -5, 1)), None),
    "one row": lambda: (helix(scanner(rows=1, dDetector=(2, 10)), 1, 60), None),
}


def assert_is_the_phantom(x):
    """On the grid of `scanner`."""
    x, want = x.cpu().double(), PHANTOM.volume(CURVED, samples=3, dtype=torch.float64)
    places = torch.tensor(reference.voxel_centres(CURVED).copy()).view(*want.shape, 3)
    for centre in (0, -70), (-90, -40), (90, -50), (20, 100):  # uniform, through all the slices
        region = (places[..., :2] - torch.tensor(centre)).norm(dim=-1) < 25
        assert abs(x[region].mean() / WATER - 1) < 0.005
    ball = ((places - torch.tensor(BALL)) / torch.tensor([36, 36, 13])).norm(dim=-1) < 1
    excess = (x - WATER)[ball]
    assert abs(excess.sum() / (want - WATER)[ball].sum() - 1) < 0.03
    miss = excess @ places[ball] / excess.sum() - torch.tensor(BALL)
    assert (miss.abs() < torch.tensor([0.5, 0.5, 0.1])).all()  # a fourteenth of a voxel
    assert error((x - WATER)[:, 30:36, 14:20], (want - WATER)[:, 30:36, 14:20]) < 0.12  # the discs
    assert error(x, want) < 0.07


@pytest.mark.parametrize("name", SCANS)
def test_a_phantom_keeps_its_values_and_its_shapes(name, device):
    geo, angles = SCANS[name]()
    assert_is_the_phantom(tt.fdk(PHANTOM.projections(geo, angles, device=device), geo, angles))


def test_a_volume_may_have_any_axis_along_the_helix(device):
    geo = helices.as_in_nifti(helix(CURVED, 1.2), CURVED)
    assert_is_the_phantom(
        tt.fdk(PHANTOM.projections(geo, device=device), geo).permute(2, 1, 0).flip(2)
    )


def test_a_tilted_gantry(device):
    geo = helices.with_tilted_gantry(scanner(nVoxel=(46, 4, 4)), 1.4, tilt=0.1)
    geo.nVoxel, geo.sVoxel = CURVED.nVoxel, None
    assert_is_the_phantom(tt.fdk(PHANTOM.projections(geo, device=device), geo))


@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_the_unit_of_length_does_not_matter(unit, device):
    lengths = {
        n: np.multiply(getattr(small(), n), unit) for n in ("DSO", "DSD", "dVoxel", "dDetector")
    }
    A, B = (tt.Projector(helix(geo, 0.8, 16)) for geo in (small(), small(**lengths)))
    y = torch.rand(A.range_shape, device=device)
    assert error(B.fdk(y) * unit, A.fdk(y)) < 1e-5


def backprojection(geo, pitch, views, q):
    """As docs/helix.md defines it, for a helix of `helices.helix` with a centred panel."""
    (count, rows, columns), feed = q.shape, helices.feed_of(geo, pitch)
    row, column = np.multiply(geo.dDetector, geo.DSO / geo.DSD)
    angles, half = helices.angles_for(geo, pitch, views), views // 2
    first = angles.mean() - (count - 1) / 2 * np.pi / half
    x, y, z = reference.voxel_centres(geo).T
    sums, totals = np.zeros((2, half, len(x)))
    for view in range(count):
        theta = first + view * np.pi / half
        t, s = y * np.cos(theta) - x * np.sin(theta), -x * np.cos(theta) - y * np.sin(theta)
        fan = np.arcsin(t / geo.DSO)
        height = row * (np.cos(fan) + s / geo.DSO) * (np.cos(fan) if geo.detector == "flat" else 1)
        v = (z - feed * (theta + fan - angles.mean()) / (2 * np.pi)) / height
        risen = np.clip(2 - 4 * np.abs(v) / rows, 0, 1)
        weight = risen**2 * (3 - 2 * risen) * min(1, 12 * min(view + 1, count - view) / half)
        up = np.clip(v + (rows - 1) / 2, 0, rows - 1) - np.arange(rows)[:, None]
        across = t / column + (columns - 1) / 2 - np.arange(columns)[:, None]
        hats = [np.maximum(1 - np.abs(offset), 0) for offset in (up, across)]
        sums[view % half] += weight * np.einsum("vu,vp,up->p", q[view], *hats)
        totals[view % half] += weight
    return (sums / np.maximum(totals, 1e-4)).sum(0).reshape(geo.nVoxel)


TALL = {
    "nVoxel": (37, 19, 21),
    "dVoxel": (0.7, 0.9, 0.8),
    "nDetector": (40, 26),
    "dDetector": (0.8, 1.6),
}
DEFINED = {
    "small": (small(), 0.8, 32),
    "flat": (small("flat"), -1.1, 16),
    "many rows and turns": (small(**TALL), 0.3, 10),
    "thin slices": (small(nVoxel=(300, 3, 3), dVoxel=(0.05, 1, 1)), 1, 12),
    "fine pixels": (small(nVoxel=(17, 3, 3), nDetector=(400, 60), dDetector=(0.06, 0.2)), 1, 10),
    "wider than the field of view": (small(dVoxel=(1, 4, 4)), 0.7, 12),
}


@pytest.mark.parametrize("name", DEFINED)
def test_the_backprojection_follows_its_definition(name, device, dtype):
    A = tt.Projector(helix(*DEFINED[name]))
    q = torch.randn_like(A.fdk_filter(torch.zeros(2, *A.range_shape, device=device, dtype=dtype)))
    x = quietly(A.fdk_backproject)(q)
    tolerance = 1e-4 if dtype == torch.float32 else 1e-7  # which leaves room for the fit
    assert error(x[1], backprojection(*DEFINED[name], q[1].cpu().numpy())) < tolerance
    forward = transpose_of(quietly(A.fdk_backproject), q.shape[1:], q)
    gap = adjoint_gap(forward, quietly(A.fdk_backproject), torch.randn_like(x), q)
    assert gap < (1e-6 if dtype == torch.float32 else 1e-14)


SMALL = {
    "ideal": (helix(small(), 0.8, 16), None),
    "flying focal spot": helices.with_flying_spot(small("flat"), 1.2, 24),
    "rolled": by_offsets(small("flat", rotDetector=(0.05, 0.02, 0)), -0.9, 16),
    "oblique": (helix(small(), 0.8, 16).moved(rotation=(0.3, 0.2, 1)), None),
    "tilted gantry": (helices.with_tilted_gantry(small(), 0.8, 16, 0.1), None),
    "high pitch": (helix(small(), 2.5, 16), None),
}
every_small = pytest.mark.parametrize("name", SMALL)
UNCOVERED = pytest.mark.filterwarnings("ignore:This helix")


@UNCOVERED
@every_small
@pytest.mark.parametrize("mode", [None, "deterministic"])
def test_its_backward_is_its_transpose(mode, name, device, dtype, request, monkeypatch):
    if mode:
        request.getfixturevalue(mode)
        monkeypatch.setattr(rebinning, "CHUNK_FLOOR", 1)
    A = tt.Projector(*SMALL[name])
    x, y = (torch.randn(2, *s, device=device, dtype=dtype) for s in (A.domain_shape, A.range_shape))
    gap = adjoint_gap(transpose_of(A.fdk, A.range_shape, y), A.fdk, x, y)
    assert gap < (1e-6 if dtype == torch.float32 else 1e-14)
    assert error(A.fdk(y), tt.Projector(*SMALL[name]).fdk(y.cpu().double())) < 3e-5


@UNCOVERED
@pytest.mark.parametrize(
    ("name", "room"), [("ideal", 1), ("flying focal spot", 1.3), ("oblique", 1.5)]
)
def test_pieces_add_up_to_the_whole(name, room, device):
    whole = tt.Projector(*SMALL[name])
    y = torch.randn(1, *whole.range_shape, requires_grad=True)
    with pytest.raises(ValueError, match="max_memory must be at least") as refusal:
        tt.Projector(*SMALL[name], compute_on=device, max_memory=1).fdk(y)
    least = int(str(refusal.value).split()[5])
    x, q = torch.randn(1, *whole.domain_shape), whole.fdk_filter(y)
    A = tt.Projector(*SMALL[name], compute_on=device, max_memory=room * least)
    for got in A.fdk(y), A.fdk_backproject(q):
        assert error(got, whole.fdk(y)) < 1e-5
        gradients = (
            torch.autograd.grad(v, y, x, retain_graph=True)[0] for v in (got, whole.fdk(y))
        )
        assert error(*gradients) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["pitch 0.4", "out of line"])
def test_pieces_keep_to_their_cap(name):
    A = tt.Projector(*SCANS[name](), compute_on="cuda", max_memory=100 << 20)
    y = torch.randn(17, *A.range_shape, requires_grad=True)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    A.fdk(y).sum().backward()
    assert torch.cuda.max_memory_allocated() - before <= 100 << 20 < y.nbytes


@pytest.mark.parametrize("order", ["reversed", "shuffled"])
def test_the_order_of_the_views_does_not_matter(order, device):
    A = tt.Projector(*helices.with_flying_spot(small(nDetector=(12, 17)), 1.2, 24))
    views = np.arange(A.range_shape[0])[::-1].copy()
    views = np.random.default_rng(0).permutation(views) if order == "shuffled" else views
    y = Ellipsoids([(1, 1, 0, 1, 6, 5, 3)]).projections(A.geometry(), device=device)
    assert error(A[views].fdk(y[views]), A.fdk(y)) < 1e-5


def test_each_scan_of_a_batch_is_reconstructed_as_it_would_be_alone(device):
    geo, angles = by_offsets(small(), 0.8, 16)
    lifts = np.stack(
        [geo.offOrigin, -1.2 * geo.offOrigin, 0 * geo.offOrigin]
    )  # the last is a circle
    A = tt.Projector(changed(geo, offOrigin=lifts), angles)
    y = torch.randn(2, 1, *A.range_shape, device=device)
    got, seen = A.fdk(y, mask=True), A.field_of_view()
    for i, lift in enumerate(lifts):
        alone = tt.Projector(changed(geo, offOrigin=lift), angles)
        assert error(got[:, i], alone.fdk(y[:, 0], mask=True)) < 1e-6
        assert torch.equal(seen[i], alone.field_of_view())
    lifted = tt.Projector(changed(geo, offOrigin=lifts[:, None]), angles)
    assert torch.equal(lifted.field_of_view(), seen[:, None])
    with pytest.raises(ValueError, match="filtered views of different shapes"):
        A.fdk_filter(y)


def test_a_learned_window_and_padding(device):
    geo = helix(scanner(nVoxel=(2, 20, 20), nDetector=(16, 40), dDetector=(2, 10)), 1)
    y = Ellipsoids([(WATER, 0, 0, 0, 130, 130, 900)]).projections(geo, device=device)
    window = torch.ones(5, requires_grad=True)
    plain, padded = tt.fdk(y, geo, filter=window), tt.fdk(y, geo, pad=True)
    assert error(plain, tt.fdk(y, geo)) < 1e-5
    assert torch.autograd.grad(plain.sum(), window)[0][0] > 0
    assert abs(padded.mean() / WATER - 1) < 0.02 < 0.05 < abs(plain.mean() / WATER - 1)


@pytest.mark.parametrize("name", ["flying focal spot", "tilted gantry"])
def test_the_rebinning_has_exact_derivatives_for_the_geometry(name, device):
    scan = read_scan(*SMALL[name])
    wedge = dataclasses.replace(wedge_of(scan), moves_columns=True, moves_rows=True)
    vectors = torch.tensor(scan.vectors, device=device)
    vectors += 1e-3 * torch.randn_like(vectors)  # so that no ray is on a pixel's centre
    y, direction = torch.randn(scan.projection_shape).to(vectors), torch.randn_like(vectors)
    ahead, behind = (rebinning.rebinned(wedge, vectors + s * direction, y) for s in (1e-9, -1e-9))
    rate = torch.func.jvp(lambda v: rebinning.rebinned(wedge, v, y), (vectors,), (direction,))[1]
    assert error(rate, (ahead - behind) / 2e-9) < 1e-4


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_gradient_for_a_shift_of_the_volume_is_the_image_slope(axis, device):
    geo, angles = by_offsets(small(nDetector=(24, 64), dDetector=(0.5, 0.8)), 0.9, 64)
    rays, directions = tt.Projector(geo, angles).rays()
    centre = torch.tensor([2.0, -1, 0])  # of a Gaussian blob
    miss = torch.linalg.cross(rays - centre, directions).square().sum(-1)
    y = ((12 * np.pi) ** 0.5 * (-miss / 12).exp()).to(device)
    away = torch.tensor(reference.voxel_centres(geo).copy()).view(*geo.nVoxel, 3) - centre
    blob = (-away.square().sum(-1) / 12).exp()
    slope = -away[..., 2 - axis] / 6 * blob

    shift = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    x = tt.fdk(y, changed(geo, offOrigin=torch.tensor(geo.offOrigin) + shift), angles).cpu()
    assert error(x, blob) < 0.03
    (gradient,) = torch.autograd.grad(x, shift, slope)
    assert abs(gradient[axis] / slope.square().sum() - 1) < 0.05


def test_the_field_of_view_is_where_the_values_are_right(device):
    long = scanner(nVoxel=(60, 12, 12), dVoxel=(1.5, 16, 16))
    geo = tt.trajectories.helix(long, np.arange(200) * np.pi / 60, feed=-30)
    y = Ellipsoids([(WATER, 0, 0, 0, 200, 200, 9000)]).projections(geo, device=device)
    with pytest.warns(ScanWarning, match=r"covers only slices (\d+) to (\d+) of the 60") as caught:
        is_right = (tt.fdk(y, geo) / WATER - 1).abs().cpu() < 0.03
    seen = tt.Projector(geo).field_of_view()
    assert is_right[seen].all()
    assert 0.4 < seen.float().mean() < is_right.float().mean() < 1.12 * seen.float().mean()
    first, last = (int(str(caught[0].message).split()[i]) for i in (5, 7))
    assert seen[first : last + 1, 6].all()
    assert not seen[first - 2].all()
    assert not seen[last + 2].all()
    assert torch.equal(tt.fdk(y, geo, mask=True).cpu() != 0, seen)


def speeding_up():
    geo, angles = by_offsets(CURVED, 1)
    return changed(geo, offOrigin=geo.offOrigin + geo.offOrigin**2 / 40), angles


@pytest.mark.parametrize(
    ("scan", "message"),
    [
        (
            lambda: (helix(CURVED, 1.9), None),
            r"pitch of 1\.90, and covers this volume only up to 1\.[56]",
        ),
        (lambda: by_offsets(scanner(offDetector=(0, 200)), 1), "uses only what both sides see"),
        (lambda: (tt.Projector(helix(CURVED, 1))[np.r_[:100, 110:244]], None), "gap of 33°"),
        (speeding_up, "travels along its axis, and is no helix.*an even pitch"),
        (lambda: (helix(CURVED, 1, views=6), None), "steps of up to 45°"),
        (
            lambda: by_offsets(scanner("flat", rotDetector=(0.1, 0, 0)), 1),
            "miss their rows by up to",
        ),
    ],
)
def test_warnings(scan, message):
    geo, angles = scan()
    A = geo if isinstance(geo, tt.Projector) else tt.Projector(geo, angles)
    with pytest.warns(ScanWarning) as caught:
        A.fdk(torch.zeros(0, *A.range_shape))
    assert any(re.search(message, str(w.message)) for w in caught)


@pytest.mark.parametrize("keyword", ["parker", "dowang"])
def test_weights_for_a_circle_are_refused(keyword):
    A = tt.Projector(*SMALL["ideal"])
    with pytest.raises(ValueError, match=f"{keyword} must be None or False on a helix"):
        A.fdk(torch.zeros(A.range_shape), **{keyword: True})


@pytest.mark.parametrize("how", ["vmap", "compile"])
def test_a_helix_whose_values_are_hidden_gets_a_warning(how):
    geo, angles = by_offsets(small(), 0.8, 16)
    lifts = torch.nn.Parameter(torch.tensor(geo.offOrigin))
    A = tt.Projector(changed(geo, offOrigin=lifts), angles)
    y = torch.zeros(A.range_shape)
    if how == "vmap":
        call = torch.vmap(lambda own: tt.fdk(y, changed(geo, offOrigin=own), angles))
        y_or_lifts = lifts.detach()[None]
    else:
        call, y_or_lifts = torch.compile(lambda data: A.fdk(data), backend="aot_eager"), y
    with pytest.warns(ScanWarning, match="a helix whose geometry is learned or mapped"):
        call(y_or_lifts)


@pytest.mark.gpu
def test_a_helix_on_the_gpu_gets_a_warning_at_its_first_call():
    geo = small(nVoxel=(5, 6, 7))
    angles = torch.tensor(helices.angles_for(geo, 0.8, 16), device="cuda")
    A = tt.Projector(tt.trajectories.helix(geo, angles, helices.feed_of(geo, 0.8)))
    with pytest.warns(ScanWarning, match="a helix whose geometry is on a GPU"):
        A.fdk(torch.zeros(A.range_shape, device="cuda"))


@pytest.mark.gpu
@UNCOVERED
@every_small
def test_a_warm_call_does_not_wait_for_the_gpu(name):
    A = tt.Projector(*SMALL[name])
    y = torch.rand(A.range_shape, device="cuda", requires_grad=True)
    A.fdk(y, mask=True).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        x = A.fdk(y, mask=True)
        x.sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert x.any()


class Reconstruction(torch.nn.Module):
    def __init__(self, A):
        super().__init__()
        self.A = A

    def forward(self, y):
        return self.A.fdk(y) + self.A.fdk_backproject(self.A.fdk_filter(y))


def test_it_can_be_exported_and_mapped(device, tmp_path):
    model = Reconstruction(tt.Projector(*SMALL["ideal"]))
    y = torch.randn(2, *model.A.range_shape, device=device)
    torch.export.save(torch.export.export(model, (y,)), tmp_path / "graph.pt2")
    assert error(torch.export.load(tmp_path / "graph.pt2").module()(y), 2 * model.A.fdk(y)) < 1e-6
    assert error(torch.vmap(model)(y), 2 * model.A.fdk(y)) < 1e-6
