"""The real accounts, relay and spool, with every order of messages, outages and crashes."""

import tempfile
from collections import Counter, deque
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from delta.middleman.relay import Relay
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End
from delta.model.timebase import Span, Timebase
from delta.transport.accounting import ReceiverAccount, SenderAccount
from delta.transport.spool import Spool
from delta.transport.spool_files import HEADER_FILES
from tests.support import hops

N_CHUNKS, WINDOW, ROOM = 9, 3, 4
HEADER = replace(hops.HEADER, timebase=Timebase(1e3, 1000, [Span(0, 1000 * N_CHUNKS, 0.0)]))
ALL = ChunkSet.below(N_CHUNKS)


class Hop:
    """Steps one way and acks the other, each in order. An outage loses both."""

    def __init__(self):
        self.cut()

    def cut(self):
        self.account, self.steps, self.acks = None, deque(), deque()

    def connect(self, receiver_account):
        self.account = SenderAccount(receiver_account.resume(), WINDOW)

    def send(self, supply):
        if self.account and self.account.has_room(0):
            step = supply(self.account.covered)
            if isinstance(step, ChunkData):
                self.account.send(step.chunk.index)
                self.steps.append(step)
            return step
        return None

    def ack(self, receiver_account, index):
        receiver_account.release(index)
        if self.account:
            self.acks.append(index)

    def hear(self):
        if self.acks and (index := self.acks.popleft()) in self.account.in_flight:
            self.account.ack(index)
            return index
        return None


class World:
    def __init__(self, folder):
        self._folder, self.up, self.down = folder, Hop(), Hop()
        self.ledger, self.times_stored = NO_CHUNKS, Counter()
        self.promised = NO_CHUNKS  # to the generator, which may leave on the strength of it
        self.spool = self.relay = None
        self.kill_middleman()
        self.kill_processor()

    def close(self):
        if self.spool:
            self.spool.close()
            self.relay.close()

    # Faults

    def kill_middleman(self):
        self.close()
        self.spool = Spool(self._folder, "spool.path", ROOM * HEADER.chunk_bytes(1000))
        self.relay = Relay(self.spool, lambda *_: None, self.up.cut)
        if self.spool.header is None:
            self.relay.begin(HEADER)
        self.middle, self.unacked = ReceiverAccount(HEADER, None, self.relay.have), None
        self.up.cut()
        self.down.cut()

    def kill_processor(self):
        self.far, self.working, self.stored = (
            ReceiverAccount(HEADER, None, lambda: self.ledger),
            [],
            [],
        )
        self.down.cut()

    def cut_up(self):
        self.up.cut()

    def cut_down(self):
        self.down.cut()

    def double_a_step(self):
        for hop in (self.up, self.down):
            hop.steps.extend(list(hop.steps)[-1:])

    # Work

    def connect_up(self):
        if not self.up.account:
            self.up.connect(self.middle)

    def generate(self):
        self.up.send(lambda covered: (left := ALL - covered) and hops.chunk_data(left.first))

    def spool_one(self):
        if self.up.steps and self.unacked is None and len(self.spool.chunks) < ROOM:
            chunk_data = self.up.steps.popleft()
            if self.middle.accept(chunk_data.chunk.index):
                self.relay.put(chunk_data, stop=None)
            self.unacked = chunk_data.chunk.index

    def ack_up(self):
        if self.unacked is not None:
            self.up.ack(self.middle, self.unacked)
            self.unacked = None

    def hear_up(self):
        self.up.hear()
        self.promised |= self.up.account.have if self.up.account else NO_CHUNKS

    def connect_down(self):
        if not self.down.account:
            self.down.connect(self.far)
            self.relay.resume(self.down.account.have)

    def forward(self):
        if isinstance(self.down.send(self.relay.next), End):
            assert self.down.account.covered == ALL

    def take(self):
        if self.down.steps:
            chunk_data = self.down.steps.popleft()
            if self.far.accept(index := chunk_data.chunk.index):
                self.working.append(chunk_data)
            elif index not in self.far.pending:
                self.down.ack(self.far, index)

    def store_first(self, which=0):
        if self.working:
            chunk, samples = self.working.pop(which)
            np.testing.assert_array_equal(samples, hops.chunk_data(chunk.index).samples)
            self.ledger |= ChunkSet.of(chunk.index)
            self.times_stored[chunk.index] += 1
            self.stored.append(chunk.index)

    def store_last(self):
        self.store_first(-1)

    def ack_down(self):
        if self.stored:
            self.down.ack(self.far, self.stored.pop(0))

    def hear_down(self):
        if (index := self.down.hear()) is not None:
            self.relay.ack(index)


FAULTS = ["kill_middleman", "kill_processor", "cut_up", "cut_down", "double_a_step"]
WORK = [
    *("connect_up", "generate", "spool_one", "ack_up", "hear_up", "connect_down", "forward"),
    *("take", "store_first", "store_last", "ack_down", "hear_down"),
]


@pytest.mark.slow
@settings(max_examples=150)
@given(st.integers(0, 2**32), st.sampled_from([0.02, 0.1, 0.3]))
def test_each_chunk_is_stored_once_whatever_happens(seed, share_of_faults):
    check_random_history(seed, share_of_faults)


@pytest.mark.parametrize("share_of_faults", [0.02, 0.1, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_each_chunk_is_stored_once_in_a_few_histories(seed, share_of_faults):
    check_random_history(seed, share_of_faults)


def check_random_history(seed, share_of_faults):
    random = np.random.default_rng(seed)
    events = [
        random.choice(FAULTS if random.random() < share_of_faults else WORK) for _ in range(400)
    ]
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder))
        try:
            for event in events + WORK * 4 * N_CHUNKS:
                getattr(world, event)()
                assert not world.promised - world.spool.chunks - world.ledger
                assert max(world.times_stored.values(), default=0) <= 1
                assert len(world.working) + len(world.stored) <= WINDOW
            assert world.ledger == world.promised == ALL
            assert {path.name for path in Path(folder).iterdir()} == set(HEADER_FILES)
        finally:
            world.close()
