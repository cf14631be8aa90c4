"""Read a run's cross-spectra over a time window, and have `delta.physics` average them.

In these functions `time_s` and `band_hz` are (from, to), or None for all. `analysis` names the
stored result to read, and None leaves the choice to `choose_source`.
"""

import json
from typing import Any

import numpy as np

from delta.analysis.signal_info import bins_in_band
from delta.config.analyses import AnalysisSettings
from delta.config.section import Interval
from delta.errors import InputError
from delta.physics.averages import Average, ChunkSpectra, Pairs, average_spectra
from delta.results.cross_sources import CrossSource, choose_source
from delta.results.snapshot import RunSnapshot


def average_selection(
    snapshot: RunSnapshot, selection: AnalysisSettings, analysis: str | None
) -> Average:
    """Average the pairs that a user has selected, or all stored pairs if none are named."""
    pairs = None
    if selection.names_pairs:
        pairs = snapshot.channels.pairs(selection.pairs or "all", selection.ref, selection.cmp)
    source = choose_source(snapshot, pairs, selection.band_hz, analysis)
    if source is None or (pairs and not source.has(pairs).all()):
        given = {key: getattr(selection, key) for key in ("ref", "cmp", "pairs")}
        given = {key: value for key, value in given.items() if value is not None}
        raise missing_spectra_error("of those pairs", **given)
    return read_average(source, pairs or source.pairs, selection.time_s, selection.band_hz)


def average_neighbours(
    snapshot: RunSnapshot, time_s: Interval | None, band_hz: Interval | None, analysis: str | None
) -> Average:
    """Average the pairs of each channel with the channel above it."""
    pairs = snapshot.channels.adjacent("vertical")
    source = choose_source(snapshot, pairs, band_hz, analysis, prefers_summary=True)
    if source is None or not len(pairs[0]):
        raise InputError("this run has no vertical neighbours: stream some, with source.channels")
    return read_average(source, pairs, time_s, band_hz)


def average_against(
    snapshot: RunSnapshot,
    ref: str | int,
    time_s: Interval | None,
    band_hz: Interval | None,
    analysis: str | None,
) -> Average:
    """Average the pairs of one reference channel with every channel."""
    channels = snapshot.channels
    ref_index = channels.index(ref)
    cmp = np.arange(len(channels), dtype=np.int32)
    pairs = np.full_like(cmp, ref_index), cmp
    source = choose_source(snapshot, pairs, band_hz, analysis)
    # The summary has only the channel's two neighbours, so it serves only if it was asked for.
    if not source or not source.has(pairs).any() or (source.name == "summary" and analysis is None):
        name = channels.names[ref_index]
        raise missing_spectra_error(f"against {name}", ref=name)
    return read_average(source, pairs, time_s, band_hz)


def read_average(
    source: CrossSource, pairs: Pairs, time_s: Interval | None, band_hz: Interval | None
) -> Average:
    """Average pairs from one source, a chunk at a time. A pair that the source lacks is NaN."""
    snapshot = source.snapshot
    bin_hz = source.output.axis.step
    bins = bins_in_band(source.bins, bin_hz, band_hz, "band_hz")
    segmenting = snapshot.record.segmenting_of(source.output)
    chunks = snapshot.chunks_in(time_s)

    # The pairs are read in the order in which they are stored, which saves a copy of each chunk.
    rows, is_swapped = source.rows_of(pairs)
    order = np.flatnonzero(rows >= 0)
    order = order[np.argsort(rows[order], kind="stable")]
    spectra = (
        ChunkSpectra(
            source.read_cross(chunk, rows[order], bins),
            source.read_power(chunk, bins),
            segmenting.count(snapshot.timebase.chunk(chunk).n_samples),
        )
        for chunk in snapshot.chunks_with(chunks if len(order) else [], *source.outputs)
    )
    average = average_spectra(spectra, snapshot.channels, pairs, bins, bin_hz, segmenting, order)
    np.conjugate(average.S, out=average.S, where=is_swapped[:, None])
    average.attributes.update(
        run=snapshot.run_id,
        source=source.name,
        time_s=snapshot.span_s(chunks),
        band_hz=(bins[0] * bin_hz, bins[-1] * bin_hz),
    )
    return average


def missing_spectra_error(what: str, **settings: Any) -> InputError:
    """Return the error for pairs that a run lacks. It names the analysis that would store them."""
    remedy = json.dumps({"kind": "cross_spectrum", **settings})
    return InputError(f"this run has no cross-spectra {what}: add {remedy} to analysis, and run it")
