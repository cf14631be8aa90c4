"""What an analysis can know of the signal before any of it comes."""

from dataclasses import dataclass
from math import ceil, floor

from delta.config.section import Interval
from delta.errors import InputError
from delta.model.channels import Channels
from delta.spectral.builds import Precision
from delta.spectral.cross import all_bins, all_lags

# In bins or samples: keeps a limit that falls on one from rounding past it.
ALLOWANCE = 1e-6


@dataclass(frozen=True)
class SignalInfo:
    channels: Channels
    fs: float  # after the preprocessing, as is n_samples
    n_samples: int  # in the longest chunk
    nfft: int
    precision: Precision
    unit: str
    import_path: str | None = None

    @property
    def bin_hz(self) -> float:
        return self.fs / self.nfft

    def bins(self, band_hz: Interval | None, key: str) -> range:
        return bins_in_band(all_bins(self.nfft), self.bin_hz, band_hz, key)

    def lags(self, most_s: float | None) -> range:
        whole = all_lags(self.nfft)
        return whole if most_s is None else _within(whole, 1 / self.fs, (-most_s, most_s))


def bins_in_band(whole: range, bin_hz: float, band_hz: Interval | None, key: str) -> range:
    if not (bins := _within(whole, bin_hz, band_hz) if band_hz else whole):
        raise InputError(
            f"{key} {list(band_hz or ())} holds no frequency: they run from "
            f"{whole[0] * bin_hz:g} to {whole[-1] * bin_hz:g} Hz in steps of {bin_hz:g}, "
            "so widen or move the band"
        )
    return bins


def _within(whole: range, step: float, limits: Interval) -> range:
    first = ceil(min(max(limits[0] / step - ALLOWANCE, whole.start), whole.stop))
    last = floor(max(min(limits[1] / step + ALLOWANCE, whole[-1]), whole.start - 1))
    return range(first, last + 1)
