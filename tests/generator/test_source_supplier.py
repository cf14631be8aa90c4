"""The order, the pacing and the gaps of the chunks that a generator sends."""

from contextlib import ExitStack, closing

import numpy as np
import pytest

from delta.config.hops import hops
from delta.errors import InputError
from delta.generator import source_supplier
from delta.generator.role import send_source
from delta.generator.source_supplier import Pacing, SourceSupplier
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import End
from delta.runtime.stop import Stop
from delta.sources import open_source
from delta.sources.factory import check_source
from delta.transport.endpoints import open_receiver
from tests.support.clock import FakeClock
from tests.support.records import load, noise_source

CHUNK_S = 0.01


class Shot:
    """An open source of eight chunks, with its config and its samples."""

    def __init__(self, folder, resources):
        settings, self.samples = noise_source(folder)
        self.config = load(folder, source=settings, transport={"engine": "HDF5"})
        self.source = resources.enter_context(open_source(self.config))
        self.reports = []
        self._resources = resources

    def supplier(self, **pacing):
        stop = self._resources.enter_context(closing(Stop()))
        checked = self._resources.enter_context(check_source(self.config, self.source, stop))
        supplier = SourceSupplier(
            checked, checked.header, Pacing(**pacing), lambda *n: self.reports.append(n)
        )
        return self._resources.enter_context(closing(supplier))

    def damage(self, causes):
        """Make the chunks that are the keys of `causes` unreadable."""
        read = self.source.read

        def failing_read(span):
            if cause := causes.get(span.first_sample // 1000):
                raise InputError(cause)
            return read(span)

        self.source.read = failing_read


@pytest.fixture
def shot(tmp_path):
    with ExitStack() as resources:
        yield Shot(tmp_path, resources)


@pytest.fixture
def clock(monkeypatch):
    return FakeClock(monkeypatch, source_supplier)


def drain(supplier, covered=NO_CHUNKS):
    chunks = {}
    while not isinstance(step := supplier.next(covered), End):
        chunks[step.chunk.index] = step.samples.copy()
        covered |= ChunkSet.of(step.chunk.index)
    return chunks, step


def test_only_the_chunks_that_the_receiver_lacks_are_read(shot):
    chunks, end = drain(shot.supplier(), ChunkSet.of(0, 1, 5))
    assert list(chunks) == [2, 3, 4, 6, 7]
    np.testing.assert_array_equal(chunks[6], shot.samples[:, 6000:7000])
    assert (end.n_chunks, end.n_samples, end.gaps) == (8, 8000, [])


def test_progress_counts_what_the_receiver_had_before(shot, clock):
    supplier = shot.supplier()
    supplier.resume(ChunkSet.below(3))
    supplier.ack(3)
    clock.now += 5
    supplier.resume(NO_CHUNKS)
    supplier.ack(0)
    assert shot.reports == [(4, 8), (1, 8)]
    assert supplier.started_at == clock.now - 5


def test_a_delay_follows_each_chunk(shot, clock):
    supplier = shot.supplier(delay_s=2)
    assert supplier.next(NO_CHUNKS).chunk.index == 0
    clock.now += 1.5
    assert supplier.next(ChunkSet.of(0)) is None
    assert supplier.due_in_s() == 0.5
    clock.now += 0.5
    assert supplier.next(ChunkSet.of(0)).chunk.index == 1


def test_in_real_time_a_chunk_waits_for_its_last_sample(shot, clock):
    supplier = shot.supplier(realtime=True)
    # A resumed stream does not wait for the chunks that it skips.
    assert supplier.next(ChunkSet.below(4)) is None
    assert supplier.due_in_s() == pytest.approx(CHUNK_S)
    clock.now += 2.5 * CHUNK_S
    assert [supplier.next(ChunkSet.below(n)).chunk.index for n in (4, 5)] == [4, 5]
    assert supplier.next(ChunkSet.below(6)) is None
    assert supplier.due_in_s() == pytest.approx(CHUNK_S / 2)


def test_unreadable_chunks_become_one_gap_for_each_cause(shot):
    shot.damage({1: "a bad block", 2: "a bad block", 6: "too short"})
    chunks, end = drain(shot.supplier())
    assert list(chunks) == [0, 3, 4, 5, 7]
    gaps = {gap.reason: list(ChunkSet.from_ranges(gap.chunks)) for gap in end.gaps}
    assert gaps == {"a bad block": [1, 2], "too short": [6]}


def test_the_generator_fails_after_sending_all_readable_chunks(shot, stop):
    shot.damage({3: "a bad block"})
    with pytest.raises(InputError, match="could not be sent: a bad block"):
        send_source(shot.config, shot.source, Pacing(), stop)
    received = []
    with open_receiver(hops(shot.config)[0], stop, None) as receiver:
        receiver.expect(receiver.connect(), lambda: ChunkSet.of(*received))
        for chunk, _ in receiver.chunks():
            received.append(chunk.index)
            receiver.ack(chunk.index)
        assert receiver.end.lost == ChunkSet.of(3)
    assert received == [0, 1, 2, 4, 5, 6, 7]
