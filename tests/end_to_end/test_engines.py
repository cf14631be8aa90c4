"""One line of config changes the engine, and nothing else changes."""

import h5py
import numpy as np
import pytest

import delta
from tests.support.ecei_files import write_ecei_file
from tests.support.gate import GATED_ANALYSES
from tests.support.legacy_configs import FORM_2022
from tests.support.processes import hop, wait_for
from tests.support.records import array_source, check_noise_run

pytestmark = pytest.mark.slow


@pytest.fixture
def counts(tmp_path, noise):
    samples = (200 * noise[1]).astype(np.int16)
    return array_source(tmp_path, samples, 1000), samples


@pytest.mark.parametrize("engine", ["DataMan", "SST", "TCP", "BP5", "HDF5"])
def test_a_middleman_forwards_what_is_compressed_and_kills_lose_nothing(
    launch, configure, gate, counts, tmp_path, engine
):
    more = {"streams": 2, "dead_after_s": 3, "delete_stored": engine == "HDF5"}
    config = configure(
        source=counts[0],
        transport=hop(engine, compression="zstd", archive="raw.h5", **more),
        relay=hop(engine, **more),
        analysis=GATED_ANALYSES,
    )
    gate.hold(1)
    middleman = launch.role("middleman", config)
    generator = launch.role("generator", config)
    wait_for(lambda: list(tmp_path.rglob("*-zstd-*.samples")), "a compressed chunk")
    processor = launch.role("processor", config, "--run-id", "r")
    gate.wait_in_flight(tmp_path / "runs")
    if engine == "SST":
        assert "listens on every interface" in generator.log
        processes = [process for role in (generator, processor) for process in role.processes()]
        assert "0.0.0.0" in {c.laddr.ip for process in processes for c in process.net_connections()}
    gate.kill(generator, processor)
    gate.open()
    launch.role("generator", config)
    launch.role("processor", config, "--run-id", "r").ends_with(0)
    middleman.ends_with(0)
    check_noise_run(delta.open_run(tmp_path / "runs"), counts[1])
    with h5py.File(tmp_path / "raw.h5") as archive:
        np.testing.assert_array_equal(archive["data"], counts[1])
    assert not list(tmp_path.rglob("chunk-*.h5"))


@pytest.mark.parametrize("engine", ["SST", "TCP", "HDF5"])
def test_a_live_producer(launch, configure, counts, tmp_path, engine):
    config = configure(source={"chunk_size": 1000}, transport=hop(engine, compression="lz4"))
    processor = launch.role("processor", config)
    with delta.open_stream(config, fs=1e5, channels=5, linger_s=None) as stream:
        stream.write(counts[1])
    processor.ends_with(0)
    check_noise_run(delta.open_run(tmp_path / "runs"), counts[1])


@pytest.mark.parametrize("engine", ["SST"])
def test_a_config_of_the_original_delta(launch, tmp_path, engine):
    section = {
        "engine": engine.lower(),
        "params": {"DataTransport": "WAN", "OpenTimeoutSecs": "600"},
    }
    write_ecei_file(tmp_path / "a.h5")
    launch.config("old.json", **FORM_2022 | {"transport_rx": section})
    run_id = launch.run("old.json").ends_with(0).out.strip()
    run = delta.open_run(tmp_path / "out", run_id)
    assert (run.status, run.config["transport"]["engine"]) == ("complete", "SST")
