"""Show a run's signal as a movie, with a map over the channels for each moment."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Self

import numpy as np

from delta.config.section import Interval
from delta.errors import InputError
from delta.model.output import Output
from delta.registry.analyses import kind_spec
from delta.results.bad_channels import BadChannels, Reasons
from delta.results.geometry import Geometry
from delta.view.channel_layout import ChannelLayout, with_reasons
from delta.view.colour_limits import limit_scale
from delta.view.context import ViewContext
from delta.view.flux_surfaces import chosen_layout, with_surfaces
from delta.view.movie_frames import AnalysisFrames, Frames
from delta.view.movie_samples import SampleFrames
from delta.view.panels import (
    BLACK,
    GREY,
    TIME_LABEL,
    ColourScale,
    Curve,
    Floats,
    Panel,
    axis_label,
)
from delta.view.time_series import nan_mean


def select_frames(context: ViewContext, every: int | None = None) -> Frames:
    """Return the frames of the selected time window.

    They come from the kept samples, unless the run has none or a `signal` analysis is selected.
    `every` is the number of samples to a frame. For kept samples, its default suits the window.
    """
    snapshot = context.snapshot_with_results
    options = context.options
    signal = _signal_analysis(context)
    if _shows_samples(context):
        if signal:
            # Such a run's movie has the same span and pace whether or not it keeps its samples.
            context = context.with_options(time_s=options.time_s or signal.time_s)
            every = every and every * max(round(signal.axis.step * context.fs), 1)
        return SampleFrames(context, every)
    if signal is None:
        raise InputError(
            "this run has no samples to show: run it again with storage.samples true, or add "
            '{"kind": "signal", "decimate": 10} to analysis'
        )
    frames = AnalysisFrames(snapshot, signal, options.time_s, every or 1)
    if options.preprocess is not None:
        frames.warning = f"{signal.name} is shown as it was stored, without your filter."
    return frames


@dataclass(frozen=True, eq=False)
class Movie:
    """A movie's frames as panels, which share one colour scale so that they can be compared.

    Attributes
    ----------
    context
        The run and the user's options.
    frames
        The frames' times and values.
    colour_limits
        The ends of the colour scale. None fits them to the frames.
    """

    context: ViewContext
    frames: Frames
    colour_limits: Interval | None = None

    @classmethod
    def from_context(cls, context: ViewContext, every: int | None = None) -> Self:
        """Return the movie of the selected time window, as `select_frames` describes it."""
        return cls(context, select_frames(context, every))

    def panel(self, frame: int) -> Panel:
        """Return one frame."""
        return next(self.panels(range(frame, frame + 1)))

    def panels(self, frames: range) -> Iterator[Panel]:
        """Yield the frames with the given numbers."""
        for frame, (values, chunks) in zip(frames, self.frames.read(frames), strict=True):
            yield self._panel(frame, values, self._bad_channels.during(chunks))

    def backdrop(self) -> Panel:
        """Return a frame with every channel, whose axes and legend suit all the frames."""
        values = np.zeros(len(self.frames.channels))
        faults = self.context.snapshot.count_faults(self.frames.chunks)
        panel = self._panel(0, values, {name: list(reasons) for name, reasons in faults.items()})
        bad = self._bad_channels.during(self.frames.chunks)
        return replace(panel, subtitle=with_reasons(self.frames.note, bad))

    def trace(self) -> Panel | None:
        """Return one channel's values in all the frames, if they come from the kept samples.

        The channel is the selected reference, or else a good one that varies much.
        """
        frames = self.frames
        if not isinstance(frames, SampleFrames) or len(frames) < 2:
            return None
        row = self.context.ref
        if self.context.options.ref is None:
            row = self._liveliest_channel(frames.values)
        times = np.array([frames.time(frame) for frame in range(len(frames))])
        gaps = np.flatnonzero(np.diff(times) > 1.5 * frames.step_s) + 1
        x, y = np.insert([times, frames.values[row]], gaps, np.nan, axis=1)
        return Panel(
            title="",
            x_label=TIME_LABEL,
            y_label=axis_label(self.context.channels.names[row], frames.unit),
            layers=[Curve(x, y, colour=BLACK)],
            x_range=(times[0], times[-1]),
            shape="strip",
        )

    def _liveliest_channel(self, values: Floats) -> int:
        """Return the channel that varies the most, among those that are bad the least often."""
        faults = self.context.snapshot.count_faults(self.frames.chunks)
        n_faults = [max(faults.get(name, {"": 0}).values()) for name in self.context.channels.names]
        variance = nan_mean((values.T - nan_mean(values.T)) ** 2)
        # The last key is the one that counts most, and NaN sorts last.
        return int(np.lexsort([-variance, np.array(n_faults)])[0])

    @cached_property
    def _bad_channels(self) -> BadChannels:
        return BadChannels(self.context.snapshot)

    @cached_property
    def _is_trusted(self) -> np.ndarray:
        """For each channel, whether it is good in any chunk. If none is, all count."""
        entries = self.context.snapshot.entries
        always_bad = set.intersection(*(set(entries[i].bad_channels) for i in self.frames.chunks))
        names = np.array(self.context.channels.names)[self.frames.channels]
        is_good = ~np.isin(names, list(always_bad))
        return np.asarray(is_good | ~is_good.any())

    @cached_property
    def _colour_scale(self) -> ColourScale:
        """The range of the good channels in all the frames, centred on zero if it includes zero."""
        extremes = self.frames.extremes[self._is_trusted]
        has_both_signs = bool((extremes < 0).any() and (extremes > 0).any())
        label = axis_label("signal", self.frames.unit)
        scale = ColourScale.from_values(label, extremes, is_signed=has_both_signs)
        return limit_scale(scale, self.colour_limits, extremes) if self.colour_limits else scale

    @cached_property
    def _warning(self) -> str:
        if np.isnan(self.frames.extremes).all():
            return "No channel of the movie is good at that time: choose another."
        return self.frames.warning

    @cached_property
    def _layout(self) -> tuple[ChannelLayout, np.ndarray]:
        """The channels' layout, and for each of its cells the row in a frame, or -1 if none."""
        channels = self.frames.channels
        rows = np.arange(len(channels), dtype=float)
        layout, grid = ChannelLayout.arrange(self.context.channels, channels, rows)
        return chosen_layout(self.context, layout), np.nan_to_num(grid, nan=-1).astype(int)

    def _panel(self, frame: int, by_channel: Floats, bad: Reasons) -> Panel:
        layout, rows = self._layout
        values = np.where(rows < 0, np.nan, by_channel[rows])
        is_bad = np.isnan(values) | np.isin(layout.names, list(bad))
        if self.context.options.fill:
            markers = layout.bad_markers(is_bad, bad, "filled in", GREY)
            values = fill_from_neighbours(np.where(is_bad, np.nan, values))
            values = np.where(rows < 0, np.nan, values)
        else:
            markers = layout.bad_markers(is_bad, bad)
        # The title has enough decimals to tell one frame from the next.
        decimals = max(ceil(-np.log10(self.frames.step_s)), 0)
        title = f"{self.frames.name} at {self.frames.time(frame):.{decimals}f} s"
        panel = layout.panel(title, values, self._colour_scale, [markers])
        panel = replace(panel, subtitle=with_reasons(self.frames.note, bad), warning=self._warning)
        time_s = self.frames.time(frame)
        return with_surfaces(panel, layout, Geometry.of(self.context.snapshot, [(time_s, time_s)]))


