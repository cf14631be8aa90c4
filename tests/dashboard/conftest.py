from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from delta.machine import find_program
from tests.support.browser import Dashboard
from tests.support.parts import missing


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        found = filter(None, map(find_program, ("chromium", "chromium-browser", "google-chrome")))
        program = next(found, playwright.chromium.executable_path)
        if not Path(program).exists():
            missing("Chromium")
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens pages. None may raise an error, or ask another site for anything."""
    opened = []

    def open_page(url):
        opened.append((Dashboard(browser, url), url.partition("?")[0]))
        return opened[-1][0]

    yield open_page
    for dashboard, home in opened:
        dashboard.page.close()
        assert not dashboard.errors
        assert all(url.startswith((home, "data:", "blob:")) for url in dashboard.requests)
