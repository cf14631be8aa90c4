"""The joiner, with the senders `a` and `b` behind receivers that play a script."""

from collections import deque
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from delta.errors import InputError, PeerError, StoppedError
from delta.model.channels import Channels
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Gap, Header
from delta.model.timebase import Span, Timebase
from delta.processor.multi_sender import joiner as joiner_module
from delta.processor.multi_sender import sender_reader
from delta.processor.multi_sender.joiner import Joiner
from delta.sources.joined_header import join_headers
from delta.transport.receiver import Receiver
from tests.support.records import load

N_CHUNKS = 7  # This is more than a reader's buffer holds.
EVERY_CHUNK = range(N_CHUNKS)
TIMEBASE = Timebase(1e3, 10, [Span(0, 10 * N_CHUNKS, 0.0)])
SAMPLES = np.arange(1, 1 + 20 * N_CHUNKS, dtype="<i2").reshape(2, -1)  # Each sender has one row.
HEADERS = {
    name: Header(
        identity=name,
        shot=7,
        source=f"{name}.npz",
        sender=name,
        channels=Channels.in_a_line([name]),
        timebase=TIMEBASE,
        dtype="<i2",
    )
    for name in "ab"
}
JOINED = join_headers(HEADERS)


def chunks_of(name, indices=EVERY_CHUNK, n_samples=10):
    row = SAMPLES[["ab".index(name)]]
    return [ChunkData.pack(HEADERS[name], i, row[:, 10 * i :][:, :n_samples]) for i in indices]


def end_without(index, reason):
    return End.of(TIMEBASE, [Gap([(index, index)], reason)])


class ScriptedReceiver(Receiver):
    """Plays its `script`: messages arrive, an error is raised, and a function is waited for."""

    def _open(self):
        self.script = deque()
        self.acked = []
        self.failures = []

    def _receive(self):
        if not self.script or (callable(self.script[0]) and not self.script[0]()):
            self._stop.wait(seconds=0.002)
            return None
        match self.script.popleft():
            case Header() as header:
                self._accept_header(header)
            case End() as end:
                self._account.end = end
            case Exception() as error:
                raise error
            case ChunkData() as chunk:
                self.reconnect.note_contact()
                return chunk
        return None

    def _send_ack(self, index):
        self.acked.append(index)

    def _send_done(self, failure):
        self.failures.append(failure)


@pytest.fixture
def receivers(monkeypatch):
    """The scripted receivers that a joiner has opened, by sender."""
    opened = {}

    def open_receiver(hop, *arguments):
        opened[hop.sender] = ScriptedReceiver(hop, *arguments)
        return opened[hop.sender]

    monkeypatch.setattr(sender_reader, "open_receiver", open_receiver)
    monkeypatch.setattr(joiner_module, "POLL_INTERVAL_S", 0.002)
    return opened


@pytest.fixture
def open_joiner(tmp_path, stop, receivers):
    with ExitStack() as stack:

        def open_joiner(a, b, late_s=1e5, local_header=lambda config: None):
            config = load(
                tmp_path,
                source={"kind": "array", "path": "{sender}.npz"},
                senders=["a", "b"],
                processor={"late_s": late_s},
            )
            joiner = stack.enter_context(Joiner(config, stop, 8, local_header))
            receivers["a"].script.extend(a)
            receivers["b"].script.extend(b)
            return joiner

        yield open_joiner


def receive(joiner, have=NO_CHUNKS, header=JOINED, **options):
    """Store and ack the whole stream, and return its chunks by number."""
    stored = {}
    joiner.expect(header, lambda: have, **options)
    for chunk, samples in joiner.chunks():
        stored[chunk.index] = ChunkData(chunk, samples.copy())
        have |= ChunkSet.of(chunk.index)
        joiner.ack(chunk.index)
    joiner.finish()
    return stored


def absences(stored):
    return {index: data.chunk.absent for index, data in stored.items() if data.chunk.absent}


def test_each_chunk_has_the_channels_of_both_senders_and_is_acked_to_both(open_joiner, receivers):
    joiner = open_joiner([HEADERS["a"], *chunks_of("a")], [HEADERS["b"], *chunks_of("b")])
    assert joiner.connect() == JOINED
    stored = receive(joiner)
    np.testing.assert_array_equal(np.hstack([stored[i].samples for i in EVERY_CHUNK]), SAMPLES)
    assert (absences(stored), joiner.end.gaps) == ({}, [])
    for receiver in receivers.values():
        assert (sorted(receiver.acked), receiver.failures) == (list(EVERY_CHUNK), [None])


def test_a_chunk_is_not_acked_before_it_is_stored(open_joiner, receivers):
    joiner = open_joiner(chunks_of("a"), chunks_of("b"))
    joiner.expect(JOINED, lambda: NO_CHUNKS)
    assert len(list(joiner.chunks())) == N_CHUNKS
    assert receivers["a"].acked == receivers["b"].acked == []


def test_a_resumed_run_gets_only_the_missing_chunks(open_joiner):
    joiner = open_joiner(chunks_of("a"), chunks_of("b"))
    assert sorted(receive(joiner, have=ChunkSet.of(0, 1, 3, 4, 6))) == [2, 5]
    assert joiner.end.gaps == []


