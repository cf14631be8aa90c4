"""delta.open_stream, with this process or one of its own as the producer."""

import sys

import h5py
import numpy as np
import psutil
import pytest
import xarray as xr

import delta
from tests.support.gate import GATED_ANALYSES
from tests.support.oracle import mixed_noise
from tests.support.processes import command_line, hop, wait_for
from tests.support.proxy import Proxy
from tests.support.records import FS, check_chunk, check_noise_run, check_samples
from tests.support.roles import run_under_way

pytestmark = pytest.mark.slow

NAMES = list("01234")
SAMPLES = mixed_noise(5, 30_000).astype(np.float32)
FOUR_CHUNKS_MB = 0.08
PRODUCER = """
import signal, sys, time, numpy, delta
stream = delta.open_stream(sys.argv[1], fs=1e5, channels=5, linger_s=float(sys.argv[2]))
samples = numpy.load("samples.npy")
stream.write(samples[:, :3000])
print("written", file=sys.stderr, flush=True)
while stream.status.delivered < int(sys.argv[3]):
    time.sleep(0.01)
stream.write(samples[:, 3000:5500])
print("and more", file=sys.stderr, flush=True)
signal.pause()
"""


@pytest.fixture
def live(configure):
    def write(**settings):
        return configure(source={"chunk_size": 1000}, **settings)

    yield write
    assert not sender_processes(psutil.Process().children())


def sender_processes(processes):
    return [p for p in processes if "delta.live.sender_process" in command_line(p)]


def plain_samples(run_folder):
    with xr.open_zarr(run_folder / "samples.zarr", chunks=None) as group:
        return group.samples.load()


def write_unevenly(stream, samples):
    cuts = np.sort(np.random.default_rng(0).integers(0, samples.shape[1], 12))
    for block in np.split(samples, [0, 1, *cuts], axis=1):
        block = block.copy()
        stream.write(block)
        block[...] = np.nan  # the producer may use its array again at once


@pytest.mark.parametrize("way", ["direct", "middleman", "BP5", "mongo"])
def test_blocks_of_any_length_make_a_run(launch, live, tmp_path, request, way):
    where, settings = tmp_path / "runs", {"transport": hop("BP5" if way == "BP5" else "DataMan")}
    settings["transport"]["archive"] = "raw.h5"
    if way == "middleman":
        settings["relay"] = hop()
    if way == "mongo":
        where = request.getfixturevalue("mongo_uri")
        settings["storage"] = {"backend": "mongo", "uri": where}
    config = live(**settings)
    roles = [launch.role("processor", config, "--run-id", "live", ranks=2)]
    roles += [launch.role("middleman", config)] if way == "middleman" else []
    with delta.open_stream(
        config, fs=FS, channels=NAMES, start_s=2, z=range(5), linger_s=None
    ) as s:
        write_unevenly(s, SAMPLES[:, :3200])
        roles[0].wait_for_log("a live stream")
        run = delta.open_run(where, "live")
        wait_for(lambda: run.counts["stored"] == 3, "the whole chunks to be stored")
        assert (run.status, run["coherence"].sizes["time"]) == ("running", 3)
        check_chunk(run, 2, SAMPLES[:, 2000:3000], NAMES, FS, 64)
        check_samples(run, SAMPLES[:, :3000])
        if way == "direct":
            wait_for(lambda: len(plain_samples(where / "live")) == 3, "the Zarr array to grow")
        write_unevenly(s, SAMPLES[:, 3200:7400])
    for role in roles:
        role.ends_with(0)

    assert s.status == (8, 8, 0, 0)
    assert (run.status, run.counts["stored"]) == ("complete", 8)
    for chunk in range(8):
        check_chunk(run, chunk, SAMPLES[:, :7400][:, 1000 * chunk :][:, :1000], NAMES, FS, 64)
    np.testing.assert_allclose(run["coherence"].time[-2:], [2.065, 2.072])
    assert run["coherence"].segments.values.tolist() == [30] * 7 + [11]
    assert run.channels.z.values.tolist() == [0, 1, 2, 3, 4]
    with h5py.File(tmp_path / "raw.h5") as archive:
        np.testing.assert_array_equal(archive["data"], SAMPLES[:, :7400])
    check_samples(run, SAMPLES[:, :7400])
    if way != "mongo":
        plain = plain_samples(where / "live")
        np.testing.assert_array_equal(np.hstack(plain.values)[:, :7400], SAMPLES[:, :7400])
        assert plain.length[:, 0].values.tolist() == [1000] * 7 + [400]
        np.testing.assert_allclose(plain.time, 2 + 0.01 * np.arange(8))
        with xr.open_zarr(where / "live/coherence.zarr", chunks=None) as group:
            assert group.coherence.load().equals(run["coherence"].load())
    run.close()
    assert not (tmp_path / "spool").exists()


