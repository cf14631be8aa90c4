"""The samples that a run keeps, exactly as the source recorded them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.errors import StoreError
from delta.model.messages import ChunkData, Header, checksum
from delta.model.output import SAMPLE, Axis, Output, packed_rows
from delta.storage.base import PartKey, Store
from delta.storage.ledger import Entry
from delta.storage.record import Record
from delta.storage.rows import Rows

# The name under which a store keeps the samples, beside the analyses' results.
SAMPLES = "raw.samples"


def samples_output(header: Header) -> Output:
    """Return the layout of one chunk's stored samples, which have a row for each channel."""
    timebase = header.timebase
    return Output(
        name=SAMPLES,
        kind=SAMPLES,
        unit="counts" if header.calibration else "a.u.",
        dtype=header.dtype,
        over="channel",
        axes=[Axis(SAMPLE, "s", count=timebase.longest_chunk, step=1 / timebase.fs)],
        **packed_rows(np.arange(len(header.channels), dtype=np.int32)),
    )


def put_samples(store: Store, run_id: str, output: Output, data: ChunkData) -> str:
    """Store a chunk's samples durably, and return their checksum for the ledger."""
    chunk, samples = data
    if chunk.n_samples < output.axis.count:  # All chunks of a Zarr array have the same shape.
        samples = np.pad(samples, [(0, 0), (0, output.axis.count - chunk.n_samples)])
    store.put(PartKey(run_id, output, chunk.index, 0), samples)
    # A chunk that joins several senders has no checksum from a source.
    return chunk.checksum or checksum(data.payload.data, chunk.index)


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

    def read(self, chunks: Sequence[int], rows: Rows) -> list[NDArray[Any]]:
        """Return the samples of each chunk, as (channel, time). The arrays may be read-only.

        `rows` are the channels' numbers, in rising order. If they are all the channels, each chunk
        is verified against its checksum.
        """
        output = self.record.samples
        assert output is not None
        keys = [PartKey(self.run_id, output, chunk, 0) for chunk in chunks]
        arrays = []
        for chunk, padded in zip(chunks, self.store.get_many(keys, rows), strict=True):
            if padded is None:
                raise self._damage_error(chunk, "are gone from")
            samples = padded[:, : self.record.header.timebase.chunk(chunk).n_samples]
            if len(rows) == output.n_rows:
                samples = np.ascontiguousarray(samples)
                if checksum(samples.data, chunk) != self.entries[chunk].checksum:
                    raise self._damage_error(chunk, "do not match their checksum in")
            arrays.append(samples)
        return arrays

    def _damage_error(self, chunk: int, fault: str) -> StoreError:
        return StoreError(
            f"the samples of chunk {chunk} {fault} {self.store}: restore run {self.run_id} "
            "from a copy"
        )
