"""Divide time windows into chunks whose stored results are read, and samples to compute from.

With the run's own settings, a window of whole chunks is the average of those chunks. A window of
more than `MAX_EXACT_CHUNKS` chunks' length takes its whole chunks from stored results, if there are
any, and its two ends from the samples. Every other window is computed from its samples as a whole.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, TypeVar

import msgspec

from delta.analysis.summary import LEVEL
from delta.config.section import Interval
from delta.model.chunkset import ChunkSet
from delta.model.output import Output
from delta.model.segments import MIN_SEGMENTS
from delta.model.timebase import Span
from delta.results.parallel import map_in_threads
from delta.results.samples.question import SAMPLES, Question
from delta.results.samples.window_reader import THREADS_BYTES
from delta.results.samples.windows import Window, stft_attributes, window_attributes
from delta.results.snapshot import RunSnapshot
from delta.results.user_warnings import warn_user
from delta.storage.ledger import is_withheld

MAX_EXACT_CHUNKS = 2
# One request to the store is for this many chunks, or fewer if they would exceed the bytes.
REQUEST_CHUNKS = 8
REQUEST_BYTES = 16_000_000

Result = TypeVar("Result")


@dataclass
class WindowParts:
    """The parts whose spectra are averaged. A part that lies in two windows is listed twice.

    Attributes
    ----------
    stored
        The chunks whose stored results are read.
    computed
        The samples to compute from. Each item is normalised and cut into segments by itself.
    coverage
        The `attrs` that say which run and which times the parts cover.
    """

    stored: list[int] = field(default_factory=list)
    computed: list[Window] = field(default_factory=list)
    coverage: dict[str, Any] = field(default_factory=dict)

    def attributes(
        self, question: Question, stored_name: str | None, bins: range
    ) -> dict[str, Any]:
        """Return the `attrs` that say what an average over these parts was made from."""
        names = [stored_name] if stored_name and (self.stored or not self.computed) else []
        if self.computed or not names:
            names.append(SAMPLES)
        return self.coverage | {
            "source": "+".join(names),
            "band_hz": (bins[0] * question.bin_hz, bins[-1] * question.bin_hz),
            **stft_attributes(question.stft),
            "preprocess": msgspec.json.encode(question.preprocess).decode(),
        }


def divide_windows(
    question: Question, outputs: Sequence[Output], *, only_stored_chunks: bool = False
) -> WindowParts:
    """Return the parts of the question's windows.

    Parameters
    ----------
    question
        The run, the windows and the settings.
    outputs
        The stored results that hold the answer for a chunk that has them all, or none.
    only_stored_chunks
        Whether to leave out the chunks that lack those results, and not compute them.
    """
    snapshot = question.snapshot

    def is_stored(chunk: int) -> bool:
        return bool(outputs) and all(snapshot.has(output, chunk) for output in outputs)

    if outputs and not snapshot.has_samples:
        return _round_to_chunks(question, is_stored)
    if not question.windows:
        return WindowParts(coverage=_coverage(snapshot, []))
    timebase = snapshot.timebase
    parts = WindowParts(coverage=window_attributes(snapshot, question.windows))
    for window in question.windows:
        pieces = []
        if window.is_whole_chunks and (outputs or question.has_own_settings):
            pieces = _split_at_chunk_edges(question, window)
        elif window.n_samples > MAX_EXACT_CHUNKS * timebase.chunk_size:
            pieces = _split_at_chunk_edges(question, window)
            has_stored = any(each.is_whole_chunks and is_stored(*each.chunks) for each in pieces)
            if not has_stored and not only_stored_chunks:
                pieces = []
        if not pieces:
            decimation = question.segmenting.decimation
            window.require_two_segments(question.stft, timebase.fs, decimation, 'stft={"nfft": %d}')
            parts.computed.append(window)
        for piece in pieces:
            (chunk,) = piece.chunks
            if piece.is_whole_chunks and is_stored(chunk):
                parts.stored.append(chunk)
            elif is_stored(chunk) or not only_stored_chunks:
                parts.computed.append(piece)
    parts.stored.sort()
    return parts


def map_stored_chunks(
    snapshot: RunSnapshot,
    chunks: Sequence[int],
    outputs: Sequence[Output],
    read: Callable[[int], Result],
    chunk_bytes: int,
) -> Iterator[Result]:
    """Yield what `read` returns for each chunk, using threads. It needs `chunk_bytes` for one."""
    size = min(max(REQUEST_BYTES // chunk_bytes, 1), REQUEST_CHUNKS)
    requests = [chunks[first : first + size] for first in range(0, len(chunks), size)]

    def read_all(request: Sequence[int]) -> list[Result]:
        return [read(chunk) for chunk in snapshot.chunks_with(request, *outputs)]

    threads = max(THREADS_BYTES // (size * chunk_bytes) - 1, 1)  # One more result waits.
    return chain.from_iterable(map_in_threads(read_all, requests, "reading spectra", threads))


def _split_at_chunk_edges(question: Question, window: Window) -> list[Window]:
    """Return a window's samples in each chunk, without the pieces that are too short to analyse."""
    timebase = question.snapshot.timebase
    first_sample = window.spans[0].first_sample
    stop_sample = window.spans[-1].first_sample + window.spans[-1].n_samples
    pieces = []
    for chunk in window.chunks:
        whole = timebase.chunk(chunk)
        first = max(whole.first_sample, first_sample)
        stop = min(whole.first_sample + whole.n_samples, stop_sample)
        span = Span(first, stop - first, whole.start_s + (first - whole.first_sample) / timebase.fs)
        is_whole = span.n_samples == whole.n_samples
        # The processor skips a chunk with one segment, by the run's nfft and not the summary's.
        n_segments = question.snapshot.record.segmenting.count(span.n_samples)
        if n_segments >= (MIN_SEGMENTS if is_whole else 1):
            pieces.append(replace(window, spans=[span], chunks=[chunk], is_whole_chunks=is_whole))
    return pieces


