import pytest
from playwright.sync_api import sync_playwright

from tests.support.browser import Dashboard, chromium


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield chromium(playwright)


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
