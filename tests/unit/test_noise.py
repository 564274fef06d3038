"""The physical noise model, and TIGRE's. Bounds are at least five standard errors wide."""

import math

import numpy as np
import pytest
import torch

from torch_tigre import noise
from torch_tigre.utilities import CTnoise

N = 200_000
MODELS = {
    "counts": lambda y, **more: noise.counts(y, 1e4, electronic=3, **more),
    "add": lambda y, **more: noise.add(y, 1e4, electronic=3, **more),
    "CTnoise": lambda y, **more: CTnoise.add(y, Poisson=1e4, Gaussian=np.array([0, 3]), **more),
}


def assert_moments(samples, mean, variance):
    samples = samples.double()
    assert abs(samples.mean() - mean) < 5 * math.sqrt(variance / samples.numel()) + 1e-6 * mean
    assert samples.var().item() == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize(("photons", "electronic"), [(5, 0), (1e3, 20), (1e6, 0), (1e11, 0)])
def test_counts_have_beers_mean_and_both_variances(photons, electronic, device, dtype):
    y = torch.full((N,), 1.5, device=device, dtype=dtype)
    got, mean = noise.counts(y, photons, electronic=electronic), photons * math.exp(-1.5)
    assert (got.dtype, got.device) == (dtype, y.device)
    assert_moments(got, mean, mean + electronic**2)


def test_few_counts_are_poissons(device):
    got = noise.counts(torch.zeros(N, device=device), 2)
    for k in range(5):
        chance = math.exp(-2) * 2**k / math.factorial(k)
        assert (got == k).float().mean().item() == pytest.approx(chance, abs=0.005)


def test_line_integrals_get_the_variance_of_their_counts(device):
    doses = torch.tensor([[1e5], [1e6]])
    got = noise.add(torch.full((2, N), 2.0, device=device), doses, electronic=50)
    for row, mean in zip(got, (doses.ravel() * math.exp(-2)).tolist(), strict=True):
        variance = (mean + 50**2) / mean**2
        assert_moments(row, 2 + variance / 2, variance)


def test_a_starved_pixel_reads_half_a_count_and_nan_stays_put(device):
    got = noise.add(torch.tensor([80, math.inf, math.nan], device=device), 1000)
    assert got[:2].tolist() == pytest.approx([math.log(2000)] * 2)
    assert got[2].isnan()


def test_tigres_noise_scales_each_scan_by_its_peak(device):
    peaks = torch.tensor([200.0, 3.0], device=device)
    y = peaks.view(2, 1, 1, 1) * torch.tensor([[0.25], [1]], device=device).expand(2, N)
    got = CTnoise.add(y, Poisson=1e5, Gaussian=np.array([400, 100]))
    for scan, peak in zip(got, peaks.tolist(), strict=True):
        for row, share in zip(scan[0], (0.25, 1), strict=True):
            mean = 1e5 * math.exp(-share)
            variance = (mean + 100**2) / (mean + 400) ** 2
            assert_moments(row / peak, math.log(1e5 / (mean + 400)) + variance / 2, variance)


def test_tigres_defaults_give_few_photons_and_a_finite_result():
    y = np.zeros((1, 2, N))
    y[0, 1] = 200  # so that there are 8 photons
    got = CTnoise.add(y)
    assert got.dtype == np.float32
    assert np.isfinite(got).all()
    assert_moments(torch.from_numpy(8 * np.exp(-got[0, 0] / 200)), 8, 8.25)


@pytest.mark.parametrize("name", MODELS)
def test_a_seed_or_a_generator_repeats_the_noise(name, device):
    model, y = MODELS[name], torch.rand(3, 4, 5, device=device)
    before = y.clone()
    torch.manual_seed(1)
    first, second = model(y), model(y)
    torch.manual_seed(1)
    own = [model(y, generator=torch.Generator(device).manual_seed(7)) for _ in range(2)]
    assert torch.equal(*own)
    assert torch.equal(model(y), first)
    assert not torch.equal(first, second)
    assert torch.equal(y, before)


@pytest.mark.parametrize("name", MODELS)
def test_numpy_gets_the_noise_of_a_cpu_tensor(name):
    y = torch.rand(3, 4, 5).half()
    torch.manual_seed(1)
    want = MODELS[name](y)
    torch.manual_seed(1)
    got = MODELS[name](y.numpy())
    assert (type(got), got.dtype) == (np.ndarray, np.float32)
    assert np.array_equal(got, want)


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_is_that_of_the_noiseless_value(name, device):
    y = torch.rand(3, 4, 5, device=device, requires_grad=True)
    MODELS[name](y).sum().backward()
    torch.testing.assert_close(y.grad, -1e4 * (-y).exp() if name == "counts" else y**0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: noise.add(y, 0), "photons must be finite and positive; got 0"),
        (lambda y: noise.add(y, 10, electronic=-1), "electronic must be"),
        (lambda y: noise.add(y, np.ones(3)), r"photons\[:, None, None\]"),
        (lambda y: CTnoise.add(y, 1e5), "Gaussian must be"),
        (lambda y: CTnoise.add(y, Poisson=-1), "Poisson must be"),
        (lambda y: CTnoise.add(y), "Poisson=1e5"),
        (lambda y: CTnoise.add(0 * y, Poisson=1e5), "largest value"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.rand(3, 4, 5))
