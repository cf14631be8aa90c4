"""`reanalyze` with worker threads, on runs that were stored without a hop."""

import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from msgspec.structs import replace

import delta
from delta.analysis.resume import find_run_for_shot, find_unfinished_run
from delta.bench.inline import read_chunks, run_inline
from delta.errors import DeltaError, InputError, StoreError
from delta.model.timebase import Timebase
from delta.processor.reanalysis import task
from delta.results.averages import averaging
from delta.results.listing import status_rows
from delta.results.provenance import provenance
from delta.results.run import snapshot_of
from delta.sources import open_source
from delta.storage import PartKey, store_at, store_for
from delta.storage.record import State
from delta.storage.samples import put_samples
from tests.formats.samples import FORMAT_1
from tests.support.ecei_files import TIME, write_ecei_file, write_exported_ecei_file
from tests.support.oracle import Oracle
from tests.support.reanalysis import OTHER_SETTINGS, assert_identical, reanalyzed
from tests.support.records import FS, check_noise_run, load, noise_source, stored_run

FIRST_SETTINGS = {"stft": {"nfft": 64}, "analysis": ["auto_power"]}
WINDOW_S = 0.0123, 0.0456


@pytest.fixture
def noise(tmp_path):
    """Store five chunks of noise as the run "run", and return its `source` and its samples."""
    source, samples = noise_source(tmp_path, n_samples=5000)
    stored_run(tmp_path, source, shot=7, **FIRST_SETTINGS)
    return source, samples


@pytest.fixture(scope="module")
def unchanged_folder(tmp_path_factory):
    """Return a folder with such a run, for the tests that add nothing to its store."""
    folder = tmp_path_factory.mktemp("origin")
    stored_run(folder, noise_source(folder, n_samples=5000)[0], shot=7, **FIRST_SETTINGS)
    return folder


@pytest.fixture
def pulsed(tmp_path):
    """Return the `source` of an ECEI file whose recording pauses within its seventh chunk."""
    time = TIME + (np.arange(len(TIME)) >= 6300)
    path = write_exported_ecei_file(tmp_path / "ECEI.037000.GT.h5", time)
    return {
        "kind": "kstar_ecei",
        "path": path,
        "chunk_size": 1000,
        "offset_window_s": [-0.1, -0.09],
    }


def sample_files(run_folder):
    return sorted(run_folder.glob("samples.zarr/samples/c.*"))


def store_part(tmp_path, source, chunks, *, is_live=False):
    """Store some chunks of a source as the run "run", and return what stores more of them."""
    config = load(tmp_path, source=source, **FIRST_SETTINGS)
    with open_source(config) as opened:
        header = opened.header
        everything = list(read_chunks(opened))
    if is_live:
        header = replace(header, timebase=Timebase.live(1e5, 1000, 0.0))
    run_inline(config, header, [everything[i] for i in chunks], "run")

    def complete():
        """Fill the run in, as resuming it would."""
        store = store_for(config.storage)
        layout = store.record("run").samples
        for entry, data in zip(
            run_inline(config, header, everything, "whole"), everything, strict=True
        ):
            put_samples(store, PartKey("run", layout, entry.chunk, 0), header, data)
            store.put_entry("run", entry)

    return complete


