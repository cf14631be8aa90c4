"""A run at one moment, and what the user has chosen of it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated

import numpy as np
import xarray as xr
from msgspec import Meta, structs

from delta.analysis.signal_info import bins_in_band
from delta.analysis.summary import POWER
from delta.config.section import Interval, Section, require_rising
from delta.errors import InputError
from delta.model.channels import Channels
from delta.physics import maps
from delta.physics.averages import Average
from delta.results.averaging import (
    average_against,
    average_neighbours,
    missing_spectra_error,
    read_average,
)
from delta.results.cross_sources import choose_source
from delta.results.snapshot import RunSnapshot
from delta.storage.record import State
from delta.view.view_cache import ViewCache

Name = str | int


class ViewOptions(Section, frozen=True, kw_only=True):
    time_s: Interval | None = None
    band_hz: Interval | None = None
    ref: Name | None = None
    cmp: Name | None = None
    channel: Name | None = None  # of the spectrogram, in place of the mean
    analysis: str | None = None
    at_s: Annotated[float, Meta(ge=-1e15, le=1e15)] | None = None  # of the movie's frame
    fill: bool = False  # the movie's bad channels, from their neighbours

    def __post_init__(self) -> None:
        require_rising("time_s", self.time_s)
        require_rising("band_hz", self.band_hz)


@dataclass(frozen=True, eq=False)
class ViewContext:
    """Views that need the same average share it."""

    run: RunSnapshot
    choice: ViewOptions
    memory: ViewCache = field(default_factory=ViewCache)
    # A preview averages no more than so many chunks, spread over the window.
    most_chunks: int | None = None

    def __post_init__(self) -> None:
        choice = self.choice
        for key in ("ref", "cmp", "channel"):
            if (name := getattr(choice, key)) is not None:
                self.channels.index(name, key)
        if choice.analysis is not None:
            self.run.output(choice.analysis)
        self.run.chunks_in(choice.time_s)
        if choice.band_hz:
            nfft = self.run.record.segmenting.nfft
            bins_in_band(
                range(nfft // 2 + 1), 2 * self.nyquist_hz / nfft, choice.band_hz, "band_hz"
            )

    def choosing(self, **changes: object) -> "ViewContext":
        return replace(self, choice=structs.replace(self.choice, **changes))

    @property
    def channels(self) -> Channels:
        return self.run.record.header.channels

    @property
    def nyquist_hz(self) -> float:
        return self.run.summary[POWER].axis.step * self.run.record.summary_segmenting.nfft / 2

    @cached_property
    def state(self) -> State:
        return self.run.read_state()

    @property
    def is_running(self) -> bool:
        return self.state.status == "running"

    @property
    def stored(self) -> RunSnapshot:
        """For a view that needs results."""
        if not self.run.with_arrays().entries:
            raise InputError(f"run {self.run.run_id} has no chunk stored yet: wait for one")
        return self.run

    @cached_property
    def chunks(self) -> list[int]:
        """Those of the window that have been through the processor."""
        entries, window = self.run.entries, self.run.chunks_in(self.choice.time_s)
        return [chunk for chunk in window if chunk in entries and entries[chunk].fate != "missing"]

    @cached_property
    def windowed(self) -> RunSnapshot:
        """For a view that averages over the window."""
        stored, chunks = self.stored, self.chunks
        if not chunks:
            raise InputError("no chunk of that time window is stored: choose another, or wait")
        if self.most_chunks and len(chunks) > self.most_chunks:
            picked = np.linspace(0, len(chunks) - 1, self.most_chunks).round().astype(int)
            return replace(stored, entries={chunks[i]: stored.entries[chunks[i]] for i in picked})
        return stored

    @cached_property
    def bad(self) -> dict[str, dict[str, int]]:
        """For each channel, in how many of the window's chunks it had each fault."""
        return self.run.count_faults(self.chunks)

    @cached_property
    def always_bad(self) -> set[str]:
        """With `mask_bad` false they have values, which are no better for it."""
        flagged = [set(self.run.entries[chunk].bad_channels) for chunk in self.chunks]
        return set.intersection(*flagged) if flagged else set()

    @property
    def sole_ref(self) -> int | None:
        """That of an analysis that has only one."""
        refs = (o.members()[0] for o in self.run.record.outputs if o.over == "pair")
        return next((int(each[0]) for each in refs if not np.ptp(each)), None)

    @cached_property
    def ref(self) -> int:
        if self.choice.ref is not None:
            return self.channels.index(self.choice.ref)
        return self._central() if self.sole_ref is None else self.sole_ref

    @cached_property
    def cmp(self) -> int:
        """By default the channel above, or else the one below, or else one beside it."""
        if self.choice.cmp is not None:
            return self.channels.index(self.choice.cmp)
        pairs = self.channels.adjacent("vertical"), self.channels.adjacent("horizontal")
        near = (b[a == self.ref] for pair in pairs for a, b in (pair, pair[::-1]))
        return int([*np.concatenate(list(near)), self.ref][0])

    @cached_property
    def neighbours(self) -> Average:
        return average_neighbours(self.windowed, self.choice.time_s, self.choice.band_hz, None)

    @cached_property
    def images(self) -> xr.Dataset:
        ref, choice = self.channels.names[self.ref], self.choice
        return maps.images(average_against(self.windowed, ref, choice.time_s, choice.band_hz, None))

    @cached_property
    def pair(self) -> Average:
        """Over all the frequencies that are stored, since the band is seen best among them."""
        stored, pair = (
            self.windowed,
            (np.array([self.ref], np.int32), np.array([self.cmp], np.int32)),
        )
        is_as_fine = stored.record.summary_segmenting == stored.record.segmenting
        band = self.choice.band_hz or (0, self.nyquist_hz)
        source = choose_source(stored, pair, band, None, prefers_summary=is_as_fine)
        if source is None or not source.has(pair)[0]:
            ref, cmp = self.channels.names[self.ref], self.channels.names[self.cmp]
            raise missing_spectra_error(f"of {ref} with {cmp}", ref=ref)
        return read_average(source, pair, self.choice.time_s, None)

    @cached_property
    def modes(self) -> xr.Dataset:
        return self.memory.modes(self.stored, is_running=self.is_running)

    def caption(self, band_hz: Interval | None = None, of: str | None = None) -> str:
        """What a view of the window has averaged. An analysis `of` it may have skipped chunks."""
        chunks = [i for i in self.chunks if self.run.entries[i].has(of or POWER)] or self.chunks
        words = ["{:.6g} to {:.6g} s".format(*self.run.span_s(chunks))]
        if len(chunks) <= chunks[-1] - chunks[0]:
            words.append(f"{len(chunks)} of its {chunks[-1] - chunks[0] + 1} chunks")
        if band_hz:
            words.append("{:.4g} to {:.4g} kHz".format(*np.divide(band_hz, 1e3)))
        if self.windowed is not self.run:
            words.append(f"preview of {self.most_chunks} chunks")
        return ", ".join(words)

    def _central(self) -> int:
        """Of the channels that, like the one above them, were bad least often."""
        counts = Counter(name for entry in self.run.entries.values() for name in entry.bad_channels)
        n_bad = np.array([counts[name] for name in self.channels.names])
        # A few faults do not count, or the choice would wander as a run goes on.
        is_bad = n_bad > n_bad.min() + len(self.run.entries) / 4
        (lower, upper), is_alone = self.channels.adjacent("vertical"), np.ones(len(n_bad), bool)
        is_alone[lower] = is_bad[upper]
        places = np.array([(channel.row, channel.column) for channel in self.channels.streamed])
        distance = np.abs(places - (places.min(axis=0) + places.max(axis=0)) // 2).sum(axis=1)
        return int(np.lexsort([distance, is_alone, is_bad])[0])
