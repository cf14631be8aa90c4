"""The view of power against time and frequency, which gets finer as its window narrows."""

from bisect import bisect_right
from dataclasses import replace
from math import ceil

import numpy as np
from msgspec import structs

from delta.analysis.signal_info import SignalInfo
from delta.analysis.summary import POWER
from delta.config.settings import StftSettings
from delta.errors import InputError
from delta.model.channels import Indices
from delta.registry.analyses import DENSITY
from delta.results.samples.window_reader import Block, WindowReader
from delta.spectral.signal import Signal
from delta.spectral.spectra import Spectra
from delta.view.context import ViewContext
from delta.view.overlays import with_tracks
from delta.view.panels import (
    FREQUENCY_LABEL,
    TIME_LABEL,
    ColourScale,
    Floats,
    Heatmap,
    Panel,
    axis_label,
    cell_edges,
    decibels,
    format_duration,
    in_khz,
)
from delta.view.resolution import bins_around, choose_detail, require_two_segments, spectrogram_nfft
from delta.view.time_series import MAX_HEATMAP_COLUMNS, heatmap_over_time, limit_rows

MAX_DYNAMIC_RANGE_DB = 60
# Segments overlap by half, and by up to seven eighths if that is needed for this many columns.
MIN_COLUMNS = 150
OVERLAPS = (0.5, 0.75, 0.875)
# Blocks of this many samples, in all their channels together, give each thread some work.
BLOCK_SAMPLES = 1_000_000
# A spectrogram with very many frequency bins gets fewer columns, to stay within this many cells.
MAX_CELLS = 4_000_000
# The noise of single segments has deep dips. The colours leave out this percentage of low values.
NOISE_PERCENT = 10


def spectrogram(context: ViewContext) -> Panel:
    """Plot the auto-power in the window and the band, of one channel or the good ones' mean."""
    snapshot = context.snapshot_with_results
    context.require_stored_chunk()
    options = context.options
    subject = "mean of the good channels"
    rows = np.arange(len(context.channels), dtype=np.int32)
    if options.channel is not None:
        rows = rows[[context.channels.index(options.channel)]]
        subject = context.channels.names[rows[0]]

    must = context.has_other_settings
    is_zoomed = bool(options.time_s or options.band_hz)
    detail = choose_detail(context, len(rows), is_zoomed=is_zoomed, must=must)
    warning = context.window_warning
    if detail == "samples":
        heatmap, subtitle = _from_samples(context, rows)
    else:
        heatmap, subtitle = _from_summary(context, rows)
    if detail == "summary" and context.is_interactive and context.has_samples:
        remedy = "zoom in" + (", or choose one channel" if len(rows) > 1 else "")
        subtitle += f". For more detail, {remedy}"
        if must:
            warning += f" The nfft and the filter are not applied to so long a window: {remedy}."
    low_percent = NOISE_PERCENT if detail == "samples" else 0.05
    heatmap = replace(heatmap, values=decibels(heatmap.values))
    label = axis_label("power", f"dB re 1 {DENSITY.format(snapshot.signal_unit)}")
    low_hz, high_hz = options.band_hz or (0, context.nyquist_hz)
    panel = Panel(
        title=f"Spectrogram, {subject}",
        subtitle=subtitle,
        warning=warning.strip(),
        is_preview=detail == "preview",
        x_label=TIME_LABEL,
        y_label=FREQUENCY_LABEL,
        layers=[heatmap],
        colour_scale=_colour_scale(label, heatmap, low_percent),
        x_range=context.time_range,
        y_range=in_khz((low_hz, high_hz)),
        shape="wide",
    )
    return with_tracks(panel, context) if options.overlay else panel


def _colour_scale(label: str, heatmap: Heatmap, low_percent: float) -> ColourScale:
    """Return a scale that fits a spectrogram, apart from 0 Hz, which detrending empties."""
    starts_at_zero = heatmap.y_edges[0] < 0 and len(heatmap.values) > 1
    values = heatmap.values[1:] if starts_at_zero else heatmap.values
    high = ColourScale.from_values(label, values, clip_percent=0.05).high
    low = ColourScale.from_values(label, values, clip_percent=low_percent).low
    return ColourScale(label, max(low, high - MAX_DYNAMIC_RANGE_DB), high)


def _from_summary(context: ViewContext, rows: Indices) -> tuple[Heatmap, str]:
    """Return the power with a column for each chunk, and a subtitle that says so."""
    snapshot = context.snapshot
    output = snapshot.summary[POWER]
    chunks = context.touched_chunks
    if context.options.channel is None:
        spectra = context.cache.mean_power(snapshot, chunks)
    else:
        spectra = {
            chunk: snapshot.read(output, chunk, rows)[0] * snapshot.rms(chunk)[rows[0]] ** 2
            for chunk in snapshot.chunks_with(chunks, output)
        }
    bin_hz = output.axis.step
    bins = bins_around(context.options.band_hz or (0, np.inf), bin_hz, output.axis.count)
    spectra = {chunk: power[bins.start : bins.stop] for chunk, power in spectra.items()}
    heatmap = heatmap_over_time(snapshot, spectra, np.array(bins) * bin_hz / 1e3, bin_hz / 1e3)
    chunk_s = format_duration(snapshot.timebase.longest_chunk / snapshot.timebase.fs)
    nfft = snapshot.record.summary_segmenting.nfft
    return heatmap, f"nfft {nfft}, means over {chunk_s}, from the summary"


