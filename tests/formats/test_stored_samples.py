"""Runs that were stored in format 2 can still be read, with their samples.

They were recorded from the sources of format 1. If a test fails, mend the code and leave the runs.
"""

import pytest
from numpy.testing import assert_array_equal

import delta
from delta.storage import PartKey, store_at
from tests.formats import expected
from tests.formats.samples import CHUNK_SIZE, FORMAT_1, FS, restore_database

FORMAT_2 = FORMAT_1.with_name("format_2")


def test_a_run_of_two_senders_has_its_samples_and_their_checksums():
    run = delta.open_run(FORMAT_2 / "runs", "joined")
    assert (run.format_version, run.status) == (2, "complete")
    assert_array_equal(run.signal(preprocess=[]), expected.array_samples())
    assert [sorted(entry.sender_samples) for entry in run.ledger] == [["x", "y"]] * 4


def test_its_checksums_still_hold():
    store = store_at(FORMAT_2 / "runs")
    record = store.record("joined")
    assert store.find_damage("joined") == []
    for output in (record.samples, *record.stored_outputs):
        for chunk in range(record.n_chunks):
            store.check(PartKey("joined", output, chunk, 0))


@pytest.mark.slow
@pytest.mark.parametrize("datastore", ["gridfs", "files"])
def test_an_interrupted_run_in_mongodb_has_the_samples_of_its_stored_chunks(mongo_uri, datastore):
    restore_database(FORMAT_2 / f"mongo/{datastore}.json", mongo_uri, is_moved=True)
    n_samples = 2 * CHUNK_SIZE
    with delta.open_run(f"{mongo_uri}?path={FORMAT_2}/mongo/arrays") as run:
        assert "no heartbeat" in run.reason
        expected.check_array_run(run, n_chunks=2)
        signal = run.signal((0, n_samples / FS))
    assert_array_equal(signal, expected.array_samples()[:, :n_samples])