def test_a_sender_that_is_lost_is_named_and_its_channels_are_zero(open_joiner, receivers):
    stored = receive(open_joiner(chunks_of("a"), [*chunks_of("b", range(5)), PeerError("lost")]))
    assert absences(stored) == {5: {"b": "lost"}, 6: {"b": "lost"}}
    np.testing.assert_array_equal(stored[6].samples, [SAMPLES[0, 60:], np.zeros(10)])
    assert sorted(receivers["b"].acked) == list(range(5))


def test_a_sender_that_leaves_out_a_chunk_holds_up_nothing(open_joiner, receivers):
    def is_b_full():
        return len(joiner._readers[1].buffered) == sender_reader.MAX_BUFFERED

    first, *others = chunks_of("a")
    a = [is_b_full, first, lambda: receivers["a"].acked, *others]
    # Nobody waits for a recorded shot's end once every chunk is stored, so here it comes earlier.
    *b, last = chunks_of("b", range(1, N_CHUNKS))
    joiner = open_joiner(a, [*b, end_without(0, "unreadable"), last])
    stored = receive(joiner)
    assert (len(stored), absences(stored)) == (N_CHUNKS, {0: {"b": "it left them out"}})
    early = "without the sender b: it left them out"
    assert joiner.with_causes(0, early) == "without the sender b: unreadable"
    assert joiner.with_causes(1, early) == early
    assert receivers["b"].failures == ["chunk 0 went without this sender"]


def test_a_chunk_that_no_sender_has_is_a_gap_with_each_ones_reason(open_joiner):
    a = [*chunks_of("a", range(6)), end_without(6, "unreadable")]
    joiner = open_joiner(a, [*chunks_of("b", range(6)), PeerError("lost")])
    assert sorted(receive(joiner)) == list(range(6))
    assert joiner.end.gaps == [Gap([(6, 6)], "the sender a: unreadable; the sender b: lost")]


def test_a_slow_sender_is_awaited_and_named(open_joiner, monkeypatch, caplog):
    # Each look at this clock takes longer than `dead_after_s`.
    monkeypatch.setattr(joiner_module, "time", SimpleNamespace(monotonic=count(1, 11).__next__))
    b = [lambda: "waiting for b" in caplog.text, *chunks_of("b")]
    stored = receive(open_joiner(chunks_of("a"), b))
    assert absences(stored) == {}
    assert next(iter(stored.values())).chunk.late_s["b"] >= 11


def test_a_sender_that_is_too_late_is_left_out(open_joiner):
    stored = receive(open_joiner(chunks_of("a"), [], late_s=0))
    assert absences(stored) == {i: {"b": "it has not connected, by over 0 s"} for i in EVERY_CHUNK}


def test_a_sender_that_never_comes_needs_its_header_from_its_source(open_joiner):
    with pytest.raises(PeerError, match="the sender b has not come"):
        open_joiner([HEADERS["a"]], [], late_s=0).connect()
    joiner = open_joiner([HEADERS["a"]], [], 0, lambda config: HEADERS[config.sender])
    assert joiner.connect() == JOINED


def test_a_stored_chunk_is_not_replaced_by_one_that_lacks_its_sender(open_joiner, receivers):
    joiner = open_joiner([PeerError("lost")], chunks_of("b"))
    stored = receive(joiner, stored_without={2: ["b"], 3: ["a"]})
    assert sorted(stored) == [0, 1, 3, 4, 5, 6]
    assert sorted(receivers["b"].acked) == list(EVERY_CHUNK)
    assert receivers["b"].failures == ["chunk 2 went without this sender"]


def test_live_streams_of_different_lengths_give_the_longer(open_joiner):
    live = Timebase.live(1e3, 10, 0.0)
    header = join_headers({name: replace(part, timebase=live) for name, part in HEADERS.items()})
    b = [*chunks_of("b", [0]), *chunks_of("b", [1], n_samples=4), End(2, 14, reason="it crashed")]
    joiner = open_joiner([*chunks_of("a", range(3)), End(3, 30)], b)
    assert absences(receive(joiner, header=header)) == {
        1: {"b": "its stream ended within this chunk"},
        2: {"b": "it crashed"},
    }
    assert joiner.end == End(3, 30, [], "the sender b: it crashed")


def test_losing_every_sender_is_an_error(open_joiner):
    with pytest.raises(PeerError, match="the sender a: cut; the sender b: lost"):
        receive(open_joiner([PeerError("cut")], [PeerError("lost")]))


def test_a_sender_with_another_source_ends_the_run(open_joiner):
    with pytest.raises(InputError, match="offers another source"):
        receive(open_joiner(chunks_of("a"), [replace(HEADERS["b"], identity="other")]))


def test_a_stop_names_the_senders_that_are_lost(open_joiner, receivers, stop):
    joiner = open_joiner([], [])
    receivers["b"].reconnect.note_outage("no heartbeat")
    stop.trip(StoppedError(15))
    with pytest.raises(StoppedError, match=r"the sender b: lost the sender.*no heartbeat"):
        receive(joiner)
