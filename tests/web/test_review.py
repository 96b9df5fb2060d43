"""Review and Answers in Chromium, checked against the label store and the exported files."""

import re
from itertools import product

import cv2
import numpy as np
from playwright.sync_api import expect
from scipy import ndimage

from benchmarks.served import wait_for
from qcnet.core.records import PatchId

CORNERS = list(product(range(0, 256, 64), range(0, 192, 64)))


def panel(page, number):
    return page.pixels(f"figure:nth-child({number}) canvas")


def green(pixels, by=30):
    return pixels[..., 1] > np.maximum(pixels[..., 0], pixels[..., 2]) + by


def drawn_area(page, number):
    """The area inside the bright outlines of one panel, which tells `fat` from `thin`."""
    return ndimage.binary_fill_holes(ndimage.binary_dilation(green(panel(page, number)))).sum()


def test_keyboard_answers_undo_reload_correction_refit_and_export(serve, visit, cohort):
    options = "--refit_every", "0", "--audit_share", "0"
    server = serve(cohort, *options)
    server.settled()
    page, expected = visit(server, "review"), {}
    page.question()
    assert "token" not in page.url
    assert not {"thin", "fat"} & set(page.locator("main").inner_text().split())

    keys = []
    page.keyboard.press("d")
    while len(keys) < 6 or len(set(keys)) < 2:  # it is not always in one panel
        keys.append("1" if drawn_area(page, 1) > drawn_area(page, 2) else "2")
        expected[page.label(keys[-1])] = "fat"
    for key, label in {"t": "tie", "n": "none", "a": "artefact"}.items():
        expected[page.label(key)] = label
    assert server.standing() == expected

    skipped = page.label("s")
    page.answer("u")
    assert page.patch() == skipped
    page.reload()
    assert page.patch() == skipped
    page.answer("Control+z")
    assert expected.pop(page.patch()) == "artefact"
    assert server.standing() == expected

    page.keyboard.down("h")
    assert drawn_area(page, 1) == 0
    page.keyboard.up("h")
    whole = panel(page, 2)
    page.locator("canvas").first.dblclick()
    assert np.abs(panel(page, 2) - whole).mean() > 10

    asked = page.patch()
    page.keyboard.press("j")
    expect(page.locator("h1")).to_have_text(asked.slide)
    expect(page.get_by_role("button", name="Off", pressed=True)).to_have_count(2)
    page.keyboard.press("Escape")
    assert page.patch() == asked

    page.get_by_role("link", name="Answers").click()
    page.get_by_role("button", name="Change None acceptable").click()
    corrected = page.patch()
    page.look()
    page.keyboard.press("t")
    expect(page.get_by_role("button", name="Change Tie")).to_have_count(2)
    assert expected[corrected] == "none"
    assert server.standing() == expected | {corrected: "tie"}

    page.get_by_role("button", name="Refit now").click()
    expect(page.locator("#model")).to_have_text(f"Scorer, fitted to {len(expected)} labels.")
    page.get_by_role("button", name="Export results").click()
    with page.expect_popup() as report:
        page.get_by_role("link", name="Report").click()
    expect(report.value.locator("body")).to_contain_text("s1")
    report.value.locator("a[href^='/#slide/']").first.click()
    report.value.wait_for_selector("[data-tiles=shown]")
    rows = [row for row in server.table("patches.csv") if row["source"] == "label"]
    exported = {PatchId(row["slide"], int(row["x"]), int(row["y"])): row["choice"] for row in rows}
    assert exported == {patch: label for patch, label in expected.items() if label == "fat"}

    # The results say how they stand, whatever has happened since.
    results = page.locator("#exported")
    expect(results).to_contain_text("Written to")
    server.kill()
    page = visit(server := serve(cohort, *options), "answers")
    results = page.locator("#exported")
    expect(results).to_have_text("Up to date with your answers.")
    page.get_by_role("button", name="Undo").first.click()
    expect(results).to_contain_text("Out of date")
    expect(page.get_by_role("link", name="Report")).to_be_visible()


