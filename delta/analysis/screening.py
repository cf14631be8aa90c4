"""Finds each chunk's bad channels, and the normalisation that turns samples into the signal."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.analysis import dead_channels
from delta.analysis.clipping import find_clipped
from delta.config.source_settings import Normalisation, SourceSettings
from delta.errors import InputError
from delta.model.channels import Indices
from delta.model.messages import Calibration, Header
from delta.spectral.signal import Floats, block_means, extremes
from delta.spectral.stft import moments

# The limits within which a radiometer's channel counts as working.
MIN_LEVEL_V = 0.01
MAX_NOISE_PER_LEVEL = 0.3
MIN_DEVIATION_V = 1e-3
# A dead channel's offset may drift, so a swapped one must lie further below its offset than this,
# and than this share of the channels' median level.
MIN_SWAPPED_LEVEL_V = 0.05
MIN_SWAPPED_SHARE = 0.1

LOW_SIGNAL = "low signal"
SATURATED_SIGNAL = "saturated signal"
CONSTANT = "constant"
CLIPPED = "clipped"
DIES = "dies"
POLARITY = "polarity"
ZERO_MEAN = "zero mean"

# These reasons are about the numbers themselves, and not about the state of a detector.
NOT_FINITE = "not finite"
NOT_FINITE_NEARBY = "not finite nearby"
ABSENT = "sender absent"

# For each reason to call a channel bad, the channels to which it applies.
Flags = dict[str, NDArray[np.bool_]]


class ScreeningResult(NamedTuple):
    """Each channel's normalisation, and the bad channels, for one chunk.

    The signal is (samples - origin) * gain. A masked channel's gain is NaN.
    """

    origin: Floats
    gain: Floats
    bad_channels: dict[str, list[str]]  # The reasons, by channel name.


@dataclass(frozen=True)
class Screen:
    """The rules for bad channels and for normalising. Calling it applies them to a chunk.

    Attributes
    ----------
    names : list of str
        The names of the channels.
    calibration : Calibration or None
        A radiometer's volts per count and offsets. Plain arrays have none.
    listed : ndarray of int
        The channels that `source.bad_channels` lists.
    mask_bad : bool
        Whether the signal of a bad channel becomes NaN.
    normalise : "chunk", "window" or "none"
        Whether the signal is relative to the chunk's mean, to `reference`, or to nothing.
    reference : ndarray or None
        Each channel's mean sample in the reference window.
    """

    names: list[str]
    calibration: Calibration | None
    listed: Indices
    mask_bad: bool
    normalise: Normalisation = "chunk"
    reference: Floats | None = None

    @classmethod
    def of(cls, header: Header, source: SourceSettings) -> "Screen":
        """Return the rules that the config's `source` sets for the stream with this header."""
        listed = header.channels.select(source.bad_channels, "source.bad_channels", required=False)
        default: Normalisation = "chunk" if header.calibration else "none"
        has_window = source.reference_window_s or header.reference
        normalise = source.normalise or ("window" if has_window else default)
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
        """The unit of a channel's level before it is normalised."""
        return "V" if self.calibration else "a.u."

    @property
    def unit(self) -> str:
        """The unit of the signal that is analysed."""
        relative = "dT/T" if self.calibration else "dx/x"
        return self.level_unit if self.normalise == "none" else relative

    def levels(self, means: Floats) -> Floats:
        """Convert means of samples, (channel, ...), to `level_unit` above each channel's offset."""
        if self.calibration is None:
            return means
        volts = means.T * self.calibration.volts_per_count
        return np.asarray((volts - np.array(self.calibration.offset_v, float)).T)

    def __call__(
        self,
        samples: NDArray[Any],
        margins: tuple[NDArray[Any], ...] = (),
        absent: NDArray[np.bool_] | None = None,
    ) -> ScreeningResult:
        """Return the normalisation and the bad channels of one chunk's samples, (channel, time).

        `margins` holds the neighbouring samples that the filters will read. The channels for which
        `absent` is true have no samples, so they are masked whatever `mask_bad` says.
        """
        mean, deviation = moments(samples)
        flags: Flags = {NOT_FINITE: ~np.isfinite(mean + deviation)}
        if samples.dtype.kind == "f" and margins:  # A filter would spread a NaN into the chunk.
            is_finite = np.all([np.isfinite(each).all(axis=1) for each in margins], axis=0)
            flags[NOT_FINITE_NEARBY] = ~is_finite & ~flags[NOT_FINITE]
        with np.errstate(divide="ignore", invalid="ignore"):
            is_present = np.ones(len(mean), bool) if absent is None else ~absent
            flags |= self._detector_flags(samples, mean, deviation, is_present)
            origin, gain = map(np.array, self.scaling(mean, flags))
        flags["listed"] = np.isin(np.arange(len(mean)), self.listed)
        if absent is not None and absent.any():
            flags = {reason: flag & ~absent for reason, flag in flags.items()}
            flags[ABSENT] = absent
            origin[absent] = 0
            gain[absent] = np.nan

        bad = np.flatnonzero(np.any(list(flags.values()), axis=0))
        if self.mask_bad:
            gain[bad] = np.nan
        reasons = {
            self.names[channel]: [reason for reason, flag in flags.items() if flag[channel]]
            for channel in bad
        }
        return ScreeningResult(origin, gain, reasons)

    def scaling(self, mean: Floats, flags: Flags) -> tuple[Floats, Floats]:
        """Return each channel's origin and gain, and add those with no usable level to `flags`.

        dT/T = (V - offset) / mean(V - offset) - 1, which is (V - mean) / (mean - offset).
        """
        volts_per_count = self.calibration.volts_per_count if self.calibration else 1.0
        if self.normalise == "none":
            offset_counts = -self.levels(np.zeros(len(mean))) / volts_per_count
            return offset_counts, np.full(len(mean), volts_per_count)
        origin = mean if self.reference is None else self.reference
        level = self.levels(origin)
        if self.reference is not None:
            lowest_level = MIN_LEVEL_V if self.calibration else 0.0
            flags["no reference"] = ~(np.abs(level) > lowest_level)
        elif not self.calibration:
            flags[ZERO_MEAN] = level == 0
        return origin, volts_per_count / level

    def _detector_flags(
        self, samples: NDArray[Any], mean: Floats, deviation: Floats, is_present: NDArray[np.bool_]
    ) -> Flags:
        """Flag the channels whose detector or digitiser does not work."""
        is_integer = samples.dtype.kind != "f"
        flags = {} if self.calibration else {CONSTANT: deviation == 0}
        if not (is_integer or self.calibration):
            return flags
        limits, n_at_limits = extremes(samples)
        # A channel that is absent must not count as one that has, or lacks, a signal.
        statistics = np.where(is_present, [mean, *limits], np.nan).T
        if self.calibration:
            flags = self._radiometer_flags(samples, statistics, deviation, self.calibration)
        elif self.normalise != "none":
            flags |= _level_flags(samples, statistics, deviation, is_present)
        if is_integer:
            flags[CLIPPED] = find_clipped(samples, limits, n_at_limits)
            is_frozen = dead_channels.find_frozen(samples, (deviation > 0) & is_present)
            flags[DIES] = flags.get(DIES, False) | (is_frozen & ~flags[CLIPPED])
        if self.calibration:
            flags[LOW_SIGNAL] &= ~(flags[DIES] | flags[POLARITY])
        return flags

    def _radiometer_flags(
        self, samples: NDArray[Any], statistics: Floats, deviation: Floats, calibration: Calibration
    ) -> Flags:
        """Flag the channels of a radiometer whose signal is low, saturated, swapped or lost.

        `statistics` has a row for each channel, with its mean, lowest and highest sample.
        """
        level, lowest, highest = self.levels(statistics).T
        deviation_v = deviation * calibration.volts_per_count
        offset = np.array(calibration.offset_v, float)
        noise = np.array(calibration.offset_deviation_v, float)
        floor = np.maximum(MIN_LEVEL_V, noise / MAX_NOISE_PER_LEVEL)
        # The rule is about the median, which is slow to compute. The median lies within one
        # standard deviation of the mean, so it is needed only where the mean is that close.
        close = np.flatnonzero(np.abs(level - floor) <= deviation_v * (1 + 1e-9))
        medians = np.median(samples[close].astype(float), axis=1)
        level[close] = medians * calibration.volts_per_count - offset[close]
        flags = {
            LOW_SIGNAL: (level <= MIN_LEVEL_V) | (noise > MAX_NOISE_PER_LEVEL * level),
            "saturated offset": noise < MIN_DEVIATION_V,
            SATURATED_SIGNAL: deviation_v < MIN_DEVIATION_V,
            "offset not finite": ~np.isfinite(offset + noise),
        }
        is_working = (noise >= MIN_DEVIATION_V) & (deviation_v >= MIN_DEVIATION_V)
        flags[POLARITY] = is_working & _find_swapped(level, highest, floor, calibration)

        flags[DIES] = np.zeros(len(level), bool)
        reaches_offset = (lowest <= floor) & (highest >= -floor)
        has_signal = np.maximum(highest, -lowest) > dead_channels.MIN_LIVE_LEVEL * floor
        if (is_working & reaches_offset & has_signal).any():
            # The last sample is a block of its own, since a channel may die just before it.
            means = np.hstack([block_means(samples, dead_channels.BLOCK_SIZE), samples[:, -1:]])
            means[np.isnan(level)] = np.nan
            flags[DIES] = is_working & dead_channels.find_lost_levels(self.levels(means), floor)
        return flags