def _from_samples(context: ViewContext, rows: Indices) -> tuple[Heatmap, str]:
    """Return the power with a column for each segment or few, and a subtitle that says so."""
    snapshot = context.snapshot
    window = context.window
    reader = WindowReader(snapshot, rows, context.options.preprocess)
    settings = _stft_settings(context)
    nfft = settings.nfft
    bin_hz = reader.fs / nfft
    bins = bins_around(context.options.band_hz or (0, np.inf), bin_hz, nfft // 2 + 1)
    # One channel's segments have deep dips, so it gets the precision of `Run.spectrogram`.
    precision = "double" if len(rows) == 1 else snapshot.settings.precision
    info = SignalInfo(context.channels.subset(rows), reader.fs, 0, nfft, precision, reader.unit)
    stft = replace(info.full_stft(settings), bins=bins)
    decimation = reader.preprocessing.decimation
    counts = window.segment_counts(nfft, settings.hop, decimation)
    group_size = ceil(sum(counts) / min(MAX_HEATMAP_COLUMNS, MAX_CELLS // len(bins)))
    span_starts = [span.first_sample for span in window.spans]

    def sum_groups(_: int, block: Block, signal: Signal) -> tuple[int, np.ndarray, Floats, Floats]:
        """Return a block's span, its columns, and their sums and numbers of segments."""
        spectra = stft(signal.inner, origin=signal.origin, gain=signal.gain)
        power = _mean_power(spectra, _good_rows(context, rows, block))
        span = bisect_right(span_starts, block.span.first_sample) - 1
        first = (block.span.first_sample - span_starts[span]) // (settings.hop * decimation)
        columns, starts, sizes = np.unique(
            (first + np.arange(len(power))) // group_size, return_index=True, return_counts=True
        )
        sums = np.add.reduceat(power, starts)
        is_finite = np.isfinite(sums)
        return span, columns, np.where(is_finite, sums, 0), is_finite * sizes[:, None]

    # For each span, these are the sums and the numbers of segments, as (2, column, bin).
    totals = [np.zeros((2, ceil(count / group_size), len(bins))) for count in counts]
    blocks = [(window, reader.blocks(window, nfft, settings.hop, BLOCK_SAMPLES))]
    for span, columns, sums, sizes in reader.map_blocks(sum_groups, blocks, "spectrogram"):
        totals[span][:, columns] += sums, sizes

    y_edges = cell_edges(np.array(bins) * bin_hz / 1e3, bin_hz / 1e3)
    parts = []
    for recorded, count, (sums, sizes) in zip(window.spans, counts, totals, strict=True):
        edges = np.arange(len(sums) + 1) * group_size
        # A browser draws equally wide cells much faster, so only a gap cuts a column short.
        if len(counts) > 1:
            edges = edges.clip(max=count)
        # A segment's cell is one hop wide, and lies around its centre.
        x_edges = recorded.start_s + ((edges - 0.5) * settings.hop + nfft / 2) / reader.fs
        if count:
            parts.append(Heatmap(x_edges, y_edges, (sums / np.where(sizes, sizes, np.nan)).T))
    heatmap = limit_rows(_join(parts))
    if np.isnan(heatmap.values).all():
        raise _no_good_channel_error(context, rows)
    subtitle = f"nfft {nfft} ({format_duration(nfft / reader.fs)}, bins of {bin_hz / 1e3:.3g} kHz)"
    if group_size > 1:
        subtitle += f", means of {group_size} segments"
    return heatmap, f"{subtitle}, from the samples"


def _stft_settings(context: ViewContext) -> StftSettings:
    """Return the run's STFT settings, with a segment length and an overlap that suit the window."""
    n_samples = context.longest_stretch
    low_hz, high_hz = np.clip(context.options.band_hz or (0, np.inf), 0, context.nyquist_hz)
    nfft = context.options.nfft or spectrogram_nfft(n_samples, (high_hz - low_hz) / context.fs)
    enough = (each for each in OVERLAPS if n_samples >= MIN_COLUMNS * nfft * (1 - each))
    overlap = next(enough, OVERLAPS[-1])
    settings = structs.replace(context.snapshot.settings.stft, nfft=nfft, overlap=overlap)
    require_two_segments(context, settings)
    return settings


def _good_rows(context: ViewContext, rows: Indices, block: Block) -> np.ndarray:
    """Return for each row whether the run found it good in a block, even if it masks none."""
    touched = context.chunks_touching((block.span.start_s, block.span.end_s(context.recorded_fs)))
    entries = context.snapshot.entries
    bad_names = [name for chunk in touched for name in entries[chunk].bad_channels]
    return ~np.isin(np.array(context.channels.names)[rows], bad_names)


def _mean_power(spectra: Spectra, is_good: np.ndarray) -> Floats:
    """Return each segment's density as (segment, bin), as a mean over the good channels.

    Bad channels that were not masked have values. They count only if all are bad.
    """
    is_used = np.isfinite(spectra.scale) & (is_good | ~is_good.any())
    total = spectra.segment_power().sum(axis=0, where=is_used[:, None, None])
    return np.asarray(total / (is_used.sum() or np.nan))


def _join(parts: list[Heatmap]) -> Heatmap:
    """Join heatmaps that follow each other in time, with a blank column in each gap."""
    blank = np.full((len(parts[0].values), 1), np.nan)
    columns = [values for part in parts for values in (blank, part.values)]
    x_edges = np.concatenate([part.x_edges for part in parts])
    return Heatmap(x_edges, parts[0].y_edges, np.hstack(columns[1:]))


def _no_good_channel_error(context: ViewContext, rows: Indices) -> InputError:
    name = context.channels.names[rows[0]]
    if len(rows) > 1 or name not in context.faults:
        return InputError("no channel has a signal then: choose another time")
    faults = ", ".join(context.faults[name])
    return InputError(f"{name} is bad then ({faults}): choose another channel or time")
