"""The samples that a run keeps: in every store, for every kind of chunk, and as plain Zarr."""

from contextlib import closing

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal
from xxhash import xxh3_64_hexdigest

import delta
from delta.analysis.shot_plan import plan_shot
from delta.bench.inline import read_chunks, run_inline, start_worker_threads
from delta.errors import InputError, StoreError
from delta.model.messages import ChunkData, ChunkMeta, SenderSamples
from delta.model.timebase import Span, Timebase
from delta.processor import run_setup, tasks
from delta.processor.job import Job
from delta.processor.margins import PaddedChunk
from delta.processor.pipeline import Pipeline
from delta.results.listing import status_rows, summarise
from delta.sources import open_source
from delta.sources.joined_header import join_headers
from delta.storage import PartKey, store_for
from delta.storage.ledger import Entry
from delta.storage.samples import StoredSamples, put_samples
from tests.storage.test_stores import with_arrays
from tests.support.records import FS, array_source, check_samples, load, stored_run

QUICK = {"stft": {"nfft": 16}, "analysis": ["auto_power"]}
# Two pulses, in chunks of 100. Each ends with a short chunk, and the last is too short to analyse.
PULSES = Timebase(FS, 100, [Span(0, 250, 0.0), Span(250, 110, 0.01)])
TIME = np.concatenate([np.arange(250), 1000 + np.arange(110)]) / FS
STARTS = [0, 100, 200, 250, 350]
LENGTHS = [100, 100, 50, 100, 10]


@pytest.fixture
def storage(backend, tmp_path, request):
    if backend == "local":
        return {"path": tmp_path / "runs"}
    uri = request.getfixturevalue("mongo_uri")
    return {"backend": "mongo", "datastore": backend, "uri": uri, "path": tmp_path / "runs"}


def counts(n_samples, dtype="<i2", n_channels=3):
    """Return small whole numbers, of which many are zeros."""
    return np.random.default_rng(0).integers(0, 5, (n_channels, n_samples)).astype(dtype)


def pulsed_run(folder, samples, **settings):
    """Store a run of the two pulses, delete its source, and return the run."""
    config = load(folder, source=array_source(folder, samples, 100), **QUICK | settings)
    with open_source(config) as source:
        source.header = replace(source.header, timebase=PULSES)
        run_inline(config, source.header, read_chunks(source), "run")
    (folder / "array.npz").unlink()
    return delta.open_run(config.storage.uri or config.storage.path)


def stored_samples(store, run_id="run"):
    entries = {entry.chunk: entry for entry in store.entries(run_id)}
    return StoredSamples(store, run_id, store.record(run_id), entries)


@with_arrays
def test_every_chunk_is_kept_as_recorded_with_the_sources_checksum(tmp_path, storage):
    samples = counts(360)
    analysis = [{"kind": "auto_power", "when": {"time_s": [0, 0.001]}}]
    with pulsed_run(tmp_path, samples, storage=storage, analysis=analysis) as run:
        assert [entry.fate for entry in run.ledger] == ["stored"] + ["skipped"] * 4
        check_samples(run, samples)
        assert_allclose(run.signal().time, TIME)
        chunks = np.split(samples, STARTS[1:], axis=1)
        expected = [xxh3_64_hexdigest(chunk.tobytes(), i) for i, chunk in enumerate(chunks)]
        assert [entry.checksum for entry in run.ledger] == expected
        assert dict(status_rows(run))["samples"] == "kept for 5 of 5 chunks"
        assert summarise(run)["has_samples"]


@with_arrays
def test_any_part_of_long_chunks_is_read(tmp_path, storage):
    samples = np.random.default_rng(0).integers(-(2**15), 2**15, (3, 100_000), np.int16)
    source = array_source(tmp_path, samples, 40_000)
    with stored_run(tmp_path, source, storage=storage, **QUICK) as run:
        for first, stop in [(5, 9), (39_990, 40_010), (16_000, 99_999), (40_000, 80_000)]:
            window = (first - 0.5) / FS, (stop - 0.5) / FS
            assert_array_equal(run.signal(window), samples[:, first:stop])
            assert_array_equal(run.signal(window, ["0", "2"]), samples[::2, first:stop])


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i2", "i8", "f2", "f4"])
@pytest.mark.slow
def test_zarr_and_xarray_read_the_samples_without_delta(tmp_path, dtype):
    samples = counts(360, dtype)
    pulsed_run(tmp_path, samples)
    path = tmp_path / "runs/run/samples.zarr"
    with xr.open_zarr(path, chunks=None) as group:
        found = group.samples.load()
    assert found.dtype == np.dtype(dtype).newbyteorder("<")
    assert_array_equal(found, zarr.open_group(path, mode="r")["samples"][:])
    assert found.channel.values.tolist() == ["0", "1", "2"]
    assert found.length.values.T.tolist() == [LENGTHS] * 3
    recorded = [found[i, :, :length] for i, length in enumerate(LENGTHS)]
    assert_array_equal(np.hstack(recorded), samples)
    assert_allclose(np.hstack([each.time + each["sample"] for each in recorded]), TIME)
    assert not np.isin(found[-1, :, 10:], samples).any()


def test_the_scale_and_the_offsets_give_volts(tmp_path, shot_file):
    source = {"kind": "kstar_ecei", "path": shot_file, "channels": "0101-0208", "max_chunks": 2}
    stored_run(tmp_path, source, analysis=["skewness"])
    with h5py.File(shot_file) as file:
        volts = 1e-4 * file["ECEI/ECEI_GT0204/Voltage"][:]
    with xr.open_zarr(tmp_path / "runs/run/samples.zarr", chunks=None) as group:
        assert {"R", "z"} <= set(group.coords)
        level = (group.samples * group.scale - group.offset).sel(channel="0204").load()
    assert_allclose(level[1], volts[10_000:20_000] - np.median(volts[500:5500]))


