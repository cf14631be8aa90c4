"""The power by which short stretches of a chunk exceed a background, summed over its channels."""

from collections.abc import Sequence

import numpy as np

from delta.spectral.signal import Floats
from delta.spectral.spectra import Spectra

# Beyond this, a ratio could overflow single precision, and would change no ranking.
MAX_RATIO = 1e12


def excess_power(
    spectra: Spectra, mean_ratio: Floats, widths: Sequence[int], thresholds: Sequence[float]
) -> Floats:
    """Return the excess of each run of segments, as (width, bin, first segment).

    A run's excess in a channel is the sum of its segments' power over the background, less the
    width's threshold, or else 0. It is summed over the channels, without the largest if there are
    over two, so that a fault in one channel counts for nothing.

    `mean_ratio` is the chunk's mean power over the background, as (channel, bin). A channel with
    zeros there is left out.
    """
    layout = spectra.layout
    n_channels, n_blocks, n_segments, _, lanes = spectra.coefficients.shape
    n_bins = len(layout.bins)
    if mean_ratio.shape != (n_channels, n_bins) or not 0 < min(widths) <= max(widths) <= n_segments:
        raise ValueError(f"these ratios or widths do not fit {layout}")
    real = spectra.coefficients.dtype
    weight = np.zeros((n_channels, n_blocks * lanes), real)
    weight[:, :n_bins] = n_segments * np.minimum(mean_ratio, MAX_RATIO)
    total, largest = np.zeros((2, n_blocks, len(widths), n_segments, lanes), real)
    limits = np.array(widths, np.int32), np.array(thresholds, real)
    spectra.kernels.excess_power(spectra.coefficients, weight, *limits, total, largest)
    if n_channels > 2:
        total -= largest
    by_bin = total.transpose(1, 0, 3, 2).reshape(len(widths), -1, n_segments)
    return np.asarray(by_bin[:, :n_bins], float)
