import numpy as np
import pytest
import torch
from faults import break_pixels, chord, counted, grid, rods

from torch_tigre.errors import ScanWarning
from torch_tigre.preprocess import find_dead_pixels


def found(device, *frames):
    return find_dead_pixels(*(torch.tensor(f, device=device) for f in frames)).cpu().numpy()


def still_objects(nv, nu):
    """Line integrals with features that stay put, and might be taken for faults."""
    angle, v, u = grid(12, nv, nu)
    moving, radius = rods(12, nv, nu), np.hypot(u, v)
    objects = {
        "air": 0 * u,
        "rods": moving,
        "wire": 5.0 * (u == 0),
        "wire among rods": moving + 3.0 * (u == 0),
        "opaque wire with a penumbra": 30.0 * (u == 0) + 0.5 * (abs(u) == 1),
        "bead": 2.5 * (radius == 0),
        "tube": 0.2 * (chord(20, u) - chord(19, u)),
        "narrow bore": 0.1 * (chord(20, u) - chord(1, u)),
        "plate": moving + 2.0 * (v == 0),
        "gap between stacked parts": (moving + 0.05 * chord(26, u)) * (v != 0),
        "opaque ball": 10 * chord(9.05, radius),
        "opaque cylinder": 50.0 * (abs(u) < 5),
        "opaque eccentric rod": 20 * chord(4, u - 3.2 * np.cos(angle)),
        "opaque nearly everywhere": 50.0 * (abs(u) < 0.45 * nu),
    }
    return {name: y + 0 * moving for name, y in objects.items()}


DETECTORS = {
    "noiseless": lambda y: np.exp(-y),
    "3 photons": lambda y: counted(y, 3),
    "10,000 photons": lambda y: counted(y, 1e4),
    "8 bits": lambda y: np.round(counted(y, 1e5) / 500),
    "saturated": lambda y: np.minimum(counted(y, 1e4), 9000),
    "nearly saturated": lambda y: np.minimum(counted(y, 1e4), 9900),
    "one view repeated": lambda y: counted(y[:1], 30).repeat(12, 0),
}


@pytest.mark.parametrize("nv", [1, 2, 24])
@pytest.mark.parametrize("detector", DETECTORS)
def test_nothing_real_is_flagged(device, detector, nv):
    objects = still_objects(nv, 64).items()
    assert not [name for name, y in objects if found(device, DETECTORS[detector](y)).any()]


def test_few_photons_in_other_units_are_no_faults(device):
    assert not found(device, 0.37 * counted(3 * rods(7, 1, 5000), 1)).any()


@pytest.mark.parametrize("nv", [1, 24])
def test_flats_clear_an_opaque_wire_and_uneven_gains(device, nv):
    _, _, u = grid(12, nv, 64)
    gain = np.random.default_rng(0).uniform(0.85, 1.15, (nv, 64)) * np.exp(-((u / 18) ** 2))
    y = rods(12, nv, 64) + 50.0 * (u == 0)
    counts, flats = counted(y, 1e4 * gain), counted(0 * y, 1e4 * gain, seed=1)
    assert not found(device, counts + 100, flats + 100, np.full((nv, 64), 100)).any()


@pytest.mark.parametrize(("photons", "unit"), [(200, 1), (2e4, 1), (2e4, 1e-9), (2e4, 1e7 / 3)])
def test_faults_are_found_from_the_views_alone(device, photons, unit):
    counts = counted(rods(30, 40, 64), photons)
    want = break_pixels(counts, photons)
    np.testing.assert_array_equal(found(device, counts * unit), want)


@pytest.mark.parametrize("nv", [1, 2])
def test_faults_on_a_panel_of_few_rows(device, nv):
    counts = counted(rods(12, nv, 128), 1e4)
    sound = counts.copy()
    counts[:, :, [0, 40, 41]], counts[:, 0, 64], counts[:, -1, 90] = 0, 5000.5, 65535
    np.testing.assert_array_equal(found(device, counts.astype(np.uint16)), (counts != sound).any(0))


def test_flats_and_darks_show_faults_of_any_shape(device):
    gain, dark = np.ones((48, 64)), np.full((48, 64), 100.0)
    gain[:, -2:] = 0
    gain[5:17, 5:17], gain[20:, 40], gain[30, 30], dark[10:30, 50] = 0, 0.1, 0.2, 4000
    noise = np.random.default_rng(0).normal(0, 3, (3, 12, 48, 64))
    y = rods(12, 48, 64)
    frames = np.stack([counted(y, 1e4 * gain), counted(0 * y, 1e4 * gain), 0 * y]) + dark + noise
    np.testing.assert_array_equal(found(device, *frames), (gain < 1) | (dark > 100))


def test_a_gap_too_high_to_mend_has_a_warning(device):
    gain = np.ones((40, 32))
    gain[:6] = gain[10:14] = 0
    assert (found(device, counted(rods(12, 40, 32), 1e4 * gain), 1e4 * gain) == (gain == 0)).all()
    gain[20:25] = 0
    with pytest.warns(ScanWarning, match="Rows 20 to 24"):
        found(device, counted(rods(12, 40, 32), 1e4 * gain), 1e4 * gain)


def test_a_lasting_nan_is_a_fault_and_a_stray_photon_is_not(device):
    counts = counted(rods(12, 8, 32), 1e4).reshape(2, 6, 8, 32)
    counts[..., 2, 3], counts[0, 0, 5, 20], counts[1, 1, 6, 9] = np.nan, 6e4, np.inf
    assert np.argwhere(found(device, counts)).tolist() == [[2, 3]]


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 5, 1), (2, 2, 2), (12, 1, 3), (1, 64, 64)])
def test_tiny_inputs(shape):
    assert not find_dead_pixels(counted(np.zeros(shape), 100)).any()


@pytest.mark.parametrize("given", [1, 2, 3])
def test_the_wire_scan_has_one_dead_pixel(wire_frames, given):
    assert np.argwhere(find_dead_pixels(*wire_frames[:given])).tolist() == [[0, 0]]
