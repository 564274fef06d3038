"""FDK on the analytic chords of a disc, for the scans that people have."""

import numpy as np
import pytest
import reference
import torch
from scans import cone, error, fan, quietly, turn

import torch_tigre as tt
from torch_tigre._analytic import prefilter
from torch_tigre.errors import ScanWarning

RNG = np.random.default_rng(0)
TURN = turn(360)
CURVED = {"detector": "curved", "DSO": 70, "DSD": 150}
PARALLEL = {"mode": "parallel", "dDetector": 0.5}


def degrees(start, stop, step=1.0):
    """Both ends included."""
    return np.deg2rad(np.arange(start, stop + step / 2, step))


def worst(geo, angles, device, **options):
    """The largest relative error within 15 of the disc's centre."""
    y = torch.tensor(reference.disc_chords(geo, angles), dtype=torch.float32, device=device)
    x = tt.fdk(y, geo, angles, **options).cpu().numpy().ravel()
    centres = reference.voxel_centres(geo)
    inside = np.hypot(centres[:, 0] - 5, centres[:, 1] + 3) <= 15
    return np.abs(x[inside] / 0.02 - 1).max()


SCANS = {
    "24 views": (fan(), turn(24)),
    "360 views": (fan(), TURN),
    "2048 views": (fan(), turn(2048)),
    "small voxels": (fan(dVoxel=0.6), TURN),
    "oblong voxels": (fan(dVoxel=(3, 1.7, 0.8)), TURN),
    "small pixels": (fan(nDetector=(1, 384), dDetector=0.5), TURN),
    "large pixels": (fan(nDetector=(1, 128), dDetector=1.5), TURN),
    "shifted volume": (fan(offOrigin=(0, 4, -6)), TURN),
    "parallel half turn": (fan(**PARALLEL), degrees(0, 179)),
    "parallel half turn, both ends": (fan(**PARALLEL), degrees(0, 180)),
    "parallel, 270°": (fan(**PARALLEL), degrees(0, 270)),
    "parallel turn": (fan(**PARALLEL), TURN),
    "parallel half turn, off centre": (fan(**PARALLEL, offDetector=(0, 6)), degrees(0, 179)),
    "parallel half fan": (fan(**PARALLEL, offDetector=(0, 35.2)), TURN),
    "both ends": (fan(), degrees(0, 360)),
    "shuffled": (fan(), RNG.permutation(TURN)),
    "two turns": (fan(), degrees(0, 719)),
    "uneven": (fan(), np.r_[degrees(0, 90, 0.5), degrees(92, 358, 2)]),
    "float32 angles": (fan(), degrees(0, 719).astype(np.float32)),
    "short": (fan(), degrees(0, 220)),
    "short, reversed": (fan(), degrees(0, 220)[::-1]),
    "short, clockwise": (fan(), -degrees(0, 220)),
    "short, wrapped": (fan(), degrees(300, 520) % (2 * np.pi)),
    "short, shuffled": (fan(), RNG.permutation(degrees(0, 300))),
    "short, small offset": (fan(offDetector=(0, 0.2)), degrees(0, 220)),
    "short, COR": (fan(COR=3), degrees(0, 220)),
    "half fan": (fan(offDetector=(0, 70.5)), TURN),
    "half fan, left": (fan(offDetector=(0, -70.5)), TURN),
    "half fan, per view": (fan(offDetector=np.tile((0, 70.5), (360, 1))), TURN),
    "half fan, jitter": (fan(offDetector=np.outer(RNG.normal(70.5, 1, 360), (0, 1))), TURN),
    "half fan by COR": (fan(COR=35), TURN),
    "half fan by COR, left": (fan(COR=-35), TURN),
    "half fan, views dropped": (fan(offDetector=(0, 70.5)), np.delete(TURN, [100, 101])),
    "small offset": (fan(offDetector=(0, 0.2)), TURN),
    "jitter": (fan(offDetector=np.outer(RNG.normal(0, 2, 360), (0, 1))), TURN),
    "raised panel": (fan(nDetector=(9, 192), offDetector=(3, 0)), TURN),
    "yawed panel": (fan(rotDetector=(0, 0, 0.15)), TURN),
    "tilted panel": (fan(nDetector=(9, 192), rotDetector=(0.02, 0.03, -0.03)), TURN),
    "mirrored panel": (fan(rotDetector=(np.pi, 0, 0), offDetector=(0, 70.5)), TURN),
    "tall cone": (
        fan(nVoxel=(5, 64, 64), dVoxel=(9, 1, 1), nDetector=(48, 192), dDetector=(2, 1)),
        turn(90),
    ),
    "curved": (fan(**CURVED), TURN),
    "curved, short": (fan(**CURVED, offDetector=(0, 0.25)), degrees(0, 270)),
    "curved half fan": (fan(**CURVED, offDetector=(0, 70.5)), TURN),
    "curved half fan by COR": (fan(**CURVED, COR=-18), TURN),
    "curved, raised": (fan(**CURVED, nDetector=(41, 192), offDetector=(15, 0)), turn(90)),
    "last Euler angle": (fan(), np.outer(degrees(0, 220), (0, 0, 1))),
}