def test_what_spills_in_an_outage_is_sent_when_the_link_is_back(launch, live, gate, tmp_path):
    transport = hop()
    config = live(transport=transport, analysis=GATED_ANALYSES)
    gate.hold_workers(2)
    with (
        Proxy(transport["params"]["Port"]) as proxy,
        delta.open_stream(config, FS, 5, buffer_mb=FOUR_CHUNKS_MB, linger_s=None) as stream,
    ):
        words = "--run-id", "live", "--set", f"transport.params.Port={proxy.port}"
        processor = launch.role("processor", config, *words)
        stream.write(SAMPLES[:, :2000])
        run = run_under_way(tmp_path / "runs")
        stream.write(SAMPLES[:, 2000:4000])
        gate.wait_until_held()
        proxy.stall()  # not even a broken connection tells of it
        stream.write(SAMPLES[:, 4000:12_000])
        assert len(list(tmp_path.glob("spool/*/*.samples"))) >= 6
        proxy.cut(stay_down=True)
        wait_for(lambda: stream.status.spooled >= 10, "the rest to be spilled")

        # Neither the death of its sender process nor that of the processor loses any.
        sender_processes(psutil.Process().children())[0].kill()
        gate.kill(processor)
        gate.open()
        stream.write(SAMPLES[:, 12_000:])
        proxy.mend()
        processor = launch.role("processor", config, *words)
        wait_for(lambda: stream.status == (30, 30, 0, 0), "the spool to be sent")
    processor.ends_with(0)
    check_noise_run(run, SAMPLES)


def test_flush_sends_what_is_left_after_the_producer_has_ended(launch, live, tmp_path, caplog):
    config = live()
    with delta.open_stream(config, FS, 5, buffer_mb=FOUR_CHUNKS_MB, linger_s=0) as stream:
        stream.write(SAMPLES)
    assert stream.status == (30, 0, 30, 0)
    assert "python -m delta flush" in caplog.text
    launch.role("generator", config).ends_with(2, "source.kind")

    flush = launch.delta("flush", "--config", config)
    launch.role("processor", config).ends_with(0)
    flush.ends_with(0, "sent 30 chunks")
    check_noise_run(delta.open_run(tmp_path / "runs"), SAMPLES)
    launch.delta("flush", "--config", config).ends_with(0, "nothing")
    assert not (tmp_path / "spool").exists()


def test_when_the_spool_is_full_too_the_ledger_names_what_was_lost(launch, live, tmp_path):
    config = live(spool={"max_gb": 100e-6})
    stream = delta.open_stream(config, FS, 5, buffer_mb=FOUR_CHUNKS_MB, linger_s=0)
    stream.write(SAMPLES)
    with pytest.raises(delta.DeltaError, match=r"lost 25 chunks.*raise spool\.max_gb"):
        stream.close()
    launch.delta("flush", "--config", config)
    launch.role("processor", config).ends_with(1, "chunks 5-29 did not come")
    run = delta.open_run(tmp_path / "runs")
    assert run.status == "incomplete"
    assert [entry.fate for entry in run.ledger] == ["stored"] * 5 + ["missing"] * 25
    assert "buffer overflowed" in run.ledger[29].reason
    assert run["coherence"][5:].isnull().all()


