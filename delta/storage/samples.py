"""The samples that a run keeps, exactly as the source recorded them.

A chunk is stored as it travels, one channel after another. So the source's checksum covers the
stored bytes, and any channel or stretch of time is a set of byte ranges.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.config.storage_settings import StorageSettings
from delta.model.checksums import checksum
from delta.model.messages import ChunkData, Header, SenderSamples
from delta.model.output import SAMPLE, Axis, Output, row_fields
from delta.storage.base import PartKey, Store
from delta.storage.ledger import Entry
from delta.storage.record import Record
from delta.storage.rows import Rows

# The name under which a store keeps the samples, beside the analyses' results.
SAMPLES = "samples"
# A shorter row is read whole, because a part of it would take as long.
MIN_DIVIDED_ROW_BYTES = 2**16


class Checksums(NamedTuple):
    """What a ledger entry says of a chunk's samples. `Entry` describes the two fields."""

    checksum: str | None
    sender_samples: dict[str, SenderSamples]


def samples_output(header: Header, results: Collection[Output] = ()) -> Output:
    """Return the layout of one chunk's stored samples, which have a row for each channel.

    `results` are the run's other outputs. If one of them has the name "samples", the samples get a
    name that no analysis may have.
    """
    timebase = header.timebase
    is_name_taken = any(output.name.lower() == SAMPLES for output in results)
    return Output(
        name=f"_{SAMPLES}" if is_name_taken else SAMPLES,
        kind=SAMPLES,
        unit="counts" if header.calibration else "a.u.",
        dtype=header.dtype,
        over="channel",
        axes=[Axis(SAMPLE, "s", count=timebase.longest_chunk, step=1 / timebase.fs)],
        **row_fields(np.arange(len(header.channels), dtype=np.int32)),
    )


def samples_to_keep(
    header: Header, results: Collection[Output], settings: StorageSettings, record: Record | None
) -> Output | None:
    """Return the layout of a run's samples, or None if it does not keep them.

    The settings decide for a new run. A resumed run goes on as its `record` says.
    """
    if record:
        return record.own_samples
    return samples_output(header, results) if settings.keeps_samples else None


def sample_bytes(output: Output | None, header: Header, entries: Collection[Entry] = ()) -> int:
    """Return the room that a shot's samples take, without those that the entries list as stored."""
    n_stored = sum(entry.checksum is not None for entry in entries)
    return output.nbytes * max(header.timebase.n_chunks - n_stored, 0) if output else 0


def put_samples(
    store: Store, key: PartKey, header: Header, data: ChunkData, earlier: Entry | None = None
) -> Checksums:
    """Store a chunk's samples durably, and return their checksums for the ledger.

    `earlier` is the chunk's entry from an earlier attempt. Its samples stay unless these add to
    them, so that a sender that is absent now loses nothing.
    """
    chunk, samples = data
    if earlier and earlier.checksum:
        is_same = chunk.checksum == earlier.checksum
        if is_same or (chunk.senders and chunk.senders.items() <= earlier.sender_samples.items()):
            return Checksums(earlier.checksum, earlier.sender_samples)

    output = key.output
    lengths = np.full(output.n_rows, 0 if chunk.senders else chunk.n_samples, np.int32)
    for name, part in chunk.senders.items():
        lengths[header.rows_of(name)] = part.n_samples
    if lengths.min() < output.axis.count:  # All chunks of a Zarr array have the same shape.
        padded = np.full(output.shape, output.fill_value, output.dtype)
        is_recorded = np.arange(chunk.n_samples) < lengths[:, None]
        np.copyto(padded[:, : chunk.n_samples], samples, where=is_recorded)
        samples = padded
    store.put_samples(key, samples, lengths)
    # A chunk that joins several senders has no single checksum from a source.
    whole = chunk.checksum or _checksum_of(samples[:, : chunk.n_samples], chunk.index)
    return Checksums(whole, chunk.senders)


