"""Small sources and configs, and the check of a whole run against SciPy."""

import json

import h5py
import numpy as np

import delta
from delta.bench.inline import read_chunks, run_inline
from delta.config.loading import ConfigFile
from delta.sources import open_source
from tests.support.oracle import Oracle, mixed_noise

FS = 1e5


def load(folder, **settings):
    """Write the settings as a config file in the folder, and return the loaded config."""
    path = folder / "config.json"
    path.write_text(json.dumps(settings, default=str))
    return ConfigFile(path).load()


def read_array(path, **source):
    """Return the header of a source of the kind "array", and all its samples, chunk by chunk."""
    source = {"kind": "array", "path": path, "chunk_size": 700} | source
    with open_source(load(path.parent, source=source, stft={"nfft": 64})) as opened:
        return opened.header, np.hstack([*map(opened.read, opened.header.timebase.chunks())])


def noise_source(folder, n_channels=5, n_samples=8000, chunk_size=1000):
    """Write correlated noise to a file, and return a config's `source` and the samples."""
    samples = mixed_noise(n_channels, n_samples).astype(np.float32)
    np.savez(folder / "noise.npz", data=samples, fs=FS)
    return {"kind": "array", "path": folder / "noise.npz", "chunk_size": chunk_size}, samples


def relative_fluctuation(shot_file, names, chunk):
    """Return dT/T of a simulated shot's chunk, worked out from the file with h5py alone."""
    with h5py.File(shot_file) as file:
        volts = np.array([file[f"ECEI/ECEI_GT{name}/Voltage"][:] for name in names]) * 1e-4
    signal = volts[:, chunk * 10_000 : (chunk + 1) * 10_000]
    signal = signal - np.median(volts[:, 500:5500], axis=1, keepdims=True)
    return signal / signal.mean(axis=1, keepdims=True) - 1


def check_chunk(run, chunk, samples, names, fs, nfft, bad=()):
    """Check that every analysis of one chunk agrees with SciPy.

    `samples` are that chunk's, with a row for each of `names`. The pairs that have one of the rows
    in `bad` must be NaN.
    """
    row = {name: i for i, name in enumerate(names)}
    oracles = {}
    assert list(run), "the run has no analysis to check"
    for name in run:
        result = run[name].isel(time=chunk).load()
        if name == "first_sample":  # This is the analysis of gate.py.
            np.testing.assert_allclose(result, samples[:, 0], rtol=1e-6)
            continue
        ref, cmp = (np.array([row[n] for n in result[end].values]) for end in ("ref", "cmp"))
        has_bad_channel = np.isin(ref, bad) | np.isin(cmp, bad)
        assert result[has_bad_channel].isnull().all()
        assert result[~has_bad_channel].notnull().all()
        key = ref.tobytes(), cmp.tobytes()
        if key not in oracles:
            oracles[key] = Oracle(samples, ref[~has_bad_channel], cmp[~has_bad_channel], fs, nfft)
        oracles[key].check(result.attrs["kind"], result[~has_bad_channel])


def check_samples(run, samples):
    """Check that a run without a calibration has kept exactly these samples, (channel, time)."""
    np.testing.assert_array_equal(run.signal(None, preprocess=[]), samples)


def check_noise_run(run, samples, chunk_size=1000, nfft=64):
    """Check that a run of these samples is complete, and that all of it agrees with SciPy."""
    n_chunks = samples.shape[1] // chunk_size
    assert run.status == "complete"
    assert [entry.fate for entry in run.ledger] == ["stored"] * n_chunks
    check_samples(run, samples)
    names = run.channels.channel.values.tolist()
    loaded = {name: run[name].load() for name in run}
    for chunk, part in enumerate(np.split(samples, n_chunks, axis=1)):
        check_chunk(loaded, chunk, part, names, FS, nfft)


def stored_run(folder, source, run_id="run", **settings):
    """Analyse and store a source in this process, without a hop, and return the run.

    This is the quick way to a run for a test that only reads one.
    """
    config = load(folder, source=source, **settings)
    with open_source(config) as opened:
        run_inline(config, opened.header, read_chunks(opened), run_id)
    return delta.open_run(config.storage.uri or config.storage.path, run_id)


def array_source(folder, samples, chunk_size, fs=FS, **arrays):
    """Write the samples, and any other arrays, to a file, and return a config's `source`."""
    np.savez(folder / "array.npz", data=samples, fs=fs, **arrays)
    return {"kind": "array", "path": folder / "array.npz", "chunk_size": chunk_size}


# Channel names that a page, Plotly, Matplotlib or a spreadsheet would act on.
MARKUP = [
    '<a href="/x">link</a>',
    "&amp; %{x} {{7*7}}",
    r"$\nosuch$ 温度",
    "=1+1",
    "_a;@SUM(1)",
    "<img src=x><i>",
]
