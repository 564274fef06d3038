"""Data that only slices like an array, and `out=`: neither side is ever whole in memory."""

import contextlib

import helices
import numpy as np
import pytest
import torch
from harness import least
from scans import cone, error, fan, quietly, turn

import torch_tigre as tt
from torch_tigre import algorithms
from torch_tigre._execution import stored
from torch_tigre.errors import ScanWarning

GEO, ANGLES = cone(nVoxel=(60, 12, 10), nDetector=(30, 24), offOrigin=(9, 0, 0)), turn(12, 0.1)
A = tt.Projector(GEO, ANGLES)
CALLS = {
    "Ax": (tt.Ax, {}),
    "Atb": (tt.Atb, {}),
    "matched": (tt.Atb, {"backprojection_type": "matched"}),
    "fdk": (tt.fdk, {"filter": "hann", "mask": True}),
    "padded": (tt.fdk, {"pad": True, "mask": True}),
    "own filter": (tt.fdk, {"filter": [1, 0.5, 0.1]}),
}
HELIX = tt.Projector(helices.helix(helices.small(), 1.2, 24))
SCANS = {
    "cone": (GEO, ANGLES),
    "half fan": (cone(offDetector=(0, 20)), ANGLES),
    "helix": (HELIX.geometry(), None),
    "shuffled helix": (
        HELIX[np.random.default_rng(0).permutation(HELIX.range_shape[0])].geometry(),
        None,
    ),
}


class Sliced:
    """The least that an array needs. It notes the most that is read or written at once."""

    def __init__(self, array):
        self.array, self.shape, self.most = array, array.shape, 0

    def __getitem__(self, index):
        assert all(type(part) in (int, slice) for part in index)
        self.most = max(self.most, self.array[index].size)
        return self.array[index].copy()

    def __setitem__(self, index, values):
        assert values.shape == self[index].shape
        self.array[index] = values


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def unwritten(shape, dtype=np.float32):
    return np.full(shape, np.nan, dtype)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("scan", SCANS)
def test_pieces_are_read_and_written_and_give_the_whole(scan, call, device, monkeypatch):
    monkeypatch.setattr(stored, "_RUN", 1000)
    (function, options), B = CALLS[call], tt.Projector(*SCANS[scan])
    function, x = quietly(function), noise(*(B.domain_shape if call == "Ax" else B.range_shape))
    want = function(x, *SCANS[scan], **options)
    data, out = Sliced(x), Sliced(unwritten(want.shape))

    def under(cap):
        return function(data, *SCANS[scan], compute_on=device, max_memory=cap, out=out, **options)

    assert under(2 * least(under)) is out
    assert error(out.array, want) < 1e-4
    if "helix" not in scan or call not in ("padded", "own filter"):
        assert data.most < x.size / 2
        assert out.most < want.size / 2


@pytest.fixture(params=["h5py", "zarr"])
def create(request, tmp_path):
    """Makes a compressed array on the disk, whose chunks several workers share."""
    library = pytest.importorskip(request.param)
    with contextlib.ExitStack() as files:

        def made(name, values):
            if request.param == "h5py":
                file = files.enter_context(library.File(tmp_path / name, "w"))
                return file.create_dataset(name, data=values, compression="gzip")
            return library.array(values, store=str(tmp_path / name), chunks=(7, 16, 16))

        yield made


def test_from_disk_to_disk_on_several_devices(create, device):
    x = np.random.default_rng(0).integers(0, 9, A.domain_shape).astype(">u2")
    B = tt.Projector(GEO, ANGLES, compute_on=[device] * 2, max_memory=1e6)
    y = B(create("x", x), out=create("y", unwritten(A.range_shape)))
    assert error(y[:], A(x)) < 1e-4
    back = quietly(B.T)(y, out=create("back", unwritten(A.domain_shape)))
    assert error(back[:], A.T(A(x))) < 1e-4
    assert error(quietly(A.fdk)(y), quietly(A.fdk)(y[:])) < 1e-4


@pytest.mark.parametrize("data", [(), (0,), (3,), (2, 1), (2, 3)])
@pytest.mark.parametrize("scans", [(), (1,), (2, 1), (3,)])
def test_batches_broadcast_as_tensors_do(scans, data):
    geo = fan(nVoxel=(1, 5, 6), nDetector=(1, 12))
    angles = np.random.default_rng(0).uniform(0, 6, (*scans, 4, 1))
    for function, shape in (tt.Ax, (1, 5, 6)), (tt.Atb, (4, 1, 12)):
        x = noise(*data, *shape).astype(float)
        if data == (0,) and scans == (3,):
            with pytest.raises(ValueError, match="must broadcast"):
                function(Sliced(x), geo, angles)
        else:
            got, want = function(Sliced(x), geo, angles), function(x, geo, angles)
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            np.testing.assert_allclose(got, want, atol=1e-9)


