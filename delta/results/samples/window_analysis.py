"""`Run.analyze`, which runs the processor's analyses on time windows of a run's stored samples."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from msgspec import structs

from delta.analysis.entries import resolve_entry
from delta.analysis.families.base import Analysis
from delta.analysis.plan import make_plan, trim_stft
from delta.analysis.signal_info import SignalInfo
from delta.config.analyses import AnalysisSettings
from delta.config.section import Section
from delta.config.settings import Device, Threads
from delta.model.channels import Indices
from delta.model.output import Coordinate, Output
from delta.model.segments import significance
from delta.physics.segment_counts import SegmentCounter, SegmentRun
from delta.results.analysis_call import empty_result, make_entries
from delta.results.arguments import Steps, StftChanges, Windows, validate_arguments
from delta.results.parallel import require_memory
from delta.results.samples.block_analysis import BlockAnalysis
from delta.results.samples.question import Question
from delta.results.samples.window_reader import WindowReader
from delta.results.samples.windows import find_windows, stft_attributes, window_attributes
from delta.results.snapshot import RunSnapshot
from delta.results.user_warnings import warn_user
from delta.spectral.builds import Precision


class _Options(Section, frozen=True):
    """The arguments of `Run.analyze` that say how the results are computed."""

    precision: Precision | None
    threads: Threads
    device: Device


def analyze_windows(
    snapshot: RunSnapshot,
    time_s: Windows,
    kinds: str | Sequence[str],
    *,
    stft: StftChanges,
    preprocess: Steps,
    precision: Precision | None,
    threads: int,
    device: Device,
    **selection: object,
) -> xr.Dataset:
    """Check the arguments of `Run.analyze`, and return its result."""
    options = validate_arguments(_Options, precision=precision, threads=threads, device=device)
    entries = make_entries(kinds, **selection)
    if options.precision:
        config = snapshot.record.config | {"precision": options.precision}
        snapshot = replace(snapshot, record=structs.replace(snapshot.record, config=config))
    question = Question.of(snapshot, time_s, stft=stft, preprocess=preprocess)
    windows = find_windows(snapshot, question.windows_s)
    decimation = question.segmenting.decimation
    for window in windows:
        window.require_two_segments(question.stft, snapshot.timebase.fs, decimation)

    signal_info = SignalInfo(
        snapshot.channels,
        snapshot.timebase.fs / decimation,
        sum(sum(window.segment_counts(1, 1, decimation)) for window in windows),
        question.stft.nfft,
        snapshot.settings.precision,
        snapshot.signal_unit,
    )
    channels, analyses = _resolve(entries, signal_info)
    outputs = [analysis.output for analysis in analyses]
    require_memory(
        sum(output.nbytes for output in outputs),
        "the result",
        "choose fewer channels, a band_hz, a lower nfft or a shorter time_s",
    )
    signal_info = analyses[0].signal_info
    plan = make_plan(analyses, trim_stft(signal_info.full_stft(question.stft), analyses))
    result = empty_result(outputs, signal_info.channels)
    work = BlockAnalysis(
        question, windows, WindowReader(snapshot, channels, question.preprocess), plan
    )
    result = result.copy(data=work.compute(options.threads, options.device))

    if "time" in result.dims and any(output.is_time_series for output in outputs):
        result.coords["time"] = ("time", work.sample_times(), {"units": "s"})
    has_significance = any(analysis.spec.has_significance for analysis in analyses)
    result.coords.update(_segment_coordinates(work, outputs, has_significance))
    result.coords.update(_midpoints(outputs, signal_info))
    result.attrs = window_attributes(snapshot, windows) | work.reader.attributes
    result.attrs |= stft_attributes(question.stft)
    bins = analyses[0].bins
    result.attrs["band_hz"] = (bins[0] * signal_info.bin_hz, bins[-1] * signal_info.bin_hz)
    for variable in result.data_vars.values():
        variable.attrs |= result.attrs
    return result


def _resolve(
    entries: list[AnalysisSettings], signal_info: SignalInfo
) -> tuple[Indices, list[Analysis]]:
    """Return the channels that the entries need, and the analyses of a signal of only those."""
    analyses = [analysis for entry in entries for analysis in resolve_entry(entry, "", signal_info)]
    for warning in dict.fromkeys(text for analysis in analyses for text in analysis.warnings):
        warn_user(warning)
    members = [rows for analysis in analyses for rows in analysis.output.row_channels()]
    channels = np.unique(np.concatenate(members)).astype(np.int32)
    subset = replace(signal_info, channels=signal_info.channels.subset(channels))

    def renumber(rows: Indices) -> Indices:
        return np.searchsorted(channels, rows).astype(np.int32)

    return channels, [
        replace(
            analysis,
            signal_info=subset,
            ref=renumber(analysis.ref),
            cmp=None if analysis.cmp is None else renumber(analysis.cmp),
        )
        for analysis in analyses
    ]


def _segment_coordinates(
    work: BlockAnalysis, outputs: list[Output], has_significance: bool
) -> dict[str, Any]:
    """Return the number of segments and the significance, by row only if the masks change."""
    blocks = [block for _, blocks in work.segment_blocks for block in blocks]
    by_dimension = {output.over: output for output in outputs}
    output = by_dimension.get("pair") or by_dimension.get("channel")
    if len({block.is_masked.tobytes() for block in blocks}) == 1:
        output = None
    question = work.question
    counter = SegmentCounter(
        output.n_rows if output else 1, question.segmenting, question.stft_window
    )
    members = [rows for rows in output.row_channels() if len(rows)] if output else []
    for block in blocks:
        is_masked = np.zeros(output.n_rows if output else 1, bool)
        for rows in members:
            is_masked |= block.is_masked[rows]
        counter.add([SegmentRun(block.span.first_sample, block.n_segments)], ~is_masked)
    n_segments, n_effective = counter.totals()
    columns = {"segments": n_segments}
    if has_significance:
        columns["significance"] = np.where(n_segments > 1, significance(n_effective), np.nan)
    return {name: (output.over, row) if output else row[0] for name, row in columns.items()}


def _midpoints(outputs: list[Output], signal_info: SignalInfo) -> dict[str, Coordinate]:
    """Return the R and z halfway between the channels of each pair, where they are known."""
    by_dimension = {output.over: output for output in outputs}
    if "pair" not in by_dimension:
        return {}
    ref, cmp = by_dimension["pair"].row_channels()
    prefix = "pair_" if "channel" in by_dimension else ""
    return {
        prefix + name: ("pair", (positions[ref] + positions[cmp]) / 2, {"units": "m"})
        for name, positions in zip("Rz", signal_info.channels.positions, strict=True)
        if np.isfinite(positions).any()
    }
