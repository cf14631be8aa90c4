"""Time the dashboard in headless Chromium, on a stored run or on one in progress.

scripts/run python scripts/time_dashboard.py WHERE           # the latest run there, an ECEI shot
scripts/run python scripts/time_dashboard.py WHERE --config FILE   # a new run, stored in WHERE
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
from delta.results.throughput import chunk_times
from tests.support.browser import Dashboard, chromium, chromium_program, serve
from tests.support.processes import Launcher, free_port

# This script records, in Unix time, when each figure is drawn, with its note and its last x value.
RECORD_DRAWS = """() => {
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

N_ZOOMS = 5  # Each is to a tenth of the window before.
ATTACH_DELAY_S = 10  # The page has this long to load before the debugger attaches.


def time_first_picture(playwright: Playwright, launch: Launcher, url: str) -> str:
    """Return the seconds until a new browser shows its first picture, as text.

    The debugger attaches only afterwards, because it makes the browser parse Plotly four times.
    """
    port = free_port()
    options = [
        "--headless",
        "--no-sandbox",
        "--window-size=1800,2400",
        "--user-data-dir=profile",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--remote-debugging-port={port}",
    ]
    launch.start(chromium_program(playwright), *options, url)
    time.sleep(ATTACH_DELAY_S)
    browser = playwright.chromium.connect_over_cdp(f"http://127.0.0.1:{port}")
    (page,) = browser.contexts[0].pages
    page.locator('[data-view="spectrogram"] .hm image').wait_for()
    ms = page.evaluate('performance.getEntriesByName("first picture")[0].startTime')
    page.close()
    return f"{ms / 1e3:.2f}"


def wait_until_drawn(dashboard: Dashboard) -> None:
    """Wait until the page has loaded and no figure is busy."""
    dashboard.page.get_by_text("Click one to look").wait_for()
    for _ in range(2):
        time.sleep(0.5)
        dashboard.page.locator('figure[aria-busy="true"]').first.wait_for(state="detached")


def time_responses(dashboard: Dashboard, act: Callable[[], None], *views: str) -> str:
    """Do a mouse action, and return the seconds from its release to each new picture of the views.

    A view has two times if its first picture was a preview.
    """
    dashboard.page.evaluate(
        "onpointerup = () => { window.released = Date.now() / 1e3 }; drawn = []"
    )
    act()
    wait_until_drawn(dashboard)
    released, drawn = dashboard.page.evaluate("[released, drawn]")
    times = {
        view: " then ".join(
            f"{each['at'] - released:.2f}" for each in drawn if each["view"] == view
        )
        for view in views
    }
    return ", ".join(f"{view} {seconds or 'unchanged'}" for view, seconds in times.items())


def time_stored_run(browser: Browser, url: str, where: str) -> Iterator[tuple[str, str]]:
    """Yield the label and response times of some zooms and clicks on the latest run in `where`."""
    dashboard = Dashboard(browser, url)
    dashboard.figure("spectrogram").locator(".hm image").wait_for()
    dashboard.page.evaluate(RECORD_DRAWS)
    wait_until_drawn(dashboard)
    with delta.open_run(where) as run:
        grid = run.power_map((0, 0.02))
        width_s = float(run.channels.time[-1])
    start_s = 0.55 * width_s
    for row in range(5, 5 + N_ZOOMS):
        width_s /= 10
        start_s += width_s / 2
        drag = partial(dashboard.drag, "spectrogram", (start_s, 100), (start_s + width_s, 100))
        views = "spectrogram", "traces", "phase_image", "velocity_map", "movie"
        yield f"zoom to {width_s:.1g} s", time_responses(dashboard, drag, *views)
        click_at = partial(dashboard.click, "power_map", grid.R[row, 3], grid.z[row, 3])
        yield (
            "  click a reference",
            time_responses(dashboard, click_at, "phase_image", "pair_phase"),
        )
    dashboard.page.close()


def time_new_run(browser: Browser, url: str, where: str, launch: Launcher, config: Path) -> str:
    """Run a config slowly, and describe the seconds from a chunk's storing to its showing."""
    dashboard = Dashboard(browser, url)
    chain = launch.run(config.absolute(), "--slow", 0.5)
    dashboard.page.locator("header", has_text="running").wait_for()
    dashboard.page.evaluate(RECORD_DRAWS)
    chain.ends_with(0)
    wait_until_drawn(dashboard)
    drawn = [
        draw
        for draw in dashboard.page.evaluate("drawn")
        if draw["view"] == "spectrogram" and draw["until"]
    ]
    with delta.open_run(where) as run:
        centres = run.channels.time.to_numpy()
        delays = [
            next(draw["at"] for draw in drawn if draw["until"] > centres[times.chunk])
            - times.finished
            for times in chunk_times(run.ledger)
        ]
    return f"median {median(delays):.2f}, at most {max(delays):.2f}"


@click.command(help=__doc__)
@click.argument("where")
@click.option("--config", type=Path, help="Run it slowly, and time the page's updates.")
def main(where: str, config: Path | None) -> None:
    """Serve the runs in `where`, time the page, and print the times."""
    if "://" not in where:
        where = str(Path(where).absolute())
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        launch = Launcher(Path(scratch))
        browser = chromium(playwright)
        try:
            url = serve(launch, where)[1]
            if config:
                rows = [("stored to shown", time_new_run(browser, url, where, launch, config))]
            else:
                rows = [("first picture", time_first_picture(playwright, launch, url))]
                # Use a new server, whose caches are as empty as the first one's were.
                rows += time_stored_run(browser, serve(launch, where)[1], where)
        finally:
            launch.end_all()
    for label, seconds in rows:
        click.echo(f"{label:22}{seconds} s")


if __name__ == "__main__":
    main()
