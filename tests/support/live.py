"""A small live stream, and a producer that writes it into a ring buffer, for tests/live/."""

import select

import numpy as np
from msgspec.structs import replace

from delta.live.ring import Ring
from delta.model.channels import Channels
from delta.model.chunkset import ChunkSet
from delta.model.messages import ChunkData, Header
from delta.model.timebase import Timebase
from delta.runtime.machine import PAGE_BYTES

CHUNK_SIZE = 10
HEADER = Header(
    identity="live-1",
    shot=7,
    source="a live producer",
    channels=Channels.in_a_line(["a", "b"]),
    timebase=Timebase.live(1e3, CHUNK_SIZE, 0.0),
    dtype="<i4",
)
PROVISIONAL_HEADER = replace(HEADER, dtype="|i1")
CHUNK_BYTES = HEADER.chunk_bytes(CHUNK_SIZE)
# All samples differ, so one that is in the wrong place shows.
SAMPLES = np.arange(1, 4001, dtype="<i4").reshape(2, -1)


def chunk(index, n_samples=CHUNK_SIZE):
    """Return one chunk of `SAMPLES`."""
    return ChunkData.pack(HEADER, index, SAMPLES[:, index * CHUNK_SIZE :][:, :n_samples])


def take_all(supplier, covered):
    """Take chunks as a sender does. Return their indices, and the end or None.

    Each chunk's samples and checksum are compared with those of `SAMPLES`.
    """
    indices = []
    while isinstance(step := supplier.next(covered), ChunkData):
        meta = step.chunk
        assert meta.index not in covered
        expected = chunk(meta.index, meta.n_samples)
        assert meta == expected.chunk
        np.testing.assert_array_equal(step.samples, expected.samples, strict=True)
        indices.append(meta.index)
        covered |= ChunkSet.of(meta.index)
    return indices, step


def corrupt(spool, index):
    """Damage a chunk's file in the spool."""
    (path,) = spool.folder.glob(f"{index:06d}-*")
    path.write_bytes(path.read_bytes()[::-1])


class Producer:
    """Writes `SAMPLES` into a new ring in `file`, and fails where `Stream.write` would wait."""

    def __init__(self, file, n_slots):
        file.truncate(PAGE_BYTES + n_slots * CHUNK_BYTES)
        self.ring = Ring(file.fileno())
        self.state = self.ring.state

    def write(self, n_samples):
        self.state.dtype = HEADER.dtype.encode()
        slots = self.ring.slots(HEADER)
        for _ in range(n_samples):
            position = self.state.samples_written
            index, offset = divmod(position, CHUNK_SIZE)
            assert index - self.state.n_released < len(slots), "the producer would have to wait"
            slots[index % len(slots), :, offset] = SAMPLES[:, position]
            self.state.samples_written += 1

    @property
    def counts(self):
        """The numbers of delivered, spooled and lost chunks."""
        return self.state.n_delivered, self.state.n_spooled, self.state.n_lost


def take_wakeup(supplier):
    """Return whether the supplier has woken its sender since the last call."""
    is_set = bool(select.select([supplier.wakeup], [], [], 0)[0])
    supplier.wakeup.clear()
    return is_set
