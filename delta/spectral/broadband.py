"""Tell the broadband part of a spectrum from its narrow lines and from common-mode noise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.spectral.signal import Floats, Mask

# A line is this many times as strong as the bins beside its main lobe, and far above their noise.
MIN_LINE_RATIO = 2.5
LINE_DEVIATIONS = 5
# A bin belongs to a feature if its smoothed coherence is this far above the noise, and is this
# share of the feature's peak. A valley of this depth divides two features.
BIN_DEVIATIONS = 2.5
MIN_SHARE_OF_PEAK = 0.25
VALLEY_DEVIATIONS = 4.5
MIN_VALLEY_DEPTH = 0.15
# Common-mode noise must be all there is in this share of the bins.
FLOOR_SHARE = 0.2
MIN_FLOOR_BINS = 10
FLOOR_REACH = 4
FLOOR_DEVIATIONS = 4
MAX_FLOOR_PHASE = 0.1
MIN_FLATNESS = 0.75
# The signal must rise this many times above it, in at least this share of the bins.
MIN_SIGNAL_RATIO = 2
MIN_SIGNAL_SHARE = 0.05


def running_median(values: Floats, reach: int) -> Floats:
    """Return the median of each value and `reach` neighbours on either side. Ends are mirrored."""
    reach = min(reach, len(values) - 1)
    padded = np.concatenate([values[reach:0:-1], values, values[-2 : -reach - 2 : -1]])
    # This is a sliding window. NumPy's own function for one takes longer than the sorting.
    windows = np.ndarray((len(values), 2 * reach + 1), padded.dtype, padded, 0, 2 * padded.strides)
    return np.asarray(np.sort(windows)[:, reach])


def widen(is_set: Mask, reach: int) -> Mask:
    """Return a mask that also has the `reach` neighbours of each set bin, along the last axis."""
    wider = is_set.copy()
    for apart in range(1, reach + 1):
        wider[..., apart:] |= is_set[..., :-apart]
        wider[..., :-apart] |= is_set[..., apart:]
    return wider


def in_lines(power: Floats, n_effective: Floats, lobe: int) -> Mask:
    """Return which bins lie in the main lobe of a narrow peak.

    `power` is (spectrum, frequency), and each spectrum is a mean of `n_effective` segments.
    """
    apart = lobe + 1
    padded = np.pad(power, [(0, 0), (apart, apart)], mode="reflect")
    beside = np.maximum(padded[:, : -2 * apart], padded[:, 2 * apart :])
    noise = np.exp(LINE_DEVIATIONS / np.sqrt(np.maximum(n_effective, 1)))
    is_peak = power > np.maximum(noise, MIN_LINE_RATIO)[:, None] * beside
    is_peak &= power >= padded[:, apart - 1 : -apart - 1]
    is_peak &= power >= padded[:, apart + 1 : -apart + 1]
    return widen(is_peak, lobe)


def peak_of(values: Floats) -> float:
    """Return the height of a broad peak, such that a few higher values do not change it."""
    return float(np.sort(values)[int(0.8 * len(values))])


def broadest_feature(coherence: Floats, noise: float) -> Mask:
    """Return the consecutive bins of the largest hump in a smoothed coherence.

    `noise` is the standard deviation of the values. The result may be empty.
    """
    is_in = coherence > BIN_DEVIATIONS * noise
    if is_in.any():
        is_in &= coherence > MIN_SHARE_OF_PEAK * peak_of(coherence[is_in])
    while is_in.any():
        number = np.cumsum(~is_in)
        is_in &= number == np.argmax(np.bincount(number, coherence * is_in))
        hump = coherence * is_in
        rim = np.minimum(np.maximum.accumulate(hump), np.maximum.accumulate(hump[::-1])[::-1])
        depth = rim - hump
        bottom = np.argmax(depth)
        if depth[bottom] < max(VALLEY_DEVIATIONS * noise, MIN_VALLEY_DEPTH * rim[bottom]):
            break
        # In the valley the two features mix, so its lower half goes too.
        is_in &= depth < depth[bottom] / 2
    return is_in


def common_mode_floor(S: NDArray[Any], error: Floats) -> float:
    """Return the cross-power of white noise that two channels have in phase, or 0 if there is none.

    Such noise pulls every phase towards zero. It is recognised where it is alone: in the weakest
    bins, S is one real number. `error` is the standard deviation of either part of S.
    """
    n_weakest = int(FLOOR_SHARE * len(S))
    if n_weakest < MIN_FLOOR_BINS:
        return 0.0
    weakest = np.argsort(running_median(error, FLOOR_REACH))[:n_weakest]
    level = S[weakest].mean()
    noise = error[weakest].mean() * np.sqrt(2 / n_weakest)  # Neighbours share half their noise.
    if level.real < FLOOR_DEVIATIONS * noise:
        return 0.0
    lower, upper = (S[half].mean() for half in np.array_split(weakest, 2))
    is_real = abs(level.imag) < 3 * noise + MAX_FLOOR_PHASE * level.real
    # The flanks of a fast flow's spectrum are real too, but they go on falling.
    is_flat = lower.real > MIN_FLATNESS * upper.real - 2 * noise
    is_signal = np.abs(S - level) > np.maximum(MIN_SIGNAL_RATIO * level.real, 4 * error)
    # White fluctuations with a delay are real in a few bins, but are no stronger in the others.
    is_signal &= np.abs(S) > MIN_SIGNAL_RATIO * level.real + 2 * error
    return float(level.real) if is_real and is_flat and is_signal.mean() > MIN_SIGNAL_SHARE else 0.0
