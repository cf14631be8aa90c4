"""The original Delta's configs and flags, and its stream to and from stock ADIOS2."""

import json
import signal
import sys
import time

import numpy as np
import pytest

import delta
from tests.support.ecei_files import FS, NAMES, VOLTS, write_ecei_file
from tests.support.legacy_configs import FORM_2020, FORM_2022
from tests.support.processes import hop
from tests.support.records import check_chunk
from tests.support.roles import run_under_way

pytestmark = pytest.mark.slow

NAME = "KSTAR_22289_ECEI_GT_1203-1304"
STREAM_ATTRS = {"dev": "GT", "SampleRate": FS, "TriggerTime": [-0.1, 0.06], "TFcurrent": 18000.0}
STREAM_ATTRS |= {"Mode": "X", "LoFreq": 94.0, "LensFocus": 500.0, "LensZoom": 200.0}

OPEN = """
import json, sys, time, adios2, numpy as np
engine, name, params, *rest = map(json.loads, sys.argv[1:])
adios = adios2.Adios()
io = adios.declare_io("original")
io.set_engine(engine)
io.set_parameters(params)
"""
# DataMan's fast mode drops what is sent before a reader has subscribed, and ADIOS2 does not tell
# when that is. So the writer asks the kernel whether a subscription has come in on its data port,
# and then waits until ZeroMQ's threads have nothing left to do.
WRITER = """
import psutil, signal, socket, struct
HANDSHAKE_BYTES = 64 + 27  # ZeroMQ's greeting and its READY command
BYTES_RECEIVED_AT = 128  # in Linux's struct tcp_info

def has_subscriber():
    for connection in psutil.Process().net_connections("tcp"):
        if connection.laddr.port == int(params["Port"]) + 1 and connection.raddr:
            with socket.fromfd(connection.fd, socket.AF_INET, socket.SOCK_STREAM) as end:
                info = end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
            if struct.unpack_from("Q", info, BYTES_RECEIVED_AT)[0] > HANDSHAKE_BYTES:
                return True
    return False

def is_zeromq_idle():
    threads = [psutil.Process(thread.id) for thread in psutil.Process().threads()]
    return all(t.status() == "sleeping" for t in threads if t.name().startswith("ZMQbg"))

attrs, dropped, hangs = rest
with adios2.Stream(io, name, "w") as stream:
    while params.get("TransportMode") == "fast" and not (has_subscriber() and is_zeromq_idle()):
        time.sleep(0.05)
    for step, volts in enumerate(np.split(np.load("volts.npy"), 8, axis=1)):
        stream.begin_step()
        if step == 0:
            stream.write_attribute("stream_attrs", json.dumps(attrs))
        if step not in dropped:
            stream.write("1203-1304", volts.copy(), volts.shape, [0, 0], volts.shape)
        stream.end_step()
        if step == hangs:
            signal.pause()
"""
READER = """
with adios2.Stream(io, name, "r") as stream:
    steps = [(s.read("1203-1304"), s.read_attribute("stream_attrs")) for s in stream.steps(8)]
np.save("read.npy", [volts for volts, _ in steps])
print(steps[0][1])
"""


@pytest.fixture(autouse=True)
def _shot(tmp_path):
    write_ecei_file(tmp_path / "a.h5")
    np.save(tmp_path / "volts.npy", VOLTS)


def start_stock_adios2(launch, program, engine, name, params, *rest):
    return launch.start(
        sys.executable, "-c", OPEN + program, *map(json.dumps, (engine, name, params, *rest))
    )


def write(launch, engine, name=NAME, params=None, attrs=STREAM_ATTRS, dropped=(), hangs=None):
    return start_stock_adios2(launch, WRITER, engine, name, params or {}, attrs, dropped, hangs)


def check_plasma(run, chunks=(5, 6, 7), quiet=slice(50, 550)):
    for chunk in chunks:
        signal = VOLTS[:, 1000 * chunk :][:, :1000] - np.median(VOLTS[:, quiet], axis=1)[:, None]
        check_chunk(run, chunk, signal / signal.mean(axis=1)[:, None] - 1, NAMES, FS, 64)


def current_config(launch, **settings):
    source = {"kind": "kstar_ecei", "path": "a.h5", "chunk_size": 1000} | settings.pop("source", {})
    return launch.config(shot=22289, source=source, stft={"nfft": 64}, **settings)


def plain_hop(**settings):
    transport = hop(protocol="plain", **settings)
    return transport, {key: str(value) for key, value in transport["params"].items()} | {
        "Timeout": "100"
    }


