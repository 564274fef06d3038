"""What the tuned families plan for scans of a real size. Nothing is allocated or launched."""

import numpy as np
import pytest
import torch
from recording import GPUS, Memory, Recorder, record, temporaries
from scans import turn

import torch_tigre as tt
from torch_tigre._backends import cuda
from torch_tigre._backends.cuda import program
from torch_tigre._geometry.reading import read_scan
from torch_tigre._models import INTERPOLATED, MODELS, SIDDON
from torch_tigre._nvrtc import launch


def scan_of(side, panel, angles, slices=None, **changes):
    sizes = {"nVoxel": (slices or side, side, side), "dVoxel": 256 / side}
    sizes |= {"nDetector": panel, "dDetector": 409.6 / panel[1]}
    return read_scan(tt.Geometry(DSO=1000, DSD=1536, **sizes, **changes), angles)


def planned(scan, model, to_volume, items=1, gpu="H100"):
    """The launches of a call, and its source and target."""
    shapes = scan.volume_shape, scan.projection_shape
    tensors = [torch.empty(items, *shape, device="meta") for shape in shapes]
    source, target = tensors[::-1] if to_volume else tensors
    launches = record(cuda.run, scan, model, to_volume, source, target, None, limits=GPUS[gpu])
    return launches, tensors


def widths(launches):
    return {one.constants["WIDTH"] for one in launches}


PANEL = 512, 512
SYMMETRIC = {
    "a full turn": (turn(360), {}),
    "float32 angles": (turn(360).astype(np.float32), {}),
    "shuffled": (np.random.default_rng(0).permutation(turn(360)), {}),
    "both ends of the turn": (np.linspace(0, 2 * np.pi, 361), {}),
    "a short scan": (turn(360)[:200], {}),
    "a rolled panel": (turn(360), {"rotDetector": (0.01, 0, 0)}),
    "a curved panel": (turn(360), {"detector": "curved", "offDetector": (31.7, 2.3)}),
}
both_ways = pytest.mark.parametrize("to_volume", [False, True], ids=["forward", "back"])
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@both_ways
@pytest.mark.parametrize("name", SYMMETRIC)
def test_one_volume_shares_its_walks_if_the_scan_is_symmetric(name, to_volume):
    angles, changes = SYMMETRIC[name]
    assert max(widths(planned(scan_of(256, PANEL, angles, **changes), SIDDON, to_volume)[0])) > 1


@both_ways
def test_without_symmetry_only_a_batch_shares_them(to_volume):
    scan = scan_of(256, PANEL, turn(359))
    assert widths(planned(scan, SIDDON, to_volume)[0]) == {1}
    assert widths(planned(scan, SIDDON, to_volume, items=4)[0]) == {4}


@both_ways
@pytest.mark.parametrize("roll", [np.pi / 2, np.pi])
def test_a_panel_on_its_side_or_upside_down_gets_the_upright_kernels(roll, to_volume):
    scan = scan_of(256, PANEL, turn(360), rotDetector=(roll, 0, 0))
    assert planned(scan, SIDDON, to_volume)[0][-1].source.file.startswith("upright")


def test_so_does_a_curved_one_that_is_offset():
    scan = scan_of(256, PANEL, turn(360), detector="curved", offDetector=(31.7, 2.3))
    assert planned(scan, SIDDON, True)[0][-1].name == "upright_adjoint"


def test_both_directions_share_alike_although_their_copies_differ():
    sizes = {"nVoxel": (32, 256, 256), "dVoxel": 1, "nDetector": (32, 256), "dDetector": 2}
    geo = tt.Geometry(DSO=1024, DSD=2048, **sizes, rotDetector=(np.pi, 0, 0))
    forward, back = (planned(read_scan(geo, turn(360)), SIDDON, way)[0] for way in (False, True))
    assert widths(forward) == widths(back)


def test_the_interpolated_model_is_tuned_within_the_shared_memory_of_a_t4():
    launches, _ = planned(scan_of(256, PANEL, turn(360)), INTERPOLATED, True, gpu="T4")
    assert [one.name for one in launches] == ["oblique_back"]


@both_ways
@every_model
@pytest.mark.parametrize("items", [1, 3, 4])
@pytest.mark.parametrize(
    ("side", "slices", "panel", "views"),
    [
        (512, 512, PANEL, 360),
        (512, 512, PANEL, 12),
        (256, 256, PANEL, 360),
        (128, 128, PANEL, 359),
        (2048, 1, (1, 3000), 3601),
    ],
)
def test_copies_stay_within_five_quarters_of_the_data(
    side, slices, panel, views, items, model, to_volume
):
    launches, tensors = planned(scan_of(side, panel, turn(views), slices), model, to_volume, items)
    taken = sum(tensor.nbytes for tensor in temporaries(launches, *tensors))
    assert taken <= 1.25 * sum(tensor.nbytes for tensor in tensors)


@both_ways
@every_model
@pytest.mark.parametrize("roll", [np.pi / 2, np.pi])
def test_so_do_those_of_a_scan_that_is_set_upright(roll, model, to_volume, monkeypatch):
    """A launcher keeps the tensors that it was given, and so does each of these recorders."""
    monkeypatch.setattr(launch, "Launcher", lambda _: Recorder(GPUS["H100"]))
    scan = scan_of(256, PANEL, turn(360), rotDetector=(roll, 0, 0))
    x, y = (torch.empty(1, *s, device="meta") for s in (scan.volume_shape, scan.projection_shape))
    with Memory(x, y) as memory:
        cuda.run(scan, model, to_volume, *((y, x) if to_volume else (x, y)), None)
    assert 0 < memory.peak <= 1.25 * (x.nbytes + y.nbytes)


def test_a_warm_call_plans_nothing(monkeypatch):
    scan = scan_of(64, (128, 128), turn(100, 0.123))
    first, _ = planned(scan, SIDDON, False)
    monkeypatch.delattr(program.Draft, "launch")
    again, _ = planned(scan, SIDDON, False)
    assert [one[:4] for one in again] == [one[:4] for one in first]
    with pytest.raises(AttributeError, match="launch"):
        planned(scan, SIDDON, False, items=2)
