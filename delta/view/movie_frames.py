"""The values that a movie shows: means of the kept samples, or a stored `signal` analysis."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from math import ceil

import numpy as np

from delta.analysis.screening import ABSENT, Screen
from delta.analysis.summary import TRACE
from delta.config.section import Interval
from delta.config.steps import StepSettings
from delta.errors import InputError
from delta.model.channels import Indices
from delta.model.output import Output
from delta.model.timebase import Span
from delta.results.parallel import map_in_threads
from delta.results.snapshot import RunSnapshot
from delta.results.window_reader import Block, WindowReader
from delta.results.windows import chunks_of, find_windows
from delta.view.panels import Floats
from delta.view.time_series import samples_by_chunk

# A movie has at most this many frames, unless the user says how many samples go to each.
DEFAULT_MAX_FRAMES = 200
# A frame that is as long as this many points of the summary's traces may be their mean.
MIN_TRACE_POINTS = 50
# The frames hide a filter's band if their means keep less than this share of its power.
MIN_PASSED_SHARE = 0.1
# The range of a stored signal is taken from at most this many chunks, spread over the window.
MAX_RANGE_CHUNKS = 16

# The positions in the source of some consecutive samples, and their values as (channel, time).
Piece = tuple[np.ndarray, Floats]


class Frames(ABC):
    """The frames of a movie, numbered from 0. Nothing is read until values are asked for.

    Attributes
    ----------
    name, unit
        What the values are.
    note
        How they were computed, for a subtitle.
    channels
        The indices of the channels that each frame holds.
    chunks
        The chunks from which the frames come.
    step_s
        The time from one frame to the next, except across a gap.
    """

    name: str
    unit: str
    note: str = ""
    channels: Indices
    chunks: list[int]

    def __init__(self, starts_s: Sequence[float], counts: Sequence[int], step_s: float) -> None:
        """Place the frames, given the first time and the count of each evenly spaced series."""
        self.step_s = step_s
        self._starts_s = starts_s
        self._first_frames = list(accumulate(counts, initial=0))

    def __len__(self) -> int:
        return self._first_frames[-1]

    def time(self, frame: int) -> float:
        """Return the time of a frame's middle, in s."""
        series, index = self._locate(frame)
        return float(self._starts_s[series] + index * self.step_s)

    def nearest(self, at_s: float | None) -> int:
        """Return the frame that is nearest to a time, or the default frame if there is no time."""
        if at_s is None:
            return self.default_frame
        after = bisect_right(range(len(self)), at_s, key=self.time)
        candidates = max(after - 1, 0), min(after, len(self) - 1)
        return min(candidates, key=lambda frame: abs(self.time(frame) - at_s))

    @abstractmethod
    def read(self, frames: range) -> Iterator[tuple[Floats, set[str]]]:
        """Yield for each frame its channels' values, and the names of its bad channels."""

    @property
    @abstractmethod
    def extremes(self) -> Floats:
        """Each channel's lowest and highest value, as (channel, 2). They are NaN if it has none."""

    @property
    @abstractmethod
    def default_frame(self) -> int:
        """The frame to show if the user gives no time. It has a good channel if any frame has."""

    def _locate(self, frame: int) -> tuple[int, int]:
        """Return the series that holds a frame, and the frame's index in it."""
        series = bisect_right(self._first_frames, frame) - 1
        return series, frame - self._first_frames[series]


