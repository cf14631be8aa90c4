"""The stored signal on (R, z), a sample at a time."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from delta.analysis.summary import LEVEL, TRACE
from delta.errors import InputError
from delta.model.output import Output
from delta.registry.analyses import kind_spec
from delta.results.lazy import samples_kept
from delta.view.channel_layout import ChannelLayout
from delta.view.context import ViewContext
from delta.view.panels import GREY, Floats, Panel, Scale, labelled
from delta.view.time_series import mean_of_known

LIMIT_IN_DEVIATIONS = 2.5
CHUNKS_FOR_LIMIT = 16


@dataclass(frozen=True, eq=False)
class Movie:
    scene: ViewContext
    output: Output
    # Each stored chunk of the window, and those of its samples that are in the window.
    samples: dict[int, range]

    @classmethod
    def of(cls, scene: ViewContext) -> Self:
        stored, name, window = scene.stored, scene.choice.analysis, scene.choice.time_s
        signals = [output for output in stored.record.outputs if kind_spec(output.kind).is_signal]
        if not signals:
            raise InputError(
                'this run has no signal to show: add {"kind": "signal", "decimate": 10} '
                "to analysis, and run it"
            )
        output = next((each for each in signals if each.name == name), signals[0])
        kept = enumerate(samples_kept(stored.record, output, window))
        samples = {chunk: part for chunk, part in kept if part and stored.has(output, chunk)}
        if not samples:
            span = "" if output.time_s is None else ", from {:g} to {:g} s".format(*output.time_s)
            raise InputError(f"{output.name} has no samples then: choose a stored time{span}")
        return cls(scene, output, samples)

    def times(self, chunk: int) -> Floats:
        start_s, part = (
            self.scene.run.record.header.timebase.chunk(chunk).start_s,
            self.samples[chunk],
        )
        return start_s + np.arange(part.start, part.stop) * self.output.axis.step

    @property
    def span_s(self) -> tuple[float, float]:
        return self.times(min(self.samples))[0], self.times(max(self.samples))[-1]

    def __len__(self) -> int:
        return sum(map(len, self.samples.values()))

    def nearest(self, at_s: float | None) -> tuple[int, int]:
        """A chunk, and a place in its `times`. By default, amid the first with a good channel."""
        run, n_channels = self.scene.run, len(self.scene.channels)
        if at_s is None:
            chunk = min(self.samples, key=lambda i: len(run.entries[i].bad_channels) == n_channels)
            return chunk, len(self.samples[chunk]) // 2
        chunks = list(self.samples)
        after = bisect_right(chunks, at_s, key=lambda chunk: self.times(chunk)[0])
        around = {i: np.abs(self.times(i) - at_s) for i in chunks[max(after - 1, 0) : after + 1]}
        chunk = min(around, key=lambda i: around[i].min())
        return chunk, int(around[chunk].argmin())

    def after(self, chunk: int, sample: int) -> float:
        """The time of the next frame. The first follows the last."""
        if sample + 1 < len(self.samples[chunk]):
            return float(self.times(chunk)[sample + 1])
        return float(self.times(next((i for i in self.samples if i > chunk), min(self.samples)))[0])

    def frame(self, chunk: int, sample: int) -> Panel:
        return next(self._frames(chunk, [sample]))

    def frames(self, every: int = 1) -> Iterator[Panel]:
        before = 0
        for chunk, part in self.samples.items():
            if picked := range(-before % every, len(part), every):
                yield from self._frames(chunk, list(picked))
            before += len(part)

    @cached_property
    def _scale(self) -> Scale:
        """One for the whole window, so that frames can be compared."""
        stored, chunks = self.scene.run, list(self.samples)
        some = chunks[:: -(-len(chunks) // CHUNKS_FOR_LIMIT)]
        rows, output = self.output.members()[0], stored.summary[LEVEL]
        found = [stored.read(output, chunk, rows) for chunk in stored.chunks_with(some, output)]
        level, rms = np.reshape(found, (-1, 2)).T
        label, reach = labelled("signal", self.output.unit), rms * LIMIT_IN_DEVIATIONS
        is_as_recorded = self.output.unit == stored.summary[TRACE].unit
        if is_as_recorded and (stored.record.passed or [1])[0] > 0.5:  # so it has its level
            extremes = np.concatenate([level - reach, level + reach])
            return Scale.fitting(label, extremes, is_signed=bool(np.nansum(abs(level) - reach) < 0))
        return Scale.fitting(label, reach, is_signed=True, cut=10)

    def _frames(self, chunk: int, picked: list[int]) -> Iterator[Panel]:
        scene, rows = self.scene, self.output.members()[0]
        signal = scene.run.read(self.output, chunk)[:, self.samples[chunk].start :]
        flagged = list(scene.run.entries[chunk].bad_channels)
        digits = max(int(np.ceil(-np.log10(self.output.axis.step))), 0)
        for i, t in zip(picked, self.times(chunk)[picked], strict=True):
            places, values = ChannelLayout.with_values(scene.channels, rows, signal[:, i])
            is_bad = np.isnan(values) | np.isin(places.names, flagged)
            bad = places.marks(is_bad, "bad")
            if scene.choice.fill:
                bad = places.marks(is_bad, "filled in", "cross", GREY)
                values = np.where(
                    places.names == "", np.nan, filled(np.where(is_bad, np.nan, values))
                )
            yield places.panel(
                f"{self.output.name} at {t:.{digits}f} s", values, self._scale, [bad]
            )


def filled(values: Floats) -> Floats:
    """Each gap takes the mean of those beside, above and below it, from its edge inwards."""
    while np.isnan(values).any() and not np.isnan(values).all():
        wide = np.pad(values, 1, constant_values=np.nan)
        around = np.array([wide[:-2, 1:-1], wide[2:, 1:-1], wide[1:-1, :-2], wide[1:-1, 2:]])
        values = np.where(np.isnan(values), mean_of_known(around), values)
    return values


def movie(scene: ViewContext) -> Panel:
    whole = Movie.of(scene)
    return whole.frame(*whole.nearest(scene.choice.at_s))