def fill_from_neighbours(values: Floats) -> Floats:
    """Replace each NaN in a grid with the mean of the values beside, above and below it.

    A larger hole is filled from its edge inwards.
    """
    while np.isnan(values).any() and not np.isnan(values).all():
        padded = np.pad(values, 1, constant_values=np.nan)
        neighbours = [padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]
        values = np.where(np.isnan(values), nan_mean(np.array(neighbours)), values)
    return values


def movie_frame(context: ViewContext, every: int | None = None) -> Panel:
    """Return the movie's frame at the selected time.

    A time without a window means the sample at that time, normalised like the rest of its chunk.
    """
    snapshot = context.snapshot_with_results
    at_s = context.options.at_s
    if at_s is not None and context.options.time_s is None and _shows_samples(context):
        spans = [
            snapshot.span_s([i]) for i in sorted(filter(snapshot.samples.has, snapshot.entries))
        ]
        late_s = at_s + 0.5 / snapshot.timebase.fs  # This lies in the chunk of the nearest sample.
        nearest = min(spans, key=lambda span: max(span[0] - late_s, late_s - span[1]), default=None)
        context = context.with_options(time_s=nearest)
        every = every or 1
    movie = Movie.from_context(context, every)
    return movie.panel(movie.frames.nearest(at_s))


def _shows_samples(context: ViewContext) -> bool:
    """Return whether the movie comes from the kept samples, and not from a `signal` analysis."""
    signal = _signal_analysis(context)
    is_selected = signal is not None and signal.name == context.options.analysis
    return context.has_samples and not is_selected


def _signal_analysis(context: ViewContext) -> Output | None:
    """Return the selected analysis if it is a `signal`, or else the run's first such, if any."""
    signals = [each for each in context.snapshot.record.outputs if kind_spec(each.kind).is_signal]
    selected = [each for each in signals if each.name == context.options.analysis]
    return next(iter(selected or signals), None)
