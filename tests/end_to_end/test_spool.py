"""The middleman stores and forwards, and a receiver can keep an archive."""

import signal

import h5py
import numpy as np
import pytest

import delta
from tests.support.gate import GATED_ANALYSES
from tests.support.processes import hop, wait_for
from tests.support.records import FS, check_noise_run

pytestmark = pytest.mark.slow


def spooled(folder):
    return sorted(folder.glob("spool/*/*.samples"))


def test_the_generator_leaves_before_the_batch_job_starts(launch, configure, gate, noise, tmp_path):
    relay = hop(window_mb=0)  # The processor cannot take all the chunks at once.
    config = configure(transport=hop(dead_after_s=2), relay=relay, analysis=GATED_ANALYSES)
    middleman = launch.role("middleman", config)
    launch.role("generator", config).ends_with(0, "sent 8 chunks")
    noise[0]["path"].unlink()
    launch.role("middleman", config).ends_with(2, "in use by another process")
    middleman.kill()
    assert len(spooled(tmp_path)) == 8

    gate.hold_workers(0)
    middleman = launch.role("middleman", config)
    processor = launch.role("processor", config, "--set", "processor.chunks_in_flight=1")
    gate.wait_until_held()
    gate.kill(middleman)
    assert len(spooled(tmp_path)) == 8  # What is sent but not acked is kept.

    gate.open()
    middleman = launch.role("middleman", config)
    processor.ends_with(0)
    middleman.ends_with(0, "holds chunks 0-7")
    check_noise_run(delta.open_run(tmp_path / "runs"), noise[1])
    assert not (tmp_path / "spool").exists()


@pytest.mark.parametrize("limit", ["setting", "disk"])
def test_a_full_spool_holds_the_generator_back(launch, configure, noise, tmp_path, request, limit):
    folder, spool = tmp_path, {"max_gb": 70e-6}
    if limit == "disk":
        disk = request.getfixturevalue("small_disk")
        (disk.path / "room").write_bytes(bytes(70_000))
        disk.fill()
        (disk.path / "room").unlink()
        folder, spool = disk.path, {"path": disk.path / "spool"}
    config = configure(relay=hop(), spool=spool)
    generator, middleman = (launch.role(role, config) for role in ("generator", "middleman"))
    middleman.wait_for_log("the generator has to wait")
    assert len(spooled(folder)) == 3  # of 20 kB
    assert generator.process.poll() is None
    for role in (launch.role("processor", config), middleman, generator):
        role.ends_with(0)
    check_noise_run(delta.open_run(tmp_path / "runs"), noise[1])


def test_a_chunk_that_rots_in_the_spool_is_fetched_again(launch, configure, noise, tmp_path):
    config = configure(relay=hop())
    middleman = launch.role("middleman", config)
    launch.role("generator", config).ends_with(0)
    rotten = spooled(tmp_path)[2]
    rotten.write_bytes(rotten.read_bytes()[::-1])
    processor = launch.role("processor", config)
    middleman.wait_for_log("chunk 2 must be sent again")
    wait_for(lambda: not spooled(tmp_path), "what is acked to be deleted")
    launch.role("generator", config).ends_with(0, "sent 1 chunk")
    for role in (processor, middleman):
        role.ends_with(0)
    check_noise_run(delta.open_run(tmp_path / "runs"), noise[1])


def test_a_spool_that_is_older_than_its_source(launch, configure, noise, tmp_path):
    config = configure(transport=hop(dead_after_s=2), relay=hop())
    middleman = launch.role("middleman", config)
    launch.role("generator", config).ends_with(0)
    middleman.signal(signal.SIGTERM)
    middleman.ends_with(1, "keeps chunks 0-7")
    np.savez(noise[0]["path"], data=-noise[1], fs=FS)
    middleman = launch.role("middleman", config)
    launch.role("generator", config).ends_with(2, f"delete {spooled(tmp_path)[0].parent}")
    launch.role("processor", config).ends_with(0, "not those of the noise.npz that is here")
    middleman.ends_with(0)
    assert not (tmp_path / "spool").exists()


@pytest.mark.parametrize("key", ["transport", "relay"])
def test_an_archive_holds_the_samples_and_gives_the_same_results(launch, shot_file, tmp_path, key):
    names = ["1204", "1304", "0305"]
    source = {"kind": "kstar_ecei", "path": shot_file, "channels": names, "time_s": [0, 0.045]}
    settings = {"source": source, "transport": hop(), "relay": hop()}
    settings[key]["archive"] = "raw/{shot}.h5"
    config = launch.config(shot=22289, **settings)
    launch.run(config, "--run-id", "first").ends_with(0)
    assert [path.name for path in (tmp_path / "raw").iterdir()] == ["22289.h5"]
    with h5py.File(shot_file) as shot, h5py.File(tmp_path / "raw/22289.h5") as archive:
        recorded = [shot[f"ECEI/ECEI_GT{name}/Voltage"][10_000:32_500] for name in names]
        np.testing.assert_array_equal(archive["data"], np.array(recorded), strict=True)
        assert (archive["fs"][()], list(archive["names"].asstr())) == (5e5, names)

    refused = launch.run(config, "--set", "source.channels=0101")
    refused.ends_with(2, "holds other samples", f"{key}.archive")

    again = launch.config(source={"kind": "kstar_ecei", "path": "raw/22289.h5"}, transport=hop())
    launch.run(again, "--run-id", "second").ends_with(0)
    first, second = (delta.open_run(tmp_path / "runs", name) for name in ("first", "second"))
    assert second.channels.identical(first.channels)
    for name in first:
        assert first[name][:2].notnull().any()
        assert second[name].load().identical(first[name].load())


def test_an_archive_is_filled_for_a_run_that_is_complete(launch, configure, noise, tmp_path):
    words = configure(), "--run-id", "mine"
    launch.run(*words).ends_with(0)
    launch.run(*words, "--set", "transport.archive=raw.h5").ends_with(0, "archived chunks 0-7")
    with h5py.File(tmp_path / "raw.h5") as archive:
        np.testing.assert_array_equal(archive["data"], noise[1])
        assert archive["fs"][()] == FS