def test_a_learned_geometry_counts_with_its_present_values(device):
    angles = torch.nn.Parameter(torch.tensor(ANGLES - 1, device=device))
    B, x = tt.Projector(GEO, angles), noise(*A.domain_shape)
    angles.data += 1
    assert error(B(Sliced(x)), A(x)) < 1e-4
    assert error(B[2:5](Sliced(x)), A(x)[2:5]) < 1e-4


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy, Sliced])
def test_out_takes_a_tensors_result(kind, device):
    x, values = torch.randn(A.domain_shape, device=device), unwritten(A.range_shape, float)
    A(x, out=kind(values))
    assert error(values, A(x)) < 1e-5
    there = torch.full(A.range_shape, torch.nan, device=device)
    assert error(A(x, out=there), A(x)) < 1e-5


def test_other_functions_read_it_whole():
    y, options = A(np.ones(A.domain_shape)), {"niter": 2, "verbose": False, "check_data": False}
    assert error(algorithms.cgls(Sliced(y), A, **options), algorithms.cgls(y, A, **options)) < 1e-9
    flat = tt.Projector(fan(), ANGLES).as_2d()
    image = noise(*flat.domain_shape)
    assert error(flat(Sliced(image)), flat(image)) < 1e-5


def test_faults_in_the_data_get_their_warnings():
    B = tt.Projector(cone(), ANGLES)
    y = B(tt.phantoms.Ellipsoids([(0.1, 0, 0, 0, 6)]).volume(cone())).numpy()
    B.fdk(Sliced(y))
    with pytest.warns(ScanWarning, match="raw counts"):
        B.fdk(Sliced(np.exp(-y)))
    for y[3, 11, 4] in np.nan, -np.inf, 1e36:
        with pytest.warns(ScanWarning, match="NaN, infinite or over"):
            B.Atb(Sliced(y))


def test_a_second_handle_to_the_data_is_refused_as_out():
    geo, values = cone(nVoxel=12, nDetector=12), noise(12, 12, 12)
    before = values.copy()
    with pytest.raises(ValueError, match="must not overlap"):
        tt.Atb(Sliced(values), geo, ANGLES, out=Sliced(values))
    np.testing.assert_array_equal(values, before)


def test_a_later_scans_refusal_precedes_all_writing():
    rising = cone(offOrigin=np.multiply.outer([0, 1], np.outer(np.linspace(-9, 9, 48), (1, 0, 0))))
    out = np.ones((2, *rising.nVoxel), np.float32)
    with pytest.raises(ValueError, match="dowang must be None or False on a helix"):
        quietly(tt.fdk)(noise(48, *rising.nDetector), rising, turn(48) * 2, dowang=True, out=out)
    assert (out == 1).all()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ([], "must have a shape"),
        (np.zeros((2, *A.range_shape)), r"result's shape, \(12, 30, 24\); got \(2, 12"),
        (np.zeros(A.range_shape, np.float16), "float32 or float64.*got float16"),
        (torch.zeros(A.range_shape, dtype=torch.int32), "got torch.int32"),
        (np.broadcast_to(np.float32(0), A.range_shape), "must be writable"),
        (torch.zeros(A.range_shape, requires_grad=True), "require a gradient"),
        (torch.zeros(A.range_shape, device="meta"), "must be on the host"),
    ],
)
def test_an_unfit_out_is_refused_before_any_work(out, message, parts):
    with pytest.raises((TypeError, ValueError), match=message):
        A(torch.ones(A.domain_shape), out=out)
    assert not parts


def test_other_refusals_leave_out_as_it_was(parts):
    memory = np.ones(np.prod(A.range_shape), np.float32)
    out, x = memory.reshape(A.range_shape), torch.ones(A.domain_shape)
    for data, options, message in [
        (memory[: x.numel()].reshape(x.shape), {}, "overlap"),
        (x.clone().requires_grad_(), {}, "has no gradient"),
        (np.ma.masked_greater(noise(*x.shape), 3), {}, "masked"),
        (Sliced(x.numpy()[1:]), {}, "must have shape"),
        (Sliced(x.numpy() + 1j), {}, "real"),
        (x, {"max_memory": 9}, "at least"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            tt.Ax(data, GEO, ANGLES, out=out, **options)
    assert not parts
    assert (out == 1).all()