class SampleFrames(Frames):
    """Means over consecutive blocks of a window's kept samples, which share one normalisation.

    The blocks start at the window's first sample and after each gap, so the last before a gap or
    the end may be short. A channel's mean leaves out the chunks in which it is masked.

    Parameters
    ----------
    snapshot
        The run, which must have samples.
    time_s
        The time window. None means the whole run.
    preprocess
        The filters and other steps. None means those of the run.
    every
        The number of samples to a frame, after any decimation. None gives the fewest that make at
        most `DEFAULT_MAX_FRAMES` frames.
    """

    def __init__(
        self,
        snapshot: RunSnapshot,
        time_s: Interval | None,
        preprocess: Sequence[StepSettings] | None,
        every: int | None,
    ) -> None:
        fs = snapshot.timebase.fs
        self.name = "Signal"
        self.unit = snapshot.signal_unit
        self.channels = np.arange(len(snapshot.channels), dtype=np.int32)
        self._snapshot = snapshot
        (self._window,) = find_windows(snapshot, time_s and [time_s])
        self._reader = WindowReader(snapshot, self.channels, preprocess)
        self.chunks = self._window.chunks

        spans = self._window.spans
        decimation = self._reader.preprocessing.decimation
        every = every or ceil(self._window.n_samples / decimation / DEFAULT_MAX_FRAMES)
        every = min(every, ceil(max(span.n_samples for span in spans) / decimation))
        self._frame_size = every * decimation  # This counts recorded samples.
        to_middle_s = (every - 1) * decimation / (2 * fs)
        super().__init__(
            [span.start_s + to_middle_s for span in spans],
            [ceil(span.n_samples / self._frame_size) for span in spans],
            self._frame_size / fs,
        )

        # Long frames show only what is slow, and for that the summary is far quicker to read.
        trace_step_s = snapshot.summary[TRACE].axis.step
        hides_band = self._hides_band(every)
        is_long = self.step_s >= MIN_TRACE_POINTS * trace_step_s
        self._uses_summary = is_long and (not preprocess or hides_band)
        phrases = [f"means over {_format_duration(self.step_s)}"] if every > 1 else []
        if self._reader.preprocessing.steps and self._uses_summary:
            phrases.append("too long to filter")
        elif self._reader.preprocessing.steps:
            phrases.append("too long for the filter's band" if hides_band else "filtered")
        self.note = ", ".join(phrases)

    @cached_property
    def values(self) -> Floats:
        """All the frames, as (channel, frame)."""
        if not self._uses_summary:
            total, count = self._sum_by_frame(self._signal_pieces())
            return total / np.where(count, count, np.nan)
        total, count = self._sum_by_frame(self._trace_pieces())
        levels = total / np.where(count, count, np.nan)
        screen = Screen.of(self._snapshot.record.header, self._snapshot.settings.source)
        if screen.normalise == "none":
            return levels
        with np.errstate(divide="ignore", invalid="ignore"):
            mean = total.sum(axis=1) / count.sum(axis=1)
            reference = mean if screen.reference is None else screen.levels(screen.reference)
            return np.asarray(levels / np.where(reference, reference, np.nan)[:, None] - 1)

    def read(self, frames: range) -> Iterator[tuple[Floats, set[str]]]:
        """Yield for each frame its values, and the channels that are bad in all of its chunks."""
        for frame in frames:
            series, index = self._locate(frame)
            span = self._window.spans[series]
            first = span.first_sample + index * self._frame_size
            stop = min(first + self._frame_size, span.first_sample + span.n_samples)
            entries = (self._snapshot.entries[i] for i in chunks_of(self._snapshot, first, stop))
            bad_names = set.intersection(*(set(entry.bad_channels) for entry in entries))
            yield self.values[:, frame], bad_names

    @property
    def extremes(self) -> Floats:
        """Each channel's lowest and highest value in all the frames."""
        return _extremes(self.values)

    @property
    def default_frame(self) -> int:
        """The middle one of the frames that have any value."""
        usable = np.flatnonzero(np.isfinite(self.values).any(axis=0))
        return int(usable[len(usable) // 2]) if len(usable) else 0

    def _hides_band(self, every: int) -> bool:
        """Return whether a mean over so many samples removes nearly all that the filters pass."""
        preprocessing = self._reader.preprocessing
        # A mean passes nothing of note beyond one cycle a frame.
        cycles_per_frame = np.linspace(0, min(1, every / 2), 200)
        passed = preprocessing.power_response(cycles_per_frame / self._frame_size)
        if passed is None or every == 1:
            return False
        return bool(np.max(passed * np.sinc(cycles_per_frame) ** 2) < MIN_PASSED_SHARE)

    def _signal_pieces(self) -> Iterator[Piece]:
        """Yield the window's normalised and preprocessed samples, a block at a time."""
        reader = self._reader
        scaling = reader.scaling(self._window)

        def read_block(block: Block) -> Piece:
            positions = np.arange(block.n_segments) * reader.preprocessing.decimation
            return block.span.first_sample + positions, reader.read(block, scaling).values()

        return map_in_threads(read_block, reader.blocks(self._window), "read")

    def _trace_pieces(self) -> Iterator[Piece]:
        """Yield the summary's levels in the window, a chunk at a time, with NaN where masked."""
        snapshot = self._snapshot
        output = snapshot.summary[TRACE]
        points = samples_by_chunk(snapshot, output, self._window.time_s)
        offsets = np.round(output.axis.values * snapshot.timebase.fs).astype(int)
        masks_bad = snapshot.settings.source.mask_bad
        for chunk in snapshot.chunks_with(filter(points.get, self.chunks), output):
            kept = slice(points[chunk].start, points[chunk].stop)
            levels = snapshot.read(output, chunk)[:, kept].astype(float)
            for name, reasons in snapshot.entries[chunk].bad_channels.items():
                if masks_bad or ABSENT in reasons:
                    levels[snapshot.channels.index(name)] = np.nan
            yield snapshot.chunk_starts[chunk] + offsets[kept], levels

    def _sum_by_frame(self, pieces: Iterator[Piece]) -> tuple[Floats, np.ndarray]:
        """Return the sum and the number of each channel's finite values in each frame."""
        total = np.zeros((len(self.channels), len(self)))
        count = np.zeros(total.shape, np.int32)
        spans = self._window.spans
        for positions, values in pieces:
            series = max(bisect_right(spans, positions[0], key=_first_sample) - 1, 0)
            span = spans[series]
            offsets = (positions - span.first_sample).clip(0, span.n_samples - 1)
            frames, starts, sizes = np.unique(
                self._first_frames[series] + offsets // self._frame_size,
                return_index=True,
                return_counts=True,
            )
            with np.errstate(invalid="ignore"):
                sums = np.add.reduceat(values, starts, axis=1)
            is_finite = np.isfinite(sums)
            total[:, frames] += np.where(is_finite, sums, 0)
            count[:, frames] += is_finite * sizes
        return total, count


class AnalysisFrames(Frames):
    """The samples of a stored `signal` analysis within a time window, with a frame for each."""

    def __init__(self, snapshot: RunSnapshot, output: Output, time_s: Interval | None) -> None:
        in_window = samples_by_chunk(snapshot, output, time_s)
        self.name = output.name
        self.unit = output.unit
        self.channels = output.members()[0]
        self.chunks = [chunk for chunk in in_window if snapshot.has(output, chunk)]
        if not self.chunks:
            span = "" if output.time_s is None else ", from {:g} to {:g} s".format(*output.time_s)
            raise InputError(f"{output.name} has no samples then: choose a stored time{span}")
        self._snapshot = snapshot
        self._output = output
        self._samples = [in_window[chunk] for chunk in self.chunks]
        step_s = output.axis.step
        starts_s = [
            snapshot.timebase.chunk(chunk).start_s + in_window[chunk].start * step_s
            for chunk in self.chunks
        ]
        super().__init__(starts_s, list(map(len, self._samples)), step_s)

    def read(self, frames: range) -> Iterator[tuple[Floats, set[str]]]:
        """Yield for each frame its values, and the bad channels of its chunk."""
        loaded = None
        for frame in frames:
            series, index = self._locate(frame)
            if series != loaded:
                values = self._read_chunk(series)
                loaded = series
            yield values[:, index], set(self._snapshot.entries[self.chunks[series]].bad_channels)

    @cached_property
    def extremes(self) -> Floats:
        """Each channel's lowest and highest value, which a long movie takes from a few chunks."""
        chosen = range(0, len(self.chunks), ceil(len(self.chunks) / MAX_RANGE_CHUNKS))
        return _extremes(np.hstack([_extremes(self._read_chunk(series)) for series in chosen]))

    @property
    def default_frame(self) -> int:
        """The middle frame of the first chunk that has a good channel."""
        n_bad = (len(self._snapshot.entries[chunk].bad_channels) for chunk in self.chunks)
        n_channels = len(self._snapshot.channels)
        series = next((i for i, count in enumerate(n_bad) if count < n_channels), 0)
        return self._first_frames[series] + len(self._samples[series]) // 2

    def _read_chunk(self, series: int) -> Floats:
        samples = self._samples[series]
        values = self._snapshot.read(self._output, self.chunks[series])
        return values[:, samples.start : samples.stop]


def _extremes(values: Floats) -> Floats:
    """Return the lowest and the highest value of each row, ignoring NaN without a warning."""
    return np.column_stack([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)])


def _first_sample(span: Span) -> int:
    return span.first_sample


def _format_duration(seconds: float) -> str:
    return f"{seconds * 1e6:.4g} µs" if seconds < 1e-3 else f"{seconds * 1e3:.4g} ms"
