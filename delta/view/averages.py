"""The mean spectra over the selected time window, which the maps and the pair's views share."""

from collections.abc import Mapping
from dataclasses import replace
from math import ceil
from typing import Any

import msgspec
import numpy as np
import xarray as xr

from delta.analysis.summary import POWER
from delta.config.section import Interval
from delta.physics import maps
from delta.physics.averages import Average
from delta.results.averages.auto_power import read_power_map
from delta.results.averages.averaging import average_against, average_neighbours, average_pairs
from delta.results.samples.question import Question
from delta.view.context import ViewContext, spread_evenly
from delta.view.resolution import average_nfft, band_with_a_bin, has_bin, require_two_segments


def band_power(context: ViewContext) -> xr.DataArray:
    """Return each channel's mean power in the band."""
    return context.remember(
        f"power in {context.options.band_hz}", lambda: read_power_map(question(context))
    )


def neighbour_spectra(context: ViewContext) -> Average:
    """Return the mean spectra of all pairs of vertical neighbours, in the band."""
    return context.remember(
        f"neighbours in {context.options.band_hz}",
        lambda: average_neighbours(question(context), for_delays=True),
    )


def reference_images(context: ViewContext) -> xr.Dataset:
    """Return every channel's coherence, phase and correlation against the reference channel."""
    return context.remember(
        f"all against {context.ref} in {context.options.band_hz}",
        lambda: maps.images(average_against(question(context), context.ref_name)),
    )


def pair_spectra(context: ViewContext) -> Average:
    """Return the mean spectra of the pair (ref, cmp).

    They cover all frequencies, since the band is best seen among them.
    """
    record = context.snapshot.record
    pair = np.array([context.ref], np.int32), np.array([context.cmp], np.int32)
    summary_is_as_fine = record.summary_segmenting == record.segmenting

    def compute() -> Average:
        everywhere = replace(question(context), band_hz=(0, context.nyquist_hz))
        return average_pairs(everywhere, pair, prefers_summary=summary_is_as_fine)

    name = f"{context.ref} with {context.cmp} for {context.options.band_hz}"
    return context.remember(name, compute)


def question(context: ViewContext) -> Question:
    """Return the windows, the band and the settings of the averages.

    Unless the user has set nfft, it is changed to suit a short window or a narrow band. A band that
    still lies between two bins stands for the nearer.
    """
    options = context.options
    snapshot = context.snapshot_to_average
    if not context.has_samples:
        return Question.of(snapshot, options.time_s, options.band_hz)
    record = snapshot.record
    run_nfft = record.segmenting.nfft
    fs = context.fs
    nfft = options.nfft or average_nfft(run_nfft, context.longest_stretch, fs, options.band_hz)
    require_two_segments(context, msgspec.structs.replace(snapshot.settings.stft, nfft=nfft))
    band_hz = band_with_a_bin(options.band_hz, fs, nfft)
    # If nfft is not named, the summary may answer with its own.
    summary_has_bin = has_bin(band_hz, fs / record.summary_segmenting.nfft)
    names_nfft = options.nfft or nfft != run_nfft or not summary_has_bin
    return Question.of(
        context.snapshot,
        _preview_windows(context, nfft) or options.time_s,
        band_hz,
        {"nfft": nfft} if names_nfft else None,
        msgspec.to_builtins(options.preprocess),
    )


def describe_spectra(
    context: ViewContext, attributes: Mapping[str, Any], band_hz: Interval | None
) -> str:
    """Return a subtitle for an average of spectra, from the `attributes` that it carries."""
    if not context.has_samples:
        return describe_chunks(context, attributes.get("source"), band_hz)
    extent_s = context.window.extent_s(context.recorded_fs)
    return f"{_describe(context, extent_s, context.chunks, band_hz)}, nfft {attributes['nfft']}"


def describe_chunks(
    context: ViewContext, analysis: str | None, band_hz: Interval | None = None
) -> str:
    """Return a subtitle for a mean of an analysis's stored chunks, which may be only some."""
    entries = context.snapshot.entries
    chunks = [i for i in context.chunks if entries[i].has(analysis or POWER)] or context.chunks
    return _describe(context, context.snapshot.span_s(chunks), chunks, band_hz)


def _describe(
    context: ViewContext, time_s: Interval, chunks: list[int], band_hz: Interval | None
) -> str:
    phrases = ["{:.12g} to {:.12g} s".format(*(np.round(time_s, 9) + 0.0))]
    n_spanned = chunks[-1] - chunks[0] + 1
    if len(chunks) < n_spanned:
        phrases.append(f"{len(chunks)} of its {n_spanned} chunks")
    if band_hz:
        phrases.append("{:.4g} to {:.4g} kHz".format(*np.divide(band_hz, 1e3)))
    if context.is_preview:
        phrases.append(f"preview of {context.preview_chunks} chunks")
    return ", ".join(phrases)


def _preview_windows(context: ViewContext, nfft: int) -> list[Interval]:
    """Return the short windows that a preview averages, or none if the average is to be exact.

    They are spread over the time window. Each is whole chunks that hold at least two segments.
    """
    if not context.is_preview:
        return []
    snapshot = context.snapshot
    n_needed = 2 * nfft * context.preprocessing.decimation
    n_chunks = ceil(n_needed / snapshot.timebase.chunk_size)
    windows = []
    for span in context.window.spans:
        end_s = span.end_s(context.recorded_fs)
        # The first and the last chunk may be short, or reach out of the window.
        inner = context.chunks_touching((span.start_s, end_s))[1:-1]
        firsts = range(inner.start, inner.stop - n_chunks + 1, n_chunks)
        windows += [(first, first + n_chunks - 1) for first in firsts]
    count = max((context.preview_chunks or 1) // n_chunks, 1)
    return [snapshot.span_s(chunks) for chunks in spread_evenly(windows, count)]
