"""Classifying tissue in the page."""

from itertools import combinations

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.served import wait_for
from qcnet.core.records import MAX_CLASSES
from qcnet.imaging.overlay import colour


def centre(page, tile):
    return page.on_screen(64 * tile[0] + 32, 64 * tile[1] + 32)


def drawn(page, tile):
    """The overlay's red, green, blue and alpha on a tile."""
    return page.locator("canvas.overlay").evaluate(
        """(canvas, [x, y]) => {
          const { left, top } = canvas.getBoundingClientRect();
          return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
        }""",
        list(centre(page, tile)),
    )


def test_clicks_reclassify_the_slide_until_few_tiles_are_uncertain(serve, visit, tissue):
    server = serve(tissue, "--config", "tissue", "--mpp", "0.25")
    server.settled()
    page = visit(server, "slide/liver").loaded()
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

    for place in (".legend", "#fractions"):
        expect(page.locator(f"{place} li", has_text="necrotic")).to_contain_text("33.3%")
    page.get_by_role("button", name="Export results").click()
    expect(page.locator("#exported")).to_contain_text("Written to")
    (row,) = server.table("slides.csv")
    assert float(row["tissue_share:necrotic"]) == pytest.approx(1 / 3, abs=1e-5)


def test_classes_are_added_and_renamed_on_the_page_and_the_study_keeps_them(serve, visit, tissue):
    server = serve(tissue, "--config", "tissue", "--mpp", "0.25")
    server.settled()
    for label, x in enumerate((0, 128, 192)):
        server.paint(0, label, [x, 0], [x, 64])
    page = visit(server, "slide/liver").loaded()
    page.get_by_role("button", name="Classes…").click()
    page.keyboard.type("Viable\n")
    expect(page.locator("dialog")).to_contain_text("different names")
    page.get_by_label("New class").fill("<b>stroma")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Name of <b>stroma")).to_be_visible()
    page.get_by_label("Name of background").fill("glass")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Name of glass")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)  # until then its field takes the keys

    expect(page.locator(".toolbar")).to_contain_text("glass")
    page.keyboard.press("4")
    expect(page.locator(".toolbar [aria-pressed=true]").last).to_contain_text("stroma")
    page.loaded().drag((160, 160))
    expect(page.locator("#fractions li")).to_have_text(
        ["viable66.7%", "necrotic22.2%", "<b>stroma11.1%"]
    )
    labels = sorted(server.standing().values())
    assert labels == ["<b>stroma", *["glass"] * 2, *["necrotic"] * 2, *["viable"] * 2]
    server.kill()

    again = serve(tissue)
    assert again.settled()["fractions"] == pytest.approx([6 / 9, 2 / 9, None, 1 / 9])
    again.kill()
    assert "leave out" in serve(tissue, "--config", "tissue").output


def test_tomorrows_slide_is_classified_by_what_was_learnt_today(serve, tissue):
    today = serve(
        tissue, "--config", "tissue", "--mpp", "0.25", "--background", "[necrotic, background]"
    )
    today.settled()
    for label, x in enumerate((0, 128, 192)):
        today.paint(0, label, [x, 0], [x, 64])
    today.kill()
    other = tissue.with_name("other.png")
    cv2.imwrite(other, cv2.imread(tissue)[:, 64:])
    tomorrow = serve(other, "--mpp", "0.25")
    state = tomorrow.settled()
    assert state["model"]["fitted"]["labels"] == 6
    assert state["fractions"] == [1, None, None]
    slides = tomorrow.client().get("slides").json()
    assert [(each["status"], each.get("choices")) for each in slides] == [
        ("ready", [3, 3, 3]),
        ("earlier", None),
    ]
    asked = tomorrow.client().post("questions/review").json()["questions"]
    assert {each["id"] for each in asked} == {"other"}


def test_every_class_has_a_colour_of_its_own():
    rgb = np.array([[colour(each) for each in range(MAX_CLASSES)]], np.float32)
    lab = cv2.cvtColor(rgb / 255, cv2.COLOR_RGB2Lab)[0]
    for count, least in ((6, 50), (MAX_CLASSES, 15)):
        assert min(np.linalg.norm(a - b) for a, b in combinations(lab[:count], 2)) > least
