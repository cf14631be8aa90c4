"""The frames of a movie as means of a run's kept samples, at a resolution that suits the window."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np

from delta.analysis.preprocessing import Preprocessing
from delta.analysis.screening import Screen, is_masked_for
from delta.analysis.summary import TRACE
from delta.errors import InputError
from delta.results.samples.window_reader import Block, WindowReader
from delta.results.samples.windows import chunks_of
from delta.spectral.signal import Signal, block_means
from delta.view.context import ViewContext
from delta.view.movie_frames import DEFAULT_MAX_FRAMES, Frames, row_extremes
from delta.view.panels import Floats, format_duration
from delta.view.resolution import choose_detail

# All the frames are held in memory. Together they may have this many values.
MAX_VALUES = 20_000_000
# The summary's traces are means of the samples too, and far quicker to read. They serve for frames
# of this many of their points, or of that many in the dashboard.
AMPLE_TRACE_POINTS = 50
MIN_TRACE_POINTS = 8
# A filter's band ends where it passes this share of the power.
BAND_EDGE_SHARE = 0.25
N_TRIED_FREQUENCIES = 4000


class _Piece(NamedTuple):
    """Consecutive points of the window, with no gap between them."""

    positions: np.ndarray  # These are the numbers of their samples in the source.
    values: Floats  # The shape is (channel, point).
    weights: np.ndarray | None = None  # If a point is a mean, this is its number of samples.


class SampleFrames(Frames):
    """Means over consecutive blocks of a window's kept samples, which share one normalisation.

    The blocks start at the window's first sample and after each gap, so the last before a gap or
    the end may be short. A channel's mean leaves out the chunks in which it is masked.

    Parameters
    ----------
    context
        The run, which must have samples, with the time window and the filters.
    every
        The number of samples to a frame, after any decimation. None gives about
        `DEFAULT_MAX_FRAMES` frames, and leaves out a last one that is under half as long.
    """

    def __init__(self, context: ViewContext, every: int | None) -> None:
        snapshot = context.snapshot
        fs = context.recorded_fs
        self.name = "Signal"
        self.unit = snapshot.signal_unit
        self.channels = np.arange(len(snapshot.channels), dtype=np.int32)
        self._snapshot = snapshot
        self._window = context.window
        self._screen = Screen.of(snapshot.record.header, snapshot.settings.source)
        self._reader = WindowReader(snapshot, self.channels, context.options.preprocess)
        self._point_size = round(snapshot.summary[TRACE].axis.step * fs)
        self.chunks = self._window.chunks

        spans = self._window.spans
        decimation = self._reader.preprocessing.decimation
        wanted = every or ceil(self._window.n_samples / decimation / DEFAULT_MAX_FRAMES)
        self._every = min(wanted, context.longest_stretch)
        self._size = self._every * decimation  # This counts recorded samples.
        self._choose_source(context, may_round=every is None)

        sizes = np.array([span.n_samples for span in spans]) / self._size
        counts = np.ceil(sizes) if every else np.maximum(np.floor(sizes + 0.5), 1)
        super().__init__(
            [span.start_s for span in spans], counts.astype(int).tolist(), self._size / fs
        )

    def time(self, frame: int) -> float:
        """Return the mean time of a frame's samples, in s."""
        first, stop = self._limits(frame)
        decimation = self._reader.preprocessing.decimation
        last_offset = (stop - first - 1) // decimation * decimation
        return super().time(frame) + last_offset / (2 * self._snapshot.timebase.fs)

    @cached_property
    def values(self) -> Floats:
        """All the frames, as (channel, frame)."""
        if len(self) * len(self.channels) > MAX_VALUES:
            raise InputError(
                f"the movie would have {len(self):,} frames, and {len(self.channels)} channels "
                f"allow {MAX_VALUES // len(self.channels):,}: narrow --time-s, or raise --every"
            )
        pieces = self._trace_pieces() if self._uses_summary else self._signal_pieces()
        total, count = self._sum_by_frame(pieces)
        self._reader.forget()  # The dashboard keeps its latest movies.
        with np.errstate(divide="ignore", invalid="ignore"):
            mean = total.sum(axis=1) / count.sum(axis=1)
            total /= count
            if self._uses_summary and self._screen.normalise != "none":
                reference = self._screen.reference
                level = mean if reference is None else self._screen.levels(reference)
                total = total / np.where(level, level, np.nan)[:, None] - 1
        return total[:, :-1]

    def read(self, frames: range) -> Iterator[tuple[Floats, Sequence[int]]]:
        """Yield for each frame its values, and the chunks from which they come."""
        for frame in frames:
            yield self.values[:, frame], chunks_of(self._snapshot, *self._limits(frame))

    @property
    def extremes(self) -> Floats:
        """Each channel's lowest and highest value in all the frames."""
        return row_extremes(self.values)

    @property
    def default_frame(self) -> int:
        """The middle one of the frames that have any value."""
        usable = np.flatnonzero(np.isfinite(self.values).any(axis=0))
        return int(usable[len(usable) // 2]) if len(usable) else 0

    def _choose_source(self, context: ViewContext, *, may_round: bool) -> None:
        """Decide whether to filter, and whether the summary serves. The note says what was done.

        With `may_round`, frames from the summary grow to a whole number of its points.
        """
        has_steps = bool(self._reader.preprocessing.steps)
        is_asked_for = has_steps and context.options.preprocess is not None
        if self._every > 1 and _hides_band(self._reader.preprocessing, self._size):
            cause = (
                f"frames of {format_duration(self._size / context.recorded_fs)} are too long for "
                "the filter's band"
            )
            if is_asked_for and not context.is_interactive:
                raise InputError(f"{cause}: narrow --time-s, or give a small --every")
            context = context.with_options(preprocess=[])
            self._reader = WindowReader(self._snapshot, self.channels, [])
        else:
            cause = "the window is too long"

        filters = bool(self._reader.preprocessing.steps)
        n_points = self._size / self._point_size
        detail = choose_detail(context, len(self.channels), is_zoomed=True, must=is_asked_for)
        is_hurried = context.is_interactive and may_round
        is_long = n_points >= (MIN_TRACE_POINTS if is_hurried else AMPLE_TRACE_POINTS)
        self._uses_summary = is_long and (not filters or detail == "summary")
        if self._uses_summary and may_round:
            self._size = ceil(n_points) * self._point_size

        duration = format_duration(self._size / context.recorded_fs)
        self.note = f"every sample, {duration} apart"
        if self._every > 1:
            hz = context.recorded_fs / self._size / 2
            nyquist = f"{hz:.4g} Hz" if hz < 1e3 else f"{hz / 1e3:.4g} kHz"
            self.note = f"means over {duration}, Nyquist {nyquist}"
        if filters and not self._uses_summary:
            self.note += ", filtered"
        elif has_steps:
            self.note += ", not filtered"
            self.warning = f"The movie is not filtered, since {cause}: zoom in."

    def _limits(self, frame: int) -> tuple[int, int]:
        """Return the position in the source of a frame's first sample, and just after its last."""
        series, index = self._locate(frame)
        span = self._window.spans[series]
        first = span.first_sample + index * self._size
        return first, min(first + self._size, span.first_sample + span.n_samples)

    def _signal_pieces(self) -> Iterator[_Piece]:
        """Yield the window's normalised and preprocessed samples, a block at a time."""
        reader = self._reader

        def to_piece(_window: int, block: Block, signal: Signal) -> _Piece:
            positions = np.arange(block.n_segments) * reader.preprocessing.decimation
            return _Piece(block.span.first_sample + positions, signal.values())

        return reader.map_blocks(to_piece, [(self._window, reader.blocks(self._window))], "read")

    def _trace_pieces(self) -> Iterator[_Piece]:
        """Yield the summary's points whose centres lie in the window, with NaN where masked."""
        snapshot = self._snapshot
        size = self._point_size
        for span in self._window.spans:
            stop = span.first_sample + span.n_samples
            for chunk, levels in self._traces(chunks_of(snapshot, span.first_sample, stop)):
                n_samples = snapshot.timebase.chunk(chunk).n_samples
                starts = np.arange(0, n_samples, size)
                weights = np.diff(starts, append=n_samples)
                centres = snapshot.chunk_starts[chunk] + starts + weights // 2
                kept = np.flatnonzero((centres >= span.first_sample) & (centres < stop))
                levels = levels[:, kept].astype(float)
                for name, reasons in snapshot.bad_channels(chunk).items():
                    if is_masked_for(reasons, mask_bad=self._screen.mask_bad):
                        levels[snapshot.channels.index(name)] = np.nan
                if len(kept):
                    yield _Piece(centres[kept], levels, weights[kept])

    def _traces(self, chunks: range) -> Iterator[tuple[int, Floats]]:
        """Yield each chunk's traces. Those of a chunk without a summary come from its samples."""
        snapshot = self._snapshot
        output = snapshot.summary[TRACE]
        for chunk in snapshot.chunks_with(chunks, output):
            yield chunk, snapshot.read(output, chunk)
        for chunk in chunks:
            if not snapshot.has(output, chunk):
                (samples,) = snapshot.samples.read([chunk], self.channels)
                yield chunk, self._screen.levels(block_means(samples, self._point_size))

    def _sum_by_frame(self, pieces: Iterator[_Piece]) -> tuple[Floats, Floats]:
        """Return the sum and the number of each channel's finite samples, as (channel, frame).

        One more column holds the samples that are in no frame.
        """
        total = np.zeros((len(self.channels), len(self) + 1))
        count = np.zeros(total.shape)
        firsts = [span.first_sample for span in self._window.spans]
        for positions, values, weights in pieces:
            series = bisect_right(firsts, positions[0]) - 1
            frames = self._first_frames[series] + (positions - firsts[series]) // self._size
            frames[frames >= self._first_frames[series + 1]] = len(self)
            frames, starts, sizes = np.unique(frames, return_index=True, return_counts=True)
            with np.errstate(invalid="ignore", over="ignore"):
                if weights is not None:
                    values = values * weights
                    sizes = np.add.reduceat(weights, starts)
                sums = np.add.reduceat(values, starts, axis=1)
            is_finite = np.isfinite(sums)
            total[:, frames] += np.where(is_finite, sums, 0)
            count[:, frames] += is_finite * sizes
        return total, count


def _hides_band(preprocessing: Preprocessing, frame_size: int) -> bool:
    """Return whether the filters pass nothing that frames of so many recorded samples resolve."""
    passed = preprocessing.power_response(np.linspace(0, 0.5 / frame_size, N_TRIED_FREQUENCIES))
    return passed is not None and max(passed) < BAND_EDGE_SHARE
