"""Plug-ins, the analyses that users write, starting with the example in the manual."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import delta
from delta.analysis.plugins import declaration
from tests.support.oracle import Oracle
from tests.support.records import FS, noise_source, relative_fluctuation, stored_run

MANUAL = dict(
    re.findall(
        r"```(\w+)\n(.*?)```", (Path(__file__).parents[2] / "docs/extending.md").read_text(), re.S
    )
)
MODULE = """
import numpy as np
import delta

@delta.output(over="pair", unit="({})^2/Hz", axes="frequency", is_complex=True)
def spectrum(chunk):
    return np.mean(chunk.spectra[chunk.ref] * chunk.spectra[chunk.cmp].conj(), axis=1)

@delta.output(over=None, unit="s")
def last_time(chunk):
    return chunk.time[-1]

@delta.output(over=None, unit="{}", axes={"which": ["least", "most"], "n": [1, 2, 3]})
def extremes(chunk, sign=1):
    return sign * np.outer([chunk.signal.min(), chunk.signal.max()], [1, 2, 3])

@delta.output(unit="1")
def fragile(chunk):
    if 0.02 < chunk.time[1] < 0.03:
        raise SystemExit("enough")
    return np.ones(3 if chunk.time[1] > 0.07 else 5)

@delta.output(unit="1", axes={"time": [1]})
def clash(chunk): ...

def bare(chunk): ...
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MODULE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield noise_source(tmp_path)
    sys.modules.pop("mine", None)
    declaration.load_plugin.cache_clear()


@pytest.mark.slow
@pytest.mark.parametrize("way", ["named", "entry point"])
def test_the_manuals_histogram(launch, tmp_path, shot_file, way):
    (home := tmp_path / "home").mkdir()
    (home / shot_file.name).symlink_to(shot_file)
    (home / "my_analyses.py").write_text(MANUAL["python"])
    config = MANUAL["yaml"] + "transport: {engine: BP5}\n"
    if way == "entry point":
        (about := home / "mine-1.dist-info").mkdir()
        (about / "METADATA").write_text("Name: mine\nVersion: 1\n")
        group, line = re.search(r'"(.*)"\]\n(.*)', MANUAL["toml"]).groups()
        (about / "entry_points.txt").write_text(f"[{group}]\n" + line.replace('"', ""))
        config = config.replace("my_analyses:", "")
    (home / "shot.yaml").write_text(config)
    launch.role("generator", home / "shot.yaml").ends_with(0)
    launch.environment |= {"PYTHONPATH": str(home)} if way == "entry point" else {}
    launch.role("processor", home / "shot.yaml", ranks=3).ends_with(0)

    found = delta.open_run(home / "runs")["histogram"]
    assert dict(found.sizes) == {"time": 6, "channel": 8, "amplitude": 50}
    assert (found.units, found.amplitude.units) == ("samples", "dT/T")
    expected = np.histogram(
        relative_fluctuation(shot_file, ["1204"], 2), np.linspace(-0.1, 0.1, 51)
    )[0]
    assert found.sel(channel="1204")[2].values.tolist() == expected.tolist()
    assert found[0].isnull().all()  # before the plasma


@pytest.mark.parametrize("backend", ["local", pytest.param("mongo", marks=pytest.mark.slow)])
def test_any_declared_shape_is_stored_and_read(tmp_path, mine, backend, request):
    source, samples = mine
    analysis = [
        {"kind": "mine:spectrum", "ref": "3", "cmp": "1,4", "band_hz": [5e3, 3e4]},
        "mine:last_time",
        {"kind": "mine:extremes", "channels": "2", "options": {"sign": -1}},
    ]
    uri = {"uri": request.getfixturevalue("mongo_uri")} if backend == "mongo" else {}
    with stored_run(
        tmp_path, source, stft={"nfft": 64}, analysis=analysis, storage={"backend": backend, **uri}
    ) as run:
        Oracle(samples[:, 1000:2000], [3, 3], [1, 4], FS, 64).check(
            "cross_spectrum", run["spectrum"][1]
        )
        np.testing.assert_allclose(run["last_time"], np.arange(999, 8000, 1000) / FS, rtol=1e-6)
        most = run["extremes"].sel(which="most", n=2)
        np.testing.assert_allclose(most, -2 * samples[2].reshape(8, -1).max(axis=1))
        with pytest.raises(delta.InputError, match="only the other order"):
            run.pair("spectrum", "1", "3")
        for name in run if backend == "local" else ():
            with xr.open_zarr(tmp_path / f"runs/run/{name}.zarr", chunks=None) as plain:
                np.testing.assert_array_equal(plain[name], run[name])


def test_a_fault_fails_that_analysis_in_that_chunk(tmp_path, mine):
    run = stored_run(tmp_path, mine[0], stft={"nfft": 64}, analysis=["mine:fragile", "kurtosis"])
    failed = {entry.chunk: entry.reason for entry in run.ledger if entry.fate == "failed"}
    assert list(failed) == [2, 7]
    assert "SystemExit: enough (mine.py, line 20)" in failed[2]
    assert "returned float64 (3,), and declares float32 (5,)" in failed[7]
    assert run["kurtosis"].notnull().all()


@pytest.mark.parametrize(
    ("analysis", "message"),
    [
        ("mine:bare", "declares no output"),
        ("mine:absent", "cannot be imported"),
        ("nowhere:f", "cannot be imported.*beside the config"),
        ("a b:c d", "cannot be 'a b:c d'"),
        ("histogram", "package.module:function"),
        ("mine:clash", "'time' is taken"),
        ({"kind": "mine:extremes", "options": {"sing": 1}}, "options do not fit"),
        ({"kind": "mine:extremes", "ref": "1"}, "ref does not apply"),
    ],
)
def test_what_is_refused_before_the_run(tmp_path, mine, analysis, message):
    with pytest.raises(delta.InputError, match=message):
        stored_run(tmp_path, mine[0], stft={"nfft": 64}, analysis=[analysis])