@pytest.mark.parametrize("form", [FORM_2020, FORM_2022], ids=["2020", "2022"])
def test_each_form_runs_with_the_originals_flags(launch, tmp_path, form):
    config = launch.config(**form)
    flags = "--run_id", "ABC123", "--num_ranks_preprocess", 4, "--num_ranks_analysis", 4
    processor = launch.role("processor", config, *flags, "--num_queue_threads", 2, ranks=2)
    launch.role("generator", config, "--slow", 0.01).ends_with(0, "corrected here")
    processor.ends_with(0)
    run = delta.open_run(tmp_path / "out", "ABC123")
    assert (run.status, run.config["processor"]["chunks_in_flight"]) == ("complete", 2)
    check_plasma(run)
    assert launch.run(config).ends_with(0).log.count("corrected here") == 1


@pytest.mark.parametrize("last", ["DataMan", "BP4"])
def test_three_roles_choose_their_sections(launch, tmp_path, last):
    sections = {
        "transport_rx": hop(),
        "transport_tx": {"engine": "SST"},
        "transport_far": hop(last),
    }
    config = launch.config(**FORM_2022 | sections)
    for role in [
        launch.role("generator", config, "--kstar"),
        launch.role(
            "middleman", config, "--transport_rx", "transport_rx", "--transport_tx", "transport_far"
        ),
        launch.role("processor", config, "--transport", "transport_far"),
    ]:
        role.ends_with(0)
    check_plasma(delta.open_run(tmp_path / "out"))


@pytest.mark.parametrize("way", ["as it is", "through the middleman", "with the original's config"])
def test_its_file_is_recognised_and_gives_what_the_shot_does(launch, tmp_path, way):
    settings = {"transport": {"engine": "BP4", "path": "."}, "storage": {"path": "out"}}
    config = current_config(launch, **settings | ({"relay": hop()} if "middleman" in way else {}))
    config = launch.config(**FORM_2022) if "config" in way else config
    roles = [
        launch.role(role, config) for role in ["processor", "middleman"][: 1 + ("middleman" in way)]
    ]
    roles[0].wait_for_log("waiting for")
    for role in (write(launch, "BP4", NAME + ".bp" * (way == "as it is")), *roles):
        role.ends_with(0)
    run = delta.open_run(tmp_path / "out")
    assert (run.status, run.shot, run.counts["stored"]) == ("complete", 22289, 8)
    check_plasma(run)
    with delta.open_shot(tmp_path / "a.h5") as shot:
        np.testing.assert_allclose([run.channels.R, run.channels.z], [shot.R, shot.z])
    np.testing.assert_allclose(run["coherence"].time, np.arange(8) * 0.02 - 0.09, atol=1e-12)


def test_its_pauses_and_an_offset_window_at_its_end(launch, tmp_path):
    np.save(tmp_path / "volts.npy", np.hstack([VOLTS[:, 5000:], VOLTS[:, :5000]]))
    write(launch, "BP4", attrs=STREAM_ATTRS | {"TriggerTime": [1, 0.08, 1.24]}).ends_with(0)
    config = current_config(launch, transport={"engine": "BP4", "path": NAME})
    launch.role("processor", config).ends_with(0)
    run = delta.open_run(tmp_path / "runs")
    centres = [1.01, 1.03, 1.05, 1.07, 1.17, 1.19, 1.21, 1.23]
    np.testing.assert_allclose(run["coherence"].time, centres)
    signal = VOLTS[:, 5000:6000] - np.median(VOLTS[:, 4500:5000], axis=1)[:, None]
    check_chunk(run, 0, signal / signal.mean(axis=1)[:, None] - 1, NAMES, FS, 64)
    refused = launch.role("processor", config, "--set", "source.max_chunks=4")
    refused.ends_with(2, "no step of it lies in the offset window")


@pytest.mark.parametrize(("mode", "has_middleman"), [("fast", False), ("reliable", True)])
def test_its_live_stream_is_read_and_a_gap_is_named(launch, tmp_path, mode, has_middleman):
    transport, params = plain_hop()
    window = {"offset_window_s": [-0.09, -0.07]}  # in two steps
    config = current_config(
        launch, transport=transport, source=window, **({"relay": hop()} if has_middleman else {})
    )
    middleman = launch.role("middleman", config) if has_middleman else None
    processor = launch.role("processor", config)
    write(launch, "DataMan", params=params | {"TransportMode": mode}, dropped=[6]).ends_with(0)
    processor.ends_with(1, "chunk 6 did not come")
    assert middleman is None or middleman.ends_with(0)
    run = delta.open_run(tmp_path / "runs")
    assert [entry.fate for entry in run.ledger] == ["stored"] * 6 + ["missing", "stored"]
    check_plasma(run, (5, 7), slice(500, 1500))


