import math

import numpy as np
import pytest
import torch

from torch_tigre.errors import ScanWarning
from torch_tigre.preprocess import line_integrals


def test_flats_and_darks_are_averaged_and_removed(device, dtype):
    y = torch.rand(2, 3, 4, 5, dtype=dtype, device=device) * 5 - 0.1
    beam, dark = 1000 + 500 * torch.rand(2, 4, 5, dtype=dtype, device=device)
    counts = dark + beam * torch.exp(-y)
    flats, darks = torch.stack([dark + 0.9 * beam, dark + 1.1 * beam]), dark.cpu().numpy()
    before = counts.clone()
    torch.testing.assert_close(line_integrals(counts, flats, darks), y, atol=1e-4, rtol=0)
    assert torch.equal(counts, before)


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_a_white_level_for_each_view(device, kind):
    counts = torch.tensor([110, 210, 410], dtype=torch.uint16, device=device)
    y = line_integrals(
        counts[:, None, None].expand(3, 1, 3), darks=np.full((1, 3), 10), white=kind([210] * 3)
    )
    torch.testing.assert_close(y[:, 0, 1].cpu(), torch.tensor([1.0, 0, -1]) * math.log(2))
    y = line_integrals(counts[:, None, None].expand(3, 1, 3), white=kind([110, 210, 410]))
    assert not y.any()


@pytest.mark.parametrize(
    ("white", "floor"), [(10, 0.5), (255, 0.5), (65535, 0.5), (1e7, 0.5), (1, 2**-17)]
)
def test_an_empty_pixel_reads_as_half_a_count(device, white, floor):
    counts = torch.tensor([[[0, -3, math.nan, 2 * floor, math.inf]]], device=device)
    want = [math.log(white / floor)] * 3 + [math.log(white / 2 / floor), -17 * math.log(2)]
    np.testing.assert_allclose(line_integrals(counts, white=white).cpu()[0, 0], want, rtol=1e-6)


@pytest.mark.parametrize("white", [1e-9, 1, 100, 1e12])
def test_units_do_not_clip_a_dense_object(white):
    y = np.linspace(0, 11, 12).reshape(1, 1, 12)
    np.testing.assert_allclose(line_integrals(white * np.exp(-y), white=white), y, atol=1e-12)


def test_a_flat_that_is_not_above_the_dark_gives_zero(device):
    flat = torch.tensor([[100, 90, math.nan, math.inf, 300]], device=device, requires_grad=True)
    counts = torch.tensor([[[100.0, 200, 0, 200, 200]]], device=device, requires_grad=True)
    y = line_integrals(counts, flat, torch.full((1, 5), 100))
    np.testing.assert_allclose(y.detach().cpu()[0, 0], [0, 0, 0, 0, math.log(2)], rtol=1e-6)
    y.sum().backward()
    np.testing.assert_allclose(counts.grad.cpu()[0, 0], [0, 0, 0, 0, -1 / 100], rtol=1e-6)
    np.testing.assert_allclose(flat.grad.cpu()[0], [0, 0, 0, 0, 1 / 200], rtol=1e-6)


@pytest.mark.parametrize("beam", [{"flats": np.full((3, 4), 100)}, {"white": 1}])
def test_a_beam_under_the_dark_has_a_warning(device, beam):
    with pytest.warns(ScanWarning, match="must be above the dark; got 0%"):
        line_integrals(torch.ones(2, 3, 4, device=device), darks=np.full((3, 4), 5000), **beam)


def test_unsigned_counts_under_the_dark_do_not_wrap():
    counts, flat, dark = (np.full((1, 1, 1), n, ">u2") for n in (90, 1100, 100))
    y = line_integrals(counts, flat, dark)
    assert y.dtype == np.float32
    assert y.item() == pytest.approx(math.log(2000))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "got neither"),
        ({"flats": np.ones((3, 4)), "white": 1}, "got both"),
        ({"flats": np.ones((4, 3))}, r"flats must .* \(3, 4\).* got shape \(4, 3\)"),
        ({"white": 1, "darks": np.ones((0, 3, 4))}, "darks must"),
        ({"white": [1, 2, 3]}, r"one for each view with shape \(2,\)"),
        ({"white": [1, 0]}, "positive and finite; got 0"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        line_integrals(torch.ones(2, 3, 4), **arguments)


def test_bad_counts():
    with pytest.raises(ValueError, match=r"counts\[None\]"):
        line_integrals(torch.ones(3, 4), white=1)
    with pytest.raises(TypeError, match="real numbers"):
        line_integrals(torch.ones(2, 3, 4, dtype=torch.complex64), white=1)