@pytest.mark.parametrize("name", SCANS)
def test_the_disc_is_flat(name, device):
    assert worst(*SCANS[name], device) < 0.01


def test_a_scan_too_short_for_its_fan_warns_and_gets_parker_weights(device):
    with pytest.warns(ScanWarning, match="spans 195°.*207°"):
        assert worst(fan(), degrees(0, 195), device) < 0.01


@pytest.mark.parametrize("stop", [120, 180])
def test_half_a_turn_or_less_warns_and_is_weighted_as_in_tigre(stop):
    angles = degrees(0, stop)
    y = torch.tensor(reference.disc_chords(fan(), angles))
    with pytest.warns(ScanWarning, match=f"spans {stop}°"):
        x = tt.fdk(y, fan(), angles)
    padded = torch.cat([y, y.new_zeros(360 - len(y), 1, 192)])
    assert error(x, tt.fdk(padded, fan(), TURN) * 360 / len(y)) < 1e-9


def test_limited_parallel_views_warn_and_keep_their_share():
    geo, y = fan(**PARALLEL), torch.rand(180, 1, 192, dtype=torch.float64)
    y[120:] = 0
    with pytest.warns(ScanWarning, match="cover 120°"):
        x = tt.fdk(y[:120], geo, degrees(0, 119))
    assert error(x, tt.fdk(y, geo, degrees(0, 179))) < 1e-9


def test_weights_can_be_forced():
    half_fan = fan(offDetector=(0, 70.5))
    assert worst(half_fan, TURN, "cpu", dowang=True) < 0.01
    assert worst(half_fan, TURN, "cpu", dowang=False) > 0.1
    assert worst(fan(), degrees(0, 220), "cpu", parker=False) > 0.03
    assert worst(fan(), TURN, "cpu", parker=True) < 0.01
    assert noise(fan(), TURN, parker=True) > 1.05 * noise(fan(), TURN)


def test_random_views_that_look_short_can_be_declared_full():
    angles = np.deg2rad(np.r_[0:331:6])
    assert noise(fan(), angles, parker=False) != noise(fan(), angles)
    assert worst(fan(), angles, "cpu", parker=False) < 0.01


def noise(geo, angles, **options):
    y = torch.randn(4, len(angles), *geo.nDetector, generator=torch.Generator().manual_seed(0))
    return float(tt.fdk(y, geo, angles, **options).std())


@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_four_turns_halve_the_noise(jitter):
    angles = degrees(0, 1439) + np.random.default_rng(0).normal(0, jitter, 1440)
    assert noise(fan(), angles) / noise(fan(), TURN) == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize("dowang", [None, True])
@pytest.mark.parametrize("offset", [0.2, 3])
def test_a_small_offset_adds_no_noise(offset, dowang):
    geo = fan(offDetector=(0, offset), dVoxel=0.9)
    assert noise(geo, TURN, dowang=dowang) < 1.01 * noise(geo, TURN, dowang=False)


