"""A damaged stream file ends in bounded time, its lost chunks are named, and a sender mends it."""

import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from delta.errors import InputError, LinkError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.transport.files.hdf5_folder import Receipt, StepFolder
from delta.transport.files.manifest import MANIFEST_FILE, read_manifest, write_manifest
from tests.formats.in_transit import journal_in
from tests.support.bytes_harm import flipped, harms
from tests.support.hops import ALL, HEADER, Consumer, chunk_data, with_settings

pytestmark = pytest.mark.slow


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def delete(path):
    path.unlink()


def change_rate(path):
    path.write_bytes(path.read_bytes().replace(b'"fs":1000', b'"fs":5000'))


def scramble(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + b"\xff" * 200 + data[len(data) // 2 + 200 :])


def receive(hop, stop):
    """Receive a stream, and check that each chunk is either right or named in a gap."""
    consumer = Consumer().receive(hop, stop)
    assert consumer.header == HEADER
    for index, samples in consumer.parts.items():
        np.testing.assert_array_equal(samples, chunk_data(index).samples)
    assert ALL - consumer.have == (consumer.end.lost if consumer.end else NO_CHUNKS)
    return consumer


@pytest.mark.parametrize(
    ("engine", "name", "harm", "min_kept", "reason"),
    [
        ("BP5", "data.0", halve, 9, "cut short or damaged"),
        ("BP4", "data.0", halve, 9, "damaged"),
        ("BP5", "md.0", scramble, 5, "damaged"),
        ("BP4", "md.idx", halve, 5, "cut short or damaged"),
        ("BP5", "md.idx", delete, 0, "md.idx is missing"),
        ("BP5", "data.0", change_rate, 21, None),
        ("BP4", MANIFEST_FILE, halve, 21, None),
    ],
)
def test_a_damaged_bp_file_is_named_and_mended(hop, producer, stop, name, harm, min_kept, reason):
    hop = with_settings(hop, dead_after_s=2)
    producer.start(hop).result()
    harm(hop.folder / name)
    consumer = receive(hop, stop)
    assert len(consumer.have) >= min_kept
    if reason:
        assert reason in consumer.end.gaps[-1].reason
    assert producer.start(hop).result().n_sent == len(ALL - consumer.have)
    consumer.receive(hop, stop).has_it_all()


@pytest.mark.parametrize("engine", ["BP5", "HDF5"])
def test_a_stream_without_any_header_is_refused_until_it_is_written_again(hop, producer, stop):
    hop = with_settings(hop, dead_after_s=1)
    producer.start(hop).result()
    for path in hop.folder.iterdir():
        change_rate(path)
    with pytest.raises(LinkError, match=r"damaged.*start its sender again"):
        Consumer().receive(hop, stop)
    producer.start(hop).result()
    receive(hop, stop).has_it_all()


@pytest.mark.parametrize("engine", ["HDF5"])
def test_one_damaged_file_of_an_hdf5_stream_costs_at_most_its_own_chunk(hop, producer, stop):
    producer.start(hop).result()
    sound = shutil.copytree(hop.folder, hop.folder.with_name("sound"))
    names = sorted(path.name for path in sound.iterdir())[19:]

    @settings(max_examples=40)
    @given(st.sampled_from(names), st.none() | harms)
    def check(name, harm):
        path = hop.folder / name
        path.write_bytes(harm(path.read_bytes())) if harm else path.unlink()
        try:
            own = ChunkSet.of(int(name[6:12])) if name.startswith("chunk") else NO_CHUNKS
            assert not ALL - receive(hop, stop).have - own
        finally:
            shutil.copy(sound / name, path)

    check()


@given(harms)
def test_a_damaged_manifest_receipt_or_journal_is_never_misread(tmp_path, harm):
    for path in tmp_path.iterdir():
        path.unlink()
    folder, receipt = StepFolder(tmp_path), Receipt([(0, 12)], waiting=3)
    folder.write_receipt(receipt)
    write_manifest(tmp_path, 2)
    manifest = read_manifest(tmp_path)
    journal_in(tmp_path).write({22289: "abc"})
    for path in tmp_path.iterdir():
        path.write_bytes(harm(path.read_bytes()))
    assert folder.read_receipt() in (receipt, Receipt())
    assert read_manifest(tmp_path) in (manifest, None)
    with suppress(InputError):
        assert journal_in(tmp_path).shots == {22289: "abc"}


def test_every_flipped_bit_of_a_journal_is_noticed(tmp_path):
    journal = journal_in(tmp_path)
    journal.write({22289: "abc"})
    sound = journal.path.read_bytes()
    for position in range(len(sound)):
        journal.path.write_bytes(flipped(sound, position))
        with pytest.raises(InputError, match="delete it"):
            journal_in(tmp_path)
