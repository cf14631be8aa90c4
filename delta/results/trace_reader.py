"""Reads the channels' levels as a trace with even steps, from the summary or from the samples."""

from collections.abc import Iterator
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.analysis.screening import NOT_FINITE, Screen, is_masked_for
from delta.analysis.summary import TRACE
from delta.model.timebase import Span
from delta.physics.events.trace import Trace
from delta.results.samples.windows import chunks_of
from delta.results.snapshot import RunSnapshot
from delta.spectral.signal import block_means

# A section of the trace has about this many values in all its channels together.
SECTION_VALUES = 1_000_000
MAX_SECTION_POINTS = 30_000
# The samples are read instead, if the summary's steps are this many times too long.
MAX_COARSENESS = 3
# A short record gets finer steps, so that it has this many points.
MIN_POINTS = 128


class Section(NamedTuple):
    """A range of points in one span of the recording. They count from the span's start."""

    span: Span
    first: int
    stop: int


class TraceReader:
    """The levels of a run's channels, without preprocessing. Threads may share one.

    Parameters
    ----------
    snapshot
        The run.
    step_s
        The wanted time from one point to the next. The summary's blocks decide how near it gets.
    """

    def __init__(self, snapshot: RunSnapshot, step_s: float) -> None:
        timebase = snapshot.timebase
        self._snapshot = snapshot
        self._output = snapshot.summary[TRACE]
        self._columns = {name: i for i, name in enumerate(snapshot.channels.names)}
        self.screen = Screen.of(snapshot.record.header, snapshot.settings.source)
        wanted = max(min(step_s * timebase.fs, timebase.n_samples / MIN_POINTS), 1)
        self._block_size = round(self._output.axis.step * timebase.fs)
        self._reads_summary = not snapshot.has_samples or self._block_size < MAX_COARSENESS * wanted
        if not self._reads_summary:
            self._block_size = round(wanted)
        self._point_size = self._block_size * max(round(wanted / self._block_size), 1)

    def sections(self, margin: int) -> Iterator[Section]:
        """Divide the recording into sections that are long against a margin of so many points."""
        length = max(min(SECTION_VALUES // len(self._columns), MAX_SECTION_POINTS), 4 * margin)
        for span in self._snapshot.timebase.spans:
            n_points = span.n_samples // self._point_size
            for first in range(0, n_points, length):
                yield Section(span, first, min(first + length, n_points))

    def time_of(self, span: Span, point: int) -> float:
        """Return the time in s at which a point's block begins."""
        return span.start_s + (point * self._point_size - 0.5) / self._snapshot.timebase.fs

    def read(self, section: Section, margin: int) -> Trace:
        """Return a section and its margins. It is NaN where a chunk is missing or masked."""
        snapshot, span, size = self._snapshot, section.span, self._point_size
        first = max(section.first - margin, 0)
        stop = min(section.stop + margin, span.n_samples // size)
        edges = span.first_sample + np.arange(first, stop + 1) * size
        chunks = chunks_of(snapshot, edges[0], edges[-1])
        values = np.zeros((len(self._columns), stop - first), np.float32)
        covered = np.zeros(stop - first, int)
        for chunk, means in self._block_means(chunks):
            recorded = snapshot.timebase.chunk(chunk)
            inside = np.clip(edges - recorded.first_sample, 0, recorded.n_samples)
            points = np.flatnonzero(np.diff(inside))
            part = slice(points[0], points[-1] + 1)
            cuts = inside[part.start : part.stop + 1]
            values[:, part] += self._shares(means, cuts, recorded.n_samples)
            values[self._masked(chunk), part] = np.nan
            covered[part] += np.diff(cuts)
        values[:, covered < size] = np.nan
        return Trace(values, self.time_of(span, first), size / snapshot.timebase.fs)

    def read_samples(
        self, span: Span, rows: NDArray[np.int_], time_s: tuple[float, float]
    ) -> Trace:
        """Return some channels' samples in a window within a span, as far as they are stored.

        They are in the unit of the levels, but keep their offsets.
        """
        snapshot = self._snapshot
        fs = snapshot.timebase.fs
        first = span.first_sample + max(round((time_s[0] - span.start_s) * fs), 0)
        length = round((time_s[1] - time_s[0]) * fs)
        stop = min(first + length, span.first_sample + span.n_samples)
        values = np.full((len(rows), stop - first), np.nan)
        for chunk in filter(snapshot.samples.has, chunks_of(snapshot, first, stop)):
            (samples,) = snapshot.samples.read([chunk], rows, range(first, stop))
            at = max(snapshot.chunk_starts[chunk] - first, 0)
            values[:, at : at + samples.shape[1]] = samples
        if calibration := self.screen.calibration:
            values *= calibration.volts_per_count
        return Trace(values, span.start_s + (first - span.first_sample - 0.5) / fs, 1 / fs)

    def _block_means(self, chunks: range) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield each stored chunk with its levels, as (channel, block)."""
        snapshot = self._snapshot
        in_summary = set()
        if self._reads_summary:
            for chunk in snapshot.chunks_with(chunks, self._output):
                in_summary.add(chunk)
                yield chunk, snapshot.read(self._output, chunk)
        for chunk in chunks:
            if chunk not in in_summary and snapshot.has_samples and snapshot.samples.has(chunk):
                (samples,) = snapshot.samples.read([chunk], range(len(self._columns)))
                yield chunk, self.screen.levels(block_means(samples, self._block_size))

    def _shares(self, means: NDArray[Any], cuts: NDArray[np.int_], n_samples: int) -> NDArray[Any]:
        """Return what a chunk's samples between each two cuts add to the mean of their point."""
        block, size = self._block_size, self._point_size
        with np.errstate(invalid="ignore", over="ignore"):
            if not np.any(cuts % block):
                means = means[:, cuts[0] // block : cuts[-1] // block]
                if block == size:
                    return means
                return np.add.reduceat(means, (cuts[:-1] - cuts[0]) // block, 1) * (block / size)
            # The chunk is no whole number of blocks, so the cuts fall inside of blocks.
            means = means[:, : ceil(n_samples / block)].astype(float)
            whole = np.minimum(cuts // block, means.shape[1] - 1)
            before = (np.cumsum(means, axis=1) - means)[:, whole] * block
            sums: NDArray[Any] = before + means[:, whole] * (cuts - whole * block)
            return np.diff(sums) / size

    def _masked(self, chunk: int) -> list[int]:
        mask_bad = self._snapshot.settings.source.mask_bad
        return [
            self._columns[name]
            for name, reasons in self._snapshot.bad_channels(chunk).items()
            if NOT_FINITE in reasons or is_masked_for(reasons, mask_bad=mask_bad)
        ]
