"""The ramp filter, its windows, and the convolution of rows with it."""

import math
from collections.abc import Callable

import torch
from torch.nn import functional

_WIDEST = math.radians(165)  # a curved panel spans 160° at most

# Each takes frequencies from 0 to π.
WINDOWS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "ram_lak": torch.ones_like,
    "shepp_logan": lambda w: torch.sinc(w / (2 * math.pi)),
    "cosine": lambda w: torch.cos(w / 2),
    "hamming": lambda w: 0.54 + 0.46 * torch.cos(w),
    "hann": lambda w: (1 + torch.cos(w)) / 2,
}


def padded_length(width: int) -> int:
    """A length of 2^k or 3 · 2^k at which circular convolution of `width` samples is linear."""
    power = max(64, 1 << (2 * width - 1).bit_length())
    return power * 3 // 4 if power > 64 and power * 3 // 4 >= 2 * width else power


def response(
    window: str | torch.Tensor, cutoff: float, length: int, device: torch.device
) -> torch.Tensor:
    """The band-limited ramp times the window, in float64, at the frequencies of `rfft`.

    A named window is stretched to end at `cutoff`. A tensor spans zero to Nyquist, and is cut.
    """
    index = torch.arange(length, dtype=torch.float64, device=device)
    distance = torch.minimum(index, length - index)
    kernel = torch.where(distance % 2 == 1, -1 / (math.pi * distance) ** 2, (distance == 0) / 4)
    frequency = index[: length // 2 + 1] / (length // 2)
    if isinstance(window, str):
        gain = WINDOWS[window](math.pi / cutoff * frequency)
    else:  # by indexing, as the backward of `interpolate` is not deterministic on a GPU
        window = window.to(device, torch.float64)
        position = frequency * (len(window) - 1)
        gain = window[position.long()].lerp(window[position.ceil().long()], position.frac())
    return torch.fft.rfft(kernel).real * gain * (frequency <= cutoff)


def lengthened(spectrum: torch.Tensor, length: int) -> torch.Tensor:
    """At another padded length, the spectrum with the same kernel as far as this one's reaches."""
    kernel = torch.fft.irfft(spectrum)
    index = torch.arange(length, device=kernel.device)
    return torch.fft.rfft(
        kernel[torch.minimum(index, length - index).clamp(max=len(kernel) // 2)]
    ).real


def for_arc(spectrum: torch.Tensor, bend: torch.Tensor, width: int) -> torch.Tensor:
    """For columns `bend` radians apart: the kernel times (γ / sin γ)², after Kak and Slaney."""
    kernel = torch.fft.irfft(spectrum)
    length = kernel.shape[-1]
    index = torch.arange(length, dtype=kernel.dtype, device=kernel.device)
    # No two columns that are kept are further apart than either limit, and beyond lies a pole.
    angle = (torch.minimum(index, length - index).clamp(max=width) * bend).clamp(max=_WIDEST)
    return torch.fft.rfft(kernel / torch.sinc(angle / math.pi) ** 2).real


def arc_gain(bend: torch.Tensor, width: int, middle: float | torch.Tensor) -> torch.Tensor:
    """The factor for each filtered column of a curved panel: see panel.py."""
    columns = torch.arange(width, dtype=torch.float64, device=bend.device)
    return torch.cos(bend * (columns - middle)) ** 2


def convolve(rows: torch.Tensor, spectrum: torch.Tensor, before: int, width: int) -> torch.Tensor:
    """Filter `rows`, placed `before` samples into a line of zeros, and keep its first `width`."""
    length = 2 * (spectrum.shape[-1] - 1)
    line = functional.pad(rows, (before, length - before - rows.shape[-1]))
    return torch.fft.irfft(torch.fft.rfft(line) * spectrum, length)[..., :width]
