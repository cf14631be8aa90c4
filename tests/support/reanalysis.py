"""Analyses a stored run again in this process, and compares two runs bit for bit."""

import json
from contextlib import closing

import numpy as np
import xarray as xr

import delta
from delta.config.loading import ConfigFile
from delta.processor.reanalysis.role import reanalyze
from delta.results.run import snapshot_of
from delta.runtime.stop import Stop

# These settings differ from those of the originals, and their filter needs margins.
OTHER_SETTINGS = {
    "stft": {"nfft": 32},
    "preprocess": [{"kind": "bandpass", "band_hz": [3000, 20000], "order": 2}],
    "analysis": ["coherence", "cross_power", "signal"],
}


def reanalyzed(folder, origin="run", run_id="new", where=None, **settings):
    """Analyse a run again, by default one of `folder`/runs, and return the new run."""
    path = folder / "again.json"
    path.write_text(json.dumps({"processor": {"kernel_workers": 2}} | settings, default=str))
    with closing(Stop()) as stop:
        where = str(where or folder / "runs")
        config, run_id = reanalyze(where, origin, ConfigFile(path), run_id, stop)
    return delta.open_run(config.storage.uri or config.storage.path, run_id)


def assert_identical(run, streamed):
    """Assert that two runs have the same ledger, and the same bits in every result and summary."""
    ours = snapshot_of(run)
    theirs = snapshot_of(streamed)
    assert ours.record.stored_outputs == theirs.record.stored_outputs
    assert ours.record.header.channels == theirs.record.header.channels
    assert ours.timebase.spans == theirs.timebase.spans
    assert list(run), "the run has no analysis to compare"
    for name in run:
        xr.testing.assert_equal(run[name].load(), streamed[name].load())
    for entry, expected in zip(run.ledger, streamed.ledger, strict=True):
        for field in ("fate", "bad_channels", "absent_senders", "skipped_analyses"):
            assert getattr(entry, field) == getattr(expected, field)
        assert entry.sender_samples == expected.sender_samples
        assert entry.sender_samples or entry.checksum == expected.checksum
        for output in ours.record.summary:
            if ours.has(output, entry.chunk):
                arrays = (snapshot.read(output, entry.chunk) for snapshot in (ours, theirs))
                np.testing.assert_array_equal(*arrays)
