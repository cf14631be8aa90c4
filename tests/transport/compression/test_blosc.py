"""Compressed chunks are the same bit for bit, and a damaged one is refused."""

import struct
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from delta.config.placement import AffinitySettings
from delta.model.checksums import checksum
from delta.model.messages import ChunkData, Compressed
from delta.model.timebase import Span, Timebase
from delta.transport.compression.blosc import Compressor
from delta.transport.spool import Spool
from tests.support.hops import ALL, HEADER, Consumer, Samples, chunk_data, with_settings


@pytest.fixture(scope="module")
def compressor():
    with closing(Compressor(AffinitySettings(count=3))) as made:
        yield made


def chunk_of(samples):
    n_samples = samples.shape[1]
    timebase = Timebase(1e3, n_samples, [Span(0, n_samples, 0.0)])
    header = replace(HEADER, timebase=timebase, dtype=samples.dtype.str)
    return header, ChunkData.pack(header, 0, samples)


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
@pytest.mark.parametrize("dtype", ["i1", "<i2", "<u4", "<f4", "<f8"])
@pytest.mark.parametrize("n_samples", [1001, 2**17, 150_001])
def test_it_is_lossless_and_shuffles_any_length(compressor, codec, dtype, n_samples):
    samples = np.random.default_rng(0).integers(64, 80, (3, n_samples)).astype(dtype)
    if samples.dtype.kind == "f":
        samples[1, :3] = np.nan, -np.inf, -0.0
    header, whole = chunk_of(samples)
    packed = compressor.compress(whole, codec)
    assert packed.samples.nbytes < 0.56 * samples.size * max(
        samples.itemsize / 2, 1
    )  # 4 bits of noise
    assert compressor.decompress(header, packed).samples.tobytes() == samples.tobytes()


def test_noise_that_does_not_shrink_travels_as_it_is(compressor):
    _, whole = chunk_of(np.random.default_rng(0).integers(0, 2**16, (3, 1000)).astype("<u2"))
    assert compressor.compress(whole, "zstd") is whole


def forged(packed, payload):
    about = Compressed("lz4", checksum(bytes(payload), packed.chunk.index))
    return ChunkData(replace(packed.chunk, compressed=about), np.frombuffer(payload, np.uint8))


def test_frames_that_claim_another_size_are_never_decompressed(compressor, monkeypatch):
    packed = compressor.compress(chunk_data(3), "lz4")
    sound = packed.samples.tobytes()
    _, huge = chunk_of(np.zeros((3, 40_000), "<i2"))
    bomb = compressor.compress(huge, "zstd").samples.tobytes()
    monkeypatch.setattr("numcodecs.blosc.decompress", lambda *_: pytest.fail("it was tried"))
    claims_2_gb = sound[:4] + struct.pack("<I", 2**31 - 99) + sound[8:]
    for payload in (bomb, claims_2_gb, sound[:-1], sound + b"\0", sound * 2, b"", bytes(64)):
        assert compressor.decompress(HEADER, forged(packed, payload)) is None


@pytest.mark.parametrize("claimed", ["/../../elsewhere", "", "0" * 300, "0" * 16 + "\n"])
def test_a_compressed_chunk_cannot_choose_its_file_in_a_spool(compressor, claimed):
    chunk, payload = compressor.compress(chunk_data(3), "lz4")
    assert ChunkData.unpack(HEADER, chunk, payload)
    assert ChunkData.unpack(HEADER, replace(chunk, checksum=claimed), payload) is None


@given(st.sampled_from(["lz4", "zstd"]), st.data())
def test_a_damaged_frame_gives_the_right_samples_or_none(compressor, codec, data):
    packed = compressor.compress(chunk_data(3), codec)
    payload = bytearray(packed.samples)
    payload[data.draw(st.integers(0, 40) | st.integers(0, len(payload) - 1))] ^= data.draw(
        st.integers(1, 255)
    )
    assert ChunkData.unpack(HEADER, packed.chunk, np.frombuffer(payload, np.uint8)) is None
    got = compressor.decompress(HEADER, forged(packed, payload))
    assert got is None or np.array_equal(got.samples, chunk_data(3).samples)


def test_a_spool_keeps_chunks_compressed_across_a_restart(compressor, tmp_path):
    with closing(Spool(tmp_path, "spool.path")) as spool:
        spool.begin(HEADER)
        spool.put(packed := compressor.compress(chunk_data(20), "zstd"))
    with closing(Spool(tmp_path, "spool.path")) as spool:
        assert (spool.get(20).chunk, spool.nbytes) == (packed.chunk, packed.samples.nbytes)
        np.testing.assert_array_equal(spool.get(20).samples, packed.samples)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["DataMan", "SST", "TCP", "BP5", "BP4", "HDF5"])
def test_every_engine_carries_it(hop, producer, stop):
    sending = producer.start(with_settings(hop, compression="zstd"))
    Consumer().receive(hop, stop).has_it_all()
    delivery = sending.result()
    assert (delivery.n_compressed, delivery.have) == (21, ALL)
    assert delivery.sent_bytes < 0.9 * delivery.nbytes


@pytest.mark.slow
def test_a_chunk_that_expands_to_other_samples_is_sent_again(hop, producer, stop, compressor):
    wrong = compressor.compress(chunk_data(9)._replace(samples=chunk_data(8).samples), "lz4")
    sending = producer.start(hop, Samples(instead={9: wrong}))
    Consumer().receive(hop, stop).has_it_all()
    sending.result()
    assert len(producer.supply.resumed) == 2