@pytest.mark.parametrize(
    ("geo", "angles", "message"),
    [
        (cone(offOrigin=np.outer(np.arange(12) % 2, (8, 0, 0))), turn(12), "travels.*iterative"),
        (cone(), np.stack([turn(12), np.arange(12) % 2 / 9, np.zeros(12)], 1), "varies.*iterative"),
        (cone(DSO=200 + 50 * np.cos(turn(12))), turn(12), "one circle.*iterative"),
        (cone(rotDetector=(1, 0, 0)), turn(12), "rows leave.*iterative"),
        (cone(rotDetector=(0, 0.5, 0)), turn(12), "leans.*iterative"),
        (cone(detector="curved", DSD=400 + turn(12)), turn(12), "changes its distance"),
        (cone(offDetector=np.outer([25, -25] * 6, (0, 1))), turn(12), "sideways.*iterative"),
        (cone(offDetector=(0, 40)), turn(12), "axis is off the panel"),
        (fan(offDetector=(0, 70.5)), degrees(0, 220), "Half-fan weights need a full turn"),
    ],
)
def test_what_fdk_does_not_model_warns(geo, angles, message):
    with pytest.warns(ScanWarning) as record:
        x = tt.fdk(torch.ones(len(angles), *geo.nDetector), geo, angles)
    assert x.isfinite().all()
    assert pytest.RaisesExc(ScanWarning, match=message).matches(record[0].message)


def test_a_circle_about_another_axis():
    """Turning the second Euler angle orbits y. With the panel rolled, that is a scan of x.mT."""
    geo = cone(nVoxel=12, nDetector=(14, 16))
    rolled = cone(nVoxel=12, nDetector=(14, 16), rotDetector=(-np.pi / 2, 0, 0))
    y = torch.randn(20, 14, 16, dtype=torch.float64)
    x = tt.fdk(y, rolled, np.outer(turn(20), (0, 1, 0)))
    assert error(x.flip(0).transpose(0, 1), tt.fdk(y, geo, turn(20))) < 1e-9


def test_the_filter_is_the_keyword_or_else_the_geometrys():
    y, angles = torch.randn(12, 22, 36), turn(12)
    hann = tt.fdk(y, cone(), angles, filter="hann")
    assert error(hann, tt.fbp(y, cone(), angles)) > 0.1
    assert torch.equal(tt.fdk(y, cone(filter="hann"), angles), hann)
    assert torch.equal(tt.Projector(cone(filter="hann"), angles).fdk(y), hann)
    assert torch.equal(tt.fdk(y, cone(filter="cosine"), angles, filter="hann"), hann)


@pytest.mark.parametrize("offset", [0, 20, -20])
def test_a_tensor_is_a_window_up_to_nyquist(offset, device):
    A = tt.Projector(cone(offDetector=(0, offset)), turn(12))
    y = torch.randn(2, *A.range_shape, device=device)
    hann = (1 + torch.linspace(0, np.pi, 1000).cos()) / 2
    assert error(A.fdk(y, filter=hann), A.fdk(y, filter="hann")) < 1e-5
    assert error(A.fdk(y, filter=[2]), 2 * A.fdk(y)) < 1e-5
    assert error(A.fdk(y, filter=np.ones(7), cutoff=0.4), A.fdk(y, cutoff=0.4)) < 1e-5
    assert A.fdk(y[:0], filter=hann).shape == (0, *A.domain_shape)


@pytest.mark.parametrize(("frequency", "gain"), [(0.25, 0.5), (0.75, 0)])
def test_cutoff_is_a_fraction_of_nyquist(frequency, gain):
    """One parallel view of a wave, whose amplitude the ramp multiplies by its frequency."""
    geo = fan(mode="parallel", nVoxel=(1, 512, 1), nDetector=(1, 512))
    wave = torch.cos(np.pi * frequency * torch.arange(512.0))
    x = quietly(tt.fdk)(wave.view(1, 1, -1), geo, [0.0], filter="hann", cutoff=0.5).flatten()
    assert (x - np.pi * gain * frequency / 2 * wave)[200:300].abs().max() < 1e-3


@pytest.mark.parametrize("window", ["hann", torch.rand(9)], ids=["named", "tensor"])
def test_chunks_of_views_change_nothing(window, device, monkeypatch):
    A = tt.Projector(*SCANS["half fan, jitter"])
    y = torch.randn(2, *A.range_shape, device=device, requires_grad=True)
    weight = torch.randn(2, *A.domain_shape, device=device)

    def results():
        x = A.fdk(y, filter=window)
        return x, *torch.autograd.grad(x, y, weight)

    whole = results()
    monkeypatch.setattr(prefilter, "CHUNK_FLOOR", 1)
    assert max(map(error, results(), whole)) < 1e-5
