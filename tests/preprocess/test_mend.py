import numpy as np
import pytest
import torch

from torch_tigre.preprocess import mend
from torch_tigre.preprocess.dead_pixels import REACH


def test_a_plane_is_restored(device):
    plane = 0.3 * torch.arange(20.0)[:, None] - 0.1 * torch.arange(30.0)
    want = torch.stack([plane, 2 - plane]).to(device)
    dead = torch.zeros(20, 30, dtype=torch.bool, device=device)
    dead[3, 3] = dead[:, 8:11] = dead[6:8] = dead[11:18, 14:25] = True
    y = want.masked_fill(dead, torch.nan)
    got = mend(y, dead)
    torch.testing.assert_close(got, want, atol=5e-3, rtol=0)
    assert torch.equal(got[:, ~dead], want[:, ~dead])
    assert y[:, dead].isnan().all()


def test_a_band_with_its_margin_equals_the_whole(device):
    y, dead = torch.rand(2, 16, 9, device=device), torch.rand(16, 9, device=device) < 0.5
    dead[0] = dead[5:11] = True
    whole = mend(y, dead)
    assert not whole[:, 7:9].any()
    for row in range(16):
        band = slice(max(row - REACH, 0), row + REACH + 1)
        assert torch.equal(mend(y[:, band], dead[band])[:, row - band.start], whole[:, row])


def test_one_row_of_counts():
    y = np.array([[[9, 2, 9, 9, 8, 9, 9]]], np.uint16)
    np.testing.assert_allclose(mend(y, y[0] == 9), [[[2, 2, 4, 6, 8, 8, 8]]], rtol=1e-6)


def test_a_run_of_dead_pixels_ends_with_its_row(device):
    y = torch.tensor([[[1.0, 2, 0, 0], [0, 0, 2, 1]]], device=device)
    dead = y[0] == 0
    # Each has one sound pixel 1 or 2 away in its row, and one 1 away in its column.
    want = [[1, 2, 2, (2 / 2 + 1) / 1.5], [(2 / 2 + 1) / 1.5, 2, 2, 1]]
    np.testing.assert_allclose(mend(y, dead)[0].cpu(), want, rtol=1e-6)
    assert torch.equal(mend(y, torch.zeros_like(dead)), y)


def test_gradients(device):
    y = torch.rand(1, 4, 5, dtype=torch.float64, device=device, requires_grad=True)
    dead = torch.rand(4, 5, device=device) < 0.4
    dead[2] = True
    assert torch.autograd.gradcheck(lambda y: mend(y, dead), y, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("dead", [torch.zeros(3, 4), torch.zeros(4, 3, dtype=torch.bool)])
def test_a_bad_mask(dead):
    with pytest.raises(ValueError, match=r"dead must be booleans of the panel's shape \(3, 4\)"):
        mend(torch.ones(2, 3, 4), dead)
