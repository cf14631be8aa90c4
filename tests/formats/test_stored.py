"""Whatever release 0.1.0 stored can still be read, resumed and delivered.

If one of these tests fails, users' files would fail too. Mend the code, and leave the samples.
"""

import json
import re

import h5py
import numpy as np
import pytest
import scipy.signal
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import delta
from tests.formats import expected
from tests.formats.expected import fates
from tests.formats.samples import (
    ECEI_CHANNELS,
    FORMAT_1,
    FS,
    PLACEHOLDER,
    restore_database,
    settings,
)
from tests.support.oracle import worst_error
from tests.support.processes import hop


def sample_files():
    return [path for path in FORMAT_1.rglob("*") if path.is_file()]


def check_export(run, folder):
    """Check that an export has every value of every analysis."""
    run.export(folder / "export.nc")
    with xr.open_dataset(folder / "export.nc", engine="h5netcdf") as exported:
        assert exported.attrs["run_id"] == run.id
        for name in run:
            if run[name].dtype.kind == "c":
                assert_array_equal(exported[f"{name}_real"], run[name].values.real)
                assert_array_equal(exported[f"{name}_imag"], run[name].values.imag)
            else:
                assert_array_equal(exported[name], run[name])


def analyse(launch, config, *words):
    """Run a processor to its end, and return the new run."""
    launch.role("processor", config, "--run-id", "new", *words).ends_with(0)
    return delta.open_run(launch.folder / "runs", "new")


def test_the_samples_take_under_a_megabyte():
    assert 0 < sum(path.stat().st_size for path in sample_files()) < 1e6


def test_the_samples_name_no_machine():
    absolute_path = re.compile(rb"""(?<=["' =])/[\w.-]{2,}(?=/)|/(?:tmp|home|root|usr|var)/""")
    for path in set(sample_files()) - {FORMAT_1 / "surface.json"}:  # Its routes look like paths.
        data = path.read_bytes()
        assert set(absolute_path.findall(data)) <= {PLACEHOLDER.encode()}, path
        assert set(re.findall(rb'"space": ?"([^"]*)', data)) <= {b"another-machine"}, path


def test_a_complete_run_is_read_and_exported(tmp_path):
    run = delta.open_run(FORMAT_1 / "runs", "ecei")
    expected.check_ecei_run(run)
    assert (run.format_version, run.software["delta"], run.reason) == (1, "0.1.0", None)
    assert run.config["source"]["bad_channels"] == ["1403"]
    assert run.counts == {"stored": 3, "skipped": 1, "failed": 0, "missing": 0}
    assert run.ledger[3].reason.startswith("too short")
    assert {each.stage for each in run.ledger[1].timings} == {"queue", "stft", "kernels", "store"}
    check_export(run, tmp_path)


def test_a_run_says_that_its_format_has_no_samples():
    run = delta.open_run(FORMAT_1 / "runs", "ecei")
    assert not run.has_samples
    with pytest.raises(delta.InputError, match="run ecei has format 1, so it has no samples"):
        run.signal()


def test_an_interrupted_run_is_read_and_exported(tmp_path):
    run = delta.open_run(FORMAT_1 / "runs/interrupted")
    assert (run.status, fates(run)) == ("failed", ["stored", "failed", "missing", "missing"])
    assert "planted failure" in run.reason
    assert "planted failure" in run.ledger[1].reason
    assert run.ledger[1].failed_analyses == ["peak"]
    assert run["coherence"].dtype == np.float64
    expected.check_array_run(run, n_chunks=2)
    assert_array_equal(run["peak"][0], expected.chunk_of(expected.array_samples(), 0).max(axis=1))
    assert np.isnan(run["peak"][1:]).all()
    check_export(run, tmp_path)


def test_a_filtered_run_of_two_senders_is_read_and_exported(tmp_path):
    run = delta.open_run(FORMAT_1 / "runs", "joined")
    assert (run.status, fates(run)) == ("complete", ["stored"] * 4)
    assert run["signal"].channel.values.tolist() == ["a", "b", "c"]
    lowpass = scipy.signal.butter(5, 1e4, fs=FS, output="sos")
    filtered = scipy.signal.sosfiltfilt(lowpass, expected.array_samples().astype(float))
    assert worst_error(run["signal"][:, 100:-100], filtered[:, 100:-100]) < 1e-3
    check_export(run, tmp_path)


@pytest.mark.slow
def test_the_commands_list_the_runs_and_their_ledgers(launch):
    listing = launch.delta("runs", FORMAT_1 / "runs", "--json")
    status = launch.delta("status", FORMAT_1 / "runs", "ecei", "--json")
    found = {run["run_id"]: run["status"] for run in json.loads(listing.ends_with(0).out)}
    assert found == {"ecei": "complete", "joined": "complete", "interrupted": "failed"}
    ledger = json.loads(status.ends_with(0).out)["ledger"]
    assert [entry["fate"] for entry in ledger] == expected.ECEI_FATES


