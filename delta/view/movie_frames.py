"""The frames of a movie, and those that a stored `signal` analysis gives."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from math import ceil

import numpy as np

from delta.analysis.screening import Screen
from delta.config.section import Interval
from delta.errors import InputError
from delta.model.channels import Indices
from delta.model.output import Output
from delta.results.snapshot import RunSnapshot
from delta.view.panels import Floats, format_duration
from delta.view.time_series import samples_by_chunk

# A movie has about this many frames at most, unless the user says how many samples go to each.
DEFAULT_MAX_FRAMES = 200
# The range of a stored signal is that of all its frames, if they are at most this many. Otherwise
# it is taken from that many chunks, spread over the window.
MAX_RANGE_FRAMES = 1000
MAX_RANGE_CHUNKS = 16


class Frames(ABC):
    """The frames of a movie, numbered from 0. Nothing is read until values are asked for.

    Attributes
    ----------
    name, unit
        What the values are.
    note
        How they were computed, for a subtitle.
    warning
        Why they are not quite what was asked for, if they are not.
    channels
        The indices of the channels that each frame holds.
    chunks
        The chunks from which the frames come.
    step_s
        The time from one frame to the next, except across a gap.
    """

    name: str
    unit: str
    note: str
    warning: str = ""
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
    def read(self, frames: range) -> Iterator[tuple[Floats, Sequence[int]]]:
        """Yield for each frame its channels' values, and the chunks from which they come."""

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


class AnalysisFrames(Frames):
    """The samples of a stored `signal` analysis in a time window, or one of `every` so many."""

    def __init__(
        self, snapshot: RunSnapshot, output: Output, time_s: Interval | None, every: int
    ) -> None:
        self.name = output.name
        self.unit = output.unit
        self.channels = output.row_channels()[0]
        self.chunks = []
        self._snapshot = snapshot
        self._output = output
        self._samples: list[range] = []
        n_before = 0
        for chunk, samples in samples_by_chunk(snapshot, output, time_s).items():
            if snapshot.has(output, chunk):
                if shown := samples[-n_before % every :: every]:
                    self.chunks.append(chunk)
                    self._samples.append(shown)
                n_before += len(samples)
        if not self.chunks:
            span = "" if output.time_s is None else ", from {:g} to {:g} s".format(*output.time_s)
            raise InputError(f"{output.name} has no samples then: choose a stored time{span}")
        starts_s = [
            snapshot.timebase.chunk(chunk).start_s + samples.start * output.axis.step
            for chunk, samples in zip(self.chunks, self._samples, strict=True)
        ]
        super().__init__(starts_s, list(map(len, self._samples)), every * output.axis.step)

        self.note = f"stored samples, {format_duration(self.step_s)} apart"
        if every > 1:
            self.note += ", not averaged"
        screen = Screen.of(snapshot.record.header, snapshot.settings.source)
        if screen.normalise == "chunk" and len(self.chunks) > 1:
            self.note += ", normalised by chunk"

    def read(self, frames: range) -> Iterator[tuple[Floats, Sequence[int]]]:
        """Yield for each frame its values, and its chunk."""
        loaded = None
        for frame in frames:
            series, index = self._locate(frame)
            if series != loaded:
                values = self._read_chunk(series)
                loaded = series
            yield values[:, index], [self.chunks[series]]

    @cached_property
    def extremes(self) -> Floats:
        """Each channel's lowest and highest value, which a long movie takes from a few chunks."""
        step = 1 if len(self) <= MAX_RANGE_FRAMES else ceil(len(self.chunks) / MAX_RANGE_CHUNKS)
        chosen = range(0, len(self.chunks), step)
        return row_extremes(
            np.hstack([row_extremes(self._read_chunk(series)) for series in chosen])
        )

    @property
    def default_frame(self) -> int:
        """The middle frame of the first chunk that has a good channel."""
        n_bad = (len(self._snapshot.entries[chunk].bad_channels) for chunk in self.chunks)
        n_channels = len(self._snapshot.channels)
        series = next((i for i, count in enumerate(n_bad) if count < n_channels), 0)
        return self._first_frames[series] + len(self._samples[series]) // 2

    def _read_chunk(self, series: int) -> Floats:
        return self._snapshot.read(self._output, self.chunks[series])[:, self._samples[series]]


def row_extremes(values: Floats) -> Floats:
    """Return the lowest and the highest value of each row, ignoring NaN without a warning."""
    return np.column_stack([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)])
