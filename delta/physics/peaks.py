"""Find the narrow peaks in power spectra, and say how unlikely noise is to have made each."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.intp]
# An array of POINT.
Points = NDArray[np.void]

# One peak in one spectrum, which is a point of a ridge in the plane of time and frequency.
POINT = np.dtype(
    [
        ("time", float),  # s, at the middle of the spectrum's samples
        ("step", float),  # s from one spectrum to the next
        ("window", float),  # s that the spectrum's samples last
        ("frequency", float),
        ("error", float),  # of the frequency
        ("bin_hz", float),
        ("amplitude", float),  # of a sine with the peak's power above the background
        ("prominence", float),  # the peak over the background
        ("score", float),  # the log-likelihood that the point adds to its ridge
        ("channel", np.intp),
        ("is_blurred", bool),  # Whether shorter spectra show the same thing, and better.
        ("is_burst", bool),  # Whether its channel has far less there just before and after.
    ]
)

# A peak's flanks are this many bins on either side, beyond its main lobe.
FLANK_BINS = 8
# The median of a flank is about as steady as a mean of this many independent bins.
FLANK_WORTH = 4
# A peak must exceed the background by this factor, however well the background is known.
MIN_PROMINENCE = 1.5
MEASURED_CHANNELS = 4
# The part of a frequency's error that no height of the peak removes, in bins.
MIN_ERROR_BINS = 0.02


class Lines(NamedTuple):
    """The measurements of some peaks, in units of bins and of the spectra."""

    centre: Floats
    error: Floats
    power: Floats  # This is above the background, and summed over the main lobe.


def joined(parts: list[Points]) -> Points:
    """Return the points of all the parts in one array."""
    if not parts:
        return np.zeros(0, POINT)
    # NumPy copies structured arrays a field at a time, which is slow.
    return np.concatenate([part.view(np.uint8) for part in parts]).view(POINT)


def surprise(ratio: Floats, n_peak: float, n_background: float | Floats) -> Floats:
    """Return -ln of the chance that noise makes a peak this many times its measured background.

    The two are means of `n_peak` and `n_background` independent powers, so their ratio has an F
    distribution. This is the saddle-point approximation of its tail, good for chances under 1 %.
    """
    ratio = np.maximum(ratio, 1 + 1e-6)
    n_both = n_peak + n_background
    pooled = (n_peak * ratio + n_background) / n_both
    deviation = (ratio - 1) / pooled * np.sqrt(n_peak * n_background / n_both)
    exponent = n_both * np.log(pooled) - n_peak * np.log(ratio)
    return np.asarray(exponent + np.log(np.maximum(np.sqrt(2 * np.pi) * deviation, 1)))


def median_over_mean(n_effective: float) -> float:
    """Return the median of a power that is a mean of this many independent ones, over its mean."""
    return (1 - 1 / (9 * n_effective)) ** 3


def median(values: Floats) -> Floats:
    """Return the median along the last axis. For short axes this is far quicker than NumPy's."""
    ordered = np.sort(values, axis=-1)
    count = values.shape[-1]
    return np.asarray((ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2)


def running_median(values: Floats, reach: int) -> Floats:
    """Return the median of each value in (row, bin) and of the `reach` bins on either side."""
    return median(sliding_window_view(_with_edges(values, reach), 2 * reach + 1, axis=1))


def _with_edges(values: Floats, count: int) -> Floats:
    """Return (row, bin) values with the first and the last bin repeated `count` times."""
    return np.hstack([values[:, :1].repeat(count, 1), values, values[:, -1:].repeat(count, 1)])


def flank_level(power: Floats, spectra: Integers, bins: Integers, lobe: int) -> Floats:
    """Return the median of the higher flank of each peak in `power`, which is (spectrum, bin).

    Taking the higher one rejects the side lobes of a crash, and the shoulder of a broad band.
    """
    offsets = lobe + 1 + np.arange(FLANK_BINS)
    flanks = (bins[:, None, None] + np.stack([-offsets, offsets])).clip(0, power.shape[1] - 1)
    return np.asarray(median(power[spectra[:, None, None], flanks]).max(axis=1))


def _hump(power: Floats, spectra: Integers, bins: Integers, lobe: int) -> Floats:
    """Return how far the background at some peaks is above their flanks, as a factor from 1 up.

    Without this, noise on the top of a narrow band of turbulence would look like lines.
    """
    feet = bins[:, None] + np.array([-lobe - 2, -lobe - 1, lobe + 1, lobe + 2])
    near = median(power[spectra[:, None], feet.clip(0, power.shape[1] - 1)])
    with np.errstate(divide="ignore", invalid="ignore"):
        # The top of a parabola is higher again than the feet of the line.
        return np.asarray(
            np.fmin(np.fmax(near / flank_level(power, spectra, bins, lobe), 1), 2) ** 1.4
        )


def measure_lines(
    power: Floats, spectra: Integers, bins: Integers, background: Floats, lobe: int
) -> Lines:
    """Measure peaks in `power`, which is (spectrum, bin). The errors are for one segment."""
    offsets = np.arange(-lobe, lobe + 1)
    lobes = (bins[:, None] + offsets).clip(0, power.shape[1] - 1)
    excess = power[spectra[:, None], lobes] - background[:, None]
    weights = np.maximum(excess, 0)
    centre = bins + weights @ offsets / weights.sum(axis=1)
    error = np.sqrt(0.5 * background / excess[:, lobe])
    return Lines(centre, error, np.maximum(excess.sum(axis=1), excess[:, lobe]))


def highest_of_each_line(spectra: Integers, centres: Floats, heights: Floats) -> Integers:
    """Return the peaks that have no higher one within 1.5 bins, in order of spectrum and centre.

    Peaks with the same number in `spectra` are from the same time, in any channels.
    """
    kept = np.lexsort((centres, spectra))
    while True:
        low, high = kept[:-1], kept[1:]
        is_close = (spectra[low] == spectra[high]) & (centres[high] - centres[low] < 1.5)
        if not is_close.any():
            return kept
        first = np.flatnonzero(is_close)
        kept = np.delete(kept, first + (heights[high[first]] <= heights[low[first]]))


def peaks_in_mean_spectra(
    power: Floats,
    usual: Floats,
    n_effective: float,
    lobe: int,
    bin_hz: float,
    first_bin: int,
    chance: float,
) -> Points:
    """Return one point for each line in the channels' mean spectra.

    Its `time` is the number of the spectrum.

    Parameters
    ----------
    power
        The density as (spectrum, channel, bin), from `first_bin` on. A NaN row has no peaks.
    usual
        The same as (channel, bin) over a longer time, which shows the background better.
    n_effective
        The number of independent segments that the spectra are a mean of.
    lobe
        How many bins to either side the FFT window spreads a line.
    chance
        The number of points that noise gives in one spectrum, on average.
    """
    floor = np.log(usual.size / chance)
    power = power.reshape(-1, power.shape[2])
    n_background = 2 * FLANK_WORTH * n_effective
    rise = max(1 + 1.25 * np.sqrt(floor / n_effective), MIN_PROMINENCE**0.9)
    rows, bins, height = _tops(power, lobe, float(rise))
    # Of all the channels that have a line, only a few need to be measured.
    places = rows // len(usual) * power.shape[1] + bins
    order = np.lexsort((-height, places))
    rank = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    rows, bins = (each[order[rank < MEASURED_CHANNELS]] for each in (rows, bins))
    peak = power[rows, bins]

    background = flank_level(power, rows, bins, lobe) / median_over_mean(n_effective)
    background *= _hump(usual, rows % len(usual), bins, lobe)
    ratio = np.divide(peak, background, np.zeros_like(peak), where=background > 0)
    score = surprise(ratio, n_effective, n_background) - floor
    found = np.flatnonzero((score > 0) & (ratio > MIN_PROMINENCE))
    lines = measure_lines(power, rows[found], bins[found], background[found], lobe)
    points = as_points(lines._replace(error=lines.error / np.sqrt(n_effective)), first_bin, bin_hz)
    points["prominence"] = ratio[found]
    points["score"] = score[found]
    spectra, points["channel"] = np.divmod(rows[found], len(usual))
    points["time"] = spectra
    return points[highest_of_each_line(spectra, lines.centre, ratio[found])]


def _tops(power: Floats, lobe: int, rise: float) -> tuple[Integers, Integers, Floats]:
    """Return the maxima in (row, bin) that are `rise` times the bins on both sides of their lobe.

    A line passes this quick test, and little else does. The third array is that ratio.
    """
    n_bins, reach = power.shape[1], lobe + 2
    # Single precision is twice as quick, and holds any power once each row is of order one.
    padded = np.empty((len(power), n_bins + 2 * reach), "f4")
    level = power[:, ::8].max(axis=1, keepdims=True)
    np.divide(
        power, np.where(level > 0, level, 1), out=padded[:, reach:-reach], casting="same_kind"
    )
    padded[:, :reach], padded[:, -reach:] = padded[:, reach, None], padded[:, -reach - 1, None]
    flat = padded.ravel()
    lowest = np.minimum(flat[:-1], flat[1:])
    sides = np.maximum(lowest[: 1 - 2 * reach], lowest[2 * reach - 1 :])
    at = np.flatnonzero(flat[reach:-reach] > rise * sides)
    peak = flat[at + reach]
    rows, bins = np.divmod(at, padded.shape[1])
    is_top = (peak >= flat[at + reach - 1]) & (peak > flat[at + reach + 1])
    is_top &= (bins > 0) & (bins < n_bins - 1)
    with np.errstate(divide="ignore"):
        return rows[is_top], bins[is_top], peak[is_top] / sides[at[is_top]]


def as_points(lines: Lines, first_bin: int, bin_hz: float) -> Points:
    """Return points with the frequency and amplitude of lines in a density from `first_bin` on."""
    points = np.zeros(len(lines.centre), POINT)
    points["frequency"] = (first_bin + lines.centre) * bin_hz
    points["error"] = np.hypot(lines.error, MIN_ERROR_BINS) * bin_hz
    points["bin_hz"] = bin_hz
    points["amplitude"] = np.sqrt(2 * lines.power * bin_hz)
    return points
