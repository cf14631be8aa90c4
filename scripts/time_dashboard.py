"""Times the dashboard in headless Chromium: on a stored run, and on one in progress.

scripts/run python scripts/time_dashboard.py WHERE           # its latest run, an ECEI shot
scripts/run python scripts/time_dashboard.py WHERE --config FILE   # which stores there
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import click
from playwright.sync_api import Browser, Playwright, sync_playwright

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import delta
from delta.results.throughput import passages
from tests.support.browser import Dashboard, chromium, chromium_program, serve
from tests.support.processes import Launcher, free_port

# When each figure was drawn, and with what words. The clock is Unix time.
WATCH = """() => {
    window.drawn = [];
    for (const figure of document.querySelectorAll("figure")) {
        const {plot} = figure, show = plot.show.bind(plot);
        plot.show = async (found) => {
            await show(found);
            const [view, at] = [plot.view, Date.now() / 1e3];
            drawn.push({view, at, note: found.note ?? "", until: found.data?.[0].x?.at?.(-1)});
        };
    }
}"""

UNWATCHED_S = 10


def first_picture(playwright: Playwright, launch: Launcher, url: str) -> str:
    """In a new browser, attached to only afterwards: a debugger has Plotly parsed four times."""
    port = free_port()
    launch.start(
        chromium_program(playwright),
        *("--headless", "--no-sandbox", "--window-size=1800,2400", "--user-data-dir=profile"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--remote-debugging-port={port}",
        url,
    )
    time.sleep(UNWATCHED_S)
    browser = playwright.chromium.connect_over_cdp(f"http://127.0.0.1:{port}")
    (page,) = browser.contexts[0].pages
    page.locator('[data-view="spectrogram"] .hm image').wait_for()
    ms = page.evaluate('performance.getEntriesByName("first picture")[0].startTime')
    page.close()
    return f"{ms / 1e3:.2f}"


def settle(dashboard: Dashboard) -> None:
    dashboard.page.get_by_text("Click one to look").wait_for()
    for _ in range(2):
        time.sleep(0.5)
        dashboard.page.locator('figure[aria-busy="true"]').first.wait_for(state="detached")


def answer_s(dashboard: Dashboard, view: str, act: Callable[[], None]) -> str:
    """From the mouse's release to the first picture, and to the last if that was a preview."""
    dashboard.page.evaluate(
        "onpointerup = () => { window.released = Date.now() / 1e3 }; drawn = []"
    )
    act()
    settle(dashboard)
    released, drawn = dashboard.page.evaluate("[released, drawn]")
    return ", then ".join(f"{d['at'] - released:.2f}" for d in drawn if d["view"] == view)


def of_a_stored_run(browser: Browser, url: str, where: str) -> Iterator[tuple[str, str]]:
    dashboard = Dashboard(browser, url)
    dashboard.figure("spectrogram").locator(".hm image").wait_for()
    dashboard.page.evaluate(WATCH)
    settle(dashboard)
    with delta.open_run(where) as run:
        grid, end_s = run.power_map((0, 0.02)), float(run.channels.time[-1])
    for name, start_s, row in (("the whole shot", 0, 5), ("a tenth", 0.9 * end_s, 15)):
        drag = partial(dashboard.drag, "spectrogram", (start_s, 25), (end_s, 70))
        yield f"{name}: drag to velocity", answer_s(dashboard, "velocity_map", drag)
        for clicked, shown in (("power_map", "phase_image"), ("coherence_image", "pair_phase")):
            click_at = partial(dashboard.click, clicked, grid.R[row, 3], grid.z[row, 3])
            yield f"{name}: click to {shown}", answer_s(dashboard, shown, click_at)
            row += 2
    dashboard.page.close()


def of_a_new_run(browser: Browser, url: str, where: str, launch: Launcher, config: Path) -> str:
    dashboard = Dashboard(browser, url)
    chain = launch.run(config.absolute(), "--slow", 0.5)
    dashboard.page.locator("header", has_text="running").wait_for()
    dashboard.page.evaluate(WATCH)
    chain.ends_with(0)
    settle(dashboard)
    drawn = [
        d for d in dashboard.page.evaluate("drawn") if d["view"] == "spectrogram" and d["until"]
    ]
    with delta.open_run(where) as run:
        centres = run.channels.time.to_numpy()
        delays = [
            next(d["at"] for d in drawn if d["until"] > centres[done.chunk]) - done.finished
            for done in passages(run.ledger)
        ]
    return f"median {median(delays):.2f}, at most {max(delays):.2f}"


@click.command(help=__doc__)
@click.argument("where")
@click.option("--config", type=Path, help="Run it slowly, and time the page's updates.")
def main(where: str, config: Path | None) -> None:
    where = where if "://" in where else str(Path(where).absolute())
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        launch, browser = Launcher(Path(scratch)), chromium(playwright)
        try:
            url = serve(launch, where)[1]
            if config:
                rows = [("stored to shown", of_a_new_run(browser, url, where, launch, config))]
            else:
                rows = [("first picture", first_picture(playwright, launch, url))]
                # Another server, which has read no more of the run than the first had.
                rows += of_a_stored_run(browser, serve(launch, where)[1], where)
        finally:
            launch.end_all()
    for what, seconds in rows:
        click.echo(f"{what:45}{seconds} s")


if __name__ == "__main__":
    main()
