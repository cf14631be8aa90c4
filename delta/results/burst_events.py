"""Finds the crashes of a run whose signals have no level, as broadband bursts in its samples."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from delta.analysis.summary import LEVEL
from delta.model.timebase import Span
from delta.physics.events.broadband_bursts import MAX_LENGTH_S, NFFT, find_bursts
from delta.physics.events.event_list import Event
from delta.results.parallel import map_in_threads
from delta.results.snapshot import RunSnapshot
from delta.results.trace_reader import TraceReader

# A channel has no level if its mean is under this many times its RMS.
MAX_LEVEL = 3.0
# That is judged in up to this many chunks. Up to this many channels are then read.
N_CHUNKS = 16
N_CHANNELS = 8
BLOCK_SAMPLES = 2**18


def find_burst_events(snapshot: RunSnapshot, reader: TraceReader) -> list[Event]:
    """Return a `crash` for each burst. A run without samples, or with levels, has none."""
    if not snapshot.has_samples or reader.screen.normalise != "none":
        return []
    rows = _channels_without_level(snapshot)
    blocks = list(_blocks(snapshot)) if len(rows) else []
    search = partial(_search_block, snapshot, reader, rows)
    return list(chain.from_iterable(map_in_threads(search, blocks, "finding events")))


def _channels_without_level(snapshot: RunSnapshot) -> NDArray[np.int_]:
    """Return some channels from all over the list, or none if most of them have a level."""
    output = snapshot.summary[LEVEL]
    chunks = [chunk for chunk in sorted(snapshot.entries) if snapshot.has(output, chunk)]
    if not chunks:
        return np.zeros(0, int)
    some = chunks[:: -(-len(chunks) // N_CHUNKS)]
    level, rms = np.array([snapshot.read(output, chunk) for chunk in some]).T
    n_good = np.sum(rms > 0, axis=1)
    rows = np.flatnonzero(2 * np.sum(np.abs(level) < MAX_LEVEL * rms, axis=1) > n_good)
    if 2 * len(rows) <= np.count_nonzero(n_good):
        return rows[:0]
    return rows[:: -(-len(rows) // N_CHANNELS)]


def _blocks(snapshot: RunSnapshot) -> Iterator[tuple[Span, float, float]]:
    """Yield each span of the recording in equal parts, with their times."""
    fs = snapshot.timebase.fs
    for span in snapshot.timebase.spans:
        count = -(-span.n_samples // BLOCK_SAMPLES)
        edges = np.linspace(span.start_s, span.end_s(fs), count + 1).tolist()
        yield from ((span, edges[i], edges[i + 1]) for i in range(count))


def _search_block(
    snapshot: RunSnapshot,
    reader: TraceReader,
    rows: NDArray[np.int_],
    block: tuple[Span, float, float],
) -> list[Event]:
    span, from_s, to_s = block
    margin_s = 2 * MAX_LENGTH_S + 8 * NFFT / snapshot.timebase.fs
    trace = reader.read_samples(span, rows, (from_s - margin_s, to_s + margin_s))
    events = []
    for time_s, error_s, size, row in find_bursts(trace):
        if from_s <= time_s < to_s:
            where = snapshot.channels.streamed[rows[row]]
            events.append(Event(time_s, error_s, "crash", size, None, where.name, where.R, where.z))
    return events