@pytest.mark.parametrize("with_its_sender", [False, True])
def test_a_producer_that_is_killed_loses_nothing_that_was_safe(
    launch, live, gate, tmp_path, with_its_sender
):
    config = live(analysis=GATED_ANALYSES)
    gate.hold_workers(4)
    np.save(tmp_path / "samples.npy", SAMPLES)
    processor = launch.role("processor", config)
    producer = launch.start(sys.executable, "-c", PRODUCER, config, 100, 3)
    producer.wait_for_log("and more")
    gate.wait_until_held()  # The last whole chunk has reached the processor, and is not acked.
    if with_its_sender:
        sender_processes(launch.survivors())[0].kill()
    gate.kill(producer)
    gate.open()
    if with_its_sender:
        launch.delta("flush", "--config", config).ends_with(0)
    processor.ends_with(1, "the producer ended without closing its stream")
    launch.leaves_nothing()
    run = delta.open_run(tmp_path / "runs")
    assert run.status == "incomplete"
    assert [entry.fate for entry in run.ledger] == ["stored"] * (5 if with_its_sender else 6)
    for chunk in range(len(run.ledger)):
        check_chunk(run, chunk, SAMPLES[:, :5500][:, 1000 * chunk :][:, :1000], NAMES, FS, 64)
    assert not (tmp_path / "spool").exists()


def test_flush_finds_its_shot_and_the_stream_that_a_resumed_run_lacks(
    launch, live, gate, tmp_path, caplog
):
    config = live(analysis=GATED_ANALYSES)
    gate.hold_workers(2)
    with delta.open_stream(config, FS, 5, shot=7, linger_s=0) as older:
        older.write(-SAMPLES[:, :2000])
    processor = launch.role("processor", config, "--run-id", "later")
    with delta.open_stream(config, FS, 5, shot=7, linger_s=0) as stream:
        stream.write(SAMPLES[:, :2000])
        run = run_under_way(tmp_path / "runs")
        stream.write(SAMPLES[:, 2000:3000])
        gate.wait_until_held()
        gate.kill(processor)
        gate.open()
        stream.write(SAMPLES[:, 3000:4000])
    assert f"flush --config {config} --shot 7" in caplog.text
    launch.delta("flush", "--config", config).ends_with(2, "shot-7.live", "give --shot N")

    processor = launch.role("processor", config, "--run-id", "later")
    launch.delta("flush", "--config", config, "--shot", 7).ends_with(2, "is left as it is")
    processor.ends_with(0)
    check_noise_run(run, SAMPLES[:, :4000])
    assert len(list(tmp_path.glob("spool/*/*.samples"))) == 2


@pytest.mark.parametrize("owner", ["producer", "middleman"])
def test_a_chunk_that_rots_in_a_spool_is_named(launch, live, tmp_path, owner):
    config = live(relay=hop()) if owner == "middleman" else live()
    holder = launch.role("middleman", config) if owner == "middleman" else None
    with delta.open_stream(config, FS, 5, linger_s=None if holder else 0) as stream:
        stream.write(SAMPLES[:, :3000])
    (rotten,) = tmp_path.glob("spool/*/000001-*")
    rotten.write_bytes(rotten.read_bytes()[::-1])
    holder = holder or launch.delta("flush", "--config", config)
    launch.role("processor", config).ends_with(1, "chunk 1 did not come: corrupt in the spool")
    holder.ends_with(int(owner == "producer"), "chunk 1 is corrupt")
    fates = [entry.fate for entry in delta.open_run(tmp_path / "runs").ledger]
    assert fates == ["stored", "missing", "stored"]
    assert not list(tmp_path.glob("spool/*"))


def test_the_sender_process_of_a_killed_producer_spools_and_ends(launch, live, tmp_path):
    np.save(tmp_path / "samples.npy", SAMPLES)
    producer = launch.start(sys.executable, "-c", PRODUCER, live(), 1000, 0)
    producer.wait_for_log("and more")
    producer.kill()
    sender_processes(launch.survivors())[0].terminate()
    launch.leaves_nothing()
    assert len(list(tmp_path.glob("spool/*/*.samples"))) == 6


