"""The labelling page in headless Chromium, on a slide with a million nuclei.

The server is the real command. The slide repeats one drawn field, and both candidates read the
same polygon file. So that preparing takes seconds, the scorer's embeddings are random numbers put
in the cache beforehand; refitting, scoring and picking questions then cost what they always do.

    python -m benchmarks.page [--nuclei 1000000] [--answers 60]
"""

import argparse
import math
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import shapely
from playwright.sync_api import Page, sync_playwright

from benchmarks.served import Server, chromium, wait_for
from benchmarks.timing import machine
from benchmarks.whole_slide import FIELD_PX, MPP, WIDTH, fields, write_nuclei, write_slide
from qcnet.imaging.synthetic import draw_tissue
from qcnet.learn.learners import Scorer
from qcnet.nuclei.polygonise import polygonise
from qcnet.scorer.model import Embeddings
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study

FIELD_MM2 = (FIELD_PX * MPP / 1000) ** 2
PAUSE_MS = 100  # between a patch's appearing and the next key

_HELPERS = """
window.frame = () => new Promise(requestAnimationFrame);
window.painted = () => frame().then(() => new Promise((done) => setTimeout(done)));
window.viewer = () => OpenSeadragon.getViewer(document.querySelector(".tiles"));
"""
# From the key's event until the frame with the next patch is painted. The save comes between.
_TIME_KEY = """() => {
  window.taken = new Promise((done) => addEventListener("keydown", ({ timeStamp }) => {
    new MutationObserver(async (_, observer) => {
      observer.disconnect();
      await painted();
      done(performance.now() - timeStamp);
    }).observe(document.querySelector(".board"), { attributeFilter: ["data-patch"] });
  }, { once: true }));
}"""
# From a jump to an unseen place until all its tiles and outlines are painted.
_TIME_JUMP = """async ([x, y, width]) => {
  const start = performance.now(), { viewport, world } = viewer();
  viewport.zoomTo(1 / (width * viewport.getContainerSize().x), null, true);
  viewport.panTo(new OpenSeadragon.Point(x, y), true);
  const { dataset } = document.querySelector(".stage");
  await frame();
  do await frame(); while (!world.getItemAt(0).getFullyLoaded() || dataset.outlines !== "shown");
  await new Promise((done) => setTimeout(done));
  return performance.now() - start;
}"""
_TIME_PAN = """async () => {
  const { viewport } = viewer(), times = [];
  for (let step = 0; step <= 180; step += 1) {
    const heading = new OpenSeadragon.Point(Math.cos(step / 10), Math.sin(step / 10));
    viewport.panBy(heading.times(viewport.getBounds().width / 200), true);
    times.push(await frame());
  }
  return times.slice(1).map((time, index) => time - times[index]);
}"""


class RandomEmbeddings(Embeddings):
    """Fills the real embeddings' place in the cache."""

    def extract(self, sources, windows):
        shape = len(windows), len(sources.candidates), self.module.embedding_size
        values = np.random.default_rng(windows[0]).normal(0, 0.3, shape)
        return np.zeros(len(windows), np.uint8), values.astype(np.float16)


def write_case(folder: Path, rgb: np.ndarray, outlines: np.ndarray, count: int) -> list:
    """A manifest for a slide of so many fields. Returns their corners."""
    folder.mkdir()
    corners = fields(count * FIELD_MM2)
    write_slide(folder / "slide.tif", rgb, corners)
    write_nuclei(folder / "nuclei.json", outlines, corners)
    manifest = "slide,candidate:a,candidate:b\nslide.tif,nuclei.json,nuclei.json\n"
    (folder / "manifest.csv").write_text(manifest)
    return corners


def scorer_server(folder: Path, patch_px: int) -> Server:
    out = folder / f"study_{patch_px}"
    out.mkdir()
    (folder / "cache").mkdir(exist_ok=True)
    (out / "cache").symlink_to(folder / "cache")
    study = Study.open(folder / "manifest.csv", out, StudySettings(patch_px=patch_px, workers=0))
    study.table(RandomEmbeddings(Scorer().untrained(study).module, patch_px))
    print(f"\nScorer, {len(study):,} patches of {patch_px} px")
    return Server(folder / "manifest.csv", out)


