"""Both ends of one hop in this process."""

import numpy as np
from msgspec.structs import replace

from delta.errors import StoppedError
from delta.model.channels import Channels
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Header
from delta.model.timebase import Span, Timebase
from delta.runtime.stop import Stop
from delta.transport.endpoints import open_receiver, open_sender
from delta.transport.sender import ChunkSupplier
from tests.support.processes import wait_for

SAMPLES = np.random.default_rng(0).integers(0, 4096, (3, 20_500)).astype("<i2")
HEADER = Header(
    identity="seven",
    shot=7,
    source="a.npz",
    channels=Channels.in_a_line(["a", "b", "c"]),
    timebase=Timebase(1e3, 1000, [Span(0, 20_500, 0.0)]),
    dtype="<i2",
)
ALL = ChunkSet.below(21)


def chunk_data(index):
    # Not contiguous, which ADIOS2 would garble.
    return ChunkData.pack(HEADER, index, SAMPLES[:, 1000 * index :][:, :1000])


class Samples(ChunkSupplier):
    def __init__(self, header=HEADER, instead=None):
        """`instead` maps a chunk to what is sent in its place, once."""
        super().__init__()
        self.header, self._instead = header, dict(instead or {})
        self.sent, self.acked, self.resumed = [], [], []

    def next(self, covered):
        if not (left := ALL - covered):
            return End.of(HEADER.timebase, [])
        self.sent.append(left.first)
        return self._instead.pop(left.first, None) or chunk_data(left.first)

    def resume(self, have):
        self.resumed.append(have)

    def ack(self, index):
        self.acked.append(index)


class Producer:
    """The sending end, in a thread."""

    def __init__(self, pool):
        self.pool, self.stop, self.sender, self._supplies = pool, Stop(), None, []

    def start(self, hop, supply=None):
        self.supply, self.sender = supply or Samples(), None
        self._supplies.append(self.supply)
        sending = self.pool.submit(self._send, hop)
        wait_for(lambda: self.sender or sending.done(), "the sender to listen")
        return sending

    def _send(self, hop):
        with open_sender(hop, self.stop, 7) as sender:
            self.sender = sender
            return sender.deliver(self.supply)

    def renew_stop(self):
        self.stop.close()
        self.stop = Stop()

    def close(self):
        self.stop.trip(StoppedError(15))
        self.pool.shutdown()
        for resource in (self.stop, *self._supplies):
            resource.close()


class Consumer:
    def __init__(self, have=NO_CHUNKS):
        self.have, self.parts = have, {}

    def receive(self, hop, stop, shot=7, after_chunk=lambda _: None):
        with open_receiver(hop, stop, shot, window=3) as receiver:
            self.header = receiver.connect()
            receiver.expect(self.header, lambda: self.have)
            for chunk, samples in receiver.chunks():
                assert chunk.index not in self.parts
                self.parts[chunk.index] = samples.copy()
                self.have |= ChunkSet.of(chunk.index)
                receiver.ack(chunk.index)
                after_chunk(chunk.index)
            receiver.finish()
            self.end = receiver.end
        return self

    def has_it_all(self):
        np.testing.assert_array_equal(np.hstack([self.parts[i] for i in ALL]), SAMPLES)


def with_settings(hop, **changes):
    return replace(hop, settings=replace(hop.settings, **changes))