@pytest.mark.slow
def test_an_interrupted_run_and_its_stream_are_resumed(launch, folder):
    first = delta.open_run(folder / "runs", "interrupted").ledger[0]
    launch.role("generator", "interrupted.json").ends_with(0)
    processor = launch.role("processor", "interrupted.json", "--run-id", "interrupted")
    processor.ends_with(0, "has format 1, so it goes on without its samples")
    run = delta.open_run(folder / "runs", "interrupted")
    assert (run.format_version, run.has_samples) == (1, False)
    assert not (folder / "runs/interrupted/samples.zarr").exists()
    assert (run.status, fates(run)) == ("complete", ["stored"] * 4)
    assert run.ledger[0] == first
    expected.check_array_run(run, n_chunks=4)
    assert_array_equal(run["peak"], expected.array_samples().reshape(3, 4, -1).max(axis=2).T)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ecei", "joined"])
def test_a_complete_run_still_belongs_to_its_config_and_its_source(launch, folder, name):
    before = delta.open_run(folder / "runs", name).ledger
    launch.run(f"{name}.json", "--run-id", name).ends_with(0)
    run = delta.open_run(folder / "runs", name)
    assert (run.status, run.ledger) == ("complete", before)


@pytest.mark.slow
@pytest.mark.parametrize("datastore", ["gridfs", "files"])
def test_a_run_in_mongodb_is_read_exported_and_resumed(launch, folder, mongo_uri, datastore):
    restore_database(folder / f"mongo/{datastore}.json", mongo_uri)
    with delta.open_run(mongo_uri) as run:
        assert (run.id, run.status) == (datastore, "incomplete")
        assert fates(run) == ["stored", "stored", "missing", "missing"]
        expected.check_array_run(run, n_chunks=2)
        check_export(run, folder)
        before = run.ledger[:2]

    launch.environment["DELTA_MONGO_URI"] = mongo_uri
    # The stream of `files` has only a receipt for its first two chunks.
    generator = launch.role("generator", f"{datastore}.json")
    launch.role("processor", f"{datastore}.json", "--run-id", datastore).ends_with(0)
    generator.ends_with(0)
    with delta.open_run(mongo_uri) as run:
        assert (run.status, fates(run)) == ("complete", ["stored"] * 4)
        assert run.ledger[:2] == before
        expected.check_array_run(run, n_chunks=4)


@pytest.mark.slow
def test_a_run_whose_folder_of_arrays_has_moved_is_read_and_resumed(launch, folder, mongo_uri):
    restore_database(folder / "mongo/files.json", mongo_uri, is_moved=True)
    with delta.open_run(mongo_uri) as run, pytest.raises(delta.DeltaError, match=r"\?path=FOLDER"):
        run["coherence"].load()
    with delta.open_run(f"{mongo_uri}?path={folder}/mongo/arrays") as run:
        expected.check_array_run(run, n_chunks=2)

    launch.environment["DELTA_MONGO_URI"] = mongo_uri  # The config's storage.path is the new root.
    generator = launch.role("generator", "files.json")
    launch.role("processor", "files.json", "--run-id", "files").ends_with(0)
    generator.ends_with(0)
    with delta.open_run(mongo_uri) as run:
        expected.check_array_run(run, n_chunks=4)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["BP4", "BP5", "HDF5"])
def test_a_processor_reads_a_stream(launch, folder, engine):
    (folder / "sources/ECEI.022289.GT.h5").unlink()
    transport = settings(transport={"engine": engine, "path": f"streams/{engine}"})
    expected.check_ecei_run(analyse(launch, "ecei.json", *transport))


@pytest.mark.slow
def test_a_middleman_delivers_its_spool(launch, folder):
    hops = settings(
        transport={"engine": "HDF5", "path": "no-generator", "dead_after_s": 1},
        relay={"engine": "HDF5", "path": "relayed"},
    )
    middleman = launch.role("middleman", "ecei.json", *hops)
    expected.check_ecei_run(analyse(launch, "ecei.json", *hops))
    middleman.ends_with(0)
    assert not list(folder.glob("spool/*.relay-*"))


@pytest.mark.slow
def test_flush_delivers_a_live_producers_spool(launch, folder):
    transport = settings(transport=hop())
    flush = launch.delta("flush", "--config", "live.json", *transport)
    launch.environment["DELTA_INSTRUCTION_SET"] = "portable"
    run = analyse(launch, "live.json", *transport)
    flush.ends_with(0)
    assert (run.status, run.software["instruction_set"]) == ("complete", "portable")
    expected.check_array_run(run, n_chunks=4)
    assert not list(folder.glob("spool/*.live-*"))


def test_the_archive_holds_the_samples_as_recorded():
    with h5py.File(FORMAT_1 / "archive.h5") as archive:
        assert_array_equal(archive["data"], expected.ecei_counts())
        assert archive["names"].asstr()[()].tolist() == ECEI_CHANNELS
        assert_allclose(archive["fs"], FS)


@pytest.mark.slow
def test_the_archive_is_a_source_with_the_originals_identity(launch, folder):
    (folder / "sources/ECEI.022289.GT.h5").unlink()
    archive = settings(source__path="archive.h5", transport__path="replayed")
    launch.role("generator", "ecei.json", *archive).ends_with(0)
    expected.check_ecei_run(analyse(launch, "ecei.json", *archive))
    records = [json.loads((folder / f"runs/{n}/run.json").read_text()) for n in ("ecei", "new")]
    assert records[0]["header"]["identity"] == records[1]["header"]["identity"]
