"""Classifying tissue in the page."""

import csv

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from benchmarks.served import wait_for
from qcnet.imaging.overlay import colour


def centre(page, tile):
    """Where a tile of the 256 × 192 slide is on screen."""
    stage = page.locator(".stage").bounding_box()
    side = min(stage["width"] / 4, stage["height"] / 3)
    return (
        stage["x"] + stage["width"] / 2 + (tile[0] - 1.5) * side,
        stage["y"] + stage["height"] / 2 + (tile[1] - 1) * side,
    )


def drawn(page, tile):
    """The overlay's red, green, blue and alpha on a tile."""
    return page.locator("canvas.overlay").evaluate(
        """(canvas, [x, y]) => {
          const { left, top } = canvas.getBoundingClientRect();
          return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
        }""",
        list(centre(page, tile)),
    )


def test_clicks_reclassify_the_slide_until_few_tiles_are_uncertain(serve, visit, tmp_path):
    rgb = np.empty((192, 256, 3), np.uint8)
    rgb[:, :128], rgb[:, 128:192], rgb[:, 192:] = (130, 70, 160), (225, 150, 185), 245
    Image.fromarray(rgb).save(tmp_path / "liver.png")
    server = serve(tmp_path / "liver.png", "--config", "tissue", "--mpp", "0.25")
    server.settled()
    page = visit(server, "slide/0")
    expect(page.locator(".stage")).to_have_attribute("data-tiles", "shown")
    expect(page.locator(".legend")).to_contain_text("once two classes have a sample")
    page.get_by_label("Opacity").fill("1")
    page.locator(".layers summary").click()

    def sample(key, column):
        page.keyboard.press(key)
        for row in (0, 1):
            page.mouse.click(*centre(page, (column, row)))

    def shows(column, code):
        """Whether the column's last tile, which is never clicked, has a class's full colour."""
        return drawn(page, (column, 2))[:3] == pytest.approx(colour(code), abs=6)

    sample("1", 0)
    sample("2", 2)
    wait_for(lambda: shows(1, 0) and not shows(3, 2))
    sample("3", 3)
    wait_for(lambda: shows(0, 0) and shows(1, 0) and shows(2, 1) and shows(3, 2))
    expect(page.locator(".doubt")).to_have_text("0% uncertain: move on if it looks right")

    sample("2", 1)  # the same tissue now has two classes, so its two other tiles are toss-ups
    expect(page.locator("#model")).to_have_text("Random forest, fitted to 8 labels.")
    expect(page.locator(".doubt")).to_have_text("17% uncertain")
    wait_for(lambda: max(drawn(page, (0, 2))[:3]) < 120)

    for _ in range(2):
        page.keyboard.press("U")
    wait_for(lambda: shows(0, 0))
    page.locator(".layers summary").click()
    page.get_by_label("Opacity").fill("0")
    wait_for(lambda: drawn(page, (1, 2))[3] == 0)

    page.get_by_role("button", name="Export results").click()
    expect(page.locator("#exported")).to_contain_text("Written to")
    with (server.out / "slides.csv").open(encoding="utf-8") as file:
        (row,) = csv.DictReader(file)
    assert float(row["tissue_share:necrotic"]) == pytest.approx(1 / 3, abs=1e-5)
