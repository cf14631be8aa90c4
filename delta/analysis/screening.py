"""For each chunk: which channels are bad, and what turns the samples into the signal."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.config.source_settings import Normalisation, SourceSettings
from delta.errors import InputError
from delta.model.channels import Indices
from delta.model.messages import Calibration, Header
from delta.spectral.signal import Floats
from delta.spectral.stft import moments

# A radiometer's limits.
LOWEST_LEVEL_V = 0.01
MAX_NOISE_PER_LEVEL = 0.3
LEAST_DEVIATION_V = 1e-3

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
    normalise: Normalisation = "chunk"
    reference: Floats | None = None  # each channel's mean sample in the reference window

    @classmethod
    def of(cls, header: Header, source: SourceSettings) -> "Screen":
        listed = header.channels.select(source.bad_channels, "source.bad_channels", required=False)
        usual: Normalisation = "chunk" if header.calibration else "none"
        has_window = source.reference_window_s or header.reference
        normalise = source.normalise or ("window" if has_window else usual)
        if normalise == "window" and header.reference is None:
            raise InputError(
                "the stream has no levels for source.reference_window_s: give the generator that "
                "key too, or remove it if the stream is live or the original Delta's"
            )
        reference = np.array(header.reference, float) if normalise == "window" else None
        names = header.channels.names
        return cls(names, header.calibration, listed, source.mask_bad, normalise, reference)

    @property
    def level_unit(self) -> str:
        return "V" if self.calibration else "a.u."

    @property
    def unit(self) -> str:
        """Of the signal that is analysed."""
        relative = "dT/T" if self.calibration else "dx/x"
        return self.level_unit if self.normalise == "none" else relative

    def levels(self, means: Floats) -> Floats:
        """Means of samples, (channel, ...), in `level_unit` above each channel's offset."""
        if (of := self.calibration) is None:
            return means
        return np.asarray((means.T * of.volts_per_count - np.array(of.offset_v, float)).T)

    def __call__(
        self,
        samples: NDArray[Any],
        margins: tuple[NDArray[Any], ...] = (),
        absent: NDArray[np.bool_] | None = None,
    ) -> Verdict:
        """Channels that are `absent` have no samples, so they are masked in any case."""
        mean, deviation = moments(samples)
        flags: Flags = {"not finite": ~np.isfinite(mean + deviation)}
        if samples.dtype.kind == "f" and margins:  # a filter would spread it
            is_finite = np.all([np.isfinite(each).all(axis=1) for each in margins], axis=0)
            flags["not finite nearby"] = ~is_finite & ~flags["not finite"]
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.calibration:
                level = self.levels(mean)
                flags |= _radiometer(samples, level, deviation, self.calibration)
            else:
                flags["constant"] = deviation == 0
            origin, gain = map(np.array, self._scaling(mean, flags))
        flags["listed"] = np.isin(np.arange(len(mean)), self.listed)
        if absent is not None and absent.any():
            flags = {why: flag & ~absent for why, flag in flags.items()} | {"sender absent": absent}
            origin[absent], gain[absent] = 0, np.nan

        bad = np.flatnonzero(np.any(list(flags.values()), axis=0))
        if self.mask_bad:
            gain[bad] = np.nan
        reasons = {self.names[i]: [why for why, flag in flags.items() if flag[i]] for i in bad}
        return Verdict(origin, gain, reasons)

    def _scaling(self, mean: Floats, flags: Flags) -> tuple[Floats, Floats]:
        """dT/T = (V - offset) / mean(V - offset) - 1, which is (V - mean) / (mean - offset)."""
        volts = self.calibration.volts_per_count if self.calibration else 1.0
        if self.normalise == "none":
            return -self.levels(np.zeros(len(mean))) / volts, np.full(len(mean), volts)
        origin = mean if self.reference is None else self.reference
        level = self.levels(origin)
        if self.reference is not None:
            flags["no reference"] = ~(np.abs(level) > LOWEST_LEVEL_V * bool(self.calibration))
        elif not self.calibration:
            flags["zero mean"] = level == 0
        return origin, volts / level


def _radiometer(
    samples: NDArray[Any], level: Floats, deviation: Floats, calibration: Calibration
) -> Flags:
    volts = calibration.volts_per_count
    offset = np.array(calibration.offset_v, float)
    noise = np.array(calibration.offset_deviation_v, float)
    # The rule is on the median, which is dear. It lies within one deviation of the mean.
    threshold = np.maximum(LOWEST_LEVEL_V, noise / MAX_NOISE_PER_LEVEL)
    close = np.flatnonzero(np.abs(level - threshold) <= deviation * volts * (1 + 1e-9))
    level[close] = np.median(samples[close].astype(float), axis=1) * volts - offset[close]
    return {
        "low signal": (level <= LOWEST_LEVEL_V) | (noise > MAX_NOISE_PER_LEVEL * level),
        "saturated offset": noise < LEAST_DEVIATION_V,
        "saturated signal": deviation * volts < LEAST_DEVIATION_V,
        "offset not finite": ~np.isfinite(offset + noise),
    }
