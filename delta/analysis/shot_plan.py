"""Applies a config to one shot's header, and refuses whatever does not fit the shot."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.analysis.conditions import Condition
from delta.analysis.entries import check_entries, resolve_entry
from delta.analysis.families.base import Analysis, Arrays
from delta.analysis.plan import Plan, make_plan, trim_stft
from delta.analysis.plugins.declaration import is_plugin
from delta.analysis.preprocessing import Preprocessing
from delta.analysis.screening import Screen
from delta.analysis.signal_info import SignalInfo
from delta.analysis.summary import Summary
from delta.config.analyses import AnalysisSettings, When
from delta.config.settings import Config
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.model.messages import ChunkMeta, Header
from delta.model.output import Output
from delta.model.segments import MIN_SEGMENTS, Segmenting
from delta.model.timebase import Span, Timebase
from delta.registry.analyses import kind_spec
from delta.spectral.signal import Signal
from delta.spectral.windows import make_window
from delta.storage import Store
from delta.storage.ledger import Entry
from delta.storage.samples import sample_bytes

# Rank 0 holds the spectra of every chunk in flight, and the chunks that wait for their neighbours.
MAX_SPECTRA_BYTES = 10**9
MAX_MARGIN_CHUNKS = 16
MAX_MARGIN_BYTES = 2**27


class PreparedChunk(NamedTuple):
    """A chunk after the screening and the preprocessing, ready for the STFT and the analyses."""

    signal: Signal
    recorded: NDArray[Any]  # The samples as they came, without the margins.
    is_absent: NDArray[np.bool_]  # For each channel, whether its sender gave no samples.
    bad_channels: dict[str, list[str]]  # The reasons, by channel name.


@dataclass(frozen=True)
class ShotPlan:
    """All the work that a config asks for on each chunk of one shot.

    Attributes
    ----------
    header : Header
        The shot's channels and time base.
    screen, preprocessing, plan : Screen, Preprocessing, Plan
        The three stages: finding bad channels and normalising, filtering, and analysing.
    summary : Summary
        What is stored of every chunk besides the analyses.
    conditions : dict of str to list of Condition
        What a chunk must meet to get an output, by the output's name.
    segmenting, summary_segmenting : Segmenting
        How a chunk is cut into STFT segments for the analyses, and for the summary.
    """

    header: Header
    screen: Screen
    preprocessing: Preprocessing
    plan: Plan
    summary: Summary
    conditions: dict[str, list[Condition]]
    segmenting: Segmenting
    summary_segmenting: Segmenting

    @property
    def outputs(self) -> list[Output]:
        """The outputs of the analyses, followed by those of the summary."""
        return [*self.plan.outputs, *self.summary.outputs]

    @property
    def margin(self) -> int:
        """The number of recorded samples that the filters need on either side of a chunk."""
        return self.header.timebase.margin(self.preprocessing.margin)

    @property
    def power_response(self) -> list[float] | None:
        """The share of power that the filters pass at each summary frequency, or None if none."""
        frequency = np.array(self.summary.stft.bins) * self.summary.signal_info.bin_hz
        return self.preprocessing.power_response(frequency / self.header.timebase.fs)

    def prepare_chunk(
        self, chunk: ChunkMeta, samples: NDArray[Any], n_before: int, threads: int
    ) -> PreparedChunk:
        """Screen, normalise and filter one chunk.

        `samples` is (channel, time) as recorded. It holds `n_before` samples of margin, then the
        chunk, and then the other margin.
        """
        core = range(n_before, n_before + chunk.n_samples)
        before, recorded, after = np.split(samples, [core.start, core.stop], axis=1)
        recorded = np.ascontiguousarray(recorded)
        is_absent = self.header.absent_rows(chunk.absent)
        origin, gain, bad_channels = self.screen(recorded, (before, after), is_absent)
        offset = self.header.timebase.offset(chunk.index)
        signal = self.preprocessing(Signal(samples, origin, gain, core, offset), threads)
        return PreparedChunk(signal, recorded, is_absent, bad_channels)

    def is_too_short(self, chunk: Span) -> bool:
        """Return whether the chunk holds too few STFT segments for a spectral analysis."""
        return self.segmenting.count(chunk.n_samples) < MIN_SEGMENTS

    def skipped_outputs(self, chunk: Span, summary: Arrays | None) -> dict[str, str]:
        """Return the names of the outputs that a chunk does not get, each with the reason.

        `summary` is the chunk's summary, or None if the chunk is too short to have one.
        """
        reasons = {}
        if self.is_too_short(chunk):
            too_short = f"too short: {chunk.n_samples} samples hold fewer than two segments"
            kept = self.plan.short_chunk_outputs
            reasons = {output.name: too_short for output in self.outputs if output.name not in kept}
        for name, conditions in self.conditions.items():
            for condition in conditions:
                if reason := condition.reason_to_skip(chunk, summary):
                    reasons.setdefault(name, f"{name}: {reason}")
        return reasons

    def result_bytes(self, stored: Collection[int] = (), *, is_lower_bound: bool = False) -> int:
        """Return the size of the results of all chunks whose numbers are not in `stored`.

        An analysis with a threshold may run on any number of chunks. It is counted for all of them,
        or with `is_lower_bound` for none.
        """
        all_chunks = enumerate(self.header.timebase.chunks())
        remaining = [chunk for index, chunk in all_chunks if index not in stored]
        long_enough = [chunk for chunk in remaining if not self.is_too_short(chunk)]
        short_chunk_outputs = self.plan.short_chunk_outputs
        total = 0
        for output in self.outputs:
            chunks = remaining if output.name in short_chunk_outputs else long_enough
            for condition in self.conditions.get(output.name, ()):
                if is_lower_bound and condition.when.has_threshold:
                    chunks = []
                chunks = list(filter(condition.is_in_time_window, chunks))
            total += len(chunks) * output.nbytes
        return total

    def size_in_words(self) -> str:
        """Return the size of the run's results as text, such as "47 GB" or "up to 47 GB"."""
        upper_bound = self.result_bytes()
        is_exact = self.result_bytes(is_lower_bound=True) == upper_bound
        return format_bytes(upper_bound) if is_exact else f"up to {format_bytes(upper_bound)}"

    def require_room(
        self, store: Store, samples: Output | None, entries: Collection[Entry] = ()
    ) -> None:
        """Raise InputError if what the run has yet to store cannot fit in the store.

        `samples` is the layout of the samples, if the run stores them. `entries` is the ledger of
        a run that is being resumed.
        """
        free = store.free_bytes() if store.keeps_arrays else None
        if free is None:
            return
        stored = {entry.chunk for entry in entries if entry.fate == "stored"}
        for_results = self.result_bytes(stored, is_lower_bound=True)
        for_samples = sample_bytes(samples, self.header, entries)
        if for_results + for_samples <= free:
            return
        sizes = f"the results take {format_bytes(for_results)}"
        remedy = "an analysis's ref, cmp, pairs, band_hz or max_lag_s, or with source.time_s"
        if for_samples:
            sizes += f" and the samples {format_bytes(for_samples)}"
        if for_samples and not entries:  # A resumed run goes on as it began.
            remedy += " or storage.samples false"
        raise InputError(
            f"{sizes}, and {store} has {format_bytes(free)} free: make room, or store less with "
            f"{remedy}"
        )