def test_a_chunk_that_is_not_stored_has_no_length(tmp_path):
    job, header = begun_job(tmp_path, {})
    data = ChunkData.pack(header, 1, counts(100))
    put_samples(job.store, PartKey("run", job.samples, 1, 0), header, data)
    with xr.open_zarr(tmp_path / "runs/run/samples.zarr", chunks=None) as group:
        assert group.length.values[:, 0].tolist() == [0, 100, 0]
        assert (group.samples[0] == -(2**15)).all()


def test_an_analysis_may_be_called_samples(tmp_path):
    run = pulsed_run(tmp_path, counts(360), analysis=[{"kind": "skewness", "name": "samples"}])
    assert run["samples"].dims == ("time", "channel")
    assert run["samples"][:4].notnull().all()
    check_samples(run, counts(360))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"samples": False}, "storage.samples false"),
        ({"backend": "null", "path": "runs"}, "the null store"),
    ],
)
def test_a_run_without_samples_says_why(tmp_path, settings, cause):
    run = pulsed_run(tmp_path, counts(360), storage=settings)
    assert not run.has_samples
    assert not (tmp_path / "runs/run/samples.zarr").exists()
    assert dict(status_rows(run))["samples"] == "not kept"
    with pytest.raises(InputError, match=cause):
        run.signal()


def test_damaged_samples_are_reported(tmp_path):
    run = pulsed_run(tmp_path, counts(360))
    folder = tmp_path / "runs/run/samples.zarr/samples"
    with (folder / "c.0.0.0").open("r+b") as file:
        file.write(b"\x7f")
    (folder / "c.1.0.0").write_bytes(b"cut")
    (folder / "c.2.0.0").unlink()
    for chunk, fault in enumerate(["do not match their checksum", "cut short", "are gone"]):
        with pytest.raises(StoreError, match=fault):
            run.signal((TIME[STARTS[chunk] + 1], TIME[STARTS[chunk] + 9]))


def begun_job(folder, storage, header_of=lambda header: header):
    """Create a run of three chunks, and return its job and its header."""
    config = load(folder, source=array_source(folder, counts(300), 100), storage=storage, **QUICK)
    with open_source(config) as source:
        header = header_of(source.header)
    job = Job.of("run", plan_shot(config, header), store_for(config.storage), config)
    run_setup.create_run(job, config)
    return job, header


@with_arrays
def test_a_chunk_gains_an_absent_senders_samples_and_never_loses_any(tmp_path, storage):
    def twice(header):
        return join_headers({name: replace(header, sender=name) for name in "ab"})

    job, header = begun_job(tmp_path, storage, twice)
    samples = counts(100, n_channels=6)

    def put(earlier, **lengths):
        """Store chunk 0 with so many samples of each sender, and return its entry."""
        senders = {}
        joined = np.zeros_like(samples)
        for name, length in lengths.items():
            part = samples[header.rows_of(name), :length]
            joined[header.rows_of(name), :length] = part
            senders[name] = SenderSamples(length, xxh3_64_hexdigest(part.tobytes()))
        data = ChunkData(ChunkMeta(0, 0, 100, senders=senders), joined)
        key = PartKey("run", job.samples, 0, 0)
        return Entry(0, "stored", **put_samples(job.store, key, header, data, earlier)._asdict())

    def read_with(entry):
        job.store.put_entry("run", entry)
        return stored_samples(job.store).read([0], range(6))[0]

    with closing(job.store):
        first = put(None, a=100, b=40)
        found = read_with(first)
        assert_array_equal(found[:, :40], samples[:, :40])
        assert (found[3:, 40:] == -(2**15)).all()
        whole = put(first, a=100, b=100)
        assert_array_equal(read_with(first), samples)  # as after a kill before the new entry
        assert_array_equal(read_with(whole), samples)
        assert put(whole, b=100) == whole
        assert_array_equal(read_with(whole), samples)


def settle_all(folder, stop, job):
    """Pass the chunks through a pipeline. Return (entry, may_ack) of each, and any StoreError."""
    settled = []
    config = load(folder, source=array_source(folder, counts(300), 100), **QUICK)
    with open_source(config) as source, start_worker_threads(1) as workers:
        try:
            with Pipeline(job, workers, 1, stop, lambda *both: settled.append(both)) as pipeline:
                pipeline.put([PaddedChunk(meta, [x], 0) for meta, x in read_chunks(source)])
        except StoreError as error:
            return settled, error
    return settled, None


def test_a_chunk_whose_samples_cannot_be_stored_is_not_acked(tmp_path, stop):
    job, _ = begun_job(tmp_path, {})
    (tmp_path / "runs/run/samples.zarr/samples/c.1.0.0").mkdir()
    settled, error = settle_all(tmp_path, stop, job)
    assert "c.1.0.0" in str(error)
    outcomes = [(entry.fate, bool(entry.checksum), may_ack) for entry, may_ack in settled]
    assert outcomes == [("stored", True, True), *[("failed", False, False)] * 2]
    assert settled[1][0].failed_analyses == ["samples"]


def test_a_chunk_whose_analysis_fails_keeps_its_samples(tmp_path, stop, monkeypatch):
    monkeypatch.setattr(tasks, "analyse", lambda _task_args, _batch: 1 / 0)
    job, _ = begun_job(tmp_path, {})
    for entry, _may_ack in settle_all(tmp_path, stop, job)[0]:
        job.store.put_entry("run", entry)
    run = delta.open_run(tmp_path / "runs")
    assert run.counts["failed"] == 3
    check_samples(run, counts(300))
