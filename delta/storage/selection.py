"""Reads some channels and times of a run's samples, cut into the chunks of another run."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.model.channels import Indices
from delta.model.messages import ChunkData, Header, SenderSamples
from delta.storage.rows import Rows
from delta.storage.samples import StoredSamples


@dataclass(frozen=True)
class SampleSelection:
    """The part of a run's stored samples that a header describes. Threads may share one.

    Channels are matched by their names, and samples by their positions in the source.

    Attributes
    ----------
    held : StoredSamples
        The samples as they are stored.
    header : Header
        The selected channels and times. All chunk numbers are those of its time base.
    """

    held: StoredSamples
    header: Header

    def held_chunks(self, chunk: int, within: range | None = None) -> range:
        """Return the numbers of the stored chunks that a chunk, or a part of it, lies in."""
        positions = self._positions(chunk, within)
        first = bisect_right(self._held_starts, positions.start) - 1
        return range(first, bisect_left(self._held_starts, positions.stop))

    def has(self, chunk: int) -> bool:
        """Return whether all of a chunk's samples are stored."""
        is_recorded = self._positions(chunk).stop <= self.held.record.header.timebase.stop_sample
        return is_recorded and all(map(self.held.has, self.held_chunks(chunk)))

    def read(
        self, chunks: Sequence[int], rows: Rows, within: range | None = None
    ) -> list[NDArray[Any]]:
        """Return some rows of each chunk, as `StoredSamples.read` does."""
        if chunks and within is None:  # The stored chunks may be much longer than these.
            within = range(self._positions(min(chunks)).start, self._positions(max(chunks)).stop)
        held_rows, order = np.unique(self._held_rows[rows], return_inverse=True)
        numbers = sorted({held for chunk in chunks for held in self.held_chunks(chunk, within)})
        arrays = dict(zip(numbers, self.held.read(numbers, held_rows, within), strict=True))
        return [self._cut(chunk, arrays, order, within) for chunk in chunks]

    def read_as_sent(self, chunks: Iterable[int]) -> dict[int, ChunkData]:
        """Return chunks as a processor would get them from a stream, by their numbers.

        The stored chunks are read whole, so that each is verified against its checksum.
        """
        chunks = list(chunks)
        numbers = sorted({held for chunk in chunks for held in self.held_chunks(chunk)})
        all_rows = range(len(self.held.record.header.channels))
        arrays = dict(zip(numbers, self.held.read(numbers, all_rows), strict=True))
        return {i: self._pack(i, self._cut(i, arrays, self._held_rows, None)) for i in chunks}

    def absent_senders(self, chunk: int) -> list[str]:
        """Return the senders that did not give all of a stored chunk's samples."""
        n_samples = len(self._positions(chunk))
        return [name for name in self.header.parts if self._n_sent(chunk, name) < n_samples]

    @cached_property
    def _held_starts(self) -> list[int]:
        return [span.first_sample for span in self.held.record.header.timebase.chunks()]

    @cached_property
    def _held_rows(self) -> Indices:
        """The row in the stored samples of each selected channel."""
        rows = {name: row for row, name in enumerate(self.held.record.header.channels.names)}
        return np.array([rows[name] for name in self.header.channels.names], np.int32)

    def _positions(self, chunk: int, within: range | None = None) -> range:
        """Return the positions in the source of a chunk's samples, or of those in a range."""
        span = self.header.timebase.chunk(chunk)
        first = span.first_sample
        stop = first + span.n_samples
        if within is None:
            return range(first, stop)
        return range(max(first, within.start), min(stop, within.stop))

    def _cut(
        self,
        chunk: int,
        arrays: Mapping[int, NDArray[Any]],
        rows: NDArray[Any],
        within: range | None,
    ) -> NDArray[Any]:
        """Return rows of one chunk, from what was read of the stored chunks `within` a range."""
        wanted = self._positions(chunk, within)
        pieces = []
        for held in self.held_chunks(chunk, within):
            start = max(self._held_starts[held], within.start if within else 0)
            pieces.append(arrays[held][:, max(wanted.start - start, 0) : wanted.stop - start])
        samples = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)
        return samples if np.array_equal(rows, range(len(samples))) else samples[rows]

    def _n_sent(self, chunk: int, sender: str) -> int:
        """Return how many of a chunk's first samples a sender gave, up to the first it did not."""
        positions = self._positions(chunk)
        stop = positions.start
        for held in self.held_chunks(chunk):
            share = self.held.entries[held].sender_samples.get(sender)
            if share and self._held_starts[held] <= stop:
                stop = max(stop, self._held_starts[held] + share.n_samples)
        return min(stop, positions.stop) - positions.start

    def _pack(self, chunk: int, samples: NDArray[Any]) -> ChunkData:
        """Return a chunk with its checksums, and with zeros for the samples of absent senders."""
        header = self.header
        absent = self.absent_senders(chunk)
        samples = samples.copy() if absent else samples
        senders = {}
        for name, part in header.parts.items():
            n_sent = self._n_sent(chunk, name)
            rows = samples[header.rows_of(name)]
            if name in absent:
                rows[:, n_sent:] = 0
            if n_sent:
                as_sent = ChunkData.pack(
                    replace(header, dtype=part.dtype), chunk, rows[:, :n_sent]
                ).chunk
                senders[name] = SenderSamples(n_sent, as_sent.checksum)
        meta, samples = ChunkData.pack(header, chunk, samples)
        reasons = dict.fromkeys(absent, f"run {self.held.run_id} lacks its samples")
        return ChunkData(replace(meta, absent=reasons, senders=senders), samples)
