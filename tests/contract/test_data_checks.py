"""Data that do not fit the scan get a warning, and clean data get none: that would be an error."""

import threading
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scans import cone, fan, solve, turn

import torch_tigre as tt
from torch_tigre import algorithms
from torch_tigre.errors import ScanWarning
from torch_tigre.phantoms import Ellipsoids

GEO, ANGLES = fan(nVoxel=(1, 48, 48), nDetector=(1, 128)), turn(60)
A = tt.Projector(GEO, ANGLES)
CLEAN = Ellipsoids([(0.02, 0, 0, 0, 20), (0.01, 8, 4, 0, 5)]).projections(GEO, ANGLES)
CONE = cone(DSO=100, DSD=200, nVoxel=(32, 32, 32), nDetector=(64, 72), dDetector=1)
HALF_FAN = fan(nDetector=(1, 80), offDetector=(0, 24))
WIDE, ROD = Ellipsoids([(0.02, 0, 0, 0, 36)]), Ellipsoids([(0.02, 0, 0, 0, 12, 12, 500)])

# These look at the data, on a device and in NumPy.
ITERATIVE = {
    "cgls": lambda y, A, **options: algorithms.cgls(y, A, niter=1, verbose=False, **options),
    "prox": lambda y, A, **options: algorithms.prox(
        torch.zeros(A.domain_shape), y, A, 1, niter=1, **options
    ),
}
DIRECT = {
    "algorithms.fdk": algorithms.fdk,
    "fdk of NumPy": lambda y, A, **options: A.fdk(y.cpu().numpy(), **options),
}
CALLS = ITERATIVE | DIRECT


def spoilt(value):
    y = CLEAN.clone()
    y[3, 0, 5] = y[40, 0, 0] = value
    return y


@pytest.mark.parametrize("value", [torch.nan, -torch.inf, 3e38])
@pytest.mark.parametrize("call", CALLS)
def test_values_that_are_not_finite_are_counted_and_found(call, value, device, monkeypatch):
    monkeypatch.setattr(tt._inspection, "_AT_ONCE", 1000)
    with pytest.warns(ScanWarning, match=r"2 values.*first is at index \(1, 3, 0, 5\)") as caught:
        CALLS[call](torch.stack([CLEAN, spoilt(value)]).to(device), A)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("compute_on", [None, "cpu"])
def test_every_operator_looks_at_numpy_input(compute_on):
    x, y = np.zeros(A.domain_shape), spoilt(torch.nan).numpy()
    x[0, 2, 1] = np.inf
    with pytest.warns(ScanWarning, match=r"The volume has 1 value that.*\(0, 2, 1\)"):
        tt.Ax(x, GEO, ANGLES, compute_on=compute_on)
    for back in tt.Atb, tt.fdk:
        with pytest.warns(ScanWarning, match="2 values"):
            back(y, GEO, ANGLES, compute_on=compute_on)
        with pytest.raises(ValueError, match=r"no masked values.*with 2"):
            back(np.ma.masked_invalid(y), GEO, ANGLES, compute_on=compute_on)
    assert np.array_equal(A.T(np.ma.masked_invalid(CLEAN.numpy())), A.T(CLEAN.numpy()))


def test_tensors_are_not_looked_at_by_an_operator_nor_when_that_is_turned_off(device):
    y = spoilt(torch.nan).to(device)
    results = [A.fdk(y), A.T(y), algorithms.fdk(y.cpu().numpy(), A, check_data=False)]
    results += [CALLS[call](y, A, check_data=False) for call in ("cgls", "prox", "algorithms.fdk")]
    assert all(torch.as_tensor(x).isnan().any() for x in results)


@pytest.mark.parametrize("call", ["cgls", "prox", "algorithms.fdk"])
def test_nothing_is_looked_at_under_compile(call):
    torch.compiler.reset()
    compiled = torch.compile(lambda y: 2 * CALLS[call](y + 0, A), backend="eager")
    assert compiled(spoilt(torch.nan)).isnan().any()


@pytest.mark.parametrize(
    "counts",
    [
        lambda y: (6e4 * torch.exp(-y)).int(),
        lambda y: torch.exp(-y / 4),
        lambda y: torch.poisson(3e3 * torch.exp(-2 * y)),
        lambda y: torch.exp(-y) * torch.linspace(0.8, 1.2, y.shape[-1]),
        lambda y: (
            torch.exp(-y).index_fill(-1, torch.tensor(0), 0).index_fill(-1, torch.tensor(9), 5)
        ),
    ],
    ids=["counts", "transmission", "noisy", "uneven beam", "bad columns"],
)
@pytest.mark.parametrize("geo", [GEO, HALF_FAN], ids=["centred", "half fan"])
@pytest.mark.parametrize("call", CALLS)
def test_counts_are_told_from_line_integrals(call, geo, counts, device):
    y = counts(Ellipsoids([(0.02, 2, 0, 0, 20)]).projections(geo, ANGLES)).to(device)
    with pytest.warns(ScanWarning, match=r"raw counts.*-log\(counts / flat\)"):
        CALLS[call](y, tt.Projector(geo, ANGLES))


