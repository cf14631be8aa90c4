"""What a user asks of a run's spectra: the time windows, the band, the STFT and the filters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from msgspec import structs

from delta.analysis.preprocessing import Preprocessing
from delta.analysis.signal_info import bins_in_band
from delta.config.section import Interval
from delta.config.settings import StftSettings
from delta.config.steps import StepSettings
from delta.errors import InputError
from delta.model.channels import Channel, Channels
from delta.model.segments import Segmenting
from delta.physics.segment_counts import SegmentRun
from delta.results.arguments import (
    Range,
    Steps,
    StftChanges,
    Windows,
    validate_preprocess,
    validate_ranges,
    validate_stft,
    validate_windows,
)
from delta.results.samples.reference_signal import ReferenceSignal
from delta.results.samples.windows import Window, find_windows
from delta.results.snapshot import RunSnapshot
from delta.spectral.cross import all_bins
from delta.spectral.signal import Floats
from delta.spectral.windows import make_window

if TYPE_CHECKING:
    import xarray as xr

# The name of the stored samples as a source of spectra, in `analysis=` and in `attrs`.
SAMPLES = "samples"


@dataclass(frozen=True, eq=False)
class Question:
    """The times, frequencies and settings for which a run's spectra are to be averaged.

    Attributes
    ----------
    snapshot
        The run.
    windows_s
        The time windows, each (from, to) in s, or None for the whole run.
    band_hz
        The band (from, to) in Hz, or None for all frequencies.
    stft, preprocess
        The settings with which the spectra are computed.
    analysis
        The name of the stored result to read, "samples" to read none, or None to let Delta choose.
    names_nfft
        Whether the user gave `nfft`. If not, a coarser summary may answer for whole chunks.
    reference
        A signal from outside the run. It counts as one more channel, after the run's own.
    """

    snapshot: RunSnapshot
    windows_s: list[Interval] | None
    band_hz: Interval | None
    stft: StftSettings
    preprocess: list[StepSettings]
    analysis: str | None = None
    names_nfft: bool = False
    reference: ReferenceSignal | None = None

    @classmethod
    def of(
        cls,
        snapshot: RunSnapshot,
        time_s: Windows = None,
        band_hz: Range = None,
        stft: StftChanges = None,
        preprocess: Steps = None,
        analysis: str | None = None,
    ) -> Self:
        """Check a user's arguments, or raise InputError. `stft` holds changes to the run's."""
        windows_s = validate_windows(time_s)
        _, band_hz = validate_ranges(None, band_hz)
        settings = snapshot.with_arrays().settings
        return cls(
            snapshot,
            windows_s,
            band_hz,
            validate_stft(stft, settings.stft),
            validate_preprocess(preprocess, settings.preprocess),
            analysis,
            names_nfft=stft is not None and "nfft" in stft,
        )

    def against(self, signal: "xr.DataArray") -> Self:
        """Return the question for the times that an outside signal shares, or raise InputError."""
        reference = ReferenceSignal.of(signal)
        self.snapshot.require_samples()
        if self.analysis not in (None, SAMPLES):
            raise InputError("analysis holds nothing against an outside signal: leave it out")
        highest_hz = reference.highest_hz(self.bin_hz * self.stft.nfft)
        if self.bins()[0] * self.bin_hz > highest_hz:
            raise InputError(
                f"the reference {reference.name} has nothing above {highest_hz:g} Hz: lower band_hz"
            )
        windows_s = reference.shared_windows(self.windows_s, self.snapshot.timebase)
        return replace(self, windows_s=windows_s, reference=reference)

    @cached_property
    def channels(self) -> Channels:
        """The run's channels, followed by the `reference` if there is one."""
        channels = self.snapshot.channels
        if self.reference is None:
            return channels
        return Channels([*channels.streamed, Channel(self.reference.name, -1)], channels.omitted)

    def touched_chunks(self) -> Iterator[int]:
        """Yield each chunk that has a sample in one of the windows."""
        timebase = self.snapshot.timebase
        if self.windows_s is None:
            yield from range(timebase.n_chunks)
            return
        from_s, to_s = np.transpose(self.windows_s)
        for chunk, span in enumerate(timebase.chunks()):
            is_near = (from_s < span.end_s(timebase.fs)) & (to_s > span.start_s)
            near = zip(from_s[is_near], to_s[is_near], strict=True)
            if any(span.between(*window_s, timebase.fs).n_samples for window_s in near):
                yield chunk

    @property
    def has_own_settings(self) -> bool:
        """Whether the STFT and the preprocessing are those of the run."""
        settings = self.snapshot.settings
        return (self.stft, self.preprocess) == (settings.stft, settings.preprocess)

    @cached_property
    def windows(self) -> list[Window]:
        """The stored samples in each window. A run without samples raises InputError."""
        snapshot = self.snapshot
        if self.windows_s is None and not any(map(snapshot.samples.has, snapshot.entries)):
            return []  # The mean over a run that has only just begun is NaN, and no error.
        return find_windows(snapshot, self.windows_s)

    def accepts_stored(self, nfft: int) -> bool:
        """Return whether the run's stored spectra with this `nfft` are what is asked for."""
        if not self.has_own_settings:
            return False
        if nfft == self.stft.nfft:
            return True
        if self.names_nfft:
            return False
        has_samples = self.snapshot.has_samples
        return not has_samples or all(window.is_whole_chunks for window in self.windows)

    def with_nfft(self, nfft: int) -> Self:
        """Return the same question with another length of the segments."""
        if nfft == self.stft.nfft:
            return self
        other = replace(self, stft=structs.replace(self.stft, nfft=nfft))
        if "windows" in vars(self):  # Finding them again would repeat their warnings.
            vars(other)["windows"] = self.windows
        return other

    @cached_property
    def stft_window(self) -> Floats:
        """The values of the STFT's window function."""
        return make_window(self.stft.window, self.stft.nfft)

    @cached_property
    def segmenting(self) -> Segmenting:
        """How the samples are cut into segments."""
        snapshot = self.snapshot
        timebase = snapshot.timebase
        settings = snapshot.settings
        decimation = snapshot.record.segmenting.decimation
        if self.preprocess != settings.preprocess:
            decimation = Preprocessing.of(
                self.preprocess, timebase.fs, timebase.longest_chunk, settings.precision
            ).decimation
        # A window may be longer than a chunk. Two segments' length is enough for every overlap.
        length = 2 * self.stft.nfft * decimation
        return Segmenting.of(self.stft_window, self.stft.hop, length, decimation)

    @property
    def bin_hz(self) -> float:
        """The width of a frequency bin, in Hz."""
        return self.snapshot.timebase.fs / self.segmenting.decimation / self.stft.nfft

    def bins(self, available: range | None = None) -> range:
        """Return the frequency bins in the band, among the `available` ones or among all."""
        available = available or all_bins(self.stft.nfft)
        return bins_in_band(available, self.bin_hz, self.band_hz, "band_hz")

    def segments_of(self, chunk: int) -> SegmentRun:
        """Return the segments into which a chunk is cut when it is analysed by itself."""
        span = self.snapshot.timebase.chunk(chunk)
        return SegmentRun(span.first_sample, self.segmenting.count(span.n_samples))