def show(title: str, times: list[float]) -> None:
    median, high = np.percentile(times, [50, 95]) if times else (math.nan, math.nan)
    print(
        f"  {title:<54} median {median:4.0f} ms, 95% {high:4.0f} ms, n = {len(times)}", flush=True
    )


def time_keys(page: Page, server: Server, count: int, refit: bool) -> None:
    """Answer by keyboard. With `refit`, one is requested just before every key."""
    page.goto(f"{server.address}#review")
    page.wait_for_selector("[data-patch]")
    client, times = server.client(), []
    for key in np.random.default_rng(0).choice(["1", "2"], count):
        page.wait_for_timeout(PAUSE_MS)
        page.evaluate(_TIME_KEY)
        if refit:
            client.post("refit")
        page.keyboard.press(key)
        times.append(page.evaluate("taken"))
    show(f"key to next patch, {'during a refit' if refit else 'refitting every 5'}", times)


def time_viewports(page: Page, server: Server, corners: list) -> None:
    page.goto(f"{server.address}#slide/0")
    page.wait_for_selector("[data-tiles=shown]")
    places = iter(np.resize(np.random.default_rng(0).permutation(corners), (60, 2)) / WIDTH)
    stage = page.locator(".stage").bounding_box()
    for microns in (0.25, 0.5, 1.0):
        width = microns / MPP / WIDTH
        times = [page.evaluate(_TIME_JUMP, [*next(places), width]) for _ in range(20)]
        size = f"{stage['width']:.0f} × {stage['height']:.0f}"
        show(f"{size} px of tiles and outlines at {microns} µm/px", times)


def time_panning(page: Page, server: Server) -> None:
    page.goto(f"{server.address}#slide/0")
    page.wait_for_selector("[data-tiles=shown]")
    page.wait_for_selector(".legend .rows")
    show("frame while panning the whole heatmap", page.evaluate(_TIME_PAN))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nuclei", type=int, default=1_000_000)
    parser.add_argument("--answers", type=int, default=60, help="in each timing of the keys")
    arguments = parser.parse_args()
    # Drawn small, so that the nuclei are as dense as in a tumour.
    rgb, labels = draw_tissue((FIELD_PX, FIELD_PX), 1.5 * MPP, seed=1, glass=False)
    outlines = shapely.simplify(shapely.get_parts(polygonise(labels)), 0.8)
    count = math.ceil(arguments.nuclei / len(outlines))
    points = shapely.get_num_coordinates(outlines).mean()
    print(f"{machine()}; {count * len(outlines):,} nuclei of {points:.0f} points in each candidate")
    print(f"{len(outlines) / FIELD_MM2:,.0f} to the mm²; the browser shares the server's cores")
    with TemporaryDirectory() as scratch, sync_playwright() as playwright:
        large, small = Path(scratch, "large"), Path(scratch, "small")
        corners = write_case(large, rgb, outlines, count)
        page = chromium(playwright).new_page(viewport={"width": 1440, "height": 900})
        page.add_init_script(_HELPERS)
        with scorer_server(large, 512) as server:
            server.settled()
            time_viewports(page, server, corners)
            time_keys(page, server, arguments.answers, refit=False)
            time_keys(page, server, arguments.answers, refit=True)
        # The patch size that cuts the full-sized slide into just over 100,000.
        side = math.isqrt(math.ceil(1e6 / len(outlines)) * FIELD_PX**2 // 100_000)
        with scorer_server(large, side) as server:
            server.settled()
            time_panning(page, server)
            time_keys(page, server, arguments.answers, refit=True)

        print("\nCNN of width 0.125, training throughout")
        write_case(small, rgb, outlines, math.ceil(arguments.answers / 16) + 1)
        cnn = "--learner", "CNN", "--learner.width", "0.125", "--trainer.max_epochs", "100000"
        with Server(small / "manifest.csv", small / "study", *cnn) as server:
            server.settled()
            client, (x, y) = server.client(), corners[0]
            for label in (0, 1):
                row = [[x + 512 * column, y + 512 * label] for column in range(4)]
                client.post("slides/0/stroke", json={"label": label, "corners": row})
            client.post("refit")
            wait_for(lambda: "Training" in str(client.get("state").json()["progress"]))
            time_keys(page, server, arguments.answers, refit=True)


if __name__ == "__main__":
    main()
