"""The facts about the preprocessed signal that are known before any of its samples arrive."""

from dataclasses import dataclass
from math import ceil, floor

import numpy as np

from delta.config.section import Interval
from delta.config.settings import StftSettings
from delta.errors import InputError
from delta.model.channels import Channels
from delta.spectral.builds import Precision
from delta.spectral.cross import all_bins, all_lags
from delta.spectral.stft import Stft
from delta.spectral.windows import make_window

# In bins or samples. It keeps a limit that falls exactly on one from being rounded past it.
ROUNDING_TOLERANCE = 1e-6


@dataclass(frozen=True)
class SignalInfo:
    """The channels, sample rate, length and unit of the signal that the analyses get.

    Attributes
    ----------
    channels : Channels
        The names and positions of the channels.
    fs : float
        The sample rate after the preprocessing, in Hz.
    n_samples : int
        The number of samples in the longest chunk, after the preprocessing.
    nfft : int
        The number of samples in an STFT segment.
    precision : "single" or "double"
        The precision of the spectra and the results.
    unit : str
        The unit of the signal, such as "dT/T".
    import_path : str or None
        The folder in which plug-ins are looked for, after the installed packages.
    """

    channels: Channels
    fs: float
    n_samples: int
    nfft: int
    precision: Precision
    unit: str
    import_path: str | None = None

    @property
    def bin_hz(self) -> float:
        """The width of a frequency bin, in Hz."""
        return self.fs / self.nfft

    def bins(self, band_hz: Interval | None, key: str) -> range:
        """Return the frequency bins in a band, or all if it is None. Errors name `key`."""
        return bins_in_band(all_bins(self.nfft), self.bin_hz, band_hz, key)

    def lags(self, max_lag_s: float | None) -> range:
        """Return a correlation's lags, in samples, within ±`max_lag_s`, or all if it is None."""
        lags = all_lags(self.nfft)
        if max_lag_s is None:
            return lags
        return _steps_within(lags, 1 / self.fs, (-max_lag_s, max_lag_s))

    def full_stft(self, settings: StftSettings) -> Stft:
        """Return the STFT of every channel and every frequency of this signal."""
        return Stft(
            fs=self.fs,
            window=make_window(settings.window, settings.nfft),
            hop=settings.hop,
            detrend=settings.detrend,
            channels=np.arange(len(self.channels), dtype=np.int32),
            bins=all_bins(settings.nfft),
            precision=self.precision,
        )


def bins_in_band(available: range, bin_hz: float, band_hz: Interval | None, key: str) -> range:
    """Return those of the available frequency bins that lie in a band, with both its ends.

    If there are none, raise an InputError that names the config key or argument `key`.
    """
    bins = _steps_within(available, bin_hz, band_hz) if band_hz else available
    if not bins:
        raise InputError(
            f"{key} {list(band_hz or ())} holds no frequency: they run from "
            f"{available[0] * bin_hz:g} to {available[-1] * bin_hz:g} Hz in steps of {bin_hz:g}, "
            "so widen or move the band"
        )
    return bins


def _steps_within(available: range, step: float, limits: Interval) -> range:
    """Return the available numbers n for which n * step lies within the limits."""
    lowest = limits[0] / step - ROUNDING_TOLERANCE
    highest = limits[1] / step + ROUNDING_TOLERANCE
    # Clipping comes before rounding, because the quotients may be infinite.
    first = ceil(min(max(lowest, available.start), available.stop))
    last = floor(max(min(highest, available[-1]), available.start - 1))
    return range(first, last + 1)
