"""Whatever happens to a spool's files, it gives the right samples or names the chunk as a gap."""

import shutil
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from delta.config.placement import AffinitySettings
from delta.live.backlog import Backlog, infer_end, record_length
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Gap
from delta.transport.compression.blosc import Compressor
from delta.transport.spool import Spool
from tests.support import hops
from tests.support.bytes_harm import flipped, harms
from tests.support.live import HEADER, chunk, corrupt, take_all

END = End(4, 40)
ALL = ChunkSet.below(4)


def opened(folder):
    return closing(Spool(folder, "spool.path"))


@pytest.fixture
def fresh(tmp_path):
    """Return a function that makes a new copy of a whole live spool, and returns its folder."""
    with opened(tmp_path / "sound") as spool:
        spool.begin(HEADER)
        for index in ALL:
            spool.put(chunk(index))
        record_length(spool, 40)
        spool.put_end(END)

    def fresh():
        shutil.rmtree(tmp_path / "spool", ignore_errors=True)
        return shutil.copytree(tmp_path / "sound", tmp_path / "spool")

    return fresh


def drain(folder):
    """Return the chunks that come out of a spool, which are checked, and its end."""
    with opened(folder) as spool, closing(Backlog(spool, spool.end or infer_end(spool))) as backlog:
        assert spool.header == HEADER
        indices, end = take_all(backlog, NO_CHUNKS)
    return ChunkSet.of(*indices), end


@pytest.mark.slow
@given(st.integers(0, 8), st.none() | harms)
def test_one_damaged_or_deleted_file_costs_at_most_its_own_chunk(fresh, number, harm):
    path = sorted((folder := fresh()).iterdir())[number]
    before = path.read_bytes()
    path.write_bytes(harm(before)) if harm else path.unlink()
    is_lost = number < 4 and not (path.exists() and path.read_bytes() == before)
    lost = ChunkSet.of(number) if is_lost else NO_CHUNKS
    sent, end = drain(folder)
    assert (sent, end.lost, replace(end, gaps=[])) == (ALL - lost, lost, END)
    assert all(("corrupt in the spool" in gap.reason) == bool(harm) for gap in end.gaps)


@pytest.mark.slow
@given(st.integers(0, 3), st.integers(0, 30), st.sampled_from("0123456789af-.x\n٣"))
def test_a_damaged_name_costs_at_most_its_own_chunk(fresh, index, position, character):
    (path,) = (folder := fresh()).glob(f"{index:06d}-*")
    path.rename(folder / (path.name[:position] + character + path.name[position + 1 :]))
    sent, end = drain(folder)
    assert ALL - sent == end.lost
    assert not end.lost - ChunkSet.of(index)


@pytest.mark.parametrize("field", [1, 2])
def test_a_compressed_chunk_with_a_damaged_name_is_not_sent_on(tmp_path, field):
    samples = hops.SAMPLES[:, :1000] // 512
    with opened(tmp_path / "spool") as spool, closing(Compressor(AffinitySettings())) as compressor:
        spool.begin(replace(hops.HEADER, timebase=HEADER.timebase.live(1e3, 2000, 0.0)))
        spool.put(compressor.compress(ChunkData.pack(spool.header, 0, samples), "lz4"))
    (path,) = spool.folder.glob("*.samples")
    fields = path.name.split("-")
    fields[field] = fields[field][:-1] + ("2" if fields[field].endswith("1") else "1")
    path.rename(path.with_name("-".join(fields)))
    with opened(spool.folder) as spool:
        assert (spool.get(0), spool.corrupt) == (None, ChunkSet.of(0))


def test_a_chunks_damage_is_still_known_after_a_restart(fresh):
    with opened(folder := fresh()) as spool:
        corrupt(spool, 1)
        assert spool.get(1) is None
    (gap,) = drain(folder)[1].gaps
    assert (gap.chunks, gap.reason) == ([(1, 1)], f"corrupt in the spool {folder}")


def test_a_chunks_damage_is_its_reason_even_if_the_producer_was_asked_for_it_again(fresh):
    with opened(folder := fresh()) as spool:
        corrupt(spool, 1)
        assert spool.get(1) is None
        from_producer = replace(spool.end, gaps=[Gap([(1, 2)], "acked")])
        end = spool.end_with_gaps(from_producer, ALL - ChunkSet.of(1, 2), "gone")
    assert end.gaps == [Gap([(2, 2)], "acked"), Gap([(1, 1)], f"corrupt in the spool {folder}")]


@pytest.mark.parametrize(("identity", "kept"), [("live-1", ALL), ("live-2", NO_CHUNKS)])
def test_a_lost_header_comes_from_the_sender_of_the_same_stream(fresh, identity, kept):
    for path in (folder := fresh()).glob("header*"):
        path.write_bytes(flipped(path.read_bytes(), -30))
    with opened(folder) as spool:
        assert (spool.header, spool.chunks) == (None, NO_CHUNKS)
        assert "header.json is damaged" in spool.header_damage
        spool.begin(replace(HEADER, identity=identity))
        assert spool.chunks == kept


def test_an_end_and_a_length_that_are_both_lost_are_named(fresh):
    for path in (*(folder := fresh()).glob("end*"), folder / "length"):
        path.write_bytes(path.read_bytes().replace(b"40", b"90", 1))
    sent, end = drain(folder)
    assert (sent, end.n_samples) == (ALL, 40)
    assert "end.json is damaged" in end.reason
    assert "length is damaged" in end.reason
