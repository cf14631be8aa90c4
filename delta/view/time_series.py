"""Arrange a shot's results along the time axis, with no more points than a screen can show."""

from collections.abc import Mapping
from math import ceil

import numpy as np

from delta.config.section import Interval
from delta.model.output import Output
from delta.results.lazy import samples_kept
from delta.results.snapshot import RunSnapshot
from delta.view.panels import Floats, Heatmap, cell_edges

MAX_HEATMAP_COLUMNS = 1000
MAX_HEATMAP_ROWS = 520
MAX_TRACE_POINTS = 4000


def shot_span(snapshot: RunSnapshot) -> Interval | None:
    """Return the shot's start and end in s, or None if it has no chunks yet."""
    n_chunks = snapshot.record.n_chunks
    return snapshot.span_s([0, n_chunks - 1]) if n_chunks else None


def heatmap_over_time(
    snapshot: RunSnapshot, by_chunk: Mapping[int, Floats], y: Floats, y_step: float
) -> Heatmap:
    """Return a heatmap with a column for each chunk's values, which lie at the heights `y`.

    In a long shot, a column is the mean of a few chunks. A gap in the recording is a blank column.
    """
    timebase = snapshot.timebase
    chunks = range(min(by_chunk, default=0), max(by_chunk, default=0) + 1)
    group_size = ceil(len(chunks) / MAX_HEATMAP_COLUMNS)
    groups: list[list[int]] = []
    for chunk in chunks:
        follows_gap = timebase.offset(chunk) == 0
        if not groups or len(groups[-1]) == group_size or follows_gap:
            groups.append([])
        groups[-1].append(chunk)

    blank = np.full(len(y), np.nan)
    columns: list[Floats] = []
    x_edges = [snapshot.span_s(groups[0])[0]]
    for group in groups:
        start_s, end_s = snapshot.span_s(group)
        if start_s > x_edges[-1] + 0.5 / timebase.fs:
            x_edges.append(start_s)
            columns.append(blank)
        values = [by_chunk[chunk] for chunk in group if chunk in by_chunk] or [blank]
        x_edges.append(end_s)
        columns.append(values[0] if len(values) == 1 else nan_mean(np.array(values)))
    return limit_rows(Heatmap(np.array(x_edges), cell_edges(y, y_step), np.transpose(columns)))


def limit_rows(heatmap: Heatmap) -> Heatmap:
    """Merge the rows of a tall heatmap. Their maximum is kept, so that no spectral line is lost."""
    n_rows = len(heatmap.values)
    starts = np.arange(0, n_rows, ceil(n_rows / MAX_HEATMAP_ROWS))
    y_edges = np.append(heatmap.y_edges[starts], heatmap.y_edges[-1])
    return Heatmap(heatmap.x_edges, y_edges, np.fmax.reduceat(heatmap.values, starts))


def nan_mean(values: Floats) -> Floats:
    """Return the mean along the first axis, ignoring NaN. Unlike NumPy's, it never warns."""
    counts = np.isfinite(values).sum(axis=0)
    return np.asarray(np.nansum(values, axis=0) / np.where(counts, counts, np.nan))


def read_trace(
    snapshot: RunSnapshot, output: Output, row: int, time_s: Interval | None
) -> tuple[Floats, Floats]:
    """Read the times and values of one row of a result that has a value for each sample.

    A NaN breaks the trace at each gap. A long trace is cut into blocks, of which only the minimum
    and the maximum are kept, so that no spike is lost.
    """
    timebase = snapshot.timebase
    offsets_s = output.axis.values
    samples = samples_by_chunk(snapshot, output, time_s)
    block_size = ceil(2 * sum(map(len, samples.values())) / MAX_TRACE_POINTS)
    times = [np.empty(0)]
    values = [np.empty(0)]
    previous = None
    for chunk in snapshot.chunks_with(samples, output):
        in_window = slice(samples[chunk].start, samples[chunk].stop)
        t = timebase.chunk(chunk).start_s + offsets_s[in_window]
        y = snapshot.read(output, chunk, np.array([row]))[0, in_window]
        if previous is not None and (chunk != previous + 1 or timebase.offset(chunk) == 0):
            times.append(t[:1])
            values.append(np.array([np.nan]))
        kept = _indices_of_extremes(y, block_size) if block_size > 2 else slice(None)
        times.append(t[kept])
        values.append(y[kept])
        previous = chunk
    return np.concatenate(times), np.concatenate(values)


def samples_by_chunk(
    snapshot: RunSnapshot, output: Output, time_s: Interval | None
) -> dict[int, range]:
    """Return the samples of a result that lie in a time window, for each chunk that has any."""
    in_window = enumerate(samples_kept(snapshot.record, output, time_s))
    return {chunk: samples for chunk, samples in in_window if samples}


def _indices_of_extremes(y: Floats, block_size: int) -> np.ndarray:
    """Return the indices of each block's minimum and maximum, in rising order."""
    starts = np.arange(0, len(y), block_size)
    # The last block is filled up by repeating the last value.
    indices = np.minimum(starts[:, None] + np.arange(min(block_size, len(y))), len(y) - 1)
    blocks = y[indices]
    # fmin and fmax replace NaN, which argmin and argmax would otherwise pick.
    minima = np.fmin(blocks, np.inf).argmin(axis=1)
    maxima = np.fmax(blocks, -np.inf).argmax(axis=1)
    return np.sort([starts + minima, starts + maxima], axis=None)
