"""FDK's filter by torch's own operations, for what `Prefilter` leaves out.

They give a learned window or geometry its derivatives, and let each scan of a batch have its own
extension and bend.
"""

import functools
from collections.abc import Iterable

import torch

from .._compat.torch_internals import unobserved
from .._core.constants import Constant, as_tensor
from .._core.scan import Scan
from . import filters, truncation
from .prefilter import budget_for, chunks_of
from .weights import Weights


def filter_rows(
    scan: Scan,
    rows: torch.Tensor,
    weights: Weights,
    window: str | torch.Tensor,
    cutoff: float,
    truncated: torch.Tensor | None = None,
) -> torch.Tensor:
    """From weighted projections to those of the extended panel.

    Given the projections without weights as `truncated`, it first continues them beyond the panel.
    """
    device, width = rows.device, weights.width
    first, end = (0, width) if weights.own is None else (as_tensor(n, device) for n in weights.own)
    margin = 0 if truncated is None else -(-width * 6 // 10)  # more than a row is continued by
    widest = width + margin  # from a column that is kept to the furthest that is not zero
    narrowest = widest if weights.own is None or margin else scan.panel_shape[1]
    precision = rows.dtype if weights.bend is None else torch.float64
    if isinstance(window, str):
        spectra = _named_spectra(window, cutoff, narrowest, widest).on(device, precision)
    else:
        spectra = _spectra(window.to(device, non_blocking=window.is_cpu), cutoff, narrowest, widest)
    spectrum, lengths = spectra[0], _lengths(narrowest, widest)
    for i, shorter in enumerate(lengths[:-1], 1):
        spectrum = torch.where(2 * (end - first) > shorter, spectra[i], spectrum)  # type: ignore[arg-type]

    gain = None
    if weights.bend is not None:
        bend = as_tensor(weights.bend, device)
        spectrum = filters.for_arc(spectrum, bend, widest)
        gain = filters.arc_gain(bend, width, (first + end - 1) / 2)
    if weights.own is not None:
        columns = torch.arange(width, device=device)
        kept = (columns >= first) & (columns < end)
        gain = kept if gain is None else gain * kept
    spectrum = spectrum.to(rows.dtype)

    if not rows.numel():
        return rows[..., :1] * spectrum.sum().expand(width)
    # A graph for any size of batch is cut into chunks as a single item would be.
    sample = rows if isinstance(rows.numel(), int) else rows[(0,) * (rows.ndim - 3)]
    views = chunks_of(sample, lengths[-1], budget_for(scan, sample, 1))[0].stop
    chunks: Iterable[torch.Tensor] = rows.split(views, -3)
    if truncated is not None:
        ends = first - weights.before, end - weights.before
        pairs = zip(chunks, truncated.split(views, -3), strict=True)
        chunks = (truncation.extended(*pair, *ends, margin) for pair in pairs)
    parts = [filters.convolve(p, spectrum, weights.before, widest)[..., margin:] for p in chunks]
    rows = parts[0] if len(parts) == 1 else torch.cat(parts, -3)
    return rows if gain is None else rows * gain.to(rows.dtype)


def _lengths(narrowest: int, widest: int) -> list[int]:
    """Every padded length that a panel between these widths can have, from the least."""
    lengths = [filters.padded_length(narrowest)]
    while lengths[-1] < 2 * widest:
        lengths.append(filters.padded_length(lengths[-1] // 2 + 1))
    return lengths


def _spectra(
    window: str | torch.Tensor, cutoff: float, narrowest: int, widest: int
) -> torch.Tensor:
    """One for each of `_lengths`, all at the longest.

    A window is sampled at its panel's padded length. So with these, a scan is filtered as it would
    be alone, however wide the panel that it shares.
    """
    *shorter, longest = _lengths(narrowest, widest)
    device = torch.device("cpu") if isinstance(window, str) else window.device
    found = [
        filters.lengthened(filters.response(window, cutoff, n, device), longest) for n in shorter
    ]
    return torch.stack([*found, filters.response(window, cutoff, longest, device)])


@functools.lru_cache(maxsize=32)  # each is as long as a few rows
def _named_spectra(window: str, cutoff: float, narrowest: int, widest: int) -> Constant:
    with unobserved():
        return Constant(_spectra(window, cutoff, narrowest, widest).numpy())
