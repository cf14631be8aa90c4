"""The delay and the velocity of broadband fluctuations between pairs of channels."""

import numpy as np

from delta.physics.averages import Average
from delta.spectral.broadband import common_mode_floor, in_lines
from delta.spectral.phase_slope import Delay, DelayFit
from delta.spectral.signal import Floats

# Nearer to zero than this, the inverse of a delay is too skewed for any error bar.
MIN_DEVIATIONS = 4

TOO_FAST = "the delay cannot be told from zero"


def delays(average: Average) -> list[Delay]:
    """Fit each pair's delay to the broadband part of its spectrum, within the average's band."""
    # Lines and common-mode noise are recognised by what lies beside them, beyond the band too.
    whole = average.whole or average
    in_band = np.isin(whole.bins, average.bins)
    norms = np.sqrt(whole.Sxx) * np.sqrt(whole.Syy)
    is_broadband = ~in_lines(norms, whole.n_effective, whole.segmenting.lobe)
    is_usable = whole.is_usable & (norms > 0) & whole.has_phase & is_broadband
    gains = whole.gain
    fit = DelayFit(average.bin_hz, average.segmenting, average.shared, whole.bins.start)

    def delay_of(pair: int, reason: str) -> Delay:
        if reason:
            return Delay(reason=reason)
        S, norm, usable, gain = whole.S[pair], norms[pair], is_usable[pair], gains[pair]
        n_effective = whole.n_effective[pair]
        error = norm[usable] / np.sqrt(2 * n_effective)
        S = S - gain * common_mode_floor(S[usable] / gain[usable], error / gain[usable])
        parts = None if whole.parts is None else whole.parts[:, pair]
        return fit(S, norm, usable & in_band, n_effective, parts, is_broadband[pair])

    return [delay_of(*each) for each in enumerate(average.reasons().tolist())]


def velocities(distance_m: Floats, delay_s: Floats, error_s: Floats) -> tuple[Floats, Floats]:
    """Return the velocities and their standard deviations, or NaN for a delay too near zero."""
    delay_s = np.where(np.abs(delay_s) > MIN_DEVIATIONS * error_s, delay_s, np.nan)
    relative = np.abs(error_s / delay_s)
    velocity = distance_m / delay_s
    # This is the spread of an inverse, as a series in the relative error.
    return velocity, np.abs(velocity) * relative * np.sqrt(1 + 8 * relative**2 + 69 * relative**4)
