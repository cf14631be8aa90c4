"""Average a run's cross-spectra over time windows, from its stored results and from its samples."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from delta.analysis.summary import SUMMARY
from delta.config.analyses import AnalysisSettings
from delta.errors import InputError
from delta.model.channels import Indices
from delta.physics.averages import Average, BlockSpectra, Pairs, average_spectra
from delta.physics.bursts import without_bursts
from delta.physics.correlation_length import lines_through
from delta.results.arguments import validate_channel
from delta.results.averages.cross_sources import CrossSource, all_sources, choose_source
from delta.results.averages.filter_gain import filter_gain
from delta.results.averages.window_parts import WindowParts, divide_windows, map_stored_chunks
from delta.results.parallel import require_memory
from delta.results.samples.question import SAMPLES, Question
from delta.results.samples.sample_spectra import compute_cross_spectra
from delta.results.user_warnings import warn_user
from delta.spectral.cross import all_bins

# Computing is much cheaper than reading if a chunk's stored spectra are larger than both of these.
MAX_READ_BYTES = 4_000_000
MAX_READ_PER_SAMPLE_BYTE = 3
# An average takes this much for each pair, with all that is derived from it.
BYTES_PER_BIN = 64
BYTES_PER_LAG = 8
# The error of a velocity compares this many stretches of time, if their spectra fit in the bytes.
MAX_PARTS = 24
MAX_PARTS_BYTES = 40_000_000
ALL_FREQUENCIES = (0.0, np.inf)


def average_selection(question: Question, selection: AnalysisSettings) -> Average:
    """Average the pairs that a user has selected, or the stored pairs if none are named."""
    snapshot = question.snapshot
    if question.reference:
        if selection.pairs:
            raise InputError("pairs does not apply to an outside signal: choose channels with cmp")
        return _average_against_signal(question, snapshot.channels.select(selection.cmp, "cmp"))
    if selection.names_pairs:
        pairs = snapshot.channels.pairs(selection.pairs or "all", selection.ref, selection.cmp)
        if warning := snapshot.channels.direction_warning(selection.pairs, "pairs"):
            warn_user(warning)
        given = {key: getattr(selection, key) for key in ("ref", "cmp", "pairs")}
        given = {key: value for key, value in given.items() if value is not None}
        source = _choose(question, pairs)
        if _must_read(question) and not (source and source.has(pairs).all()):
            raise _missing_spectra_error(question, "of those pairs", **given)
        return _average(question, pairs, source)

    source = choose_source(snapshot, None, question.band_hz, _named_source(question))
    if source is None:
        if not snapshot.has_samples:
            raise _missing_spectra_error(question, "of those pairs")
        return _average(question, snapshot.channels.pairs("all", None, None), None)
    if question.band_hz is None and question.has_own_settings and source.name != SUMMARY:
        bin_hz = source.output.axis.step
        question = replace(question, band_hz=(source.bins[0] * bin_hz, source.bins[-1] * bin_hz))
    if _must_read(question):
        return _average(question, source.pairs, _choose(question, None))
    return average_pairs(question, source.pairs)


def average_pairs(question: Question, pairs: Pairs, *, prefers_summary: bool = False) -> Average:
    """Average any pairs. With `prefers_summary`, the summary is read in place of an analysis."""
    source = _choose(question, pairs, prefers_summary=prefers_summary)
    if _must_read(question) and not (source and source.has(pairs).all()):
        names = np.array(question.snapshot.channels.names)
        ref, cmp = (",".join(dict.fromkeys(names[each])) for each in pairs)
        raise _missing_spectra_error(question, f"of {ref} with {cmp}", ref=ref)
    return _average(question, pairs, source)


def average_neighbours(question: Question, *, for_delays: bool = False) -> Average:
    """Average the pairs of each channel with the channel above it.

    With `for_delays`, the result also has its `whole` spectrum, and that has its `parts`.
    """
    pairs = question.snapshot.channels.adjacent("vertical")
    if not len(pairs[0]):
        raise InputError("this run has no vertical neighbours: stream some, with source.channels")
    source = _choose(question, pairs, prefers_summary=True)
    return _average(question, pairs, source, for_delays=for_delays)


def average_against(question: Question, ref: Any, *, for_lengths: bool = False) -> Average:
    """Average the pairs of one reference channel with every channel.

    With `for_lengths`, only its column and its row are taken, and only the times without a burst.
    If the question has an outside `reference`, that stands for `ref`.
    """
    channels = question.snapshot.channels
    if question.reference:
        return _average_against_signal(question, channels.select(None, ""))
    ref_index = channels.index(validate_channel("ref", ref), "ref")
    cmp = np.arange(len(channels), dtype=np.int32)
    if for_lengths:
        lines = [line for line, _ in lines_through(channels, ref_index).values()]
        cmp = np.sort(np.concatenate([*lines, [ref_index]], dtype=np.int32))
    pairs = np.full_like(cmp, ref_index), cmp
    source = _choose(question, pairs)
    # The summary has only the channel's two neighbours, so it serves only if it was asked for.
    if source and source.name == SUMMARY and question.analysis is None:
        source = None
    if for_lengths and not _must_read(question):
        source = None  # In a stored chunk, a burst cannot be parted from the time around it.
    if _must_read(question) and not (source and source.has(pairs).any()):
        name = channels.names[ref_index]
        raise _missing_spectra_error(question, f"against {name}", ref=name)
    return _average(question, pairs, source, for_lengths=for_lengths)


def _average_against_signal(question: Question, cmp: Indices) -> Average:
    return _average(question, (np.full_like(cmp, len(question.snapshot.channels)), cmp), None)


def _named_source(question: Question) -> str | None:
    """Return the name of the stored result that the user wants read, if there is one."""
    if question.analysis == SAMPLES:  # A run's own analysis may have this name too.
        names = [source.name for source in all_sources(question.snapshot)]
        return SAMPLES if SAMPLES in names else None
    return question.analysis


def _must_read(question: Question) -> bool:
    """Return whether the answer is limited to the pairs and the band that are stored."""
    return _named_source(question) is not None or not question.snapshot.has_samples


def _choose(
    question: Question, pairs: Pairs | None, *, prefers_summary: bool = False
) -> CrossSource | None:
    """Return the stored cross-spectra to read for whole chunks, or None to use only samples."""
    snapshot = question.snapshot
    name = _named_source(question)
    if name is not None:
        source = choose_source(snapshot, pairs, question.band_hz, name)
        assert source is not None
        _require_settings_of(source, question)
        return source
    if question.analysis == SAMPLES or not question.has_own_settings:
        snapshot.require_samples()
        return None

    source = choose_source(snapshot, pairs, question.band_hz, None, prefers_summary=prefers_summary)
    if source and source.nfft != question.stft.nfft and question.accepts_stored(source.nfft):
        return source if _holds_answer(source, question, pairs) else None
    band_hz = question.band_hz or (ALL_FREQUENCIES if snapshot.has_samples else None)
    source = choose_source(
        snapshot, pairs, band_hz, None, prefers_summary=prefers_summary, nfft=question.stft.nfft
    )
    return source if source and _holds_answer(source, question, pairs) else None


def _holds_answer(source: CrossSource, question: Question, pairs: Pairs | None) -> bool:
    """Return whether a source should be read. Without samples, part of the answer has to do."""
    samples = question.snapshot.record.samples
    if samples is None or not question.snapshot.has_samples or pairs is None:
        return True
    if not (source.has(pairs).all() and source.has_band(question.band_hz or ALL_FREQUENCIES)):
        return False
    # Wavelets and the SVD take far longer than any reading.
    if any(step.kind in ("wavelet", "svd") for step in question.preprocess):
        return True
    sample_bytes = len(np.union1d(*pairs)) * samples.row_bytes
    max_bytes = max(MAX_READ_BYTES, MAX_READ_PER_SAMPLE_BYTE * sample_bytes)
    return source.name == SUMMARY or len(pairs[0]) * source.row_bytes <= max_bytes


def _require_settings_of(source: CrossSource, question: Question) -> None:
    """Raise InputError if a question names a stored result, but other settings than it has."""
    settings = question.snapshot.settings
    has_same_nfft = question.stft.nfft == source.nfft or not question.names_nfft
    if not (has_same_nfft and question.with_nfft(settings.stft.nfft).has_own_settings):
        question.snapshot.require_samples()
        raise InputError(
            f"analysis {source.name!r} was stored with nfft {source.nfft} and the run's other "
            "settings, which stft or preprocess change: leave out either those or analysis"
        )


def _average(
    question: Question,
    pairs: Pairs,
    source: CrossSource | None,
    *,
    for_delays: bool = False,
    for_lengths: bool = False,
) -> Average:
    """Average pairs over the windows. If there is a source, the pairs that it lacks are NaN."""
    snapshot = question.snapshot
    if source:
        question = question.with_nfft(source.nfft)
    available = source.bins if source else all_bins(question.stft.nfft)
    power_bins = source.power_bins if source else available
    band = question.bins(available)
    bins = available if for_delays else band
    part_bytes = len(pairs[0]) * len(bins) * np.dtype(complex).itemsize
    max_parts = min(MAX_PARTS_BYTES // part_bytes + 1, MAX_PARTS) if for_delays else 1
    require_memory(
        len(pairs[0]) * (BYTES_PER_BIN * len(bins) + BYTES_PER_LAG * question.stft.nfft),
        f"the average of {len(pairs[0])} pairs at {len(bins)} frequencies",
        "choose fewer pairs, a narrower band_hz or a lower nfft",
    )

    def compute(parts: WindowParts, pairs: Pairs) -> Iterator[BlockSpectra]:
        return compute_cross_spectra(
            question, parts.computed, pairs, bins, power_bins, by_block=for_delays or for_lengths
        )

    if source is None:
        parts = divide_windows(question, [])
        order = np.arange(len(pairs[0]))
        is_swapped = np.zeros(len(order), bool)
        blocks = compute(parts, pairs)
    else:
        is_named = question.analysis is not None
        parts = divide_windows(question, source.outputs, only_stored_chunks=is_named)
        # The pairs are read in their stored order, which saves a copy of each chunk.
        rows, is_swapped = source.rows_of(pairs)
        order = np.flatnonzero(rows >= 0)
        order = order[np.argsort(rows[order], kind="stable")]
        rows = rows[order]
        stored_pairs = source.pairs[0][rows], source.pairs[1][rows]

        def read(chunk: int) -> BlockSpectra:
            cross = source.read_cross(chunk, rows, bins)
            return BlockSpectra(
                cross, source.read_power(chunk, power_bins), [question.segments_of(chunk)]
            )

        power_bytes = len(snapshot.channels) * len(power_bins) * 4
        chunk_bytes = 2 * (len(rows) * source.row_bytes + power_bytes)
        blocks = chain(
            map_stored_chunks(snapshot, parts.stored, source.outputs, read, chunk_bytes),
            compute(parts, stored_pairs),
        )
    if for_lengths:
        columns = slice(band.start - power_bins.start, band.stop - power_bins.start)
        blocks = without_bursts(blocks, pairs[0][0], columns)
    average = average_spectra(
        blocks if len(order) else [],
        question.channels,
        pairs,
        bins,
        question.bin_hz,
        question.segmenting,
        question.stft_window,
        order,
        power_bins=power_bins,
        max_parts=max_parts,
    )
    for spectrum in (average.S, average.parts):
        if spectrum is not None and is_swapped.any():
            np.conjugate(spectrum, out=spectrum, where=is_swapped[:, None])
    usable = replace(average.usable, gain=filter_gain(question, power_bins, average.usable.power))
    attributes = parts.attributes(question, source.name if source else None, band)
    average = replace(average, usable=usable, attributes=attributes)
    return average.within(question.band_hz) if for_delays else average


def _missing_spectra_error(question: Question, what: str, **settings: Any) -> InputError:
    """Return the error for pairs that are not stored, and cannot be computed, with the remedy."""
    if question.snapshot.has_samples:
        return InputError(
            f"analysis {question.analysis!r} has no cross-spectra {what}: leave out analysis, to "
            "have them computed from the samples"
        )
    remedy = json.dumps({"kind": "cross_spectrum", **settings})
    return InputError(
        f"this run has no cross-spectra {what}, and no samples to compute them from: stream the "
        f"shot again as a new run, with storage.samples true, or add {remedy} to analysis"
    )
