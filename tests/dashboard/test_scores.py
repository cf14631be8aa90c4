"""In a real browser, the scores of triage are shown at once, and fill in as their chunks come."""

from tests.support.browser import serve
from tests.support.processes import hop, wait_for
from tests.support.records import array_source
from tests.support.roles import ONE_CHUNK_ONLY, run_under_way
from tests.support.triage import CHUNK_SIZE, add_burst, quiet_samples


def test_the_scores_fill_in(visit, launch, tmp_path):
    source = array_source(tmp_path, add_burst(quiet_samples(), 13), CHUNK_SIZE)
    config = launch.config(
        source=source, transport=hop("TCP"), triage={"send": 0.25}, analysis=["auto_power"]
    )
    generator = launch.role("generator", config, *ONE_CHUNK_ONLY)
    processor = launch.role("processor", config)
    run_under_way(tmp_path / "runs", 1).close()
    dashboard = visit(serve(launch, tmp_path / "runs")[1])

    def counts():
        return {trace["name"]: len(trace["x"]) for trace in dashboard.traces("scores")}

    assert counts() == {"arrived": 1, "to come": 4, "unsent": 15}
    generator.kill()
    launch.role("generator", config).ends_with(0)
    processor.ends_with(0)
    wait_for(lambda: counts() == {"arrived": 5, "unsent": 15}, "the others to show")
