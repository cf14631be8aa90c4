import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.browser import Dashboard, chromium
from tests.support.records import noise_source, stored_run


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """A folder whose store `runs` holds a good run, one without arrays, and an unreadable one."""
    folder = tmp_path_factory.mktemp("served")
    source = noise_source(folder, 40, 60_000)[0]
    stored_run(folder, source, stft={"nfft": 64}).close()
    stored_run(folder, source, "ledger-only", storage={"backend": "null", "path": "runs"}).close()
    shutil.copytree(folder / "runs/run", folder / "outside", ignore=shutil.ignore_patterns("c*"))
    (folder / "runs/broken").mkdir()
    (folder / "runs/broken/run.json").write_text("{")
    return folder


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield chromium(playwright)


@pytest.fixture
def visit(browser):
    """Return a function that opens a page. No page may raise an error or contact another site."""
    opened = []

    def open_page(url):
        opened.append((Dashboard(browser, url), url.partition("?")[0]))
        return opened[-1][0]

    yield open_page
    for dashboard, home in opened:
        dashboard.page.close()
        assert not dashboard.errors
        assert any(url.startswith(f"{home}api/") for url in dashboard.requests)
        assert all(url.startswith((home, "data:", "blob:")) for url in dashboard.requests)