def test_a_producer_that_raises_says_so_in_the_run(launch, live, tmp_path):
    config = live()
    processor = launch.role("processor", config, "--shot", 9)
    processor.wait_for_log("waiting for")
    with delta.open_stream(config, FS, 5, linger_s=None):
        pass  # a stream without samples makes no run
    stream = delta.open_stream(config, FS, 5, linger_s=None)
    stream.write(SAMPLES[:, :1009])
    stream.write(SAMPLES[:, 1009])
    with pytest.raises(ZeroDivisionError), stream:
        raise ZeroDivisionError("in the solver")
    processor.ends_with(1, "the producer failed: ZeroDivisionError: in the solver")
    run = delta.open_run(tmp_path / "runs")
    assert (run.status, run.shot) == ("incomplete", 9)
    assert [entry.fate for entry in run.ledger] == ["stored", "skipped"]
    assert "too short: 10 samples" in launch.delta("status", "runs").ends_with(0).out
    assert (
        "live"
        in launch.delta("check", "--config", config, "--set", "source.kind=live").ends_with(0).out
    )


def test_a_live_stream_is_never_split_between_two_runs(launch, live, gate, tmp_path):
    config = live(relay=hop(), analysis=GATED_ANALYSES)
    gate.hold_workers(3)
    middleman, processor = (launch.role(role, config) for role in ("middleman", "processor"))
    with delta.open_stream(config, FS, 5, linger_s=None) as stream:
        stream.write(SAMPLES[:, :3000])
        run = run_under_way(tmp_path / "runs", 3)
        stream.write(SAMPLES[:, 3000:5000])
        gate.wait_until_held()
        gate.kill(processor)
        gate.open()
        stream.write(SAMPLES[:, 5000:6000])
    launch.role("processor", config, "--run-id", "new").ends_with(
        2, f"go on with --run-id {run.id}"
    )
    launch.role("processor", config).ends_with(0, f"run {run.id}: resuming")
    middleman.ends_with(0)
    check_noise_run(run, SAMPLES[:, :6000])


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ({"fs": 0}, "fs cannot be 0"),
        ({"channels": "abc"}, "channels must be a list"),
        ({"channels": ["a", "a"]}, "two channels are named 'a'"),
        ({"dtype": complex}, "integer or real"),
        ({"dtype": "f8", "buffer_mb": 0.1}, "raise buffer_mb"),
        ({"R": [1.0]}, "R must be 5 numbers"),
        ({"config": {"analysis": [{"kind": "coherence", "ref": "9"}]}}, r"analysis\[0\]\.ref"),
        ({"config": {"transport": {"params": {"IPAddress": "0.0.0.0"}}}}, "beyond loopback"),
        ({"config": "nowhere.json"}, "nowhere.json: cannot read it"),
    ],
)
def test_wrong_arguments(live, tmp_path, monkeypatch, arguments, phrase):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(delta.InputError, match=phrase):
        delta.open_stream(**{"config": {"transport": hop()}, "fs": FS, "channels": 5} | arguments)
    assert not list(tmp_path.glob("spool"))


def test_a_wrong_block_is_refused_and_spoils_nothing(launch, live, tmp_path):
    config = live(transport=hop("BP5"))
    with delta.open_stream(config, FS, 5, linger_s=None) as stream:
        stream.write(SAMPLES[:, :500])
        with pytest.raises(delta.InputError, match=r"shape \(500, 5\).*\(channel, time\)"):
            stream.write(SAMPLES[:, :500].T)
        with pytest.raises(delta.InputError, match="is float64 and the stream float32"):
            stream.write(SAMPLES.astype(float))
        stream.write(np.asfortranarray(SAMPLES[:, 500:2000].astype(">f4")))
    with pytest.raises(delta.InputError, match="closed"):
        stream.write(SAMPLES)
    launch.role("processor", config).ends_with(0)
    check_noise_run(delta.open_run(tmp_path / "runs"), SAMPLES[:, :2000])


def test_closing_does_not_wait_for_a_folder_that_holds_another_stream(tmp_path, caplog):
    config = {
        "shot": 1,
        "source": {"chunk_size": 1000},
        "transport": {"engine": "HDF5", "path": tmp_path / "streams"},
        "spool": {"path": tmp_path / "spool"},
    }
    for expected in [(2, 2, 0, 0), (2, 0, 2, 0)]:
        with delta.open_stream(config, fs=5e5, channels=3, linger_s=None) as stream:
            stream.write(np.ones((3, 2000)))
        assert stream.status == expected
    assert "python -m delta flush" in caplog.text
