"""Real servers and a real browser."""

import csv
import io
import os
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import Error, expect, sync_playwright

from benchmarks.served import GLANCE_MS, QUESTION, STAGE, Server, chromium, wait_for
from qcnet.core.records import PatchId
from qcnet.study.labels import KINDS, PATCH, LabelStore
from qcnet.study.memory import remember

USUAL = "--patch_px", "64", "--workers", "0"
PATIENCE_MS = 120_000
_AT_REST = """async (stage) => {
  await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  await new Promise((resume) => setTimeout(resume));
  if (!document.querySelector(stage)) return false;
  const { viewport } = OpenSeadragon.getViewer(document.querySelector(".tiles"));
  return viewport.getBounds(true).equals(viewport.getBounds());
}"""


class Study(Server):
    """A server, and what its study's folder holds."""

    def __init__(self, source, out, *options):
        out.mkdir(exist_ok=True)
        remember(out, exclude_unusable=False)  # plain discs may not pass for tissue
        super().__init__(source, out, *options)

    def history(self, kinds=(PATCH,)):
        return LabelStore(self.out / "labels.sqlite").history(kinds)

    def standing(self):
        return {each.patch: each.label for each in self.history() if not each.undone}

    def table(self, name):
        with (self.out / name).open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def paint(self, slide, label, *corners):
        reply = self.client().post(
            f"slides/{slide}/stroke", json={"label": label, "corners": corners}
        )
        reply.raise_for_status()


class Tab:
    """A Playwright page, with what a person does on this one."""

    def __init__(self, page):
        self.page, self.status = page, page.locator("#status")

    def __getattr__(self, name):
        return getattr(self.page, name)

    def question(self):
        """The key of the question on screen."""
        return self.locator(QUESTION).get_attribute("data-question")

    def patch(self):
        slide, x, y = self.question().split("/")
        return PatchId(slide, int(x), int(y))

    def look(self):
        """Wait as long as a person must see a question for before answering it."""
        self.question()
        self.wait_for_timeout(GLANCE_MS)

    def answer(self, key):
        """Press a key and wait for another question."""
        self.look()
        before = self.question()
        self.keyboard.press(key)
        wait_for(lambda: self.question() != before)

    def label(self, key):
        """`answer` a question about a patch, and return the patch."""
        patch = self.patch()
        self.answer(key)
        return patch

    def pixels(self, selector):
        clip = self.locator(selector).first.bounding_box()
        return np.array(Image.open(io.BytesIO(self.screenshot(clip=clip))).convert("RGB"), int)

    def loaded(self):
        """Wait for the viewer to come to rest, with all that it shows drawn."""
        wait_for(lambda: self.evaluate(_AT_REST, STAGE))
        return self

    def go(self, address):
        """Change the address, as a link does, and wait until the page has heard."""
        self.evaluate(
            """(address) => new Promise((heard) => {
              addEventListener("hashchange", () => heard(), { once: true });
              location.hash = address;
            })""",
            address,
        )
        return self

    def on_screen(self, x, y):
        """Where a level-0 point of the slide in the viewer is."""
        return self.evaluate(
            """([x, y]) => {
              const { viewport } = OpenSeadragon.getViewer(document.querySelector(".tiles"));
              const point = viewport.imageToWindowCoordinates(new OpenSeadragon.Point(x, y));
              return [point.x, point.y];
            }""",
            [x, y],
        )

    def drag(self, *points, release=True):
        """Through level-0 points. With just one it is a click."""
        for index, point in enumerate(points):
            self.mouse.move(*self.on_screen(*point))
            if not index:
                self.mouse.down()
        if release:
            self.mouse.up()


@pytest.fixture(scope="session")
def cohort(make_cohort, tmp_path_factory):
    """Two images, `s0` and `s1`, of 4 × 3 patches of 64 px."""
    return make_cohort(tmp_path_factory.mktemp("cohort"), slides=2)


@pytest.fixture(scope="session")
def _shared(cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("shared") / "study"
    with Study(cohort, out, *USUAL, "--refit_every", "0", "--audit_share", "0") as server:
        server.settled()
        yield server


@pytest.fixture
def shared(_shared):
    """One server of the cohort for many tests. Each starts with no answers and no question held."""
    client = _shared.client("tidy")
    for action in {each.action for each in _shared.history(KINDS) if not each.undone}:
        client.post("undo", json={"action": action}).raise_for_status()
    for view in ("review", "nuclei"):
        client.post(f"questions/{view}/reclaim").raise_for_status()
    return _shared


@pytest.fixture
def serve(tmp_path):
    """Starts `qcnet label` on a manifest, always in the same study."""
    with ExitStack() as stack:
        yield lambda source, *options: stack.enter_context(
            Study(source, tmp_path / "study", *USUAL, *options)
        )


@pytest.fixture
def tissue(tmp_path):
    """A 256 × 192 image that is half viable, a quarter necrotic and a quarter glass."""
    rgb = np.empty((192, 256, 3), np.uint8)
    rgb[:, :128], rgb[:, 128:192], rgb[:, 192:] = (130, 70, 160), (225, 150, 185), 245
    Image.fromarray(rgb).save(tmp_path / "liver.png")
    return tmp_path / "liver.png"


@pytest.fixture(scope="session")
def lacking():
    """Skips a test for want of a browser, or fails it in CI."""
    return pytest.fail if os.environ.get("CI") == "true" else pytest.skip


@pytest.fixture(scope="module")
def browser(lacking):
    with sync_playwright() as playwright:
        try:
            browser = chromium(playwright)
        except Error:
            lacking("No Chromium: install the system's, or run `playwright install chromium`.")
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a server's page in a new tab. A script error or outside request fails the test."""
    context, faults = browser.new_context(viewport={"width": 1366, "height": 768}), []
    context.set_default_timeout(PATIENCE_MS)
    expect.set_options(timeout=PATIENCE_MS)
    context.on("weberror", lambda error: faults.append(error.error))
    local = "http://127.0.0.1:", "blob:", "data:"
    context.on("request", lambda sent: sent.url.startswith(local) or faults.append(sent.url))

    def open_tab(server, view=""):
        page = context.new_page()
        page.goto(f"{server.address}#{view}")
        return Tab(page)

    yield open_tab
    context.close()
    assert not faults
