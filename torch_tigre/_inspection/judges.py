"""Each judge gives a warning's text if a sample of projections has its fault."""

import numpy as np

from .sample import Sample


def raw_counts(sample: Sample) -> str | None:
    """Line integrals are least at the ends of a row, where counts are greatest."""
    # Taking pairs of neighbours leaves out a column that is dead or hot.
    pairs, ends = (sample.values[..., 1:], sample.values[..., :-1]), sample.ends.max(-1)
    least, most = np.fmin.reduce(np.maximum(*pairs), -1), np.fmax.reduce(np.minimum(*pairs), -1)
    depth = np.maximum(0.02 * np.abs(most), 7 * sample.noise)  # which noise alone does not reach
    dips = (ends - least > depth) & (ends > 0.7 * most)
    if 2 * dips.sum() <= ((most - least > depth) & np.isfinite(ends)).sum():
        return None
    return (
        f"The projections are brightest at the panel's edges (about {np.median(ends[dips]):.3g}), "
        "as raw counts or transmission are. They must be line integrals: pass -log(counts / flat)."
    )


def wrong_sign(sample: Sample) -> str | None:
    """Noise alone gives values below zero, and as many above."""
    low = np.nanmedian(np.fmin.reduce(sample.values, (1, 2)))
    if -low <= 5 * max(sample.peak, 2 * sample.noise):
        return None
    return (
        f"The projections are negative, down to about {low:.3g}. Line integrals are 0 in air and "
        "positive in the object: pass -log(counts / flat), with the minus and the flat field."
    )


def truncation(sample: Sample, fraction: float) -> str | None:
    """Whether the object crosses an edge of the panel in over a `fraction` of the views."""
    ends = sample.ends
    # Half as many rows must see it there as see it anywhere, so that a holder does not count.
    rows = (sample.values > sample.air).any(-1).sum(-1)
    # A disc whose rows end at a fifth of its peak overhangs by 2%, and less does little harm. Metal
    # may set the peak, so a row is also cut if it falls to its end from the object's usual level.
    within = sample.values[sample.values > 0.05 * sample.peak]
    usual = np.quantile(within[::7], 0.75) if within.size else 0
    is_cut = (ends > 0.2 * sample.peak) | ((ends > 0.25 * usual) & (ends < 0.85 * usual))
    is_cut &= ends > max(5 * sample.noise, 0.05 * sample.peak)
    crosses = 2 * is_cut.sum(1).max(-1) > rows
    if crosses.mean() <= fraction:
        return None
    return (
        f"The object is wider than the panel: in {crosses.mean():.0%} of the views, the rows end "
        f"at about {np.median(ends[is_cut]):.3g} where air would give 0. That leaves a "
        "bright rim and wrong values within it. Pass pad=True. If those pixels see air, check the "
        "flat field."
    )


def overhang(sample: Sample) -> str | None:
    """Whether rays hold more than the volume can account for."""
    chords, values = sample.rays.chords, sample.values
    beside = (chords == 0) & (values > sample.air)
    beside = beside[..., 1:] & beside[..., :-1]  # a bad column is no object
    if beside.sum() <= 1 and not _leaves_by_the_ends(sample, chords):
        return None
    return (
        "The object is longer or wider than the volume: rays that miss the volume, or cross little "
        "of it, hold too much. What lies outside will pile up at the volume's faces. Pass "
        "pad=True, use a larger volume, or check the offsets."
    )


def _leaves_by_the_ends(sample: Sample, chords: np.ndarray) -> bool:
    """In a cone beam, the outer rows cross only part of the volume, but all of a long object."""
    counts = np.isfinite(sample.values)
    lengths, sums = (np.where(counts, part, 0).sum(-1) for part in (chords, sample.values))
    whole = lengths > 0.8 * lengths.max()
    if not whole.any():
        return False
    densest = (sums[whole] / lengths[whole]).max()
    is_seen = (sample.values > sample.air).sum(-1) > 2
    too_dense = ~whole & (sums > 1.3 * densest * lengths) & (sums < 1.5 * sums[whole].max())
    return bool((too_dense & is_seen)[:, [0, -1]].sum() > 1)
