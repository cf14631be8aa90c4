"""Reads a chunk of stored samples with its margins, as a processor would get it from a stream.

Every worker rank imports this module, so it must not import SciPy, xarray or ADIOS2.
"""

from collections.abc import Callable
from contextlib import suppress

from delta.errors import DamageError
from delta.model.messages import ChunkData
from delta.processor.job import Job
from delta.processor.margins import PaddedChunk, pad_chunk
from delta.storage.ledger import Entry
from delta.storage.record import Record
from delta.storage.samples import StoredSamples
from delta.storage.selection import SampleSelection


class StoredNeighbours:
    """Reads back the samples that a run has stored, as margins for chunks that come out of order.

    `record` returns the run's present record, which changes while a live run goes on.
    """

    def __init__(self, job: Job, record: Callable[[], Record]) -> None:
        self._job = job
        self._record = record
        self._is_in_use = bool(job.samples and job.shot.margin)
        self._checksums: dict[int, str | None] = {}
        for entry in job.store.entries(job.run_id) if self._is_in_use else ():
            self.note(entry)

    def note(self, entry: Entry) -> None:
        """Take a chunk's new ledger entry."""
        if self._is_in_use:
            self._checksums[entry.chunk] = entry.checksum

    def read(self, chunk: int) -> ChunkData | None:
        """Return a chunk, or None if its samples are not stored or are damaged."""
        if checksum := self._checksums.get(chunk):
            entry = Entry(chunk, "stored", checksum=checksum)
            record = self._record().extended_to_cover([entry])
            samples = StoredSamples(self._job.store, self._job.run_id, record, {chunk: entry})
            with suppress(DamageError):  # The ledger then says that this neighbour was lacking.
                return SampleSelection(samples, record.header).read_as_sent([chunk])[chunk]
        return None


def neighbourhood(selection: SampleSelection, chunk: int, margin: int) -> range:
    """Return the numbers of a chunk and of the chunks that margins of this length reach into."""
    timebase = selection.header.timebase
    near = timebase.around(chunk, timebase.reach(margin))
    if selection.held.record.end:  # After a live stream's end, no neighbour is missing.
        return range(near.start, min(near.stop, timebase.n_chunks))
    return near


def read_with_margins(selection: SampleSelection, chunk: int, margin: int) -> PaddedChunk:
    """Return a chunk with up to `margin` samples on either side, as far as those are stored."""
    near = neighbourhood(selection, chunk, margin)
    chunks = selection.read_as_sent(filter(selection.has, near))
    return pad_chunk(chunk, near, chunks, margin, selection.header.timebase.chunk_size)
