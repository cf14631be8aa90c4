"""What holds chunks of one version of a source takes none of another."""

import numpy as np
import pytest
from msgspec.structs import replace

from delta.analysis.resume import header_with_ledger_checksums
from delta.config.hops import hops
from delta.errors import InputError
from delta.generator.role import run_generator
from delta.generator.source_supplier import Pacing
from delta.model.chunkset import NO_CHUNKS
from delta.model.messages import SenderSamples
from delta.sources.joined_header import join_headers
from delta.storage.ledger import Entry
from delta.transport.endpoints import open_receiver
from tests.support.hops import HEADER, SAMPLES, Consumer
from tests.support.processes import hop
from tests.support.records import load

CHANGED = SAMPLES.copy()
CHANGED[0, 9500] += 1


def send(folder, samples, stop, **transport):
    """Write the samples into a file engine's folder, and return its hop."""
    np.save(folder / "a.npy", samples)
    source = {"kind": "array", "path": "a.npy", "fs": 1e3, "chunk_size": 1000}
    config = load(folder, shot=7, source=source, stft={"nfft": 64}, transport=transport)
    run_generator(config, Pacing(), stop)
    return hops(config)[0]


@pytest.mark.parametrize("engine", ["HDF5", pytest.param("BP5", marks=pytest.mark.slow)])
def test_a_stream_file_is_not_continued(tmp_path, stop, engine):
    send(tmp_path, SAMPLES, stop, **hop(engine))
    with pytest.raises(InputError, match="holds another stream"):
        send(tmp_path, CHANGED, stop, **hop(engine))


def test_an_archive_is_not_taken_for_complete(tmp_path, stop):
    settings = {"engine": "HDF5", "archive": "raw.h5"}
    Consumer().receive(send(tmp_path, SAMPLES, stop, **settings), stop)
    with pytest.raises(InputError, match=r"raw\.h5 holds other samples"):
        Consumer().receive(send(tmp_path, CHANGED, stop, path="other", **settings), stop)


def test_a_chunk_is_compared_even_if_its_header_lists_no_checksums(tmp_path, stop):
    with open_receiver(send(tmp_path, SAMPLES, stop, engine="HDF5"), stop, 7) as receiver:
        receiver.expect(replace(receiver.connect(), checksums=[None, "0" * 16]), lambda: NO_CHUNKS)
        chunks = receiver.chunks()
        assert next(chunks).chunk.index == 0
        with pytest.raises(InputError, match="its chunk 1 holds other samples"):
            next(chunks)


class Ledger:
    """Stands for both a store and the record of its only run."""

    keeps_ledger = True
    run_id = "r"

    def __init__(self, header, *entries):
        self.header = header
        self.entries = lambda _: entries


def test_the_ledger_tells_versions_apart_where_the_header_cannot():
    one, other = (replace(HEADER, checksums=["a", "b", last]) for last in "cd")
    run = Ledger(replace(HEADER, version=1), Entry(0, "stored"), Entry(2, "stored", checksum="c"))
    known = header_with_ledger_checksums(run, run)
    assert (known.is_same_source(one), known.is_same_source(other)) == (True, False)

    shares = {"y": SenderSamples(1000, "c")}
    run = Ledger(
        join_headers({"x": HEADER, "y": HEADER}), Entry(2, "stored", sender_samples=shares)
    )
    known = header_with_ledger_checksums(run, run)
    assert known.is_same_source(join_headers({"x": other, "y": one}))
    changed = join_headers({"x": one, "y": other})
    assert not known.is_same_source(changed)
    assert known.describe_difference(changed).startswith("of the sender y, this a.npz holds other")