def test_a_config_without_a_source_agrees_with_scipy(tmp_path, noise):
    source, samples = noise
    source["path"].unlink()
    run = reanalyzed(tmp_path, stft={"nfft": 32})
    check_noise_run(run, samples, nfft=32)
    assert not (tmp_path / "runs/new/samples.zarr").exists()
    assert (run.shot, run.has_samples) == (7, True)
    np.testing.assert_array_equal(run.signal((0.0123, 0.0456)), samples[:, 1230:4560])

    origin = f"run run in {tmp_path / 'runs'}"
    assert provenance(snapshot_of(run))["origin"] == origin
    rows = dict(status_rows(run))
    assert (rows["origin"], rows["samples"]) == (origin, "kept by run run for 5 of 5 chunks")


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"time_s": [0.00303, 1.051], "channels": ["1304", "1203", "1204"], "bad_channels": "1204"},
        {"chunk_size": 700, "max_chunks": 11, "reference_window_s": [0.011, 1.04]},
        {"chunk_size": 2500, "normalise": "none", "positions": {"1203": [1.9, 0.1]}},
    ],
    ids=["whole", "window", "short chunks", "long chunks"],
)
def test_source_settings_give_what_streaming_gives(tmp_path, pulsed, changes):
    stored_run(tmp_path, pulsed, **FIRST_SETTINGS)
    streamed = stored_run(tmp_path, pulsed | changes, "streamed", **OTHER_SETTINGS)
    pulsed["path"].unlink()
    assert np.isfinite(streamed["coherence"]).any()
    borrowing = reanalyzed(tmp_path, source=changes, **OTHER_SETTINGS)
    copying = reanalyzed(
        tmp_path, source=pulsed | changes, storage={"path": "elsewhere"}, **OTHER_SETTINGS
    )
    for run in borrowing, copying:
        assert_identical(run, streamed)
        for channels in None, ["1304", "1203"]:
            window_s = 0.0071, 0.0243
            xr.testing.assert_equal(
                run.signal(window_s, channels), streamed.signal(window_s, channels)
            )
    folders = tmp_path / "elsewhere/new", tmp_path / "runs/streamed"
    assert len(sample_files(folders[0])) == len(streamed.ledger)
    # The files themselves differ, because their checksums depend on the run.
    copy, original = (zarr.open_array(each / "samples.zarr/samples")[...] for each in folders)
    np.testing.assert_array_equal(copy, original, strict=True)


@pytest.mark.slow
def test_only_a_config_that_names_no_source_inherits_the_screening(tmp_path, pulsed):
    screening = {"bad_channels": "1204", "reference_window_s": [0.01, 0.02]}
    part = pulsed | {"time_s": [1.03, 1.06]}  # The reference window is not among these samples.
    stored_run(tmp_path, part | screening, **FIRST_SETTINGS)
    for name, given, streamed_with in (
        ("none", {}, screening),
        ("chunk", {"normalise": "chunk"}, {"bad_channels": "1204"}),
        ("whole", part, {}),
    ):
        streamed = stored_run(tmp_path, part | streamed_with, f"streamed-{name}", **FIRST_SETTINGS)
        assert_identical(
            reanalyzed(tmp_path, "run", name, source=given, **FIRST_SETTINGS), streamed
        )


@pytest.mark.slow
def test_a_reanalysis_of_a_reanalysis_needs_only_the_first_run(tmp_path, noise, caplog):
    source, samples = noise
    cut = {"time_s": [0.01, 0.04], "channels": "1-3"}
    reanalyzed(tmp_path, source=cut, **FIRST_SETTINGS)
    third = reanalyzed(tmp_path, "new", "third", source={"time_s": [0, 1]}, **OTHER_SETTINGS)
    assert "source.time_s is cut to the 0.01 to 0.04 s that the run has" in caplog.text
    assert_identical(third, stored_run(tmp_path, source | cut, "streamed", **OTHER_SETTINGS))

    shutil.rmtree(tmp_path / "runs/new")
    moved = (tmp_path / "runs").rename(tmp_path / "moved")
    fourth = reanalyzed(tmp_path, "third", "fourth", where=moved, **FIRST_SETTINGS)
    assert not (tmp_path / "runs").exists()
    assert not (moved / "fourth/samples.zarr").exists()
    np.testing.assert_array_equal(fourth.signal((0.015, 0.025)), samples[1:4, 1500:2500])


