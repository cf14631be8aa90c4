"""A config applied to one shot's header. Whatever does not fit is refused here."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from delta.analysis.batches import Arrays
from delta.analysis.conditions import Condition
from delta.analysis.outputs import Declared, check_analyses, declare_outputs
from delta.analysis.plan import Plan, full_stft, make_plan
from delta.analysis.plugins import declaration
from delta.analysis.preprocessing import Preprocessing
from delta.analysis.screening import Screen
from delta.analysis.signal_info import SignalInfo
from delta.analysis.summary import Summary
from delta.config.analyses import AnalysisSettings, When
from delta.config.settings import Config
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.model.messages import Header
from delta.model.output import Output
from delta.model.segments import MIN_SEGMENTS, Segmenting
from delta.model.timebase import Span, Timebase
from delta.spectral.stft import Stft
from delta.spectral.windows import make_window
from delta.storage import Store

# Rank 0 holds this much for every chunk in flight.
MAX_SPECTRA_BYTES = 10**9
MAX_MARGIN_CHUNKS, MAX_MARGIN_BYTES = 16, 2**27


@dataclass(frozen=True)
class ShotPlan:
    header: Header
    screen: Screen
    preprocessing: Preprocessing
    plan: Plan
    summary: Summary
    conditions: dict[str, list[Condition]]  # by output
    segmenting: Segmenting
    summary_segmenting: Segmenting

    @property
    def outputs(self) -> list[Output]:
        return [*self.plan.outputs, *self.summary.outputs]

    @property
    def margin(self) -> int:
        return self.header.timebase.margin(self.preprocessing.margin)

    @property
    def passed(self) -> list[float] | None:
        frequency = np.array(self.summary.stft.bins) * self.summary.signal_info.bin_hz
        return self.preprocessing.passed(frequency / self.header.timebase.fs)

    def is_too_short(self, chunk: Span) -> bool:
        return self.segmenting.count(chunk.n_samples) < MIN_SEGMENTS

    def skipped(self, chunk: Span, summary: Arrays | None) -> dict[str, str]:
        """The outputs that a chunk does not get, and why. One that is too short has no summary."""
        found = {}
        if self.is_too_short(chunk):
            why = f"too short: {chunk.n_samples} samples hold fewer than two segments"
            found = {output.name: why for output in self.outputs if output.kind != "signal"}
        for name, conditions in self.conditions.items():
            for objection in filter(None, (each.objection(chunk, summary) for each in conditions)):
                found.setdefault(name, f"{name}: {objection}")
        return found

    def result_bytes(self, stored: Collection[int] = (), *, is_certain: bool = False) -> int:
        """Of the other chunks: the most, or else what no threshold can spare."""
        chunks = [c for i, c in enumerate(self.header.timebase.chunks()) if i not in stored]
        long_enough, total = [c for c in chunks if not self.is_too_short(c)], 0
        for output in self.outputs:
            due = chunks if output.kind == "signal" else long_enough
            for condition in self.conditions.get(output.name, ()):
                is_spared = is_certain and condition.when.has_threshold
                due = [] if is_spared else list(filter(condition.is_in_time, due))
            total += len(due) * output.nbytes
        return total

    def size_in_words(self) -> str:
        least, most = self.result_bytes(is_certain=True), self.result_bytes()
        return format_bytes(most) if least == most else f"up to {format_bytes(most)}"

    def require_room(self, store: Store, stored: Collection[int] = ()) -> None:
        free = store.free_bytes() if store.keeps_arrays else None
        if free is not None and (needed := self.result_bytes(stored, is_certain=True)) > free:
            raise InputError(
                f"the results take {format_bytes(needed)}, and {store} has "
                f"{format_bytes(free)} free: make room, or store less with an analysis's ref, "
                "cmp, pairs, band_hz or max_lag_s, or with source.time_s"
            )


def check_config(config: Config, *, is_sender: bool = False) -> None:
    """All that can be checked without the shot. A sender need not have users' own analyses."""
    _require_consistent(config, is_sender)
    make_window(config.stft.window, config.stft.nfft)


def check_at_sender(config: Config, header: Header) -> None:
    """One of several senders lacks the others' channels, which the analyses may name."""
    if config.sender:
        check_config(config, is_sender=True)
    else:
        plan_shot(config, header, is_sender=True)


