"""What the roles show while they work, and leave behind."""

import re
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import hop, wait_for
from tests.support.roles import STUCK


def scrape(role):
    role.wait_for_log("metrics are on 127.0.0.1")
    port = re.search(r"metrics are on \S+ port (\d+)", role.log)[1]
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_each_role_serves_its_metrics(launch, configure):
    config = configure(relay=hop())
    # The generator sends one chunk, and then waits for an hour.
    generator = launch.role("generator", config, "--metrics", 0, *STUCK)
    middleman = launch.role("middleman", config, "--metrics", "127.0.0.1:0")
    wait_for(lambda: scrape(middleman).get(("delta_queue_chunks", "spool")) == 1, "the spool")
    assert scrape(generator)["delta_bytes_total", "sent"] == 5 * 1000 * 4
    wait_for(lambda: scrape(generator)["delta_queue_chunks", "unacked"] == 0, "the ack")

    processor = launch.role("processor", config, "--metrics", 0, ranks=2)
    wait_for(lambda: scrape(middleman)["delta_queue_chunks", "spool"] == 0, "the spool to empty")
    found = scrape(processor)
    assert found["delta_chunks_total", "received"] == found["delta_chunks_total", "stored"] == 1
    assert found["delta_queue_chunks", "processor"] == 0
    assert found["delta_stage_seconds_count", "stft"] == 1
    assert found["delta_stage_seconds_sum", "store"] > 0
    launch.role("generator", config, "--metrics", "many").ends_with(2, "give a port")


def test_frames_are_drawn_once_the_run_is_complete(launch, configure, tmp_path):
    signal = {"kind": "signal", "time_s": [0.00998, 0.01001]}
    config = configure(analysis=[signal], frames={"path": "plots"})
    launch.run(config, "--run-id", "a").ends_with(0, "3 frames are in")
    assert sorted(p.name for p in tmp_path.glob("plots/*")) == [f"a.0000{i}.png" for i in range(3)]
    config = configure(analysis=["signal"], frames={"path": "plots"})
    launch.delta("check", "--config", config).ends_with(2, "with a time_s")
