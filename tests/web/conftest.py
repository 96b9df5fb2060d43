"""Real servers and a real browser."""

import os
from contextlib import ExitStack

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from benchmarks.served import Server, chromium


@pytest.fixture(scope="session")
def cohort(make_cohort, tmp_path_factory):
    """Two images, `s0` and `s1`, of 4 × 3 patches of 64 px."""
    return make_cohort(tmp_path_factory.mktemp("cohort"), slides=2)


@pytest.fixture
def serve(tmp_path):
    """Starts `qcnet label` on a manifest, always in the same study."""
    with ExitStack() as stack:

        def start(source, *options):
            usual = "--patch_px", "64", "--workers", "0"
            return stack.enter_context(Server(source, tmp_path / "study", *usual, *options))

        yield start


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        try:
            browser = chromium(playwright)
        except Error:
            advice = "No Chromium: install the system's, or run `playwright install chromium`."
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(advice)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a server's page in a new tab. A script error or outside request fails the test."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 800}), []
    context.set_default_timeout(60_000)
    expect.set_options(timeout=60_000)
    context.on("weberror", lambda error: faults.append(error.error))
    local = "http://127.0.0.1:", "blob:", "data:"
    context.on("request", lambda sent: sent.url.startswith(local) or faults.append(sent.url))

    def open_tab(server, view=""):
        page = context.new_page()
        page.goto(f"{server.address}#{view}")
        return page

    yield open_tab
    context.close()
    assert not faults
