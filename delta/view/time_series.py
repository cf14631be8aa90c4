"""A whole shot along the time axis, at no more points than a screen has."""

from collections.abc import Mapping
from math import ceil

import numpy as np

from delta.config.section import Interval
from delta.model.output import Output
from delta.results.lazy import samples_kept
from delta.results.snapshot import RunSnapshot
from delta.view.panels import Floats, Image, edges

MAX_COLUMNS, MAX_ROWS, MAX_POINTS = 1000, 520, 4000
TIME = "time [s]"


def shot_span(stored: RunSnapshot) -> Interval | None:
    return stored.span_s([0, n - 1]) if (n := stored.record.n_chunks) else None


def image_of(stored: RunSnapshot, columns: Mapping[int, Floats], y: Floats, y_step: float) -> Image:
    """A column for each chunk, or for a few. A gap in the recording is a blank one."""
    timebase = stored.record.header.timebase
    first, last = min(columns, default=0), max(columns, default=0)
    size = ceil((last + 1 - first) / MAX_COLUMNS)
    groups: list[list[int]] = []
    for chunk in range(first, last + 1):
        if not groups or len(groups[-1]) == size or not timebase.offset(chunk):
            groups.append([])
        groups[-1].append(chunk)
    values: list[Floats] = []
    x, blank = [stored.span_s(groups[0])[0]], np.full(len(y), np.nan)
    for group in groups:
        start, end = stored.span_s(group)
        if start > x[-1] + 0.5 / timebase.fs:
            x, values = [*x, start], [*values, blank]
        found = [columns[chunk] for chunk in group if chunk in columns] or [blank]
        x.append(end)
        values.append(found[0] if len(found) == 1 else mean_of_known(np.array(found)))
    return thinned(Image(np.array(x), edges(y, y_step), np.transpose(values)))


def thinned(image: Image) -> Image:
    """The largest of each few rows, so that no line is lost."""
    starts = np.arange(0, len(image.values), ceil(len(image.values) / MAX_ROWS))
    y_edges = np.append(image.y_edges[starts], image.y_edges[-1])
    return Image(image.x_edges, y_edges, np.fmax.reduceat(image.values, starts))


def mean_of_known(values: Floats) -> Floats:
    """Along the first axis."""
    counts = np.isfinite(values).sum(axis=0)
    return np.asarray(np.nansum(values, axis=0) / np.where(counts, counts, np.nan))


def trace_of(
    stored: RunSnapshot, output: Output, row: int, time_s: Interval | None
) -> tuple[Floats, Floats]:
    """Of a result by sample. It breaks at gaps, and keeps the extremes of what it leaves out."""
    timebase, since_start = stored.record.header.timebase, output.axis.values
    parts = {i: part for i, part in enumerate(samples_kept(stored.record, output, time_s)) if part}
    size = ceil(2 * sum(map(len, parts.values())) / MAX_POINTS)
    times, values, follows = [np.empty(0)], [np.empty(0)], None
    for chunk in stored.chunks_with(parts, output):
        part = slice(parts[chunk].start, parts[chunk].stop)
        t = timebase.chunk(chunk).start_s + since_start[part]
        y = stored.read(output, chunk, np.array([row]))[0, part]
        if follows is not None and (chunk != follows or not timebase.offset(chunk)):
            times, values = [*times, t[:1]], [*values, np.array([np.nan])]
        kept = _extremes(y, size) if size > 2 else slice(None)
        times.append(t[kept])
        values.append(y[kept])
        follows = chunk + 1
    return np.concatenate(times), np.concatenate(values)


def _extremes(y: Floats, size: int) -> np.ndarray:
    starts = np.arange(0, len(y), size)
    places = np.minimum(starts[:, None] + np.arange(min(size, len(y))), len(y) - 1)
    blocks = y[places]
    ends = np.fmin(blocks, np.inf).argmin(1), np.fmax(blocks, -np.inf).argmax(1)  # past any NaN
    return np.sort(np.add(ends, starts), None)
