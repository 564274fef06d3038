import numpy as np
import pytest
import torch
from faults import chord, grid, rods

from torch_tigre.preprocess import line_integrals, subtract_air


def scene(name, views, nv, nu):
    _, v, u = grid(views, nv, nu)
    y = rods(views, nv, nu)
    return {
        "rods": y,
        "faint": y / 100,
        "holder": y + 0.3 * (v < nv // 4),
        "half fan": 0 * y + chord(0.8, u / nu + 0.5),
        "tight": 0 * y + 4 * chord(0.47, u / nu),
    }[name]


@pytest.mark.parametrize("noise", [0, 0.003, 0.1])
@pytest.mark.parametrize(
    ("name", "nv"),
    [("rods", 1), ("half fan", 2), ("faint", 24), ("holder", 32), ("half fan", 24), ("tight", 24)],
)
def test_the_flux_of_each_view_is_found_without_bias(device, name, nv, noise):
    random, clean = np.random.default_rng(0), scene(name, 48, nv, 192)
    flux = random.uniform(-0.5, 0.5, (48, 1, 1))
    y = torch.tensor(clean + flux + random.normal(0, noise, clean.shape), device=device).float()
    error = (y - subtract_air(y)).cpu().numpy()[:, :1, :1] - flux
    # Under heavy noise, the rim of a tight object cannot quite be told from air.
    slack = 2 if name == "tight" else 1
    assert abs(error.mean()) < slack * 0.08 * noise + 1e-6
    assert error.std() < slack * 0.5 * noise / nv**0.5 + 1e-6


def test_the_level_does_not_jump_as_the_beam_drifts(device):
    """Air on the left darkens by 0.001 a view against the right, and no ray does by more."""
    _, v, u = grid(1, 64, 192)
    air = 0.001 * np.arange(100)[:, None, None] * (u < 0) + 0.02 * (v / 32) ** 2
    y = torch.tensor(air + 4 * chord(0.3, u / 192), device=device)
    levels = (y - subtract_air(y))[:, 0, 0]
    assert levels.diff().abs().max() < 0.002


def test_views_are_independent_and_outliers_ignored(device):
    y = torch.tensor(rods(6, 1, 256), device=device) + 0.01 * torch.randn(6, 1, 256, device=device)
    y[0, 0, 2], y[1, 0, 3], y[2, 0, 250], y[5] = -5, 12, torch.nan, 0
    whole = subtract_air(y.reshape(2, 3, 1, 256) + 0.4).reshape(y.shape)
    torch.testing.assert_close(whole, y, atol=0.006, rtol=0, equal_nan=True)
    torch.testing.assert_close(subtract_air(y[3:4] + 0.4), whole[3:4])


@pytest.mark.parametrize(
    "air", [slice(3, 5), slice(4, 2, -1), np.isin(np.arange(12).reshape(2, 6), (3, 10))]
)
def test_given_air(device, air):
    y = torch.arange(24.0, device=device).reshape(2, 2, 6)
    want = (y[0] - 6.5).expand(2, 2, 6)
    torch.testing.assert_close(subtract_air(y, air), want)


def test_a_change_of_flux_has_no_gradient(device):
    flux = torch.zeros(2, 1, 1, device=device, requires_grad=True)
    subtract_air(torch.rand(2, 8, 32, device=device) + flux).sum().backward()
    assert flux.grad.abs().max() < 1e-3


@pytest.mark.parametrize("shape", [(0, 3, 4), (1, 1, 1), (2, 5, 2), (1, 2, 7)])
def test_tiny_panels(shape):
    np.testing.assert_array_equal(subtract_air(np.full(shape, 3, np.uint16)), np.zeros(shape))


@pytest.mark.parametrize("air", [False, 10, slice(9, 12), np.zeros((3, 4), bool), np.ones((3, 4))])
def test_bad_air(air):
    with pytest.raises(ValueError, match="air must"):
        subtract_air(torch.ones(2, 3, 4), air)


def test_the_wire_scan(wire_frames):
    """Its air is uneven: it reads 0.41 in the first columns, and 0.32 above the sample."""
    y = line_integrals(*wire_frames)
    assert abs(subtract_air(y, slice(0, 5))[..., :5].mean()) < 1e-5
    levels = (y - subtract_air(y))[:, 0, 0]
    assert ((levels > 0.32) & (levels < 0.41)).all()