def test_silence_is_not_its_end_and_a_second_sending_completes_the_run(launch, tmp_path):
    transport, params = plain_hop(dead_after_s=2, redial_s=1)
    params["TransportMode"] = "reliable"
    config = current_config(launch, transport=transport)
    writer = write(launch, "DataMan", params=params, hangs=5)
    launch.role("processor", config, "--run-id", "mine").ends_with(1, "no step for 2 s")
    writer.kill()
    run = delta.open_run(tmp_path / "runs")
    assert (run.status, run.counts["stored"]) == ("incomplete", 6)
    write(launch, "DataMan", params=params)
    long_redial = "--set", "transport.redial_s=100"
    launch.role("processor", config, "--run-id", "mine", *long_redial).ends_with(0)
    check_plasma(run)


def test_a_second_writer_is_not_spliced_in(launch, tmp_path):
    transport, params = plain_hop()
    params["TransportMode"] = "fast"
    processor = launch.role("processor", current_config(launch, transport=transport))
    first = write(launch, "DataMan", params=params, hangs=2)
    run = run_under_way(tmp_path / "runs", 3)
    first.kill()
    write(launch, "DataMan", params=params | {"RendezvousReaderCount": "0"}, hangs=7)
    processor.ends_with(1, "another writer has taken over")
    assert (run.status, run.counts["stored"]) == ("incomplete", 3)


def test_another_device_or_recording_is_not_taken_for_the_one_asked_for(launch, tmp_path):
    config = launch.config(**FORM_2022)
    write(launch, "BP4", "other.bp", attrs=STREAM_ATTRS | {"dev": "GR"}).ends_with(0)
    refused = launch.role("processor", config, "--set", "transport.path=other.bp")
    refused.ends_with(2, "of the device GR, not GT")

    (tmp_path / "other.bp").rename(tmp_path / NAME.replace("GT", "GR"))
    writer = write(launch, "BP4", hangs=5)
    processor = launch.role("processor", config, "--run_id", "x")
    run_under_way(tmp_path / "out", 6)
    for command in (writer, processor):
        command.signal(signal.SIGTERM)
        command.process.wait()
    assert f"reading {tmp_path / NAME}" in processor.log
    np.save(tmp_path / "volts.npy", 2 * VOLTS)
    write(launch, "BP4").ends_with(0)
    launch.role("processor", config, "--run_id", "x").ends_with(2, "another recording")
    np.save(tmp_path / "volts.npy", VOLTS)
    write(launch, "BP4").ends_with(0)
    launch.role("processor", config, "--run_id", "x").ends_with(0)
    check_plasma(delta.open_run(tmp_path / "out"))


@pytest.mark.parametrize("engine", ["BP4", "DataMan"])
def test_stock_adios2_reads_what_the_generator_writes(launch, tmp_path, engine):
    transport, params = plain_hop()
    if engine == "BP4":
        transport, params = {"engine": "BP4", "protocol": "plain", "path": "."}, {}
    config = current_config(launch, transport=transport)
    generator = launch.role("generator", config)
    if engine == "BP4":
        generator.ends_with(0)
        launch.role("generator", config).ends_with(2, "holds an earlier stream")
    else:
        generator.wait_for_log("waiting for a reader")
        time.sleep(2)  # The reader is meant to come late, after the writer's time-out.
    reader = start_stock_adios2(launch, READER, engine, NAME, params).ends_with(0)
    generator.ends_with(0)
    read = np.load(tmp_path / "read.npy")
    assert (read.shape, read.dtype) == ((8, 4, 1000), np.float64)
    np.testing.assert_array_equal(np.hstack(read), VOLTS)
    assert json.loads(reader.out) == STREAM_ATTRS | {"TriggerTime": pytest.approx([-0.1, 0.06])}


@pytest.mark.parametrize(
    ("source", "phrase"),
    [({"channels": ["1203", "1304"]}, "one range"), ({"time_s": [0, 1]}, "source.max_chunks")],
)
def test_what_the_plain_form_cannot_carry(launch, source, phrase):
    config = current_config(launch, source=source, transport={"engine": "BP4", "protocol": "plain"})
    launch.role("generator", config).ends_with(2, phrase)