def _round_to_chunks(question: Question, is_stored: Callable[[int], bool]) -> WindowParts:
    """Return whole chunks for each window of a run without samples, and warn of any difference."""
    snapshot = question.snapshot
    windows_s = question.windows_s or []
    chunk_lists = [snapshot.chunks_in(each) for each in windows_s] or [snapshot.chunks_in(None)]
    changes = [
        "{} is taken as [{:g}, {:g}]".format(list(time_s), *snapshot.span_s(chunks))
        for time_s, chunks in zip(windows_s, chunk_lists, strict=False)
        if not _is_exactly(snapshot, time_s, chunks)
    ]
    if changes:
        others = f", and {len(changes) - 1} more changed likewise" if len(changes) > 1 else ""
        warn_user(
            f"run {snapshot.run_id} has no samples, so it averages only whole chunks: time_s "
            f"{changes[0]}{others}. For exact windows, stream the shot again with "
            "storage.samples true"
        )
    chunks = sorted(chain.from_iterable(chunk_lists))
    coverage = _coverage(snapshot, chunk_lists)
    if windows_s:
        coverage |= warn_of_missing_chunks(snapshot, chunks)
    return WindowParts(list(filter(is_stored, chunks)), [], coverage)


def warn_of_missing_chunks(snapshot: RunSnapshot, chunks: Sequence[int]) -> dict[str, str]:
    """Warn if some of a window's chunks have no summary, and return the `attrs` that say so."""
    missing = [chunk for chunk in chunks if not _was_processed(snapshot, chunk)]
    if not missing:
        return {}
    start_s, end_s = snapshot.span_s(missing)
    warn_user(
        f"time_s lies over the missing {ChunkSet.of(*missing)}, between {start_s:g} and "
        f"{end_s:g} s, and the result leaves those samples out"
    )
    return {"missing": str(ChunkSet.of(*missing))}


def _coverage(snapshot: RunSnapshot, chunk_lists: Sequence[Sequence[int]]) -> dict[str, Any]:
    """Return the `attrs` of windows of whole chunks, each of which is a list of its chunks."""
    time_s = snapshot.span_s(sorted(chain.from_iterable(chunk_lists)))
    return {"run": snapshot.run_id, "time_s": time_s, "n_windows": len(chunk_lists)}


def _was_processed(snapshot: RunSnapshot, chunk: int) -> bool:
    """Return whether a chunk has its summary, or was skipped because it is too short for one."""
    if snapshot.has(snapshot.summary[LEVEL], chunk):
        return True
    entry = snapshot.entries.get(chunk)
    return entry is not None and entry.fate == "skipped" and not is_withheld(entry)


def _is_exactly(snapshot: RunSnapshot, time_s: Interval, chunks: list[int]) -> bool:
    """Return whether the samples in a time window are just those of these consecutive chunks."""
    timebase = snapshot.timebase
    spans = [span.between(*time_s, timebase.fs) for span in timebase.spans]
    spans = [span for span in spans if span.n_samples]
    if not spans or not chunks:
        return not chunks
    has_same_start = spans[0].first_sample == timebase.chunk(chunks[0]).first_sample
    n_in_chunks = sum(timebase.chunk(chunk).n_samples for chunk in chunks)
    return has_same_start and sum(span.n_samples for span in spans) == n_in_chunks
