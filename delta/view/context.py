"""What every view is given: a run at one moment, and the options that the user has selected."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from typing import Annotated, Self, TypeVar

import numpy as np
from msgspec import Meta, structs

from delta.analysis.preprocessing import Preprocessing
from delta.analysis.signal_info import bins_in_band
from delta.analysis.summary import POWER
from delta.config.section import Interval, Section, require_rising
from delta.config.settings import MAX_NFFT, MIN_NFFT
from delta.config.steps import StepSettings
from delta.errors import InputError
from delta.model.channels import Channels
from delta.model.chunkset import ChunkSet
from delta.physics.events.event_list import EventList
from delta.physics.modes import ModeList
from delta.results.bad_channels import BadChannels, Reasons
from delta.results.detections import basis_of
from delta.results.geometry import Geometry
from delta.results.health import RunHealth
from delta.results.modes.surfaces import with_toroidal_numbers
from delta.results.samples.windows import Window, find_windows
from delta.results.shot_runs import other_runs, run_of_coils
from delta.results.snapshot import RunSnapshot
from delta.storage.record import State
from delta.view.time_series import shot_span
from delta.view.view_cache import ViewCache

ChannelName = str | int
Result = TypeVar("Result")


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
    overlay
        Whether the spectrogram shows the modes' tracks, and the traces show the events.
    psi_n
        Whether a map is drawn as a profile against the normalised flux.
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
    overlay: bool = False
    psi_n: bool = False

    def __post_init__(self) -> None:
        require_rising("time_s", self.time_s)
        require_rising("band_hz", self.band_hz)


@dataclass(frozen=True, eq=False)
class ViewContext:
    """A run and the user's options, with the defaults and the chunks that follow from them.

    An option that does not fit the run raises InputError when the context is made.

    Attributes
    ----------
    snapshot
        The run at one moment.
    options
        What the user has selected.
    cache
        What earlier contexts of the same run have computed.
    preview_chunks
        For a quick preview, the most chunks that an average may use. None asks for no preview.
    is_interactive
        Whether the views are for the dashboard, which limits the work on a picture against time.
    """

    snapshot: RunSnapshot
    options: ViewOptions
    cache: ViewCache = field(default_factory=ViewCache)
    preview_chunks: int | None = None
    is_interactive: bool = False

    def __post_init__(self) -> None:
        # Each of these look-ups is made only for the error that it may raise.
        options = self.options
        for key in ("ref", "cmp", "channel"):
            if (name := getattr(options, key)) is not None:
                self.channels.index(name, key)
        if options.analysis is not None:
            self.snapshot.output(options.analysis)
        self.snapshot.chunks_in(options.time_s)
        if self.has_other_settings:
            self.snapshot.with_arrays().require_samples()
            self.preprocessing  # noqa: B018
        if options.band_hz and not self.has_samples:
            nfft = self.snapshot.record.segmenting.nfft
            bins_in_band(range(nfft // 2 + 1), self.fs / nfft, options.band_hz, "band_hz")
        elif options.band_hz and (options.band_hz[0] >= self.nyquist_hz or options.band_hz[1] <= 0):
            raise InputError(
                f"band_hz {list(options.band_hz)} holds no frequency: choose one between 0 and "
                f"{self.nyquist_hz:g} Hz"
            )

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

    @cached_property
    def why_no_samples(self) -> str | None:
        """Why the views cannot be computed from the run's samples, or None if they can."""
        try:
            self.snapshot.require_samples()
        except InputError as error:
            return str(error)
        return None

    @property
    def has_samples(self) -> bool:
        """Whether the views can be computed from the run's samples."""
        return self.why_no_samples is None

    @property
    def has_other_settings(self) -> bool:
        """Whether the user has set nfft or the filters, which needs the samples."""
        return self.options.nfft is not None or self.options.preprocess is not None

    @property
    def recorded_fs(self) -> float:
        """The rate of the recorded samples, in Hz."""
        return self.snapshot.timebase.fs

    @property
    def fs(self) -> float:
        """The sample rate in Hz after the selected preprocessing, which may decimate."""
        if self.options.preprocess is not None:
            return self.recorded_fs / self.preprocessing.decimation
        bin_hz = self.snapshot.summary[POWER].axis.step
        return bin_hz * self.snapshot.record.summary_segmenting.nfft

    @property
    def nyquist_hz(self) -> float:
        """The highest frequency of the spectra."""
        return self.fs / 2

    @property
    def time_range(self) -> Interval | None:
        """The limits of a time axis: the time window, or else the shot if it has begun."""
        return self.options.time_s or shot_span(self.snapshot)

    @cached_property
    def state(self) -> State:
        """The run's state, which is read once so that all the views agree on it."""
        return self.snapshot.read_state()

    @cached_property
    def health(self) -> RunHealth:
        """The run's status and ledger, corrected for damage."""
        return self.cache.health(self.snapshot, self.state)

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

    def chunks_touching(self, time_s: Interval) -> range:
        """Return the chunks that hold any sample of a time window."""
        starts_s, ends_s = self._chunk_limits_s
        # A time that falls on a sample must not be rounded past it.
        tolerance_s = 1e-3 / self.recorded_fs
        first = bisect_right(ends_s, time_s[0] + 1 / self.recorded_fs - tolerance_s)
        return range(first, bisect_left(starts_s, time_s[1] - tolerance_s))

    @cached_property
    def touched_chunks(self) -> list[int]:
        """The chunks that hold any sample of the time window, whatever their fate."""
        time_s = self.options.time_s
        return list((time_s and self.chunks_touching(time_s)) or self.snapshot.chunks_in(time_s))

    @cached_property
    def chunks(self) -> list[int]:
        """The chunks of the time window that have been through the processor.

        In a run without samples, a window stands for the chunks whose centres lie in it.
        """
        if self.has_samples:
            return self._processed(self.touched_chunks)
        return self._processed(self.snapshot.chunks_in(self.options.time_s))

    def require_stored_chunk(self) -> None:
        """Raise InputError if all the chunks of the time window are missing."""
        if not self._processed(self.touched_chunks):
            raise self._nothing_stored_error()

    @cached_property
    def window_warning(self) -> str:
        """What the selected time window lacks: the samples, some chunks, or nothing."""
        if self.options.time_s is None:
            return ""
        sentences = []
        if not self.has_samples:
            sentences.append("This run has no samples, so a zoom shows no more detail.")
        if missing := sorted(set(self.touched_chunks) - set(self._processed(self.touched_chunks))):
            start_s, end_s = self.snapshot.span_s(missing)
            sentences.append(
                f"The window lies over the missing {ChunkSet.of(*missing)}, between {start_s:g} "
                f"and {end_s:g} s."
            )
        return " ".join(sentences)

    @cached_property
    def window(self) -> Window:
        """The stored samples of the time window. It raises InputError if there are none."""
        time_s = self.options.time_s
        return find_windows(self.snapshot_with_results, time_s and [time_s])[0]

    @property
    def longest_stretch(self) -> int:
        """The most samples that the window has without a gap, after any decimation."""
        n_recorded = max(span.n_samples for span in self.window.spans)
        return ceil(n_recorded / round(self.recorded_fs / self.fs))

    @property
    def is_preview(self) -> bool:
        """Whether the averages use only some chunks of the time window."""
        return self.preview_chunks is not None and len(self.chunks) > self.preview_chunks

    @cached_property
    def snapshot_to_average(self) -> RunSnapshot:
        """The snapshot, for a view that averages stored results over the time window.

        For a preview, it lists only some chunks, spread evenly over the window. It raises
        InputError if the window has no results.
        """
        snapshot = self.snapshot_with_results
        if not self.chunks:
            raise self._nothing_stored_error()
        if not self.is_preview:
            return snapshot
        chunks = spread_evenly(self.chunks, self.preview_chunks or 1)
        return replace(snapshot, entries={chunk: snapshot.entries[chunk] for chunk in chunks})

    @cached_property
    def faults(self) -> dict[str, dict[str, int]]:
        """For each bad channel, in how many of the window's chunks it had each fault."""
        return self.snapshot.count_faults(self.chunks)

    @cached_property
    def bad_channels(self) -> Reasons:
        """The channels that were bad in any part of the time window, with their reasons."""
        return BadChannels(self.snapshot).during({*self.chunks, *self.touched_chunks})

    def has_good_channel(self, chunk: int) -> bool:
        """Return whether any channel of a processed chunk is good. Before the plasma, none is."""
        return len(self.snapshot.entries[chunk].bad_channels) < len(self.channels)

    @cached_property
    def ref(self) -> int:
        """The index of the reference channel: the user's, an analysis's, or a central good one."""
        if self.options.ref is not None:
            return self.channels.index(self.options.ref)
        stored = self.snapshot.analysis_ref
        return self._central_good_channel() if stored is None else stored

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
    def mode_list(self) -> ModeList:
        """The modes of the whole shot, the strongest first."""
        found = self.cache.mode_list(self.snapshot_with_results, is_running=self.is_running)[0]
        return self.with_toroidal_numbers(found)

    def with_toroidal_numbers(self, found: ModeList) -> ModeList:
        """Return the run's modes with their n, once it has ended and if the shot has coils."""
        if self.is_running or not found.modes or (coils := self.coils) is None:
            return found
        key = "n", basis_of(self.snapshot), coils.run_id, basis_of(coils)
        return self.cache.remember(key, lambda: with_toroidal_numbers(found, self.snapshot, coils))

    @cached_property
    def geometry(self) -> Geometry | None:
        """The channels in the run's equilibrium at the time of the window, if it has one."""
        time_s = self.options.time_s
        return Geometry.of(self.snapshot, [time_s] if time_s else None)

    @cached_property
    def other_runs(self) -> list[RunSnapshot]:
        """The runs of the shot's other diagnostics."""
        return other_runs(self.snapshot)

    @cached_property
    def coils(self) -> RunSnapshot | None:
        """The run with toroidal angles: this one, or else another of the shot, or None."""
        return run_of_coils([self.snapshot]) or run_of_coils(self.other_runs)

    @cached_property
    def event_list(self) -> EventList:
        """The events of the whole shot."""
        return self.cache.event_list(self.snapshot_with_results)

    def remember(self, name: str, compute: Callable[[], Result]) -> Result:
        """Return a result from the cache, or compute it and keep it there.

        It may depend on the time window, nfft and the filters. `name` must tell all else.
        """
        snapshot = self.snapshot
        options = self.options
        chunks = self.touched_chunks or [0]
        n_around = ceil(self.preprocessing.margin / snapshot.timebase.chunk_size)
        entries = map(snapshot.entries.get, range(chunks[0] - n_around, chunks[-1] + n_around + 1))
        stored = hash(tuple((each.fate, snapshot.revision(each.chunk)) for each in entries if each))
        preview = self.is_preview and self.preview_chunks
        attached = snapshot.attachment and snapshot.attachment.identity
        selected = options.time_s, options.nfft, repr(options.preprocess)
        key = name, selected, preview, stored, attached
        return self.cache.remember(key, compute)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """The selected steps. Designing them raises InputError if they do not fit the run."""
        settings = self.snapshot.settings
        steps = settings.preprocess if self.options.preprocess is None else self.options.preprocess
        longest_chunk = self.snapshot.timebase.longest_chunk
        return Preprocessing.of(steps, self.recorded_fs, longest_chunk, settings.precision)

    @cached_property
    def _chunk_limits_s(self) -> tuple[list[float], list[float]]:
        """The time of each chunk's first sample, and the time just after its last."""
        spans = list(self.snapshot.timebase.chunks())
        return [span.start_s for span in spans], [span.end_s(self.recorded_fs) for span in spans]

    def _processed(self, chunks: list[int]) -> list[int]:
        entries = self.snapshot.entries
        return [i for i in chunks if i in entries and entries[i].fate != "missing"]

    def _nothing_stored_error(self) -> InputError:
        start_s, end_s = self.snapshot.span_s(self.touched_chunks)
        return InputError(
            f"no chunk of that time window is stored, since all are missing from {start_s:g} to "
            f"{end_s:g} s: choose another, or wait"
        )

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


def spread_evenly(items: list[Result], count: int) -> list[Result]:
    """Return at most `count` of the items, evenly spaced from the first to the last."""
    positions = np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)
    return [items[position] for position in positions]
