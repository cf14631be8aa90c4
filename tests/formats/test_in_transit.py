"""The spools, stream files, archives and journals of formats 1 and 2 can still be read."""

import shutil
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from delta.live.backlog import infer_end
from delta.runtime.hdf5 import read_hdf5
from delta.sources.files.archive_reader import ArchiveReader
from delta.transport.files.hdf5_folder import StepFolder
from delta.transport.files.manifest import read_manifest
from delta.transport.spool import Spool
from tests.formats import in_transit
from tests.formats.in_transit import CHUNKS, END, hop_in, journal_in
from tests.formats.samples import CHUNK_SIZE, FORMAT_1
from tests.support.hops import Consumer
from tests.support.live import SAMPLES

WRITTEN = SAMPLES[:, : END.n_samples]


@pytest.fixture
def samples(tmp_path):
    return shutil.copytree(FORMAT_1.with_name("format_2") / "in_transit", tmp_path / "samples")


def test_a_spool_of_format_2(samples):
    with closing(Spool(samples / "spool", "spool.path")) as spool:
        assert_array_equal(np.hstack([spool.get(index).samples for index in CHUNKS]), WRITTEN)
        assert spool.end == END
        spool.discard(CHUNKS)
        assert infer_end(spool).n_samples == END.n_samples


@pytest.mark.slow
@pytest.mark.parametrize("engine", in_transit.ENGINES)
def test_a_stream_of_format_2(samples, engine, stop, caplog):
    consumer = Consumer().receive(hop_in(samples, engine), stop)
    assert_array_equal(np.hstack([consumer.parts[index] for index in CHUNKS]), WRITTEN)
    assert consumer.end == END
    assert "damaged" not in caplog.text


def test_an_archive_a_receipt_and_a_journal_of_format_2(samples):
    with read_hdf5(samples / "archive.h5") as file:
        assert_array_equal(ArchiveReader(file).read(0, END.n_samples), WRITTEN)
    assert StepFolder(hop_in(samples, "HDF5").folder).read_receipt() == in_transit.RECEIPT
    assert journal_in(samples).shots == in_transit.SHOTS


@pytest.mark.parametrize("kind", ["relay", "live"])
def test_a_spool_of_format_1(folder, kind):
    (path,) = folder.glob(f"spool/*.{kind}-*")
    for _ in range(2):  # The first opening adds the second copies.
        with closing(Spool(path, "spool.path")) as spool:
            assert (spool.header.version, spool.end.n_chunks) == (1, 4)
            assert [spool.get(index).chunk.index for index in spool.chunks] == [0, 1, 2, 3]
            if kind == "live":
                spool.chunks -= spool.chunks
                assert infer_end(spool).n_samples == 4 * CHUNK_SIZE


def test_a_manifest_a_receipt_and_a_journal_of_format_1(tmp_path):
    (stream,) = FORMAT_1.glob("streams/files/*")
    assert read_manifest(stream).n_segments == 1
    assert StepFolder(stream).read_receipt().have == [(0, 1)]
    (tmp_path / "generator.finished.json").write_text('{"version":1,"shots":{"7":"ab"}}')
    assert journal_in(tmp_path).shots == {7: "ab"}
