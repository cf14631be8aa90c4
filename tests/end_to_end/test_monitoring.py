"""What the roles show while they work, and leave behind."""

import pytest

from tests.support.processes import hop, wait_for
from tests.support.roles import ONE_CHUNK_ONLY, scrape

pytestmark = pytest.mark.slow


def test_each_role_serves_its_metrics(launch, configure):
    config = configure(relay=hop())
    # The generator sends one chunk, and then waits for an hour.
    generator = launch.role("generator", config, "--metrics", 0, *ONE_CHUNK_ONLY)
    middleman = launch.role("middleman", config, "--metrics", "127.0.0.1:0")
    wait_for(lambda: scrape(middleman).get(("delta_queue_chunks", "spool")) == 1, "the spool")
    assert scrape(generator)["delta_bytes_total", "sent"] == 5 * 1000 * 4
    wait_for(lambda: scrape(generator)["delta_queue_chunks", "unacked"] == 0, "the ack")

    processor = launch.role("processor", config, "--metrics", 0, ranks=2)
    wait_for(lambda: scrape(middleman)["delta_queue_chunks", "spool"] == 0, "the spool to empty")
    metrics = scrape(processor)
    assert metrics["delta_chunks_total", "received"] == metrics["delta_chunks_total", "stored"] == 1
    assert metrics["delta_queue_chunks", "processor"] == 0
    assert metrics["delta_stage_seconds_count", "stft"] == 1
    assert metrics["delta_stage_seconds_sum", "store"] > 0
    launch.role("generator", config, "--metrics", "many").ends_with(2, "give a port")


def test_frames_are_drawn_once_the_run_is_complete(launch, configure, tmp_path):
    signal = {"kind": "signal", "time_s": [0.00998, 0.01001]}
    config = configure(analysis=[signal], frames={"path": "plots"})
    launch.run(config, "--run-id", "a").ends_with(0, "3 frames are in")
    assert sorted(p.name for p in tmp_path.glob("plots/*")) == [f"a.0000{i}.png" for i in range(3)]
    config = configure(analysis=["signal"], frames={"path": "plots"})
    launch.delta("check", "--config", config).ends_with(2, "with a time_s")