def test_stored_spectra_of_any_size_are_averaged_once_the_original_is_lost(
    tmp_path, noise, monkeypatch
):
    monkeypatch.setattr(averaging, "MAX_READ_BYTES", 0)
    monkeypatch.setattr(averaging, "MAX_READ_PER_SAMPLE_BYTE", 0)
    run = reanalyzed(tmp_path, stft={"nfft": 32}, analysis=["cross_spectrum"])
    shutil.rmtree(tmp_path / "runs/run")
    mean = run.average((0.01, 0.02), ref="0", cmp="3")
    Oracle(noise[1][:, 1000:2000], [0], [3], FS, 32).check("coherence", mean.coherence)


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
@pytest.mark.slow
def test_no_other_samples_stand_in_for_a_lost_original(tmp_path, noise, fate):
    source, _ = noise
    run = reanalyzed(tmp_path, stft={"nfft": 32})
    run.signal(WINDOW_S)
    shutil.rmtree(tmp_path / "runs/run")
    if fate == "replaced":
        stored_run(tmp_path, source, **FIRST_SETTINGS)
    assert not run.has_samples
    assert np.isfinite(run["coherence"]).all()
    assert dict(status_rows(run))["samples"] == "gone with run run, which kept them"
    for question in (
        lambda: run.signal(WINDOW_S),
        lambda: run.spectrogram("1", WINDOW_S),
        lambda: run.average(WINDOW_S, stft={"nfft": 16}),
        lambda: reanalyzed(tmp_path, "new", "third", **FIRST_SETTINGS),
    ):
        with pytest.raises(InputError, match=f"samples are those of run run, which .*{fate}"):
            question()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shot": 8}, "run run is of shot 7: remove it, or give --shot 7"),
        ({"source": {"fs": 2e5}}, "source.fs is 200000.0, and the samples .* with 100000.0"),
        ({"source": {"dataset": "other"}}, 'source.dataset is "other"'),
        ({"source": {"kind": "live"}}, 'source.kind is "live", .* with "array"'),
        ({"source": {"time_s": [1, 2]}}, "holds no samples: choose recorded times between 0 and"),
        ({"source": {"channels": "9"}}, "source.channels: '9' is neither a channel"),
        ({"source": {"reference_window_s": [0.04, 0.06]}}, "reaches beyond run run"),
        ({"source": {"tiem_s": [0, 1]}}, "did you mean 'time_s'"),
        ({"source": 5}, "source"),
        ({"storage": []}, "storage"),
        ({"senders": 2}, r"senders lists \['0', '1'\], and run run has a single sender"),
        ({"stft": {"nfft": 2048}}, "exceeds source.chunk_size 1000"),
        ({"origin": "nur"}, "has no run 'nur'"),
        ({"run_id": "run"}, "run run exists and was made from a stream: choose another --run-id"),
    ],
)
def test_what_cannot_apply_is_refused(unchanged_folder, settings, message):
    with pytest.raises(InputError, match=message):
        reanalyzed(unchanged_folder, **FIRST_SETTINGS | settings)
    assert store_at(unchanged_folder / "runs").run_ids() == ["run"]


def test_what_the_file_gave_may_be_stated(tmp_path):
    source = {"kind": "kstar_ecei", "path": write_ecei_file(tmp_path / "ECEI.022289.GT.h5")}
    first = stored_run(tmp_path, source | {"chunk_size": 8000}, **FIRST_SETTINGS)
    stated = {"fs": 5e4, "offset_window_s": [-0.099, -0.089]}
    assert_identical(reanalyzed(tmp_path, source=stated, **FIRST_SETTINGS), first)
    with pytest.raises(InputError, match=r"source\.offset_window_s is \[-0\.099,-0\.08\]"):
        reanalyzed(tmp_path, source={"offset_window_s": [-0.099, -0.08]})


def test_a_run_without_samples_is_refused(tmp_path, noise):
    without = reanalyzed(tmp_path, storage={"samples": False}, **FIRST_SETTINGS)
    assert not without.has_samples
    with pytest.raises(InputError, match=r"storage\.samples false.*stream the shot again"):
        reanalyzed(tmp_path, "new", "third")
    with pytest.raises(InputError, match=r"run ecei has format 1.*stream the shot again"):
        reanalyzed(tmp_path, "ecei", where=FORMAT_1 / "runs")


def test_a_used_id_takes_only_its_own_config_and_origin(tmp_path, noise, caplog):
    source, _ = noise
    caplog.set_level("INFO", "delta")
    for _ in range(2):
        reanalyzed(tmp_path, **FIRST_SETTINGS)
    assert "run new is complete already" in caplog.text
    stored_run(tmp_path, source, "twin", **FIRST_SETTINGS)
    for changes, message in (
        ({"stft": {"nfft": 32}}, "was begun with stft.nfft 64, not 32"),
        ({"source": {"max_chunks": 2}}, "was begun with source.max_chunks null, not 2"),
        ({"origin": "twin"}, "was made from run run in"),
    ):
        with pytest.raises(InputError, match=f"run new exists and {message}"):
            reanalyzed(tmp_path, **FIRST_SETTINGS | changes)


