"""Which frequencies say something about a channel: those that passed the filters and are no leak.

A filter's stop band and the skirts of a strong line hold only what the STFT's window has leaked
there from other frequencies. That is as coherent as its source, and has its source's phase.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from delta.model.channels import Indices
from delta.spectral.signal import Floats, Mask

# A filter runs twice, so it passes a quarter of the power at its cut-off frequency.
MIN_PASSED = 0.249
# In a sum of power the filter's own slope is the right weight, so only its stop band is left out.
MIN_SUMMED = 1e-4
# The estimate of the leakage is an upper bound, and may be this share of a bin's power.
MAX_LEAKED = 0.2
OVERSAMPLING = 8

NO_SPECTRUM = "a channel is bad or was not analysed"
NO_POWER = "a channel is constant"
FILTERED_OUT = "the filters removed this band"
ONLY_LEAKAGE = "the band holds only leakage from stronger frequencies"


@dataclass(frozen=True, eq=False)
class UsableBins:
    """Tells for each channel which frequency bins an estimate may use.

    Attributes
    ----------
    bins
        The numbers of the FFT bins whose power is known. They should reach beyond the band.
    power
        Each channel's mean auto-power in those bins, as (channel, frequency).
    gain
        The share of the power that the preprocessing passed. It broadcasts to `power`.
    window
        The STFT's window.
    lobe
        The number of bins on either side of a line that belong to the line itself.
    """

    bins: range
    power: Floats
    gain: Floats
    window: Floats
    lobe: int

    def columns(self, band: range) -> slice:
        """Return where the bins of a band lie in `power`."""
        return slice(band.start - self.bins.start, band.stop - self.bins.start)

    def passed(self, band: range) -> Floats:
        """Return the preprocessing's gain in a band, as (channel, frequency)."""
        return np.broadcast_to(self.gain, self.power.shape)[:, self.columns(band)]

    def alone(self, band: range) -> Mask:
        """Return which bins of a band can each be used by itself, as (channel, frequency)."""
        return self._is_usable[:, self.columns(band)]

    def in_a_sum(self, band: range) -> Mask:
        """Return which bins of a band belong in a sum over it, as (channel, frequency).

        What leaks from one of the band's bins to another is still the band's own power.
        """
        columns = self.columns(band)
        is_summed = np.broadcast_to(self.gain >= MIN_SUMMED, self.power.shape)
        is_foreign = ~is_summed
        is_foreign[:, : columns.start] = True
        is_foreign[:, columns.stop :] = True
        if is_foreign.any():
            is_summed = is_summed & ~self._is_leakage(is_foreign)
        return is_summed[:, columns]

    def reasons(self, band: range, ref: Indices, cmp: Indices, is_used: Mask) -> NDArray[np.str_]:
        """Return for each pair why a band has nothing to use, or "" if it has.

        `is_used` is the result of `alone` or of `in_a_sum`.
        """
        is_passed = self.passed(band) >= MIN_PASSED
        has_passed = (is_passed[ref] & is_passed[cmp]).any(axis=1)
        is_good = np.isfinite(self.power[:, 0])
        return np.select(
            [~(is_good[ref] & is_good[cmp]), ~has_passed, ~(is_used[ref] & is_used[cmp]).any(1)],
            [NO_SPECTRUM, FILTERED_OUT, ONLY_LEAKAGE],
            "",
        )

    @cached_property
    def _is_usable(self) -> Mask:
        return (self.gain >= MIN_PASSED) & ~self._is_leakage(np.ones((1, len(self.bins)), bool))

    def _is_leakage(self, is_source: Mask) -> Mask:
        """Return where the bins of `is_source` leak in much more power than they get back."""
        power = np.nan_to_num(self.power)
        gained = self._spread(power * is_source) - power * self._spread(is_source.astype(float))
        return np.asarray(gained > MAX_LEAKED * power)

    def _spread(self, power: Floats) -> Floats:
        """Return the power that each bin gets from the others, and from their negative twins."""
        nfft = len(self.window)
        one_sided = np.zeros((len(power), nfft // 2 + 1))
        one_sided[:, self.bins.start : self.bins.stop] = power
        spread = np.fft.rfft(np.fft.irfft(one_sided, nfft) * self._lag_window).real
        return spread[:, self.bins.start : self.bins.stop]

    @cached_property
    def _lag_window(self) -> Floats:
        """The transform of the side lobes' envelope, so that a product does the convolution."""
        nfft = len(self.window)
        response = np.abs(np.fft.rfft(self.window, OVERSAMPLING * nfft)) ** 2
        response /= nfft * (self.window @ self.window)
        envelope = np.maximum.accumulate(response[::-1])[::-1]
        # A line may lie half a bin nearer than the bin that holds most of it.
        apart = np.arange(self.lobe + 1, nfft // 2 + 1)
        side_lobes = np.zeros(nfft // 2 + 1)
        side_lobes[apart] = envelope[OVERSAMPLING * apart - OVERSAMPLING // 2]
        return np.fft.irfft(side_lobes, nfft, norm="forward")
