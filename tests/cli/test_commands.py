"""The commands that need no other process, run in this one."""

import csv
import json
import signal
import subprocess
import sys

import h5py
import pytest
import xarray as xr

import delta
from delta.cli.common import print_table
from delta.config.loading import ConfigFile
from delta.errors import InputError, PeerError, StoreError
from delta.runtime.status_channel import CHANNEL_VARIABLE, open_status_channel
from delta.runtime.status_events import Failed
from delta.storage.samples import StoredSamples
from tests.support.legacy_configs import FORM_2022
from tests.support.records import noise_source, stored_run


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A folder with the complete run "noise" of 8 chunks."""
    folder = tmp_path_factory.mktemp("cli")
    source, _ = noise_source(folder)
    stored_run(folder, source, "noise", stft={"nfft": 64}, analysis=["coherence"]).close()
    return folder / "runs"


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "config.json"
    path.write_text(json.dumps({"source": {"kind": "kstar_ecei", "path": "{shot}.h5"}}))
    return path


def test_the_version(invoke):
    assert invoke("--version").stdout.split()[-1] == delta.__version__


def test_the_command_line_starts_without_the_large_libraries():
    code = "import sys, delta.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "delta.cli" in loaded
    assert not loaded & {"scipy", "xarray", "matplotlib", "mpi4py", "adios2", "zarr", "pymongo"}


def test_shot_and_set_reach_the_config_and_a_wrong_one_is_one_line(invoke, config, tmp_path):
    missing = invoke("check", "--config", config, "--shot", 7, status=2)
    assert str(tmp_path / "7.h5") in missing.stderr
    wrong = invoke("check", "--config", config, "--shot", 7, "--set", "stft.nftt=64", status=2)
    (line,) = wrong.stderr.splitlines()
    assert line.endswith(
        f"check: error: {config}: stft.nftt is not a known key: did you mean 'nfft'?"
    )
    assert not wrong.stdout


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("run --config c.json --slow nan", "give a number of seconds"),
        ("run --config c.json --watch --run-id a", "remove --run-id"),
        ("run --config c.json --watch --run_id a", "remove --run-id"),
        ("doctor --shot 1", "need a --config"),
        ("tune --write", "need a --config"),
        ("convert-config", "give the config to convert"),
        ("bench nothing", "is not one of"),
    ],
)
def test_options_that_cannot_work(invoke, words, phrase):
    assert phrase in invoke(*words.split(), status=2).stderr


@pytest.mark.parametrize(
    ("error", "event"),
    [
        (InputError("wrong: mend it"), Failed("wrong: mend it", 2, is_secondary=False)),
        (StoreError("full: make room"), Failed("full: make room", 1, is_secondary=False)),
        (PeerError("it has gone"), Failed("it has gone", 1, is_secondary=True)),
    ],
)
def test_a_supervised_command_leaves_its_error_to_the_supervisor(invoke, monkeypatch, error, event):
    def fail(_file):
        raise error

    monkeypatch.setattr(ConfigFile, "load", fail)
    with open_status_channel() as channel:
        monkeypatch.setenv(CHANNEL_VARIABLE, channel.environment[CHANNEL_VARIABLE])
        assert not invoke("check", "--config", "c.json", status=event.exit_status).output
        assert list(channel.receive()) == [event]
    # Once the supervisor has gone, the command says it itself.
    assert str(error) in invoke("check", "--config", "c.json", status=event.exit_status).stderr


def test_runs_and_status(invoke, store):
    heading, row = (line.split() for line in invoke("runs", store).stdout.splitlines())
    assert (heading[0], row[0]) == ("RUN", "noise")
    assert row[-6:] == ["complete", "8/8", "yes", "?", "?", "coherence"]
    (summary,) = json.loads(invoke("runs", store, "--json").stdout)
    assert (summary["run_id"], summary["status"]) == ("noise", "complete")
    assert "chunks 0-7" in invoke("status", store).stdout
    ledger = json.loads(invoke("status", store, "noise", "--json").stdout)["ledger"]
    assert [entry["fate"] for entry in ledger] == ["stored"] * 8
    assert "did you mean 'noise'" in invoke("status", store, "noize", status=2).stderr


def test_export_writes_the_selected_pair(invoke, store, tmp_path):
    assert invoke("export", store, "--out", "a.csv", "--ref", 0, "--cmp", 1).stdout == "a.csv\n"
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert {(row["analysis"], row["ref"], row["cmp"]) for row in rows} == {("coherence", "0", "1")}
    assert len(rows) == 8 * 33


def test_export_takes_windows_nfft_and_filters(invoke, store, tmp_path):
    words = ["export", store, "--out", "a.nc", "--analysis", "spectrogram", "--nfft", 16]
    words += ["--time-s", 0.001, 0.012, "--time-s", 0.03, 0.035, "--preprocess"]
    invoke(*words, "[{kind: decimate, factor: 2}]")
    invoke(*words, "[{", status=2)
    found = xr.load_dataset(tmp_path / "a.nc").spectrogram
    assert (found.frequency.size, found.frequency.max(), found.n_windows) == (9, 25e3, 2)


@pytest.mark.parametrize(
    "words",
    [
        ["export", "--analysis", "average", "--out", "a.nc"],
        ["export", "--analysis", "spectrogram", "--out", "a.nc"],
        ["plot", "--view", "pair_phase", "--nfft", 64, "--out", "a.png"],
    ],
)
def test_a_short_window_gets_the_flag_for_an_nfft_that_fits(invoke, store, words):
    result = invoke(*words, store, "--time-s", 0, 5e-4, status=2)
    assert "lengthen the window, or use --nfft 32" in result.stderr


def test_a_signal_ends_an_export_and_leaves_no_file(invoke, store, tmp_path, monkeypatch):
    read = StoredSamples.read

    def signal_and_read(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return read(*arguments)

    monkeypatch.setattr(StoredSamples, "read", signal_and_read)
    invoke("export", store, "--out", "out/a.mat", "--analysis", "samples", status=1)
    assert not list((tmp_path / "out").iterdir())


def test_simulate_writes_the_shot_that_is_asked_for(invoke, tmp_path):
    assert "a.h5: 2 chunks" in invoke("simulate", "a.h5", "--chunks", 2, "--shot", 5).stdout
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["ECEI"].attrs["ShotNum"] == 5


def test_tune_proposes_cpus_for_the_named_role_only(invoke):
    placement = json.loads(invoke("tune", "--role", "generator", "--json").stdout)["placement"]
    assert {role: set(groups) for role, groups in placement.items()} == {
        "generator": {"send", "compression"}
    }


@pytest.mark.parametrize(("flags", "has_relay"), [([], False), (["--middleman"], True)])
def test_convert_config_keeps_the_second_hop_on_request(invoke, tmp_path, flags, has_relay):
    (tmp_path / "old.json").write_text(json.dumps(FORM_2022))
    invoke("convert-config", "old.json", "--out", "new.yaml", *flags)
    converted = ConfigFile(tmp_path / "new.yaml").load()
    assert (converted.shot, converted.stft.nfft) == (22289, 64)
    assert (converted.relay is not None) == has_relay


def test_examples_says_what_it_has_kept(invoke):
    assert "delta-examples/paper.json\n" in invoke("examples").stdout
    assert "paper.json is there already, and is kept" in invoke("examples").stdout


def test_a_table_is_aligned_and_cannot_control_the_terminal(capsys):
    print_table([("a", 1), ("\x1b[2J", "")])
    assert capsys.readouterr().out == "a        1\n\\x1b[2J\n"
