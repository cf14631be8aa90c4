"""What every view is given: a run at one moment, and the options that the user has selected."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import xarray as xr
from msgspec import Meta, structs

from delta.analysis.signal_info import bins_in_band
from delta.analysis.summary import POWER
from delta.config.section import Interval, Section, require_rising
from delta.config.settings import MAX_NFFT
from delta.config.steps import StepSettings
from delta.errors import InputError
from delta.model.channels import Channels
from delta.physics import maps
from delta.physics.averages import Average
from delta.results.averaging import average_against, average_neighbours, average_pairs
from delta.results.question import Question
from delta.results.snapshot import RunSnapshot
from delta.storage.record import State
from delta.view.view_cache import ViewCache

ChannelName = str | int
MIN_NFFT = 8


class ViewOptions(Section, frozen=True, kw_only=True):
    """What the user has selected to be shown. None leaves the choice to the view.

    Attributes
    ----------
    time_s, band_hz
        The time window and the frequency band, each as (from, to).
    ref, cmp
        The reference channel, and the other channel of the pair.
    channel
        The channel whose spectrogram is shown in place of the mean.
    analysis
        The name of the analysis whose result or movie is shown.
    at_s
        The time of the movie's frame.
    fill
        Whether the movie fills in bad channels from their neighbours.
    nfft
        The number of samples in a segment. None chooses one that suits the window.
    preprocess
        The filters and other steps, in place of the run's. An empty list means none.
    """

    time_s: Interval | None = None
    band_hz: Interval | None = None
    ref: ChannelName | None = None
    cmp: ChannelName | None = None
    channel: ChannelName | None = None
    analysis: str | None = None
    at_s: Annotated[float, Meta(ge=-1e15, le=1e15)] | None = None
    fill: bool = False
    nfft: Annotated[int, Meta(ge=MIN_NFFT, le=MAX_NFFT)] | None = None
    preprocess: list[StepSettings] | None = None

    def __post_init__(self) -> None:
        require_rising("time_s", self.time_s)
        require_rising("band_hz", self.band_hz)


@dataclass(frozen=True, eq=False)
class ViewContext:
    """A run and the user's options, with the defaults and the averages that follow from them.

    Each average is computed once, and shared by the views that need it. An option that does not
    fit the run raises InputError when the context is made.

    Attributes
    ----------
    snapshot
        The run at one moment.
    options
        What the user has selected.
    cache
        What earlier contexts of the same run have computed.
    preview_chunks
        For a quick preview, the most chunks that an average may use. None uses all.
    """

    snapshot: RunSnapshot
    options: ViewOptions
    cache: ViewCache = field(default_factory=ViewCache)
    preview_chunks: int | None = None

    def __post_init__(self) -> None:
        # Each of these look-ups is made only for the error that it may raise.
        options = self.options
        for key in ("ref", "cmp", "channel"):
            if (name := getattr(options, key)) is not None:
                self.channels.index(name, key)
        if options.analysis is not None:
            self.snapshot.output(options.analysis)
        self.snapshot.chunks_in(options.time_s)
        if options.band_hz:
            nfft = self.snapshot.record.segmenting.nfft
            bin_hz = 2 * self.nyquist_hz / nfft
            bins_in_band(range(nfft // 2 + 1), bin_hz, options.band_hz, "band_hz")

    def with_options(self, **changes: object) -> Self:
        """Return a context of the same run with some options changed."""
        return replace(self, options=structs.replace(self.options, **changes))

    @property
    def channels(self) -> Channels:
        """The run's channels."""
        return self.snapshot.channels

    @property
    def grid_cells(self) -> np.ndarray:
        """Each channel's row and column in the diagnostic's grid, as (channel, 2)."""
        return np.array([(channel.row, channel.column) for channel in self.channels.streamed])

    @property
    def nyquist_hz(self) -> float:
        """The highest frequency of the run's spectra."""
        bin_hz = self.snapshot.summary[POWER].axis.step
        return bin_hz * self.snapshot.record.summary_segmenting.nfft / 2

    @cached_property
    def state(self) -> State:
        """The run's state, which is read once so that all the views agree on it."""
        return self.snapshot.read_state()

    @property
    def is_running(self) -> bool:
        """Whether a processor is still working on the run."""
        return self.state.status == "running"

    @property
    def snapshot_with_results(self) -> RunSnapshot:
        """The snapshot, for a view that reads results. It raises InputError if there are none."""
        if not self.snapshot.with_arrays().entries:
            raise InputError(f"run {self.snapshot.run_id} has no chunk stored yet: wait for one")
        return self.snapshot

    @cached_property
    def chunks(self) -> list[int]:
        """The chunks of the time window that have been through the processor."""
        entries = self.snapshot.entries
        in_window = self.snapshot.chunks_in(self.options.time_s)
        return [i for i in in_window if i in entries and entries[i].fate != "missing"]

    @cached_property
    def snapshot_to_average(self) -> RunSnapshot:
        """The snapshot, for a view that averages over the time window.

        For a preview, it lists only some chunks, spread evenly over the window. It raises
        InputError if the window has no results.
        """
        snapshot = self.snapshot_with_results
        if not self.chunks:
            raise InputError("no chunk of that time window is stored: choose another, or wait")
        if not self.preview_chunks or len(self.chunks) <= self.preview_chunks:
            return snapshot
        positions = np.linspace(0, len(self.chunks) - 1, self.preview_chunks).round().astype(int)
        chunks = [self.chunks[position] for position in positions]
        return replace(snapshot, entries={chunk: snapshot.entries[chunk] for chunk in chunks})

    @property
    def question(self) -> Question:
        """The time window and the band, for a view that averages over them."""
        snapshot = self.snapshot_to_average
        time_s = [self.options.time_s] if self.options.time_s else None
        if time_s and snapshot is not self.snapshot:  # A preview has only some of the chunks.
            time_s = [snapshot.span_s([chunk]) for chunk in snapshot.entries]
        return Question.of(snapshot, time_s, self.options.band_hz)

    @cached_property
    def faults(self) -> dict[str, dict[str, int]]:
        """For each bad channel, in how many of the window's chunks it had each fault."""
        return self.snapshot.count_faults(self.chunks)

    @cached_property
    def always_bad_channels(self) -> set[str]:
        """The names of the channels that were bad in every chunk of the time window.

        They have values if the source's `mask_bad` is false, but those cannot be trusted.
        """
        by_chunk = [set(self.snapshot.entries[chunk].bad_channels) for chunk in self.chunks]
        return set.intersection(*by_chunk) if by_chunk else set()

    def has_good_channel(self, chunk: int) -> bool:
        """Return whether any channel of a processed chunk is good. Before the plasma, none is."""
        return len(self.snapshot.entries[chunk].bad_channels) < len(self.channels)

    @property
    def analysis_ref(self) -> int | None:
        """The index of the reference channel of the first analysis that has only one, if any."""
        for output in self.snapshot.record.outputs:
            if output.over == "pair":
                refs = output.members()[0]
                if (refs == refs[0]).all():
                    return int(refs[0])
        return None

    @cached_property
    def ref(self) -> int:
        """The index of the reference channel: the user's, an analysis's, or a central good one."""
        if self.options.ref is not None:
            return self.channels.index(self.options.ref)
        return self._central_good_channel() if self.analysis_ref is None else self.analysis_ref

    @cached_property
    def cmp(self) -> int:
        """The index of the channel that is compared with the reference.

        By default it is the channel above, or else the one below, or else one beside it. A channel
        without neighbours is compared with itself.
        """
        if self.options.cmp is not None:
            return self.channels.index(self.options.cmp)
        lower, upper = self.channels.adjacent("vertical")
        left, right = self.channels.adjacent("horizontal")
        for channel, neighbour in ((lower, upper), (upper, lower), (left, right), (right, left)):
            if self.ref in channel:
                return int(neighbour[channel == self.ref][0])
        return self.ref

    @property
    def ref_name(self) -> str:
        """The name of the reference channel."""
        return self.channels.names[self.ref]

    @property
    def cmp_name(self) -> str:
        """The name of the channel that is compared with the reference."""
        return self.channels.names[self.cmp]

    @cached_property
    def neighbour_spectra(self) -> Average:
        """The mean spectra of all pairs of vertical neighbours, in the time window and the band."""
        return average_neighbours(self.question)

    @cached_property
    def reference_images(self) -> xr.Dataset:
        """Every channel's coherence, phase and correlation against the reference channel."""
        return maps.images(average_against(self.question, self.ref_name))

    @cached_property
    def pair_spectra(self) -> Average:
        """The mean spectra of the pair (ref, cmp) in the time window.

        They cover all the stored frequencies, since the band is best seen among them.
        """
        snapshot = self.snapshot_to_average
        pair = np.array([self.ref], np.int32), np.array([self.cmp], np.int32)
        summary_is_as_fine = snapshot.record.summary_segmenting == snapshot.record.segmenting
        question = replace(self.question, band_hz=(0, self.nyquist_hz))
        return average_pairs(question, pair, prefers_summary=summary_is_as_fine)

    @cached_property
    def modes(self) -> xr.Dataset:
        """The modes of the whole shot, the strongest first."""
        return self.cache.modes(self.snapshot_with_results, is_running=self.is_running)

    def describe_average(self, band_hz: Interval | None = None, analysis: str | None = None) -> str:
        """Return a subtitle that says which times and frequencies a view has averaged.

        Give the `analysis` that was read, since it may have skipped chunks of the window.
        """
        entries = self.snapshot.entries
        chunks = [i for i in self.chunks if entries[i].has(analysis or POWER)] or self.chunks
        phrases = ["{:.6g} to {:.6g} s".format(*self.snapshot.span_s(chunks))]
        n_spanned = chunks[-1] - chunks[0] + 1
        if len(chunks) < n_spanned:
            phrases.append(f"{len(chunks)} of its {n_spanned} chunks")
        if band_hz:
            phrases.append("{:.4g} to {:.4g} kHz".format(*np.divide(band_hz, 1e3)))
        if self.snapshot_to_average is not self.snapshot:
            phrases.append(f"preview of {self.preview_chunks} chunks")
        return ", ".join(phrases)

    def _central_good_channel(self) -> int:
        """Return the good channel nearest to the grid's centre, with a good one above it if any."""
        entries = self.snapshot.entries.values()
        counts = Counter(name for entry in entries for name in entry.bad_channels)
        n_bad_chunks = np.array([counts[name] for name in self.channels.names])
        # A few faults do not count, or the default would wander as a run goes on.
        is_bad = n_bad_chunks > n_bad_chunks.min() + len(entries) / 4
        lower, upper = self.channels.adjacent("vertical")
        has_no_partner = np.ones(len(is_bad), bool)
        has_no_partner[lower] = is_bad[upper]
        cells = self.grid_cells
        centre = (cells.min(axis=0) + cells.max(axis=0)) // 2
        distance = np.abs(cells - centre).sum(axis=1)
        # The last key is the one that counts most.
        return int(np.lexsort([distance, has_no_partner, is_bad])[0])
