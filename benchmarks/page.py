"""The labelling page in headless Chromium, on a slide with a million nuclei.

The server is the real command. The slide repeats one drawn field, and both candidates read the
same polygon file. So that preparing takes seconds, one field is judged and its verdicts are copied
to the others in the cache; refitting, scoring and picking questions then cost what they always do.

    python -m benchmarks.page [--nuclei 1000000] [--answers 200] [--parts keys cnn ...]
"""

import argparse
import math
from collections import defaultdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import shapely
from playwright.sync_api import Page, sync_playwright

from benchmarks.served import GLANCE_MS, QUESTION, Server, chromium, wait_for
from benchmarks.timing import machine
from benchmarks.whole_slide import FIELD_PX, MPP, WIDTH, fields, write_nuclei, write_slide
from qcnet.core.disk_cache import recall_arrays
from qcnet.imaging.synthetic import draw_tissue
from qcnet.learn.learners import Scorer
from qcnet.nuclei.polygonise import polygonise
from qcnet.scorer.judged import Block
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study

FIELD_MM2 = (FIELD_PX * MPP / 1000) ** 2
PARTS = "keys", "viewports", "panning", "cnn"

_HELPERS = """
window.frame = () => new Promise(requestAnimationFrame);
window.painted = () => frame().then(() => new Promise((done) => setTimeout(done)));
window.viewer = () => OpenSeadragon.getViewer(document.querySelector(".tiles"));
"""
# From the key's event until the frame with the next question is painted.
_TIME_KEY = """() => {
  window.taken = new Promise((done) => addEventListener("keydown", ({ timeStamp }) => {
    new MutationObserver(async (_, observer) => {
      observer.disconnect();
      await painted();
      done(performance.now() - timeStamp);
    }).observe(document.querySelector(".board"), { attributeFilter: ["data-question"] });
  }, { once: true, capture: true }));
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


def repeat_verdicts(study: Study) -> None:
    """Judge one field's blocks, and put them in the cache in every other field's place."""
    (slide,), weights = study.slides, Scorer().encoder(study).weights
    judged = {}
    for number, block in enumerate(
        Block.holding(slide.sources, slide.grid, weights, slide.corners)
    ):
        place = block.box.x % FIELD_PX, block.box.y % FIELD_PX
        if place not in judged:
            judged[place] = block.box, dict(block._judge())
            recall_arrays(block.path, judged[place][1].copy, ())
            continue
        box, arrays = judged[place]
        shift = np.subtract(block.box[:2], box[:2])
        moved = {name: each + shift for name, each in arrays.items() if name.endswith("centres")}
        # No timing draws a copy's verdicts, so it needs no outlines.
        own = {"keys": arrays["keys"] + np.uint64(number), "nuclei": np.empty(0, np.uint8)}
        recall_arrays(block.path, (arrays | moved | own).copy, ())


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
    repeat_verdicts(study)
    print(f"\nScorer, {len(study):,} patches of {patch_px} px")
    return Server(folder / "manifest.csv", out)


def show(title: str, times: list[float]) -> None:
    median, high = np.percentile(times, [50, 95]) if times else (math.nan, math.nan)
    print(
        f"  {title:<54} median {median:4.0f} ms, 95% {high:4.0f} ms, n = {len(times)}", flush=True
    )


def time_keys(page: Page, server: Server, view: str, count: int, refit: bool) -> None:
    """Answer by keyboard. With `refit`, one is requested just before every key."""
    page.goto(f"{server.address}#{view}")
    board = page.locator(QUESTION + ("" if view == "review" else ":not([data-kind=patch])"))
    client, times = server.client(), defaultdict(list)
    for key in np.random.default_rng(0).choice(["1", "2"], count):
        kind = board.get_attribute("data-kind")
        page.wait_for_timeout(GLANCE_MS)
        page.evaluate(_TIME_KEY)
        if refit:
            client.post("refit")
        page.keyboard.press("Enter" if kind == "field" else key)
        times[kind].append(page.evaluate("taken"))
    for kind, taken in times.items():
        show(f"{kind}: key to next question, {'during a refit' if refit else 'as usual'}", taken)


def time_viewports(page: Page, server: Server, corners: list) -> None:
    page.goto(f"{server.address}#slide/slide")
    page.wait_for_selector("[data-tiles=shown]")
    places = iter(np.resize(np.random.default_rng(0).permutation(corners), (60, 2)) / WIDTH)
    stage = page.locator(".stage").bounding_box()
    for microns in (0.25, 0.5, 1.0):
        width = microns / MPP / WIDTH
        times = [page.evaluate(_TIME_JUMP, [*next(places), width]) for _ in range(20)]
        size = f"{stage['width']:.0f} × {stage['height']:.0f}"
        show(f"{size} px of tiles and outlines at {microns} µm/px", times)


def time_panning(page: Page, server: Server) -> None:
    page.goto(f"{server.address}#slide/slide")
    page.wait_for_selector("[data-tiles=shown]")
    page.wait_for_selector(".legend .rows")
    show("frame while panning the whole heatmap", page.evaluate(_TIME_PAN))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nuclei", type=int, default=1_000_000)
    parser.add_argument("--answers", type=int, default=200, help="in each timing of the keys")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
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
        page.set_default_timeout(120_000)
        if {"keys", "viewports"} & set(parts := arguments.parts):
            with scorer_server(large, 512) as server:
                server.settled(600)
                if "viewports" in parts:
                    time_viewports(page, server, corners)
                for view, refit in (
                    product(("review", "nuclei"), (False, True)) if "keys" in parts else ()
                ):
                    time_keys(page, server, view, arguments.answers, refit)
        if "panning" in parts:
            with scorer_server(large, 128) as server:
                server.settled(600)
                time_panning(page, server)
                time_keys(page, server, "review", arguments.answers, refit=True)
        if "cnn" not in parts:
            return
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
            time_keys(page, server, "review", arguments.answers, refit=True)


if __name__ == "__main__":
    main()
