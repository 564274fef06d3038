from pathlib import Path

import numpy as np
import pytest
import torch
from faults import chord, grid, rods, stripes

from torch_tigre.errors import ScanWarning
from torch_tigre.preprocess import remove_rings, rings

SPARES_WALLS = pytest.mark.xfail(
    reason="0.46 is left, as a filter that takes more also wears a thin wall away", strict=True
)


def cleaned(device, y, **options):
    return remove_rings(torch.tensor(y, device=device).float(), **options).cpu().numpy()


@pytest.mark.parametrize(
    ("kind", "views", "noise", "unit", "most_left"),
    [
        ("full", 100, 0, 1, 0.1),
        ("full", 100, 0, 1e-6, 0.1),
        ("full", 9, 0, 1, 0.3),
        ("full", 720, 0.05, 1e3, 0.25),
        ("partial", 200, 0.005, 1, 0.5),
        pytest.param("partial", 200, 0.005, 1, 0.4, marks=SPARES_WALLS),
        ("every pixel", 100, 0.005, 1, 0.5),  # the rest is smooth, and so makes no ring
    ],
)
def test_stripes_are_removed(device, kind, views, noise, unit, most_left):
    y = rods(views, 1, 512) + np.random.default_rng(1).normal(0, noise, (views, 1, 512))
    fault = stripes(kind, views, 512)
    left = cleaned(device, (y + fault) * unit) / unit - y
    assert np.linalg.norm(left) < most_left * np.linalg.norm(fault)


@pytest.mark.parametrize("nu", [96, 512])
def test_a_clean_scan_and_a_centred_edge_are_spared(device, nu):
    u = grid(96, 1, nu)[2] / nu
    cylinder = np.broadcast_to(2 * chord(0.4, u), (96, 1, nu))
    assert abs(cleaned(device, cylinder) - cylinder).max() < 0.01 * cylinder.max()
    assert (cleaned(device, rods(96, 1, nu)) - rods(96, 1, nu)).std() < 0.7 / nu


@pytest.mark.parametrize("off_centre", [0.02, 0.04])
def test_a_thin_wall_near_one_radius_is_spared(device, off_centre):
    """The wall of this tube is 4 pixels thick, and lingers in the same columns for many views."""
    angle, _, u = grid(180, 1, 128)
    u = (u[:, None] + np.linspace(-0.4, 0.4, 5)) / 128 - off_centre * np.cos(angle)[..., None]
    tube = 3 * (chord(0.35, u) - chord(0.32, u)).mean(-1)
    y = tube + np.random.default_rng(0).normal(0, 0.002, tube.shape)
    assert np.linalg.norm(cleaned(device, y) - y) < 0.005 * np.linalg.norm(y)


def test_the_walnut_keeps_its_shell():
    """Its views were binned 16 times, which left no stripes."""
    path = Path(__file__).parents[2] / "examples" / "data" / "walnut.npz"
    y = np.load(path)["proj"][:, 20:110:12].astype(np.float32)
    assert np.linalg.norm(remove_rings(y) - y) < 0.003 * np.linalg.norm(y)


def test_width_and_partial_limit_what_is_removed(device):
    y = np.zeros((48, 1, 96))
    y[:, :, 20:27], y[12:24, :, 60] = 0.1, -0.1
    np.testing.assert_allclose(cleaned(device, y, partial=False), y, atol=0.01)
    np.testing.assert_allclose(cleaned(device, y, width=7), 0, atol=1e-6)


def test_bands_and_chunks_equal_the_whole(device, monkeypatch):
    y = torch.rand(2, 30, 3, 40, device=device) + torch.rand(3, 40, device=device)
    y[0, 3, 0, 5] = torch.nan
    before, whole = y.clone(), remove_rings(y)
    assert whole.isnan().sum() == 1
    torch.testing.assert_close(y, before, equal_nan=True, atol=0, rtol=0)
    torch.testing.assert_close(remove_rings(y[1, :, 1:2]), whole[1, :, 1:2])
    for name in "_CHUNK", "_CHUNK_ON_CPU":
        monkeypatch.setattr(rings, name, 1)
    torch.testing.assert_close(remove_rings(y), whole, equal_nan=True)


def test_the_stripes_are_constant_for_autograd(device):
    y = torch.rand(8, 1, 20, device=device, requires_grad=True)
    remove_rings(y).sum().backward()
    assert (y.grad == 1).all()


@pytest.mark.parametrize("nu", [1, 2, 4])
def test_narrow_panels(nu):
    np.testing.assert_allclose(remove_rings(np.full((24, 1, nu), 7, np.uint16)), 7, rtol=1e-6)


def test_bad_arguments():
    y = torch.rand(4, 1, 20)
    with pytest.warns(ScanWarning, match="at least 5 views"):
        assert torch.equal(remove_rings(y), y)
    with pytest.raises(ValueError, match="width must"):
        remove_rings(y, width=0)