def plan_shot(config: Config, header: Header, *, is_sender: bool = False) -> ShotPlan:
    _require_consistent(config, is_sender)
    analyses, timebase = _keyed(config, is_sender), header.timebase
    channels, longest = header.channels, timebase.longest_chunk
    preprocessing = Preprocessing.of(config.preprocess, timebase.fs, longest, config.precision)
    factor, screen = preprocessing.decimation, Screen.of(header, config.source)
    _require_whole_steps(timebase, factor, "preprocess")
    n_samples = ceil(longest / factor)
    what = f"the {n_samples} samples of the longest chunk" + ", once decimated" * (factor > 1)
    config.stft.require_two_segments(n_samples, what, len(channels) * (factor == 1))
    signal_info = SignalInfo(
        channels=channels,
        fs=timebase.fs / factor,
        n_samples=n_samples,
        nfft=config.stft.nfft,
        precision=config.precision,
        unit=screen.unit,
        import_path=config.import_path,
    )
    summary = Summary.of(signal_info, config.stft, timebase, screen)
    is_shared = summary.stft.nfft == signal_info.nfft
    declared = [
        each for key, analysis in analyses for each in declare_outputs(analysis, key, signal_info)
    ]
    declared += [] if is_shared else _powers_to_average_with(declared, signal_info)
    for each in declared:
        _require_whole_steps(timebase, factor * (each.analysis.decimate or 1), each.key[:-1])
    plan = make_plan(
        *(
            declared,
            signal_info,
            summary.stft if is_shared else full_stft(signal_info, config.stft),
        ),
        is_lean=not is_shared,
        batch_bytes=config.processor.batch_mb * 1e6,
    )
    preprocessing = dataclasses.replace(preprocessing, keep=plan.margin)
    _require_modest(header, preprocessing, plan.stft.layout(n_samples).nbytes)
    _require_modest(header, preprocessing, summary.stft.layout(n_samples).nbytes)

    def segmenting(stft: Stft) -> Segmenting:
        return Segmenting.of(stft.window, stft.hop, longest, factor)

    conditions = {each.output.name: list(_conditions(each, summary, timebase)) for each in declared}
    return ShotPlan(
        header=header,
        screen=screen,
        preprocessing=preprocessing,
        plan=plan,
        summary=summary,
        conditions=conditions,
        segmenting=segmenting(plan.stft),
        summary_segmenting=segmenting(summary.stft),
    )


def _require_consistent(config: Config, is_sender: bool) -> None:
    check_analyses(_keyed(config, is_sender), config.import_path)
    _require_room_for_levels(config)
    _require_signal_for_frames(config)


def _require_signal_for_frames(config: Config) -> None:
    if config.frames is None:
        return
    name = config.frames.analysis
    if not any((a.kind, a.result_name) == ("signal", name) and a.time_s for a in config.analysis):
        raise InputError(
            f"frames needs an analysis named {name!r}, of kind signal and with a time_s: "
            "add one, or correct frames.analysis"
        )
    if not config.storage.spec.keeps_arrays:
        raise InputError("frames are drawn from stored samples: choose another storage.backend")


def _require_room_for_levels(config: Config) -> None:
    if config.source.reference_window_s and config.transport.protocol == "plain":
        raise InputError(
            'transport.protocol "plain" cannot carry the levels of source.reference_window_s: '
            "remove one of them"
        )


def _keyed(config: Config, is_sender: bool) -> list[tuple[str, AnalysisSettings]]:
    keyed = [(f"analysis[{i}].", analysis) for i, analysis in enumerate(config.analysis)]
    return [
        (key, each) for key, each in keyed if not (is_sender and declaration.is_plugin(each.kind))
    ]


def _conditions(each: Declared, summary: Summary, timebase: Timebase) -> Iterator[Condition]:
    if each.analysis.time_s:
        yield Condition.of(When(time_s=each.analysis.time_s), each.key, summary, timebase)
    if each.analysis.when:
        yield Condition.of(each.analysis.when, f"{each.key}when.", summary, timebase)


def _powers_to_average_with(declared: list[Declared], signal_info: SignalInfo) -> list[Declared]:
    """Coherence over a window needs Sxx, which a summary at another nfft cannot give."""
    found: list[Declared] = []
    taken = {each.output.name.lower() for each in declared}
    for output, _, analysis, key in (d for d in declared if d.output.kind == "cross_spectrum"):
        (ref, cmp), name = output.members(), f"{output.name[:89]}_auto_power"
        if name.lower() not in taken and not np.isin(np.union1d(ref, cmp), ref[ref == cmp]).all():
            powers = AnalysisSettings(
                kind="auto_power",
                name=name,
                channels=np.array(signal_info.channels.names)[np.union1d(ref, cmp)].tolist(),
                band_hz=analysis.band_hz,
                when=analysis.when,
            )
            found += declare_outputs(powers, key, signal_info)
    return found


def _require_whole_steps(timebase: Timebase, factor: int, key: str) -> None:
    size = timebase.chunk_size
    if size % factor and (timebase.is_live or timebase.n_chunks > len(timebase.spans)):
        raise InputError(
            f"{key} keeps one sample in {factor}, which does not divide source.chunk_size {size}: "
            f"choose another factor, or chunks of {ceil(size / factor) * factor}"
        )


def _require_modest(header: Header, preprocessing: Preprocessing, spectra_bytes: int) -> None:
    if spectra_bytes > MAX_SPECTRA_BYTES:
        raise InputError(
            f"a chunk's spectra take {format_bytes(spectra_bytes)}, and the limit is "
            f"{format_bytes(MAX_SPECTRA_BYTES)}: lower source.chunk_size or stft.overlap"
        )
    timebase, margin = header.timebase, preprocessing.margin
    size = timebase.chunk_size
    most = size * max(min(MAX_MARGIN_CHUNKS, MAX_MARGIN_BYTES // header.chunk_bytes(size)), 1)
    if timebase.margin(margin) > most:
        raise InputError(
            f"the filters ring for {margin / timebase.fs:.3g} s, and chunks can wait for "
            f"{most / timebase.fs:.3g} s of their neighbours: widen the narrowest band, raise the "
            "lowest cutoff, lower an order, or raise source.chunk_size"
        )
