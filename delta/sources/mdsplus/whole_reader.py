"""Reads signals that have no segments.

The server reads all of such a signal for any part of it. So what is to be read in order is fetched
once, into a temporary file, and only other reads are asked for one by one.
"""

import os
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from delta.errors import MachineError
from delta.model.checksums import checksum
from delta.model.formatting import format_bytes
from delta.sources.mdsplus.pool import ConnectionPool
from delta.sources.mdsplus.session import Session
from delta.sources.mdsplus.survey import Track
from delta.sources.mdsplus.version import OpenNodes


class WholeReader:
    """Reads whole signals. `tracks` has the track of each row that this reader fills."""

    def __init__(self, pool: ConnectionPool, nodes: OpenNodes, tracks: Mapping[int, Track]) -> None:
        self._pool = pool
        self._nodes = nodes
        self._tracks = tracks
        self._next_sample = -1
        self._expected = range(0)
        self._kept = range(0)
        self._file: IO[bytes] | None = None
        self._offsets: dict[int, int] = {}
        self._checksum = ""

    def expect(self, samples: range) -> None:
        """Note that these samples are about to be read in order."""
        self._expected = samples

    def read(self, first: int, out: NDArray[Any]) -> None:
        """Fill this reader's rows of `out`, (channel, time), from the sample `first` on."""
        wanted = range(first, first + out.shape[1])
        if not _covers(self._kept, wanted):
            if _covers(self._expected, wanted):
                self._keep(self._expected)
            elif first == self._next_sample and self._tracks:
                self._keep(range(first, min(track.edges[-1] for track in self._tracks.values())))
        self._next_sample = wanted.stop
        if not (self._file and _covers(self._kept, wanted)):
            for row, samples in self._fetch_all(wanted):
                out[row] = samples
            return
        for row, track in self._tracks.items():
            itemsize = track.dtype.itemsize
            offset = self._offsets[row] + (first - self._kept.start) * itemsize
            data = os.pread(self._file.fileno(), len(wanted) * itemsize, offset)
            out[row] = np.frombuffer(data, track.dtype)

    def checksum(self) -> str:
        """Return a checksum of the samples that are expected to be read."""
        if self._kept != self._expected:
            self._keep(self._expected)
        return self._checksum

    def close(self) -> None:
        """Delete the temporary file."""
        self._kept = range(0)
        if self._file:
            with suppress(OSError):  # What could not be written is no longer needed.
                self._file.close()
            self._file = None

    def _keep(self, samples: range) -> None:
        """Fetch these samples of every signal into a new temporary file."""
        self.close()
        if not self._tracks:
            return
        checksums = []
        try:
            self._file = tempfile.TemporaryFile(prefix="delta-")  # noqa: SIM115  (see `close`)
            for row, values in self._fetch_all(samples):
                self._offsets[row] = self._file.tell()
                self._file.write(values.data)
                checksums.append(checksum(values.data))
            self._file.flush()
        except OSError as error:
            nbytes = len(samples) * sum(track.dtype.itemsize for track in self._tracks.values())
            raise MachineError(
                f"{format_bytes(nbytes)} of signals without segments cannot be kept in "
                f"{tempfile.gettempdir()} ({error.strerror}): set TMPDIR to a folder with room"
            ) from None
        self._kept = samples
        self._checksum = checksum("".join(checksums).encode())

    def _fetch_all(self, samples: range) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield each row with its samples. Only one signal a connection is on its way at once."""
        waiting = iter(self._tracks.items())
        replies: deque[tuple[int, Future[NDArray[Any]]]] = deque()
        try:
            while True:
                for row, track in islice(waiting, self._pool.size - len(replies)):
                    task = partial(self._fetch, track=track, samples=samples)
                    replies.append((row, self._pool.submit(task)))
                if not replies:
                    return
                row, reply = replies.popleft()
                yield row, self._pool.result(reply)
        finally:
            for _, reply in replies:
                reply.cancel()

    def _fetch(self, session: Session, track: Track, samples: range) -> NDArray[Any]:
        expression = f"data({track.signal.tdi})"
        if len(samples) < track.edges[-1]:  # A slice includes its end.
            expression += f"[{samples.start} : {samples.stop - 1}]"
        reply = self._nodes.fetch(session, [track.signal], expression, (len(samples),))
        return reply.astype(track.dtype, copy=False)


def _covers(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop
