"""Reads segmented nodes, several to a request, and ahead of the caller."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.sources.mdsplus.pool import ConnectionPool
from delta.sources.mdsplus.session import Session
from delta.sources.mdsplus.signals import MAX_PIECES, Signal, batches
from delta.sources.mdsplus.survey import Track
from delta.sources.mdsplus.version import OpenNodes

# Servers are slower with larger replies, but these would leave the link to a distant one idle.
REQUEST_BYTES = 2**21
DISTANT_FROM_S = 0.005
DISTANT_FACTOR = 4
REQUESTS_PER_CONNECTION = 2


class Block(NamedTuple):
    """What one request asks for: the same segments, all of one length, of several nodes."""

    first: int
    stop: int
    segments: range
    rows: slice | list[int]
    signals: list[Signal]
    nbytes: int


class SegmentReader:
    """Reads the segments that the tracks have so far. Its memory does not grow with their number.

    `tracks` has the track of each row that this reader fills.
    """

    def __init__(self, pool: ConnectionPool, nodes: OpenNodes, tracks: Mapping[int, Track]) -> None:
        self._pool = pool
        self._nodes = nodes
        self._tracks = tracks
        is_distant = pool.round_trip_s >= DISTANT_FROM_S
        self._request_bytes = REQUEST_BYTES * (DISTANT_FACTOR if is_distant else 1)
        self._ahead_bytes = self._request_bytes * REQUESTS_PER_CONNECTION * pool.size
        self._n_planned = dict.fromkeys(tracks, 0)
        self._blocks: list[Block] = []
        self._extents = np.empty((2, 0), np.int64)
        self._replies: dict[int, Future[NDArray[Any]]] = {}  # The keys are places in `_blocks`.
        self._next_sample = -1
        self._expected = range(0)
        self.plan()

    def plan(self) -> None:
        """Divide the segments that the tracks have gained into requests."""
        alike = defaultdict(list)
        for row, track in self._tracks.items():
            start = self._n_planned[row]
            self._n_planned[row] = len(track.pieces)
            alike[track.dtype, start, tuple(track.edges[start:])].append(row)
        blocks = [
            block
            for (dtype, start, edges), rows in alike.items()
            for block in self._divide(rows, dtype.itemsize, start, edges)
        ]
        blocks.sort(key=lambda block: block.first)
        self._blocks += blocks
        extents = np.array([block[:2] for block in blocks], np.int64).reshape(-1, 2)
        self._extents = np.hstack([self._extents, extents.T])

    def expect(self, samples: range) -> None:
        """Note that these samples are about to be read in order."""
        self._expected = samples

    def read(self, first: int, out: NDArray[Any]) -> None:
        """Fill this reader's rows of `out`, (channel, time), from the sample `first` on."""
        stop = first + out.shape[1]
        firsts, stops = self._extents
        needed = np.flatnonzero((firsts < stop) & (stops > first)).tolist()
        is_in_order = first in (self._next_sample, self._expected.start if self._expected else -1)
        self._next_sample = stop
        ahead = self._blocks_after(first, stop) if is_in_order else []
        self._forget_all_but({*needed, *ahead}, spare_bytes=0 if is_in_order else self._ahead_bytes)
        for place in (*needed, *ahead):
            if place not in self._replies:
                task = partial(self._fetch, block=self._blocks[place])
                self._replies[place] = self._pool.submit(task)
        for place in needed:
            block = self._blocks[place]
            try:
                samples = self._pool.result(self._replies[place])
            except Exception:
                self._forget_all_but(set(), spare_bytes=0)  # The next read asks again.
                raise
            start, end = max(first, block.first), min(stop, block.stop)
            part = samples[:, start - block.first : end - block.first]
            out[block.rows, start - first : end - first] = part

    def _blocks_after(self, first: int, stop: int) -> list[int]:
        """Return the next blocks after a read, as many as may be on their way at once."""
        firsts = self._extents[0]
        limit = self._expected.stop if first in self._expected else np.inf
        places = []
        nbytes = 0
        for place in np.flatnonzero((firsts >= stop) & (firsts < limit)):
            if nbytes >= self._ahead_bytes:
                break
            places.append(int(place))
            nbytes += self._blocks[place].nbytes
        return places

    def _forget_all_but(self, wanted: set[int], spare_bytes: int) -> None:
        """Drop the other replies, except for the earliest that fit into `spare_bytes`."""
        for place in sorted(self._replies.keys() - wanted):
            spare_bytes -= self._blocks[place].nbytes
            if spare_bytes < 0:
                self._replies.pop(place).cancel()

    def _fetch(self, session: Session, block: Block) -> NDArray[Any]:
        pieces = [f"data({s.piece(segment)})" for s in block.signals for segment in block.segments]
        shape = len(pieces), (block.stop - block.first) // len(block.segments)
        reply = self._nodes.fetch(session, block.signals, f"[{','.join(pieces)}]", shape)
        return reply.reshape(len(block.signals), -1)

    def _divide(
        self, rows: list[int], itemsize: int, start: int, edges: tuple[int, ...]
    ) -> Iterator[Block]:
        """Yield the blocks of rows whose segments, from the number `start` on, have these edges."""
        groups: dict[int, list[tuple[slice | list[int], list[Signal]]]] = {}
        for length, run in groupby(range(len(edges) - 1), lambda i: edges[i + 1] - edges[i]):
            n_pieces = min(max(self._request_bytes // (length * itemsize), 1), MAX_PIECES)
            n_rows = min(n_pieces, len(rows))
            if n_rows not in groups:
                groups[n_rows] = [self._group(list(each)) for each in batches(rows, n_rows)]
            for indices in batches(list(run), n_pieces // n_rows):
                first, stop = edges[indices[0]], edges[indices[-1] + 1]
                segments = range(start + indices[0], start + indices[-1] + 1)
                for group, signals in groups[n_rows]:
                    nbytes = len(signals) * (stop - first) * itemsize
                    yield Block(first, stop, segments, group, signals, nbytes)

    def _group(self, rows: list[int]) -> tuple[slice | list[int], list[Signal]]:
        """Return the rows as the quickest index for them, and their signals."""
        is_run = rows == list(range(rows[0], rows[-1] + 1))
        signals = [self._tracks[row].signal for row in rows]
        return slice(rows[0], rows[-1] + 1) if is_run else rows, signals
