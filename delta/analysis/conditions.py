"""An analysis's `when`: decides from a chunk's time and summary whether to analyse the chunk."""

from dataclasses import dataclass

import numpy as np

from delta.analysis.families.base import Arrays
from delta.analysis.summary import CROSS, LEVEL, POWER, Summary
from delta.config.analyses import When
from delta.errors import InputError
from delta.model.channels import Indices
from delta.model.timebase import Span, Timebase


@dataclass(frozen=True, eq=False, kw_only=True)
class Condition:
    """One `when` of the config, applied to a shot's channels and its summary's frequencies.

    Attributes
    ----------
    when : When
        The time window and the thresholds.
    fs : float
        The sample rate of the recording, in Hz.
    bins : slice
        The summary's frequency bins within `when.band_hz`.
    bin_hz : float
        The width of one of those bins, in Hz.
    channels : ndarray of int
        The channels whose power is judged.
    pair_rows, ref, cmp : ndarray of int
        The vertical neighbours among them: each pair's row in the summary, and its two channels.
    """

    when: When
    fs: float
    bins: slice
    bin_hz: float
    channels: Indices
    pair_rows: Indices
    ref: Indices
    cmp: Indices

    @classmethod
    def of(cls, when: When, key_prefix: str, summary: Summary, timebase: Timebase) -> "Condition":
        """Return the condition for a shot. Raise InputError if its settings do not fit the shot."""
        if not timebase.is_live:
            timebase.between(when.time_s, f"{key_prefix}time_s")  # This checks the window.
        signal_info = summary.signal_info
        bins = signal_info.bins(when.band_hz, f"{key_prefix}band_hz")
        channels = signal_info.channels.select(when.channels, f"{key_prefix}channels")
        ref, cmp = signal_info.channels.adjacent("vertical")
        rows = np.flatnonzero(np.isin(ref, channels) & np.isin(cmp, channels)).astype(np.int32)
        if when.coherence_above is not None and not len(rows):
            raise InputError(
                f"{key_prefix}coherence_above needs vertical neighbours: "
                "choose channels that have some"
            )
        return cls(
            when=when,
            fs=timebase.fs,
            bins=slice(bins.start, bins.stop),
            bin_hz=signal_info.bin_hz,
            channels=channels,
            pair_rows=rows,
            ref=ref[rows],
            cmp=cmp[rows],
        )

    def is_in_time_window(self, chunk: Span) -> bool:
        """Return whether any sample of the chunk lies within `when.time_s`, if that is given."""
        window_s = self.when.time_s
        return window_s is None or chunk.between(*window_s, self.fs).n_samples > 0

    def reason_to_skip(self, chunk: Span, summary: Arrays | None) -> str | None:
        """Return why the chunk does not meet the condition, or None if it does.

        A chunk that is too short for an STFT has no summary. A reason holds none of the chunk's own
        numbers, so that a report can count the chunks with the same reason in one line.
        """
        when = self.when
        if when.time_s and not self.is_in_time_window(chunk):
            return f"outside {when.time_s[0]:g} to {when.time_s[1]:g} s"
        if summary is None:
            return "too short to judge" if when.has_threshold else None
        power = summary[POWER][:, self.bins].astype(float)
        if when.power_above is not None:
            variance = summary[LEVEL][:, 1] ** 2
            band_power = power.sum(axis=1) * self.bin_hz * variance
            if not (band_power[self.channels] > when.power_above).any():
                return f"quiet, with no band power above {when.power_above:g}"
        if when.coherence_above is not None:
            with np.errstate(invalid="ignore", divide="ignore"):
                cross_power = np.abs(summary[CROSS][self.pair_rows, self.bins])
                coherence = cross_power / np.sqrt(power[self.ref] * power[self.cmp])
            if not (coherence.mean(axis=1) > when.coherence_above).any():
                return f"quiet, with no coherence above {when.coherence_above:g}"
        return None
