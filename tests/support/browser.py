"""The dashboard in headless Chromium, driven with the mouse and read back from the page."""

import time
from itertools import product
from pathlib import Path

import numpy as np

from delta.runtime.machine import find_program
from tests.support.parts import skip_or_fail
from tests.support.processes import TIMEOUT_S, wait_for

# Plotly's own copy of each trace, as it drew it.
READ_TRACES = """plot => plot._fullData.map(trace => Object.fromEntries(
    ["type", "name", "x", "y", "z", "customdata"].map(key => [key, trace[key]])
    .concat([["error", trace.error_y?.array]])
    .map(([key, value]) => [key, value?.map && Array.from(
        value, each => ArrayBuffer.isView(each) ? Array.from(each) : each) || value])))"""
FIND_PIXEL = """(plot, [x, y]) => {
    const {xaxis, yaxis} = plot._fullLayout, box = plot.getBoundingClientRect();
    return [box.left + xaxis._offset + xaxis.l2p(x), box.top + yaxis._offset + yaxis.l2p(y)];
}"""


def chromium_program(playwright):
    """Return the path of the system's Chromium, or else of Playwright's."""
    found = filter(None, map(find_program, ("chromium", "chromium-browser", "google-chrome")))
    program = next(found, playwright.chromium.executable_path)
    if not Path(program).exists():
        skip_or_fail("Chromium")
    return program


def chromium(playwright):
    """Start a headless browser."""
    return playwright.chromium.launch(executable_path=chromium_program(playwright))


def serve(launch, where, *words):
    """Start `delta serve` on a free port, and return the command and its URL."""
    server = launch.delta("serve", where, "--port", 0, *words)
    wait_for(lambda: server.out.endswith("/\n") or server.process.poll() is not None, "serve")
    assert server.out.startswith("http://127.0.0.1:"), server.log
    return server, server.out.strip()


class Dashboard:
    """An open page of the dashboard, which notes its `errors` and `requests`."""

    def __init__(self, browser, url, **options):
        self.page = browser.new_page(viewport={"width": 1800, "height": 2400}, **options)
        self.page.set_default_timeout(1e3 * TIMEOUT_S)
        self.errors = []
        self.requests = []
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.on("console", lambda line: "Security" in line.text and self.errors.append(line))
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.goto(url)

    def figure(self, view, column=0):
        """Return the locator of a view's figure. Each run on the page has a column."""
        return self.page.locator("article").nth(column).locator(f'figure[data-view="{view}"]')

    def wait_for_text(self, view, *phrases, column=0):
        """Wait until a figure is up to date and has the phrases, and return it."""
        figure = self.figure(view, column).and_(self.page.locator('[aria-busy="false"]'))
        for phrase in phrases:
            figure = figure.filter(has_text=phrase)
        figure.wait_for()
        return figure

    def traces(self, view, *phrases, column=0):
        """Return the traces of a figure as Plotly drew them, once it has the phrases."""
        return (
            self.wait_for_text(view, *phrases, column=column).locator(".plot").evaluate(READ_TRACES)
        )

    def grid(self, view, *phrases, column=0):
        """Return a map's values, as (row, column), and the R and z of its cells' centres."""
        strips = [t for t in self.traces(view, *phrases, column=column) if t["type"] == "heatmap"]
        values = np.hstack([np.array(strip["z"], float) for strip in strips])
        R = np.array([np.mean(strip["x"]) for strip in strips])
        z = np.transpose([np.add(strip["y"][1:], strip["y"][:-1]) / 2 for strip in strips])
        return values, np.broadcast_to(R, z.shape), z

    def pixel(self, view, x, y):
        """Return where on the page a point of a plot lies."""
        return self.figure(view).locator(".plot").evaluate(FIND_PIXEL, [float(x), float(y)])

    def click(self, view, x, y):
        """Click on a point of a plot, given in the units of its axes."""
        self.page.mouse.move(*self.pixel(view, x, y), steps=3)
        self.figure(view).locator(".hovertext").wait_for()
        self.page.mouse.down()
        self.page.mouse.up()

    def double_click(self, view, x, y):
        """Click twice. The events carry their times, which a busy machine cannot stretch."""
        x, y = self.pixel(view, x, y)
        event = {"x": x, "y": y, "button": "left", "timestamp": time.time()}
        session = self.page.context.new_cdp_session(self.page)
        for count, kind in product((1, 2), ("mousePressed", "mouseReleased")):
            session.send("Input.dispatchMouseEvent", event | {"type": kind, "clickCount": count})

    def drag(self, view, start, end):
        """Drag the mouse between two points of a plot."""
        self.page.mouse.move(*self.pixel(view, *start))
        self.page.mouse.down()
        self.page.mouse.move(*self.pixel(view, *end), steps=5)
        self.page.mouse.up()

    def query_parameter(self, key):
        """Wait until the page's URL has this query parameter, and return its value."""
        read = f"new URLSearchParams(location.search).get({key!r})"
        return wait_for(lambda: self.page.evaluate(read), f"{key} in the URL")