def test_an_undone_answer_is_named_without_its_candidate_and_can_be_redone(shared, visit):
    page = visit(shared, "review")
    first, second = page.label("1"), page.label("2")
    third, given = page.patch(), shared.standing()
    page.keyboard.press("u")
    page.keyboard.press("u")  # with no pause, and neither is dropped
    expect(page.status).to_contain_text(
        f"Undid outlines 1 on {first.slide} at x {first.x}, y {first.y}"
    )
    expect(page.locator("[data-question]")).to_have_attribute(
        "data-question", "/".join(map(str, first))
    )
    assert not shared.standing()
    page.answer("y")
    assert page.patch() == second
    page.answer("Control+Shift+z")
    assert (page.patch(), shared.standing()) == (third, given)


def test_a_double_press_or_click_gives_one_answer(shared, visit):
    page = visit(shared, "review")
    page.look()
    asked = page.patch()
    # The second press comes as soon as the next question does, however busy the machine is.
    page.evaluate(
        """() => new MutationObserver((_, observer) => {
          observer.disconnect();
          document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "n", bubbles: true }));
          document.querySelector("figure button").click();
        }).observe(document.querySelector(".board"), { attributeFilter: ["data-question"] })"""
    )
    page.answer("n")
    later = page.label("t")
    assert shared.standing() == {asked: "none", later: "tie"}


def test_a_duplicated_tab_gets_questions_of_its_own(shared, visit):
    page = visit(shared, "review")
    page.question()
    with page.expect_popup() as opened:  # which copies the tab's storage, as duplicating does
        page.evaluate("open(location.href)")
    twin = type(page)(opened.value)
    assert twin.patch() != page.patch()
    assert shared.standing() == {}
    expected = {page.label("t"): "tie", twin.label("n"): "none"}
    assert shared.standing() == expected and len(expected) == 2


def test_answers_show_outlines_and_who_gave_them_and_no_card_moves(shared, visit):
    page = visit(shared, "review")
    page.get_by_label("Your name").fill("Zoë <b>")
    page.keyboard.press("Enter")
    mine = page.label("t")
    assert (shared.history()[-1].who, shared.history()[-1].offered) == ("Zoë <b>", ("thin", "fat"))
    for slide, corner in product(range(2), CORNERS):
        if (f"s{slide}", *corner) != mine:
            shared.paint(slide, 0, corner)
    page.get_by_role("link", name="Answers").click()
    cards = page.locator(".card")
    expect(cards.last).to_contain_text("Zoë <b>")
    wait_for(lambda: green(page.pixels(".card img"), 0).mean() > 0.01)

    cards.last.scroll_into_view_if_needed()
    place, standing = cards.last.bounding_box(), shared.standing()
    assert page.locator(".sheet").evaluate("sheet => sheet.scrollTop") > 100
    other = next(patch for patch in standing if patch != mine)
    shared.paint(int(other.slide[1]), 1, other[1:])
    expect(page.get_by_role("button", name="Show the latest")).to_be_visible()
    assert cards.last.bounding_box() == place
    cards.last.get_by_role("button", name="Undo").dblclick()
    expect(page.status).to_contain_text("Undid “tie”")
    assert shared.standing().keys() == standing.keys() - {mine}
    cards.last.get_by_role("button", name="Redo").click()
    expect(cards.last.get_by_role("button", name="Undo")).to_be_visible()

    cards.last.locator(".picture").click()
    page.look()
    page.keyboard.press("a")
    expect(cards.last).to_contain_text("Artefact")
    assert (cards.last.bounding_box(), shared.standing()[mine]) == (place, "artefact")
    cards.last.get_by_role("link").click()
    page.loaded().keyboard.press("Escape")
    expect(cards).to_have_count(24)
    assert cards.last.bounding_box() == place