@pytest.mark.slow
def test_missing_chunks_stay_missing_until_the_original_has_them(tmp_path):
    source, _ = noise_source(tmp_path, n_samples=5000)
    complete_original = store_part(tmp_path, source, [0, 1, 3, 4])
    with pytest.raises(
        DeltaError, match="chunk 2 did not come: run run lacks the samples"
    ) as error:
        reanalyzed(tmp_path, **OTHER_SETTINGS)
    run = delta.open_run(tmp_path / "runs", "new")
    assert (error.value.exit_status, run.status) == (1, "incomplete")
    assert [entry.fate for entry in run.ledger] == [*["stored"] * 2, "missing", *["stored"] * 2]
    assert "filtered without chunk 2" in run.ledger[1].reason
    with pytest.raises(InputError, match=r"run run lacks samples in source\.reference_window_s"):
        reanalyzed(tmp_path, "run", "other", source={"reference_window_s": WINDOW_S})

    # No stream may take this run for its own.
    store = store_at(tmp_path / "runs")
    header = store.record("run").header
    store.put_state("run", State.now("complete"))
    assert find_unfinished_run(store, header) is None
    (tmp_path / "runs/new").rename(tmp_path / "runs/live")
    assert find_run_for_shot(store, header) == ("live-2", None)
    (tmp_path / "runs/live").rename(tmp_path / "runs/new")

    complete_original()
    reanalyzed(tmp_path, **OTHER_SETTINGS)
    assert run.status == "complete"
    assert_identical(run, stored_run(tmp_path, source, "streamed", **OTHER_SETTINGS))


@pytest.mark.slow
def test_only_the_past_of_an_unfinished_live_run_can_be_selected(tmp_path):
    source, _ = noise_source(tmp_path, n_samples=5000)
    store_part(tmp_path, source, range(3), is_live=True)
    with pytest.raises(InputError, match=r"has not ended, and has come to 0\.03 s"):
        reanalyzed(tmp_path, source={"time_s": [0.01, 0.04]}, **OTHER_SETTINGS)
    past = {"time_s": [0.005, 0.025]}
    streamed = stored_run(tmp_path, source | past, "streamed", **OTHER_SETTINGS)
    assert_identical(reanalyzed(tmp_path, source=past, **OTHER_SETTINGS), streamed)


@pytest.mark.slow
def test_a_damaged_chunk_fails_with_those_that_filter_it(tmp_path, noise):
    source, _ = noise
    shard = sample_files(tmp_path / "runs/run")[-1]
    sound = shard.read_bytes()
    shard.write_bytes(b"damage" + sound[6:])
    with pytest.raises(DeltaError, match=r"2 of 5 chunks failed.*chunk 4 of samples.*not match"):
        reanalyzed(tmp_path, **OTHER_SETTINGS)
    run = delta.open_run(tmp_path / "runs", "new")
    assert [entry.fate for entry in run.ledger] == ["stored"] * 3 + ["failed"] * 2
    shard.write_bytes(sound)
    reanalyzed(tmp_path, **OTHER_SETTINGS)
    assert_identical(run, stored_run(tmp_path, source, "streamed", **OTHER_SETTINGS))


def test_an_original_that_is_deleted_meanwhile_ends_the_run(tmp_path, noise, monkeypatch):
    analyse = task.ReanalysisJob.analyse

    def delete_first(self, chunk, rank):
        if chunk == 2:
            shutil.rmtree(tmp_path / "runs/run")
        return analyse(self, chunk, rank)

    monkeypatch.setattr(task.ReanalysisJob, "analyse", delete_first)
    with pytest.raises(StoreError, match=r"run run in .* can no longer be read"):
        reanalyzed(tmp_path, processor={"chunks_in_flight": 1}, **FIRST_SETTINGS)
    fates = [entry.fate for entry in delta.open_run(tmp_path / "runs", "new").ledger]
    assert fates == ["stored", "stored", "failed", "missing", "missing"]
