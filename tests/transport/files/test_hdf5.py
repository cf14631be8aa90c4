"""What HDF5 in transit has beyond the other engines."""

import h5py
import numpy as np
import pytest
from msgspec.structs import replace

from delta.errors import InputError, LinkError, StoppedError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End
from delta.model.timebase import Span, Timebase
from delta.transport.endpoints import open_receiver
from delta.transport.files.hdf5_folder import StepFolder
from tests.support.hops import ALL, HEADER, SAMPLES, Consumer, Samples, chunk_data, with_settings
from tests.support.processes import wait_for

SOUND = chunk_data(9).samples.tobytes()


@pytest.fixture
def engine():
    return "HDF5"


@pytest.fixture
def deleting(hop):
    return replace(with_settings(hop, delete_stored=True), max_bytes=4 * 6000)


def held(hop):
    return StepFolder(hop.folder).list_chunks()


def test_steps_are_plain_hdf5_and_are_not_overwritten(hop, producer):
    producer.start(hop).result()
    with h5py.File(hop.folder / "chunk-000020.h5") as file:
        np.testing.assert_array_equal(file["samples"], SAMPLES[:, 20_000:])
        assert (file.attrs["start_s"], file.attrs["fs"]) == (20.0, 1e3)
    assert producer.start(hop).result().n_sent == 0
    with pytest.raises(InputError, match="holds another stream"):
        producer.start(hop, Samples(replace(HEADER, identity="eight"))).result()


def too_large(path):
    with h5py.File(path, "r+") as file:
        del file["samples"]
        file.create_dataset("samples", (3, 10**12), "<i2", chunks=True)


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.write_bytes(path.read_bytes().replace(SOUND, SOUND[::-1])),
        lambda path: path.write_bytes(path.read_bytes()[:1000]),
        lambda path: path.write_bytes(path.with_name("chunk-000008.h5").read_bytes()),
        too_large,
        lambda path: path.unlink(),
    ],
    ids=["rotten", "cut", "misnamed", "huge", "deleted"],
)
def test_a_damaged_step_is_named_and_written_again(hop, producer, stop, harm):
    producer.start(hop).result()
    harm(path := hop.folder / "chunk-000009.h5")
    consumer = Consumer().receive(hop, stop)
    (gap,) = consumer.end.gaps
    assert (consumer.have, gap.chunks) == (ALL - ChunkSet.of(9), [(9, 9)])
    assert gap.reason.startswith("corrupt in" if path.exists() else "deleted from")

    assert producer.start(hop).result().n_sent == 1
    consumer.receive(hop, stop).has_it_all()


def test_a_step_of_another_stream_is_not_mixed_in(hop, producer, stop):
    producer.start(hop).result()
    StepFolder(hop.folder).write(replace(HEADER, identity="eight"), chunk_data(9))
    with pytest.raises(InputError, match="of another stream"):
        Consumer().receive(hop, stop)


def test_a_shot_passes_through_a_folder_that_holds_four_chunks(deleting, producer, stop):
    sending, most = producer.start(deleting), []
    wait_for(lambda: len(held(deleting)) == 4, "the folder to fill")
    Consumer().receive(
        deleting, stop, after_chunk=lambda _: most.append(len(held(deleting)))
    ).has_it_all()
    assert (sending.result().n_sent, max(most) <= 4) == (21, True)
    assert not deleting.folder.exists()


@pytest.mark.slow
def test_a_corrupt_step_does_not_block_a_full_folder(deleting, producer, stop):
    deleting = replace(deleting, max_bytes=1)
    sending = producer.start(deleting)
    wait_for(lambda: held(deleting), "the folder to fill")
    (deleting.folder / "chunk-000000.h5").write_bytes(b"rot")
    Consumer().receive(deleting, stop).has_it_all()
    assert sending.result().n_sent == 22


def test_only_what_is_acked_is_deleted_and_it_is_not_written_again(deleting, producer, stop):
    sending, have = producer.start(deleting), NO_CHUNKS
    with open_receiver(deleting, stop, 7) as receiver:
        receiver.expect(receiver.connect(), lambda: have)
        chunks = receiver.chunks()
        assert [next(chunks).chunk.index for _ in range(3)] == [0, 1, 2]
        have = ChunkSet.of(1)
        receiver.ack(1)
    wait_for(lambda: held(deleting) == ChunkSet.of(0, 2, 3, 4), "the room to be used")
    producer.stop.trip(StoppedError(15))
    assert isinstance(sending.exception(), StoppedError)

    producer.renew_stop()
    sending = producer.start(deleting)
    consumer = Consumer(have).receive(deleting, stop)
    assert (ChunkSet.of(*consumer.parts), sending.result().n_sent) == (ALL - have, 16)


class Large(Samples):
    """Twelve chunks of 1.2 MB."""

    def __init__(self):
        super().__init__(replace(HEADER, timebase=Timebase(1e3, 200_000, [Span(0, 2_400_000, 0)])))

    def next(self, covered):
        if not (left := ChunkSet.below(12) - covered):
            return End.of(self.header.timebase, [])
        return ChunkData.pack(self.header, left.first, np.full((3, 200_000), left.first))


@pytest.mark.slow
def test_a_shot_may_exceed_its_disk_only_if_it_is_deleted(hop, producer, stop, small_disk):
    hop = with_settings(hop, path=str(small_disk.path))
    with pytest.raises(LinkError, match="No space left"):
        producer.start(hop, Large()).result()
    hop = with_settings(hop, delete_stored=True)
    sending = producer.start(hop, Large())
    consumer = Consumer().receive(hop, stop)
    assert [set(np.unique(part)) for part in consumer.parts.values()] == [{i} for i in range(12)]
    assert sending.result().n_sent == 6


@pytest.mark.slow
def test_a_slow_receipt_has_no_step_written_twice(deleting, producer, stop, monkeypatch):
    write, read, reads = StepFolder.write_receipt, StepFolder.read_receipt, []

    def slowly(folder, receipt):
        enough = len(reads) + 2  # The first of them may belong to a look that had begun already.
        wait_for(lambda: len(reads) >= enough or sending.done(), "the sender to look for room")
        write(folder, receipt)

    monkeypatch.setattr(StepFolder, "read_receipt", lambda folder: reads.append(1) or read(folder))
    monkeypatch.setattr(StepFolder, "write_receipt", slowly)
    sending = producer.start(replace(deleting, max_bytes=1))
    Consumer().receive(deleting, stop).has_it_all()
    assert sending.result().n_sent == 21
