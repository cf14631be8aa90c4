"""Rebuilds the damaged and failed chunks of a resumed run from the samples that the run keeps."""

import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import count

import numpy as np
from msgspec.structs import replace

from delta.errors import DamageError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, SenderSamples
from delta.processor.chunk_runner import FILTERED_WITHOUT
from delta.processor.job import Job
from delta.processor.ledger_writer import LedgerWriter
from delta.processor.pipeline import Pipeline
from delta.processor.stored_chunks import neighbourhood, read_with_margins
from delta.runtime.stop import Stop
from delta.storage import PartKey
from delta.storage.damage import ENTRY_LOST, reports_damage
from delta.storage.ledger import Entry
from delta.storage.record import Record
from delta.storage.samples import StoredSamples
from delta.storage.selection import SampleSelection

log = logging.getLogger(__name__)

# It is given a pipeline's `settle` and `earlier_entries`.
PipelineFactory = Callable[[Callable[[Entry, bool], None], dict[int, Entry]], Pipeline]


class Rebuilder:
    """Feeds stored samples to the pipeline in place of a sender. Each chunk is tried once.

    Parameters
    ----------
    job : Job
        The run's plan and store.
    ledger_writer : LedgerWriter
        The writer of this attempt, whose ledger already names the damage.
    new_pipeline : callable
        It makes the pipeline, as for a stream.
    has_lost_state : bool
        Whether the previous attempt's state was lost, so that nothing says which chunks it had.
    stop : Stop
        This ends the work between two chunks.
    """

    def __init__(
        self,
        job: Job,
        ledger_writer: LedgerWriter,
        new_pipeline: PipelineFactory,
        has_lost_state: bool,
        stop: Stop,
    ) -> None:
        self._job = job
        self._ledger_writer = ledger_writer
        self._new_pipeline = new_pipeline
        self._has_lost_state = has_lost_state
        self._stop = stop
        self._tried = NO_CHUNKS

    def rebuild(self, *, may_gaps_fill: bool) -> None:
        """Process every unfinished chunk whose samples, and those of its margins, are stored.

        A neighbour that never came counts as a gap, unless a sender may yet bring it.
        """
        job = self._job
        ledger_writer = self._ledger_writer
        if job.samples is None:
            return
        entries = {entry.chunk: entry for entry in job.store.entries(job.run_id)}
        recovered = self._recover_samples(entries)
        entries |= recovered
        selection = self._select_samples(entries)

        def is_gap(chunk: int) -> bool:
            entry = entries.get(chunk)
            return entry is not None and entry.fate == "missing" and not reports_damage(entry)

        def has_samples(chunk: int) -> bool:
            near = neighbourhood(selection, chunk, job.shot.margin)
            lacking = (i for i in near if not selection.has(i))
            return all(i != chunk and is_gap(i) and not may_gaps_fill for i in lacking)

        failed = (chunk for chunk, entry in entries.items() if entry.fate == "failed")
        unfinished = ChunkSet.of(*failed, *recovered) - ledger_writer.settled - self._tried
        self._compute(ChunkSet.of(*filter(has_samples, unfinished)), selection, entries)

    def refilter(self) -> None:
        """Process again each chunk that was filtered without a neighbour that has come since."""
        job = self._job
        if job.samples is None or not job.shot.margin:
            return
        entries = {entry.chunk: entry for entry in job.store.entries(job.run_id)}
        selection = self._select_samples(entries)

        def has_whole_neighbours(chunk: int) -> bool:
            near = neighbourhood(selection, chunk, job.shot.margin)
            return all(selection.has(i) and not entries[i].absent_senders for i in near)

        cut_short = (
            chunk
            for chunk, entry in entries.items()
            if entry.fate == "stored" and FILTERED_WITHOUT in (entry.reason or "")
        )
        self._compute(ChunkSet.of(*filter(has_whole_neighbours, cut_short)), selection, entries)

    def _select_samples(self, entries: dict[int, Entry]) -> SampleSelection:
        job = self._job
        record = self._ledger_writer.record.extended_to_cover(entries.values())
        return SampleSelection(StoredSamples(job.store, job.run_id, record, entries), record.header)

    def _compute(
        self, chunks: ChunkSet, selection: SampleSelection, entries: dict[int, Entry]
    ) -> None:
        if not chunks:
            return
        job = self._job
        log.info("run %s: computing %s again from the kept samples", job.run_id, chunks)
        self._tried |= chunks
        with self._new_pipeline(self._settle, entries) as pipeline:
            for chunk in chunks:
                self._stop.check()
                pipeline.put([read_with_margins(selection, chunk, job.shot.margin)])

    def _settle(self, entry: Entry, may_ack: bool) -> None:
        # An absent sender may still give its share, unless it is live.
        is_final = self._job.shot.header.timebase.is_live or not entry.absent_senders
        self._ledger_writer.add_entry(entry, settles=may_ack and is_final)

    def _recover_samples(self, entries: dict[int, Entry]) -> dict[int, Entry]:
        """Return an entry for each chunk whose samples are intact, though the ledger omits them."""
        record = self._ledger_writer.record.extended_to_cover(entries.values())
        is_live = record.header.timebase.is_live
        lost = [chunk for chunk, entry in entries.items() if entry.reason == ENTRY_LOST]
        # The state lags behind the ledger. That matters only if the source cannot make up for it.
        if is_live or self._has_lost_state:
            lost += [chunk for chunk in range(record.n_chunks) if chunk not in entries]
        recovered = {}
        for chunk in lost:
            self._stop.check()
            with suppress(DamageError):
                recovered[chunk] = self._entry_from_samples(record, chunk)
        if is_live and record.end is None:  # Only the ledger knew how far the stream had come.
            with suppress(DamageError):
                for chunk in count(record.n_chunks):
                    self._stop.check()
                    longer = record.extended_to_cover([Entry(chunk, "missing")])
                    recovered[chunk] = self._entry_from_samples(longer, chunk)
        return recovered

    def _entry_from_samples(self, record: Record, chunk: int) -> Entry:
        """Return an entry that lists a chunk's samples, or raise DamageError if they are unfit."""
        store = self._job.store
        output = self._job.samples
        assert output is not None
        key = PartKey(self._job.run_id, output, chunk, 0)
        store.check(key)
        (padded,) = store.get_samples([key], range(output.n_rows), range(output.axis.count))
        if padded is None:
            raise store.damage_error(key, "it is missing")
        header = record.header
        samples = padded[:, : header.timebase.chunk(chunk).n_samples]
        is_padding = np.isnan(samples) | (samples == output.fill_value)

        senders = {}
        for name, part in header.parts.items():
            rows = header.rows_of(name)
            # What a sender did not give is padding in all its channels. Only a live one ends early.
            recorded = np.flatnonzero(~is_padding[rows].all(axis=0))
            if len(recorded):
                n_sent = int(recorded[-1]) + 1 if header.timebase.is_live else samples.shape[1]
                as_sent = replace(header, dtype=part.dtype)
                meta = ChunkData.pack(as_sent, chunk, samples[rows, :n_sent]).chunk
                senders[name] = SenderSamples(n_sent, meta.checksum)
        checksum = ChunkData.pack(header, chunk, samples).chunk.checksum
        return Entry(chunk, "missing", ENTRY_LOST, checksum=checksum, sender_samples=senders)
