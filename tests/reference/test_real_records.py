"""Real measurements from ASDEX Upgrade, through the whole chain."""

import json
import math

import numpy as np
import pytest

import delta
from tests.support.processes import hop
from tests.support.records import check_chunk, stored_run

KINDS = ["cross_spectrum", "cross_power", "coherence", "cross_phase", "cross_correlation"]


@pytest.mark.parametrize("backend", ["local", "mongo"])
@pytest.mark.parametrize(
    ("name", "chunk_size", "nfft", "n_bad"),
    [
        ("aug_25091_ece", 1000, 128, 7),
        ("aug_30951_sxr", 2501, 128, 101),
        ("aug_23418_mirnov", 10_000, 500, 0),
    ],
)
@pytest.mark.slow
def test_agreement_with_scipy(launch, shared, request, backend, name, chunk_size, nfft, n_bad):
    path = shared / "data" / f"{name}.npz"
    where = request.getfixturevalue("mongo_uri") if backend == "mongo" else launch.folder / "runs"
    config = launch.config(
        source={"kind": "array", "path": path, "chunk_size": chunk_size},
        transport=hop(),
        relay=hop() if backend == "local" else None,
        stft={"nfft": nfft},
        analysis=[{"kind": kind} for kind in KINDS],
        storage={"backend": backend, "uri" if backend == "mongo" else "path": where},
    )
    launch.run(config).ends_with(0)

    with np.load(path) as record, delta.open_run(where) as run:
        data, fs = record["data"], float(record["fs"])
        names = [str(label) for label in record.get("names", range(len(data)))]
        assert run.status == "complete"
        assert len(run.ledger) == math.ceil(data.shape[1] / chunk_size)
        assert list(run) == KINDS
        for entry in run.ledger:
            samples = data[:, entry.chunk * chunk_size :][:, :chunk_size]
            assert entry.fate == ("stored" if samples.shape[1] > 1 else "skipped")
            if entry.fate == "stored":
                bad = np.flatnonzero(~(np.ptp(samples, axis=1) > 0))
                assert len(bad) == n_bad
                assert list(entry.bad_channels) == [names[row] for row in bad]
                check_chunk(run, entry.chunk, samples, names, fs, nfft, bad)


def test_the_check_value_of_the_ece_record(shared):
    with np.load(shared / "data/aug_25091_ece.npz") as record:
        result = delta.analyze(record["data"], record["fs"], 128, ref=0, cmp=5)
    at_mode = result.coherence.sel(frequency=2441.4, method="nearest")
    assert at_mode.item() == pytest.approx(0.9965, abs=5e-5)


def test_phase_locking_phase_and_power_match_fluctanas(shared):
    theirs = json.loads((shared / "reference/fluctana_ece.json").read_text())
    kinds, (ref, cmp) = ["phase_locking", "cross_phase", "cross_power"], theirs["rows"]
    with np.load(shared / "data/aug_25091_ece.npz") as record:
        data, fs = record["data"], record["fs"]
    result = delta.analyze(data, fs, 128, window=theirs["window"], analyses=kinds, ref=ref, cmp=cmp)
    result = result.isel(pair=0, frequency=slice(1, 64))
    np.testing.assert_allclose(result.phase_locking, theirs["phase_locking"], atol=1e-5)
    np.testing.assert_allclose(result.cross_phase, theirs["cross_phase"], atol=1e-4)
    np.testing.assert_allclose(result.cross_power * fs / 128, theirs["cross_power_per_bin"], 1e-4)


@pytest.mark.parametrize(
    ("name", "chunk_size", "nfft", "hz", "rows"),
    [
        *(("aug_25091_ece", 10_000, nfft, 2300, None) for nfft in (128, 256, 512)),
        ("aug_25091_ece", 832, 128, 2300, None),
        *(("aug_30951_sxr", 10_000, nfft, 82_000, ["5", "18", "20"]) for nfft in (128, 256, 512)),
        ("aug_30951_sxr", 1250, 256, 82_000, ["5", "18", "20"]),
    ],
)
@pytest.mark.slow
def test_the_known_lines_are_found(shared, tmp_path, name, chunk_size, nfft, hz, rows):
    source = {"kind": "array", "path": shared / "data" / f"{name}.npz", "chunk_size": chunk_size}
    modes = stored_run(tmp_path, source, stft={"nfft": nfft}, analysis=["band_rms"]).modes()
    near = modes.isel(mode=np.abs(modes.frequency - hz).argmin("mode"))
    if rows:  # The soft X-ray's line is a chirp of about 1 ms, among many lines from pick-up.
        assert near.clearest in rows
        assert 0.9 * hz < near.lowest_hz < hz < near.highest_hz < 1.15 * hz
        assert 0.637 < near.start < near.end - 1e-3 < 0.638
    else:
        assert near.frequency == pytest.approx(hz, rel=0.03)
        assert near.amplitude == modes.amplitude.max()