def test_only_candidates_in_contention_are_shown_and_their_differences_marked(
    serve, visit, make_cohort, tmp_path
):
    """Three of eight candidates are alike, but each lacks other nuclei. The rest are far worse."""
    folder = make_cohort(tmp_path / "data", slides=1).parent
    truth = cv2.imread(folder / "truth/s0.png", cv2.IMREAD_GRAYSCALE)
    for number in range(8):
        mask = truth.copy() if number < 3 else cv2.erode(truth, np.ones((9, 9)))
        x, y = 32 * (number % 2), 32 * (number // 2 % 2)
        for left, top in CORNERS:
            mask[top + y : top + y + 32, left + x : left + x + 32] = 0
        cv2.imwrite(folder / f"c{number}.png", mask)
    columns = [(f"candidate:c{number}", f"c{number}.png") for number in range(8)]
    rows = zip(("slide", "slide/s0.png"), ("mpp", "0.25"), *columns, strict=True)
    (folder / "eight.csv").write_text("\n".join(map(",".join, rows)))
    server = serve(folder / "eight.csv", "--check_alignment", "false", "--audit_share", "0")
    server.settled()
    page = visit(server, "review")
    asked, canvases = page.patch(), page.locator("figure canvas")
    panels = canvases.count()
    assert panels in (2, 3) and canvases.first.bounding_box()["width"] > 330
    results, above = (
        page.locator(each).bounding_box() for each in ("aside > section", "aside > div")
    )
    assert above["y"] + above["height"] <= results["y"] + 1

    def marks(pixels):
        inner = np.s_[len(pixels) // 12 : -len(pixels) // 12]
        yellow = (pixels[..., 1] > 190) & (pixels[..., 0] > 200) & (pixels[..., 2] < 90)
        return [
            ndimage.label(ndimage.binary_dilation(m[inner, inner], iterations=2))[1]
            for m in (green(pixels), yellow)
        ]

    page.add_style_tag(content=".scale { display: none }")
    assert [marks(panel(page, n + 1)) for n in range(panels)] == [[panels - 1, 1]] * panels
    page.keyboard.press("d")
    assert marks(panel(page, 1)) == [3, 0]

    page.answer("n")
    (answer,) = server.history()
    assert len(answer.offered) == panels and set(answer.offered) <= {"c0", "c1", "c2"}
    page.get_by_role("button", name="Export results").click()
    expect(page.locator("#exported")).to_contain_text("Written to")
    (row,) = (
        row for row in server.table("patches.csv") if (int(row["x"]), int(row["y"])) == asked[1:]
    )
    assert re.fullmatch(r"c\d", row["choice"]) and row["choice"] not in answer.offered


def test_failed_save_is_shown_and_keeps_the_question(serve, visit, tissue):
    slide = tissue.rename(tissue.with_name('<img src=x onerror=alert(1)> "é" #1%.png'))
    server = serve(
        slide, "--mpp", "0.25", "--classes", '["<b>nécrose", viable]', "--refit_every", "0"
    )
    server.settled()
    page = visit(server, "review")
    expect(page.locator(".readout")).to_contain_text(slide.stem)
    expect(page.locator("canvas")).to_have_count(1)
    expect(page.get_by_role("button", name="<b>nécrose")).to_be_visible()
    first, asked = page.label("1"), page.patch()
    page.keyboard.press("j")
    expect(page.locator("h1")).to_have_text(slide.stem)
    page.keyboard.press("Escape")

    # In one step, since the server's threads would take a missing file for a lost one.
    store, aside, folder = (server.out / name for name in ("labels.sqlite", "aside", "folder"))
    aside.hardlink_to(store)
    folder.symlink_to(server.out)
    folder.replace(store)
    page.look()
    page.keyboard.press("2")
    expect(page.locator("#problem")).to_contain_text(f"Not saved. {store} cannot be used")
    assert page.patch() == asked

    aside.replace(store)
    page.answer("2")
    expect(page.locator("#problem")).to_be_hidden()
    server.kill()
    page.look()
    page.keyboard.press("1")
    expect(page.locator("#problem")).to_contain_text("Not saved. qcnet is not answering")
    expect(page.locator("#offline")).to_be_visible()
    assert server.standing() == {first: "<b>nécrose", asked: "viable"}
