"""For each chunk: which channels are bad, and what turns the samples into the signal."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.channels import Indices
from delta.messages import Calibration
from delta.spectral.stft import moments

# A radiometer's limits.
LOWEST_LEVEL_V = 0.01
MOST_NOISE_PER_LEVEL = 0.3
LEAST_DEVIATION_V = 1e-3

Floats = NDArray[np.float64]
Flags = dict[str, NDArray[np.bool_]]


class Verdict(NamedTuple):
    """The signal is (samples - origin) * gain. A masked channel's gain is NaN."""

    origin: Floats
    gain: Floats
    bad_channels: dict[str, list[str]]  # name: reasons


@dataclass(frozen=True)
class Screen:
    names: list[str]
    calibration: Calibration | None
    listed: Indices
    mask_bad: bool

    def __call__(self, samples: NDArray[Any]) -> Verdict:
        mean, deviation = moments(samples)
        flags: Flags = {"not finite": ~np.isfinite(mean + deviation)}
        if self.calibration:
            origin, (gain, faults) = mean, _radiometer(samples, mean, deviation, self.calibration)
            flags |= faults
        else:
            origin, gain = np.zeros(len(mean)), np.ones(len(mean))
            flags["constant"] = deviation == 0
        flags["listed"] = np.isin(np.arange(len(mean)), self.listed)

        bad = np.flatnonzero(np.any(list(flags.values()), axis=0))
        if self.mask_bad:
            gain[bad] = np.nan
        reasons = {self.names[i]: [why for why, flag in flags.items() if flag[i]] for i in bad}
        return Verdict(origin, gain, reasons)


def _radiometer(
    samples: NDArray[Any], mean: Floats, deviation: Floats, calibration: Calibration
) -> tuple[Floats, Flags]:
    """dT/T = (V - offset) / mean(V - offset) - 1, which is (V - mean) / (mean - offset)."""
    volts = calibration.volts_per_count
    offset = np.array(calibration.offset_v, float)
    noise = np.array(calibration.offset_deviation_v, float)
    with np.errstate(divide="ignore", invalid="ignore"):
        level = mean * volts - offset
        gain = volts / level
        # The rule is on the median, which is dear. It lies within one deviation of the mean.
        threshold = np.maximum(LOWEST_LEVEL_V, noise / MOST_NOISE_PER_LEVEL)
        close = np.flatnonzero(np.abs(level - threshold) <= deviation * volts * (1 + 1e-9))
        level[close] = np.median(samples[close].astype(float), axis=1) * volts - offset[close]
    return gain, {
        "low signal": (level <= LOWEST_LEVEL_V) | (noise > MOST_NOISE_PER_LEVEL * level),
        "saturated offset": noise < LEAST_DEVIATION_V,
        "saturated signal": deviation * volts < LEAST_DEVIATION_V,
        "offset not finite": ~np.isfinite(offset + noise),
    }