def check_config(config: Config, *, is_sender: bool = False) -> None:
    """Raise InputError for any fault of the config that shows without the shot.

    A sender does not check plug-ins, because they need not be installed at its site.
    """
    _require_consistent(config, is_sender)
    make_window(config.stft.window, config.stft.nfft)


def check_at_sender(config: Config, header: Header) -> None:
    """Raise InputError for any fault of the config that a sender can see with its own header.

    One of several senders cannot plan the shot, because the analyses may name the others' channels.
    """
    if config.sender:
        check_config(config, is_sender=True)
    else:
        plan_shot(config, header, is_sender=True)


def plan_shot(config: Config, header: Header, *, is_sender: bool = False) -> ShotPlan:
    """Return the work on each chunk of a shot. Raise InputError if the config does not fit it."""
    _require_consistent(config, is_sender)
    timebase = header.timebase
    longest = timebase.longest_chunk
    preprocessing = Preprocessing.of(config.preprocess, timebase.fs, longest, config.precision)
    decimation = preprocessing.decimation
    screen = Screen.of(header, config.source)
    signal_info = _describe_signal(config, header, decimation, screen.unit)
    summary = Summary.of(signal_info, config.stft, timebase, screen)

    analyses = [
        analysis
        for key_prefix, settings in _entries_with_keys(config, is_sender)
        for analysis in resolve_entry(settings, key_prefix, signal_info)
    ]
    if summary.stft.nfft == signal_info.nfft:
        stft = summary.stft  # One transform serves both.
    else:
        analyses += _summary_substitutes(analyses)
        stft = trim_stft(signal_info.full_stft(config.stft), analyses)
    for analysis in analyses:
        factor = decimation * (analysis.settings.decimate or 1)
        _require_factor_divides_chunk(timebase, factor, analysis.key_prefix[:-1])
    plan = make_plan(analyses, stft, config.processor.batch_mb * 1e6)

    preprocessing = dataclasses.replace(preprocessing, output_margin=plan.margin)
    _require_spectra_within_limit(stft.layout(signal_info.n_samples).nbytes)
    _require_margin_within_limit(header, preprocessing.margin)
    storage = config.storage
    if config.triage and preprocessing.margin and storage.spec.keeps_arrays and not storage.samples:
        raise InputError(
            "triage sends chunks out of order, so the filters take their margins from the kept "
            "samples: set storage.samples to true, or remove triage"
        )
    _require_spectra_within_limit(summary.stft.layout(signal_info.n_samples).nbytes)
    return ShotPlan(
        header=header,
        screen=screen,
        preprocessing=preprocessing,
        plan=plan,
        summary=summary,
        conditions={each.name: list(_conditions(each, summary, timebase)) for each in analyses},
        segmenting=Segmenting.of(stft.window, stft.hop, longest, decimation),
        summary_segmenting=Segmenting.of(
            summary.stft.window, summary.stft.hop, longest, decimation
        ),
    )