def is_masked_for(reasons: list[str], *, mask_bad: bool) -> bool:
    """Return whether the reasons in a ledger entry mask a channel's recorded samples.

    A fault in a neighbouring chunk does not, because it matters only to the run's own filters.
    """
    return ABSENT in reasons or (mask_bad and reasons != [NOT_FINITE_NEARBY])


def _level_flags(
    samples: NDArray[Any], statistics: Floats, deviation: Floats, is_present: NDArray[np.bool_]
) -> Flags:
    """Flag the few channels of a normalised array whose level is lost or has the wrong sign.

    To normalise an array is to say that its levels are measured from zero. It has no offset window,
    so a channel's own fluctuations stand in for its noise. `statistics` is as for a radiometer.
    """
    mean, lowest, highest = statistics.T
    is_steady = is_present & (deviation < MAX_NOISE_PER_LEVEL * np.abs(mean))
    is_swapped = is_steady & (mean < 0)
    if not dead_channels.are_few((is_swapped | ~is_steady)[is_present]):
        return {}
    reaches_zero = is_present & (lowest <= 0) & (highest >= 0) & (deviation > 0)
    dies = dead_channels.find_fallen_to_zero(samples, reaches_zero, is_present)
    # A burst has a large deviation too, but only noise swings to both sides of zero.
    is_low = ~dies & (np.abs(mean) < np.min([deviation, -lowest, highest], axis=0))
    return {LOW_SIGNAL: is_low, POLARITY: is_swapped & (is_steady.sum() > 2), DIES: dies}


def _find_swapped(
    level: Floats, highest: Floats, floor: Floats, calibration: Calibration
) -> NDArray[np.bool_]:
    """Return for each channel whether it has a signal of the wrong sign.

    `level`, the `highest` sample and the lowest usable level `floor` are in V above the offset.
    """
    sizes = np.abs(level[np.isfinite(level)])
    usual_size = np.median(sizes) if len(sizes) else 0.0
    least = np.maximum(2 * floor, max(MIN_SWAPPED_LEVEL_V, MIN_SWAPPED_SHARE * usual_size))
    # Noise or hum on a dead channel swings to both sides of the offset.
    is_negative = (level < -least) & (highest < -level / 2)
    # Offsets from after time zero may include plasma, which makes every weaker signal negative.
    are_offsets_sure = calibration.offset_window_s[1] <= 0
    is_exception = np.count_nonzero(is_negative) <= np.count_nonzero(level > floor)
    return np.asarray(is_negative & (are_offsets_sure or is_exception))
