"""`when`: whether a chunk is worth an analysis, judged by its time and its summary."""

from dataclasses import dataclass

import numpy as np

from delta.analysis.batches import Arrays
from delta.analysis.summary import CROSS, LEVEL, POWER, Summary
from delta.config.analyses import When
from delta.errors import InputError
from delta.model.channels import Indices
from delta.model.timebase import Span, Timebase


@dataclass(frozen=True, eq=False)
class Condition:
    when: When
    fs: float  # of the recording
    bins: slice
    bin_hz: float
    channels: Indices
    # The summary's pairs that lie among those channels: their rows, ref and cmp.
    pairs: tuple[Indices, Indices, Indices]

    @classmethod
    def of(cls, when: When, key: str, summary: Summary, timebase: Timebase) -> "Condition":
        if not timebase.is_live:
            timebase.between(when.time_s, f"{key}time_s")
        signal_info = summary.signal_info
        bins = signal_info.bins(when.band_hz, f"{key}band_hz")
        channels = signal_info.channels.select(when.channels, f"{key}channels")
        ref, cmp = signal_info.channels.adjacent("vertical")
        rows = np.flatnonzero(np.isin(ref, channels) & np.isin(cmp, channels)).astype(np.int32)
        if when.coherence_above is not None and not len(rows):
            raise InputError(
                f"{key}coherence_above needs vertical neighbours: choose channels that have some"
            )
        pairs = rows, ref[rows], cmp[rows]
        return cls(
            when, timebase.fs, slice(bins.start, bins.stop), signal_info.bin_hz, channels, pairs
        )

    def is_in_time(self, chunk: Span) -> bool:
        window_s = self.when.time_s
        return window_s is None or chunk.between(*window_s, self.fs).n_samples > 0

    def objection(self, chunk: Span, summary: Arrays | None) -> str | None:
        """The same words for every chunk, so that the ledger can be told in brief."""
        when = self.when
        if when.time_s and not self.is_in_time(chunk):
            return f"outside {when.time_s[0]:g} to {when.time_s[1]:g} s"
        if summary is None:
            return "too short to judge" if when.has_threshold else None
        power = summary[POWER][:, self.bins].astype(float)
        if when.power_above is not None:
            in_band = power.sum(axis=1) * self.bin_hz * summary[LEVEL][:, 1] ** 2
            if not (in_band[self.channels] > when.power_above).any():
                return f"quiet, with no band power above {when.power_above:g}"
        if when.coherence_above is not None:
            rows, ref, cmp = self.pairs
            with np.errstate(invalid="ignore", divide="ignore"):
                coherence = np.abs(summary[CROSS][rows, self.bins]) / np.sqrt(
                    power[ref] * power[cmp]
                )
            if not (coherence.mean(axis=1) > when.coherence_above).any():
                return f"quiet, with no coherence above {when.coherence_above:g}"
        return None
