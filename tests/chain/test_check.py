"""What `check` prints for a good config, and what it refuses."""

import pytest

from delta.chain.check import check_chain, check_live_chain
from delta.chain.demo import run_demo
from delta.errors import InputError
from delta.storage.local.store import LocalStore
from tests.support.records import load, noise_source

HDF5 = {"engine": "HDF5"}


def check(folder, stop, **settings):
    source, _ = noise_source(folder, n_samples=2010)
    config = load(folder, **{"source": source, "transport": HDF5, "stft": {"nfft": 64}} | settings)
    return dict(check_chain(config, None, stop))


def test_the_rows_describe_the_run_and_nothing_is_written(tmp_path, stop):
    relay = HDF5 | {"compression": "lz4", "delete_stored": True}
    rows = check(tmp_path, stop, relay=relay, analysis=["coherence"])
    assert (
        " ".join(rows) == "source read as chunks coherence summary transport relay samples results"
    )
    assert rows["source"].endswith("5 channels at 100 kHz, 0 to 0.0201 s")
    assert rows["chunks"] == "3 of 1000 samples and 30 segments; 1 too short to analyse"
    assert " pairs x 33 frequencies, " in rows["coherence"]
    assert rows["relay"].endswith("compression lz4, deleted once stored")
    assert f"into {tmp_path / 'runs'}, which has" in rows["results"]
    assert {path.name for path in tmp_path.iterdir()} == {"config.json", "noise.npz"}


def test_the_null_store_is_said_to_discard(tmp_path, stop):
    rows = check(tmp_path, stop, storage={"backend": "null"})
    assert (rows["samples"], rows["results"].endswith(", discarded")) == ("not kept", True)


def test_the_samples_count_towards_the_room_that_a_run_needs(tmp_path, stop, monkeypatch):
    settings = {"analysis": [{"kind": "skewness"}]}
    # These are three chunks of 5 x 1000 samples of four bytes, since the last one is padded.
    assert check(tmp_path, stop, **settings)["samples"].startswith("60.0 kB of float32, kept")
    monkeypatch.setattr(LocalStore, "free_bytes", lambda _self: 70_000)
    with pytest.raises(InputError, match=r"and the samples 60.0 kB, .* storage.samples false"):
        check(tmp_path, stop, **settings)
    assert check(tmp_path, stop, **settings, storage={"samples": False})["samples"] == "not kept"


def test_an_analysis_is_checked_against_the_sources_channels(tmp_path, stop):
    with pytest.raises(InputError, match="'9' is neither a channel"):
        check(tmp_path, stop, analysis=[{"kind": "coherence", "ref": "9"}])


def test_a_live_config_has_a_row_for_each_senders_hop(tmp_path, stop):
    config = load(tmp_path, source={"kind": "live"}, transport=HDF5, senders=["A", "B"])
    labels = [label for label, _ in check_live_chain(config, stop)]
    assert labels == ["source", "transport A", "transport B", "samples", "results"]


def test_the_demo_refuses_a_store_that_depends_on_the_shot(tmp_path, stop):
    with pytest.raises(InputError, match="--out cannot have"):
        run_demo(tmp_path / "{shot}", stop)
