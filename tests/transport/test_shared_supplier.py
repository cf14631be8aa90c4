"""A supplier that several receivers share must keep every chunk that any of them may need."""

from contextlib import closing

from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.sources import open_source
from delta.transport.sender import ChunkSupplier
from delta.transport.shared_supplier import ReceiverView, SharedSupplier
from tests.support.records import load, noise_source

FIRST, SECOND = ChunkSet.of(0, 1, 2, 3), ChunkSet.of(4, 5, 6, 7)


class Recorder(ChunkSupplier):
    delivered = NO_CHUNKS

    def next(self, covered):
        return None

    def resume(self, have):
        self.delivered = have

    def ack(self, index):
        assert index not in self.delivered
        self.delivered |= ChunkSet.of(index)


def connect(shared, others, needed):
    view = ReceiverView(shared)
    view.share(others, reach=1)
    view.resume(ChunkSet.below(8) - needed)
    return view


def test_a_chunk_is_kept_for_the_margins_of_a_receiver_that_is_not_there(tmp_path):
    config = load(tmp_path, source=noise_source(tmp_path)[0], stft={"nfft": 64})
    with open_source(config) as source, closing(Recorder()) as supplier:
        supplier.header = source.header
        shared = SharedSupplier(supplier)
        with closing(connect(shared, SECOND, FIRST.widened(1))) as first:
            for index in FIRST.widened(1):
                first.ack(index)
        assert (shared.stored, list(supplier.delivered)) == (FIRST, [0, 1, 2])

        with closing(connect(shared, NO_CHUNKS, SECOND | ChunkSet.of(3))) as second:
            for index in SECOND:
                second.ack(index)
            assert 3 not in supplier.delivered
            second.ack(3)
        assert supplier.delivered == FIRST | SECOND

        # The receiver of a new run needs its chunks again.
        connect(shared, SECOND, FIRST.widened(1)).close()
        assert not supplier.delivered & FIRST.widened(1)
