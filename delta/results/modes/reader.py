"""Reads a run's spectra, samples and trace in the forms that the search for modes takes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from delta.analysis.screening import LOW_SIGNAL, Screen
from delta.analysis.summary import LEVEL, POWER, TRACE
from delta.model.timebase import Span
from delta.physics.chunk_spectra import ChunkSpectra
from delta.physics.patterns import turns_along
from delta.physics.peaks import Floats, Integers, Points
from delta.physics.ridge_search import RidgeSearch
from delta.results.samples.windows import chunks_of
from delta.results.snapshot import RunSnapshot


class ModeReader:
    """The chunks of a run that have a summary, and the means to read them. Threads may share one.

    Signals are normalised but not filtered, so no filter's ringing or skirt can look like a mode.
    """

    def __init__(self, snapshot: RunSnapshot) -> None:
        self.snapshot = snapshot
        self.fs = snapshot.timebase.fs
        self.has_samples = snapshot.has_samples
        self.all_channels = np.arange(len(snapshot.channels))
        record = snapshot.record
        axis = snapshot.summary[POWER].axis
        power_gain = np.array(record.passed or np.ones(axis.count))
        self.search = RidgeSearch(record.summary_segmenting, axis.step, power_gain)
        self._screen = Screen.of(record.header, snapshot.settings.source)
        self._gains: dict[int, Floats] = {}

    @cached_property
    def stretches(self) -> list[range]:
        """The runs of chunks that no pause in the recording and no missing chunk interrupts."""
        snapshot = self.snapshot
        stretches: list[range] = []
        for chunk in range(snapshot.record.n_chunks):
            if not snapshot.has(snapshot.summary[POWER], chunk):
                continue
            if stretches and stretches[-1].stop == chunk and snapshot.timebase.offset(chunk):
                stretches[-1] = range(stretches[-1].start, chunk + 1)
            else:
                stretches.append(range(chunk, chunk + 1))
        return stretches

    @cached_property
    def chunk_without_plasma(self) -> int | None:
        """The first chunk with samples in which a radiometer's channels have no signal, if any."""
        if not self.has_samples:
            return None
        for chunk, entry in sorted(self.snapshot.entries.items()):
            n_dark = sum(LOW_SIGNAL in reasons for reasons in entry.bad_channels.values())
            if n_dark > 0.9 * len(self.all_channels) and self.snapshot.samples.has(chunk):
                return chunk
        return None

    def span(self, chunks: range) -> Span:
        """Return the samples of some chunks of one stretch."""
        first, last = map(self.snapshot.timebase.chunk, (chunks[0], chunks[-1]))
        n_samples = last.first_sample + last.n_samples - first.first_sample
        return Span(first.first_sample, n_samples, first.start_s)

    def chunks_of(self, span: Span) -> range:
        """Return the chunks that hold a span."""
        return chunks_of(self.snapshot, span.first_sample, span.first_sample + span.n_samples)

    def turns(self, span: Span, track: Points) -> Floats:
        """Return the phase of a track in turns, at each sample of a span."""
        return turns_along(track, span.start_s + np.arange(span.n_samples) / self.fs)

    def spectra(self, chunks: Sequence[int]) -> ChunkSpectra:
        """Read the summary's auto-power of some chunks."""
        snapshot = self.snapshot
        segmenting = self.search.segmenting
        spans = [snapshot.timebase.chunk(chunk) for chunk in chunks]
        stored = snapshot.chunks_with(chunks, snapshot.summary[POWER])
        return ChunkSpectra(
            np.stack([snapshot.auto_power(chunk) for chunk in stored]),
            np.array([span.start_s for span in spans]),
            np.array([span.end_s(self.fs) for span in spans]),
            np.array([segmenting.effective(segmenting.count(span.n_samples)) for span in spans]),
        )

    def gains(self, chunks: range, like: range | None = None) -> Floats:
        """Return the signal for one count, as (chunk, channel). It is NaN for a masked channel.

        A channel's gain is the same in all these chunks, so that its signal has no steps. It is the
        median over the chunks `like`, by default the same ones.
        """
        gains = np.array([self._gain(chunk) for chunk in like or chunks])
        middle = (np.isfinite(gains).sum(axis=0) - 1) // 2
        usual = np.sort(gains, axis=0)[middle, self.all_channels]  # NaN comes last.
        return np.where(np.isfinite([self._gain(chunk) for chunk in chunks]), usual, np.nan)

    def _gain(self, chunk: int) -> Floats:
        if chunk not in self._gains:
            level, rms = self.snapshot.read(self.snapshot.summary[LEVEL], chunk).T
            zero, one = (self._screen.levels(np.full(len(level), count)) for count in (0.0, 1.0))
            with np.errstate(divide="ignore", invalid="ignore"):
                gain = self._screen.scaling((level - zero) / (one - zero), {})[1]
            self._gains[chunk] = np.where(rms > 0, gain, np.nan)
        return self._gains[chunk]

    def counts(self, span: Span, channels: Integers) -> Floats:
        """Read samples as (channel, time), less each channel's first one, and without masks."""
        within = range(span.first_sample, span.first_sample + span.n_samples)
        pieces = self.snapshot.samples.read(self.chunks_of(span), channels, within)
        dtype = np.float32 if pieces[0].itemsize <= 2 else np.float64
        samples: Floats = np.concatenate(pieces, axis=1, dtype=dtype)
        first = samples[:, :1]
        samples -= np.where(np.isfinite(first), first, 0)
        return samples

    def signal(self, span: Span, channels: Integers, like: Span | None = None) -> Floats:
        """Read a span as (channel, time). It is NaN where a channel is masked.

        It is normalised `like` a span that contains it, if one is given.
        """
        chunks = self.chunks_of(span)
        signal = self.counts(span, channels)
        starts = [self.snapshot.chunk_starts[chunk] - span.first_sample for chunk in chunks[1:]]
        gains = self.gains(chunks, self.chunks_of(like) if like else None)
        for part, gain in zip(np.split(signal, starts, axis=1), gains, strict=True):
            part *= gain[channels, None].astype(signal.dtype)
        return signal

    def trace(self, span: Span, channel: int) -> tuple[Floats, Floats]:
        """Read the times and the signal of one channel's trace in the summary, within a span."""
        output = self.snapshot.summary[TRACE]
        chunks = self.chunks_of(span)
        size = round(output.axis.step * self.fs)
        zero, one = (self._screen.levels(np.full(len(self.all_channels), x)) for x in (0.0, 1.0))
        times, values = [], []
        for chunk, gain in zip(chunks, self.gains(chunks), strict=True):
            part = self.snapshot.timebase.chunk(chunk)
            count = part.n_samples // size
            times.append(part.start_s + output.axis.values[:count])
            levels = self.snapshot.read(output, chunk, np.array([channel]))[0, :count]
            values.append(levels * gain[channel] / (one - zero)[channel])
        time = np.concatenate(times)
        is_inside = (span.start_s <= time) & (time < span.end_s(self.fs))
        return time[is_inside], np.concatenate(values)[is_inside]
