"""Real measurements from ASDEX Upgrade, through the whole chain."""

import numpy as np
import pytest

import delta
from tests.support.processes import hop
from tests.support.records import check_chunk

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
def test_agreement_with_scipy(launch, shared, request, backend, name, chunk_size, nfft, n_bad):
    path = shared / "data" / f"{name}.npz"
    where = request.getfixturevalue("mongo_uri") if backend == "mongo" else launch.folder / "runs"
    config = launch.config(
        source={"kind": "array", "path": path, "chunk_size": chunk_size},
        transport=hop(),
        relay=hop(),
        stft={"nfft": nfft},
        analysis=[{"kind": kind} for kind in KINDS],
        storage={"backend": backend, "uri" if backend == "mongo" else "path": where},
    )
    launch.delta("run", "--config", config).ends_with(0)

    with np.load(path) as record, delta.open_run(where) as run:
        data, fs = record["data"], float(record["fs"])
        names = [str(each) for each in record.get("names", range(len(data)))]
        assert run.status == "complete"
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
        found = delta.analyze(record["data"], record["fs"], 128, ref=0, cmp=5)
    at_mode = found.coherence.sel(frequency=2441.4, method="nearest")
    assert at_mode.item() == pytest.approx(0.9965, abs=5e-5)
