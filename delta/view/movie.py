"""Show a run's stored signal as a movie, with a map over the channels for each sample."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Self

import numpy as np

from delta.analysis.summary import LEVEL, TRACE
from delta.errors import InputError
from delta.model.output import Output
from delta.registry.analyses import kind_spec
from delta.view.channel_layout import ChannelLayout
from delta.view.context import ViewContext
from delta.view.panels import GREY, ColourScale, Floats, Panel, axis_label
from delta.view.time_series import nan_mean, samples_by_chunk

# The colour scale reaches this many standard deviations to either side.
SCALE_DEVIATIONS = 2.5
# It is fitted to at most this many chunks, spread over the time window.
MAX_SCALE_CHUNKS = 16


@dataclass(frozen=True, eq=False)
class Movie:
    """The frames of a `signal` analysis within the selected time window.

    A frame is identified by its chunk, and by its index among that chunk's frames.

    Attributes
    ----------
    context
        The run and the user's options.
    output
        The analysis that is shown.
    samples
        For each stored chunk of the window, those of its samples that lie in the window.
    """

    context: ViewContext
    output: Output
    samples: dict[int, range]

    @classmethod
    def from_context(cls, context: ViewContext) -> Self:
        """Return the movie of the selected signal, or else of the run's first signal."""
        snapshot = context.snapshot_with_results
        options = context.options
        signals = [each for each in snapshot.record.outputs if kind_spec(each.kind).is_signal]
        if not signals:
            raise InputError(
                'this run has no signal to show: add {"kind": "signal", "decimate": 10} '
                "to analysis, and run it"
            )
        output = next((each for each in signals if each.name == options.analysis), signals[0])
        in_window = samples_by_chunk(snapshot, output, options.time_s)
        samples = {chunk: in_window[chunk] for chunk in in_window if snapshot.has(output, chunk)}
        if not samples:
            span = "" if output.time_s is None else ", from {:g} to {:g} s".format(*output.time_s)
            raise InputError(f"{output.name} has no samples then: choose a stored time{span}")
        return cls(context, output, samples)

    def __len__(self) -> int:
        return sum(map(len, self.samples.values()))

    def times(self, chunk: int) -> Floats:
        """Return the times of a chunk's frames, in s."""
        start_s = self.context.snapshot.timebase.chunk(chunk).start_s
        samples = self.samples[chunk]
        return start_s + np.arange(samples.start, samples.stop) * self.output.axis.step

    @property
    def span_s(self) -> tuple[float, float]:
        """The times of the first frame and of the last."""
        return self.times(min(self.samples))[0], self.times(max(self.samples))[-1]

    def nearest_frame(self, at_s: float | None) -> tuple[int, int]:
        """Return the chunk and the index of the frame that is nearest to a time.

        None means the middle of the first chunk that has a good channel.
        """
        chunks = list(self.samples)
        if at_s is None:
            chunk = next(filter(self.context.has_good_channel, chunks), chunks[0])
            return chunk, len(self.samples[chunk]) // 2
        n_begun = bisect_right(chunks, at_s, key=lambda chunk: self.times(chunk)[0])
        candidates = chunks[max(n_begun - 1, 0) : n_begun + 1]
        distances = {chunk: np.abs(self.times(chunk) - at_s) for chunk in candidates}
        chunk = min(candidates, key=lambda chunk: distances[chunk].min())
        return chunk, int(distances[chunk].argmin())

    def next_time(self, chunk: int, index: int) -> float:
        """Return the time of the frame after the given one. The first frame follows the last."""
        if index + 1 < len(self.samples[chunk]):
            return float(self.times(chunk)[index + 1])
        next_chunk = next((i for i in self.samples if i > chunk), min(self.samples))
        return float(self.times(next_chunk)[0])

    def frame(self, chunk: int, index: int) -> Panel:
        """Return one frame."""
        return next(self._frames_of_chunk(chunk, [index]))

    def frames(self, every: int = 1) -> Iterator[Panel]:
        """Yield a frame for every so many samples, counted across the chunks."""
        n_before = 0
        for chunk, samples in self.samples.items():
            if indices := range(-n_before % every, len(samples), every):
                yield from self._frames_of_chunk(chunk, indices)
            n_before += len(samples)

    @cached_property
    def _colour_scale(self) -> ColourScale:
        """The scale of all the frames, which is the same so that they can be compared."""
        snapshot = self.context.snapshot
        chunks = list(self.samples)[:: ceil(len(self.samples) / MAX_SCALE_CHUNKS)]
        channels = self.output.members()[0]
        levels = snapshot.summary[LEVEL]
        rows = [snapshot.read(levels, i, channels) for i in snapshot.chunks_with(chunks, levels)]
        level, rms = np.reshape(rows, (-1, 2)).T
        swing = rms * SCALE_DEVIATIONS
        label = axis_label("signal", self.output.unit)

        # The signal still has its mean level unless it was normalised or high-pass filtered.
        has_recorded_unit = self.output.unit == snapshot.summary[TRACE].unit
        gain_at_zero_hz = (snapshot.record.passed or [1])[0]
        if has_recorded_unit and gain_at_zero_hz > 0.5:
            extremes = np.concatenate([level - swing, level + swing])
            crosses_zero = bool(np.nansum(abs(level) - swing) < 0)
            return ColourScale.from_values(label, extremes, is_signed=crosses_zero)
        return ColourScale.from_values(label, swing, is_signed=True, clip_percent=10)

    def _frames_of_chunk(self, chunk: int, indices: Sequence[int]) -> Iterator[Panel]:
        snapshot = self.context.snapshot
        channels = self.output.members()[0]
        signal = snapshot.read(self.output, chunk)[:, self.samples[chunk].start :]
        bad_names = list(snapshot.entries[chunk].bad_channels)
        times = self.times(chunk)
        # The title has enough decimals to tell one frame from the next.
        decimals = max(ceil(-np.log10(self.output.axis.step)), 0)
        for index in indices:
            layout, values = ChannelLayout.arrange(snapshot.channels, channels, signal[:, index])
            is_bad = np.isnan(values) | np.isin(layout.names, bad_names)
            if self.context.options.fill:
                markers = layout.markers(is_bad, "filled in", "cross", GREY)
                values = fill_from_neighbours(np.where(is_bad, np.nan, values))
                values = np.where(layout.names == "", np.nan, values)
            else:
                markers = layout.markers(is_bad, "bad")
            title = f"{self.output.name} at {times[index]:.{decimals}f} s"
            yield layout.panel(title, values, self._colour_scale, [markers])


def fill_from_neighbours(values: Floats) -> Floats:
    """Replace each NaN in a grid with the mean of the values beside, above and below it.

    A larger hole is filled from its edge inwards.
    """
    while np.isnan(values).any() and not np.isnan(values).all():
        padded = np.pad(values, 1, constant_values=np.nan)
        neighbours = [padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]
        values = np.where(np.isnan(values), nan_mean(np.array(neighbours)), values)
    return values


def movie_frame(context: ViewContext) -> Panel:
    """Return the movie's frame at the selected time."""
    movie = Movie.from_context(context)
    return movie.frame(*movie.nearest_frame(context.options.at_s))