@pytest.mark.parametrize(
    "geo", [fan(nVoxel=(1, 96, 96), nDetector=(1, 128)), HALF_FAN], ids=["centred", "half fan"]
)
@pytest.mark.parametrize("call", ["cgls", *DIRECT])
def test_an_object_wider_than_the_panel(call, geo, device):
    y, scan = tt.noise.add(WIDE.projections(geo, ANGLES), 1e4).to(device), tt.Projector(geo, ANGLES)
    with pytest.warns(ScanWarning, match="wider than the panel.*pad=True"):
        CALLS[call](y, scan)
    CALLS[call](y, scan, pad=True)


@pytest.mark.parametrize("y", [-CLEAN, CLEAN - 9], ids=["no minus", "no flat field"])
@pytest.mark.parametrize("call", CALLS)
def test_a_logarithm_that_went_wrong(call, y):
    with pytest.warns(ScanWarning, match="negative, down to"):
        CALLS[call](y, A)


def test_counts_are_found_in_data_that_go_in_pieces_unconverted():
    counts = (6e4 * np.exp(-CLEAN.numpy())).astype(np.uint16)
    with pytest.warns(ScanWarning, match=r"raw counts"):
        tt.fdk(counts, A, compute_on="cpu")


def test_metal_does_not_hide_that_an_object_is_wider_than_the_panel():
    y = Ellipsoids([(0.02, 0, 0, 0, 40), (0.5, 5, 0, 0, 4)]).projections(GEO, ANGLES)
    with pytest.warns(ScanWarning, match="wider than the panel"):
        algorithms.fdk(y, A)


@pytest.mark.parametrize(
    ("phantom", "geo"),
    [
        (Ellipsoids([(0.02, 0, 0, 0, 27)]), GEO),
        (Ellipsoids([(0.02, 20, 0, 0, 8)]), GEO),
        (ROD, cone(nVoxel=(16, 28, 28), nDetector=(48, 72), dDetector=1)),
        (ROD, CONE),
    ],
    ids=["wider", "off centre", "longer", "longer, though every row meets the volume"],
)
@pytest.mark.parametrize("call", ITERATIVE)
def test_an_object_beyond_the_volume(call, phantom, geo, device):
    y, scan = tt.noise.add(phantom.projections(geo, ANGLES), 1e5), tt.Projector(geo, ANGLES)
    with pytest.warns(ScanWarning, match="longer or wider than the volume"):
        CALLS[call](y.to(device), scan)
    algorithms.fdk(y.to(device), scan)  # which needs no volume round the object


@given(
    st.sampled_from(
        [GEO, CONE, HALF_FAN, fan(mode="parallel", nDetector=(1, 70)), fan(detector="curved")]
    ),
    st.sampled_from([None, 30, 1e3, 1e6]),
    st.floats(0.05, 1),
    st.booleans(),
    st.integers(0, 99),
)
def test_an_object_that_fits_gets_no_warning(geo, photons, size, is_hollow, seed):
    rng, room = np.random.default_rng(seed), 0.44 * geo.nVoxel[-1]
    x, y, z = rng.uniform(-1, 1, 3) * room * (1 - size) / 2 * [1, 1, geo.nVoxel[0] > 1]
    radii = room * size * rng.uniform(0.5, 1, 3)
    parts = [(0.03, x, y, z, *radii), (-0.03 * is_hollow, x, y, z, *0.8 * radii)]
    data = Ellipsoids(parts).projections(geo, ANGLES)
    data = data if photons is None else tt.noise.add(data, photons)
    data[..., rng.integers(data.shape[-1])] += 0.02 * data.max()  # a column that is a little off
    for call in "cgls", "algorithms.fdk":
        assert CALLS[call](data, tt.Projector(geo, ANGLES)).isfinite().all()


def test_methods_on_several_threads_leave_the_warning_filters_alone():
    short = A[:20]
    before = list(warnings.filters)
    work = lambda: [solve("asd_pocs", CLEAN[:20], short, 1, tviter=0) for _ in range(10)]  # noqa: E731
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    with pytest.raises(ScanWarning, match="spans 114°"):
        short.fdk(CLEAN[:20])
    for thread in threads:
        thread.join()
    assert warnings.filters == before