def _describe_signal(config: Config, header: Header, decimation: int, unit: str) -> SignalInfo:
    """Return the facts about the preprocessed signal, if its chunks are long enough for an STFT."""
    timebase = header.timebase
    _require_factor_divides_chunk(timebase, decimation, "preprocess")
    n_samples = ceil(timebase.longest_chunk / decimation)
    description = f"the {n_samples} samples of the longest chunk"
    if decimation > 1:
        config.stft.require_two_segments(n_samples, f"{description}, once decimated")
    else:
        config.stft.require_two_segments(n_samples, description, len(header.channels))
    return SignalInfo(
        channels=header.channels,
        fs=timebase.fs / decimation,
        n_samples=n_samples,
        nfft=config.stft.nfft,
        precision=config.precision,
        unit=unit,
        import_path=config.import_path,
    )


def _entries_with_keys(config: Config, is_sender: bool) -> list[tuple[str, AnalysisSettings]]:
    """Return the entries of `analysis` with their key prefixes. A sender leaves out plug-ins."""
    return [
        (f"analysis[{index}].", settings)
        for index, settings in enumerate(config.analysis)
        if not (is_sender and is_plugin(settings.kind))
    ]


def _conditions(analysis: Analysis, summary: Summary, timebase: Timebase) -> Iterator[Condition]:
    settings = analysis.settings
    if settings.time_s:
        yield Condition.of(When(time_s=settings.time_s), analysis.key_prefix, summary, timebase)
    if settings.when:
        yield Condition.of(settings.when, f"{analysis.key_prefix}when.", summary, timebase)


def _summary_substitutes(analyses: list[Analysis]) -> list[Analysis]:
    """Return the analyses that give readers what a summary with another nfft cannot give them."""
    taken = {analysis.name.lower() for analysis in analyses}
    substitutes = []
    for analysis in analyses:
        for settings in analysis.batch_class.summary_substitutes(analysis):
            if settings.result_name.lower() not in taken:
                substitutes += resolve_entry(settings, analysis.key_prefix, analysis.signal_info)
    return substitutes


def _require_consistent(config: Config, is_sender: bool) -> None:
    check_entries(_entries_with_keys(config, is_sender), config.import_path)
    if config.source.reference_window_s and config.transport.protocol == "plain":
        raise InputError(
            'transport.protocol "plain" cannot carry the levels of source.reference_window_s: '
            "remove one of them"
        )
    if config.frames is not None:
        _require_signal_for_frames(config, config.frames.analysis)


def _require_signal_for_frames(config: Config, name: str) -> None:
    signals = [settings for settings in config.analysis if kind_spec(settings.kind).is_signal]
    if not any(settings.result_name == name and settings.time_s for settings in signals):
        raise InputError(
            f"frames needs an analysis named {name!r}, of kind signal and with a time_s: "
            "add one, or correct frames.analysis"
        )
    if not config.storage.spec.keeps_arrays:
        raise InputError("frames are drawn from stored samples: choose another storage.backend")


def _require_factor_divides_chunk(timebase: Timebase, factor: int, key: str) -> None:
    """Refuse a decimation whose samples would be unevenly spaced from one chunk to the next."""
    size = timebase.chunk_size
    has_adjacent_chunks = timebase.is_live or timebase.n_chunks > len(timebase.spans)
    if size % factor and has_adjacent_chunks:
        raise InputError(
            f"{key} keeps one sample in {factor}, which does not divide source.chunk_size {size}: "
            f"choose another factor, or chunks of {ceil(size / factor) * factor}"
        )


def _require_spectra_within_limit(spectra_bytes: int) -> None:
    if spectra_bytes > MAX_SPECTRA_BYTES:
        raise InputError(
            f"a chunk's spectra take {format_bytes(spectra_bytes)}, and the limit is "
            f"{format_bytes(MAX_SPECTRA_BYTES)}: lower source.chunk_size or stft.overlap"
        )


def _require_margin_within_limit(header: Header, margin: int) -> None:
    timebase = header.timebase
    chunks_that_fit = MAX_MARGIN_BYTES // header.chunk_bytes(timebase.chunk_size)
    max_margin = timebase.chunk_size * max(min(MAX_MARGIN_CHUNKS, chunks_that_fit), 1)
    if timebase.margin(margin) > max_margin:
        raise InputError(
            f"the filters ring for {margin / timebase.fs:.3g} s, and chunks can wait for "
            f"{max_margin / timebase.fs:.3g} s of their neighbours: widen the narrowest band, "
            "raise the lowest cutoff, lower an order, or raise source.chunk_size"
        )