@dataclass(frozen=True)
class StoredSamples:
    """A reader of the samples that a run's ledger lists. Several threads may use it at once.

    Attributes
    ----------
    store
        The store that holds the run.
    run_id
        The run under whose name the samples are stored.
    record
        The run's record, which must have `samples`.
    entries
        The run's ledger entries, by chunk.
    """

    store: Store
    run_id: str
    record: Record
    entries: Mapping[int, Entry]

    def has(self, chunk: int) -> bool:
        """Return whether a chunk's samples are stored."""
        return chunk in self.entries and self.entries[chunk].checksum is not None

    @property
    def has_long_chunks(self) -> bool:
        """Whether a part of a chunk's time is much quicker to read than all of it."""
        output = self.record.samples
        return output is not None and output.row_bytes >= MIN_DIVIDED_ROW_BYTES

    def read(
        self, chunks: Sequence[int], rows: Rows, within: range | None = None
    ) -> list[NDArray[Any]]:
        """Return the samples of each chunk, as (channel, time). The arrays may be read-only.

        `rows` are the channels' numbers, in rising order. `within` limits the result to the samples
        at these positions in the source, and must reach into every chunk. The store checks what it
        reads. A chunk that is read whole is compared with the ledger's checksum too.
        """
        output = self.record.samples
        assert output is not None
        wanted = {chunk: self._columns(chunk, within) for chunk in chunks}
        every_column = range(output.axis.count)
        requests: dict[range, list[int]] = {}
        for chunk, columns in wanted.items():
            is_whole = columns == self._columns(chunk, None)
            is_divided = not is_whole and self.has_long_chunks
            requests.setdefault(columns if is_divided else every_column, []).append(chunk)

        arrays = {}
        for columns, batch in requests.items():
            found = self.store.get_samples(list(map(self._key, batch)), rows, columns)
            for chunk, samples in zip(batch, found, strict=True):
                if samples is None:
                    raise self.store.damage_error(self._key(chunk), "the samples are gone")
                if samples.shape == output.shape:
                    samples = self._verified(chunk, samples)
                first = wanted[chunk].start - columns.start
                arrays[chunk] = samples[:, first : first + len(wanted[chunk])]
        return [arrays[chunk] for chunk in chunks]

    def _columns(self, chunk: int, within: range | None) -> range:
        """Return the positions in a chunk of its samples that lie at these ones in the source."""
        span = self.record.header.timebase.chunk(chunk)
        if within is None:
            return range(span.n_samples)
        first = max(within.start - span.first_sample, 0)
        return range(first, min(within.stop - span.first_sample, span.n_samples))

    def _verified(self, chunk: int, padded: NDArray[Any]) -> NDArray[Any]:
        """Return a whole chunk without its padding, or raise DamageError if it is damaged."""
        header = self.record.header
        entry = self.entries[chunk]
        samples = np.ascontiguousarray(padded[:, : header.timebase.chunk(chunk).n_samples])
        if _checksum_of(samples, chunk) == entry.checksum:
            return samples

        def is_intact(name: str, part: SenderSamples) -> bool:
            as_sent = samples[header.rows_of(name), : part.n_samples]
            return _checksum_of(as_sent.astype(header.parts[name].dtype), chunk) == part.checksum

        # A resumed run may have added an absent sender's rows, and not yet written its entry.
        senders = entry.sender_samples
        if senders and all(is_intact(name, part) for name, part in senders.items()):
            return samples
        raise self.store.damage_error(
            self._key(chunk), "its bytes do not match their checksum in the ledger"
        )

    def _key(self, chunk: int) -> PartKey:
        assert self.record.samples is not None
        return PartKey(self.run_id, self.record.samples, chunk, 0)


def _checksum_of(samples: NDArray[Any], chunk: int) -> str:
    """Return the checksum that a source gives these samples as the chunk with this number."""
    return checksum(np.ascontiguousarray(samples).data, chunk)
