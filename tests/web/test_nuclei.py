"""Single nuclei in Chromium: the questions about them, and the viewer's layers of them."""

import json

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect
from scipy import ndimage

from benchmarks.served import QUESTION, wait_for
from qcnet.study.labels import FIELD, NUCLEUS


def stored(server):
    answers = server.history((NUCLEUS, FIELD))
    return [(each.label, json.loads(each.said.detail)) for each in answers if not each.undone]


def reach(page, kind):
    """Skip to a question of this kind."""
    while page.locator(QUESTION).get_attribute("data-kind") != kind:
        page.answer("s")


def outlined(page):
    """The centre of each closed outline in the question, as shares of its picture."""
    pixels = page.pixels("figure canvas")
    lines = pixels[..., 1] > np.maximum(pixels[..., 0], pixels[..., 2]) + 30
    areas, count = ndimage.label(ndimage.binary_fill_holes(lines))
    return np.array(ndimage.center_of_mass(areas > 0, areas, range(1, count + 1))) / len(pixels)


def test_a_nucleus_takes_one_key_and_can_be_undone_and_corrected(shared, visit):
    page = visit(shared, "nuclei")
    reach(page, "nucleus")
    assert outlined(page) == pytest.approx(np.array([[0.5, 0.5]]), abs=0.02)
    page.keyboard.press("o")
    assert not len(outlined(page))
    asked = page.question()
    page.answer("3")
    page.answer("u")
    assert len(outlined(page))  # each question starts with its outlines on
    expect(page.status).to_contain_text("Undid “merged”")
    assert page.question() == asked and not stored(shared)
    page.answer("2")

    page.get_by_role("link", name="Answers").click()
    page.get_by_role("button", name="Change Spurious").click()
    page.look()
    expect(page.locator(".given")).to_contain_text("Spurious")
    page.keyboard.press("4")
    expect(page.get_by_role("button", name="Change Split")).to_be_visible()
    (first, nucleus), (second, same) = stored(shared)
    assert (first, second, nucleus) == ("spurious", "split", same)
    page.get_by_role("button", name="Undo").click()
    expect(page.status).to_contain_text("Undid “split”")


def test_a_field_keeps_the_places_clicked(shared, visit):
    page = visit(shared, "nuclei")
    reach(page, "field")
    canvas = page.locator("figure canvas")
    side = canvas.bounding_box()["width"]
    for across, down in ((0.5, 0.5), (0.3, 0.6), (0.02, 0.5), (0.5, 0.5)):
        canvas.click(position={"x": across * side, "y": down * side})
    expect(page.get_by_role("button", name="Done: 1 marked")).to_be_visible()

    asked = page.question()  # which comes back with its marks if they cannot be saved
    page.route("**/answer", lambda route: route.abort(), times=1)
    page.look()
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text("Not saved")
    assert page.question() == asked and not stored(shared)
    page.answer("Enter")
    ((label, detail),) = stored(shared)
    x, y, width, height = detail["box"]
    margin = round(0.1 * width) + round(0.1 * (width + 2 * round(0.1 * width)))
    wanted = x - margin + 0.3 * (width + 2 * margin), y - margin + 0.6 * (height + 2 * margin)
    assert label == "1 missed" and detail["clicks"] == [pytest.approx(wanted, abs=1)]


def test_the_panel_narrows_as_answers_come_and_says_how_many_more(
    serve, visit, make_cohort, tmp_path
):
    server = serve(make_cohort(tmp_path / "data", slides=4))
    server.settled()
    page, client, rng = visit(server, "nuclei"), server.client(), np.random.default_rng(0)
    expect(page.locator("#accuracy")).to_contain_text("has had 0 answers")

    def answer(count):
        for _ in range(count):
            question = wait_for(lambda: client.post("questions/nuclei").json()["questions"])[0]
            body = {"key": question["key"], "choice": int(rng.random() < 0.2)}
            client.post("questions/nuclei/answer", json=body).raise_for_status()

    def widths(count):
        answer(count)
        while sum("clicks" in detail for _, detail in stored(server)) < 5:
            answer(1)
        expect(page.locator("#accuracy")).to_contain_text(f" {len(stored(server))} random answers")
        expect(page.locator("#accuracy .measured")).to_contain_text(["Precision", "Recall", "F1"])
        return page.locator("#accuracy .interval span").first.bounding_box()["width"]

    assert widths(30) > widths(70)
    needed = []
    for width in ("±2", "±1"):
        page.get_by_label("Width to reach").select_option(label=width)
        needed.append(int(page.locator("#needed").inner_text().split()[2].replace(",", "")))
    assert 0 < 3 * needed[0] < needed[1]
    assert not client.get("state").json()["model"]["unlearnt"]

    page.get_by_label("Ask to").select_option(label="measure each candidate")
    expect(page.get_by_label("Width to reach")).to_be_hidden()
    while len(client.get("state").json()["accuracy"]["candidates"]) < 2:
        widths(15)
    expect(page.locator("#accuracy .measured")).to_contain_text(["F1 of thin", "F1 of fat"])
    page.get_by_label("Ask to").select_option(label="teach the model")
    wait_for(lambda: answer(1) or not server.history((NUCLEUS, FIELD))[-1].audit)


def test_the_viewer_shows_verdicts_types_misses_unusable_tissue_and_details(serve, visit, tmp_path):
    """Of drawn nuclei, the candidate lacks the largest, and it has one on bare glass."""
    from qcnet.imaging.synthetic import draw_tissue

    rgb, labels = draw_tissue((384, 384), 0.25, seed=1, glass=False)
    cv2.imwrite(tmp_path / "drawn.png", rgb[..., ::-1])
    inner = np.setdiff1d(labels[64:320, 64:320], np.r_[0, labels[[0, -1]].ravel()])
    lost, known = inner[np.argsort(-np.bincount(labels.ravel())[inner])[:2]]
    spot = np.unravel_index(
        ndimage.distance_transform_edt(np.pad(labels[1:-1, 1:-1] == 0, 1)).argmax(), labels.shape
    )
    found = cv2.circle(np.where(labels == lost, 0, labels).astype(np.int32), spot[::-1], 9, 999, -1)
    features = []
    for value in np.unique(found)[1:].tolist():
        contours = cv2.findContours(
            np.uint8(found == value), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
        )[0]
        ring = (max(contours, key=len)[:, 0] + 0.5).tolist()
        if len(ring) > 3:
            properties = {
                "objectType": "detection",
                "measurements": {"score": 0.125},
                "classification": {"name": "<i>tumour" if value == known else "stroma"},
            }
            geometry = {"type": "Polygon", "coordinates": [ring + ring[:1]]}
            features.append(
                {
                    "type": "Feature",
                    "id": f"n{value}",
                    "geometry": geometry,
                    "properties": properties,
                }
            )
    (tmp_path / "nuclei.geojson").write_text(json.dumps(features))
    (tmp_path / "one.csv").write_text("slide,mpp,candidate:only\ndrawn.png,0.25,nuclei.geojson\n")
    server = serve(tmp_path / "one.csv", "--patch_px", "192")
    server.settled()
    page = visit(server, "slide/drawn").loaded()
    page.get_by_role("group", name="Heatmap").get_by_text("Off").click()

    def centre(value):
        return ndimage.center_of_mass(labels == value)[::-1]

    def drawn(point, reach=22):
        """The commonest solid colour of the overlay around a level-0 point."""
        values = page.locator("canvas.overlay").evaluate(
            """(canvas, [x, y, reach]) => {
              const { left, top } = canvas.getBoundingClientRect();
              const box = [x - left - reach, y - top - reach, 2 * reach, 2 * reach];
              return [...canvas.getContext("2d").getImageData(...box).data];
            }""",
            [*page.on_screen(*map(float, point)), reach],
        )
        pixels = np.reshape(values, (-1, 4))
        colours, counts = np.unique(pixels[pixels[:, 3] > 250, :3], axis=0, return_counts=True)
        return f"rgb({', '.join(map(str, colours[counts.argmax()]))})" if len(counts) else None

    def legend(name):
        swatch = page.locator(".layers :is(label, li)", has_text=name).locator(".swatch")
        return swatch.evaluate("each => getComputedStyle(each).backgroundColor")

    page.keyboard.press("c")
    for point, name, reach_px in (
        (centre(known), "Right", 30),
        (spot[::-1], "Spurious", 15),
        (centre(lost), "Missed", 12),
    ):
        wait_for(lambda: drawn(point, reach_px) == legend(name))  # noqa: B023
    page.keyboard.press("c")
    page.get_by_label("stroma").uncheck()
    wait_for(lambda: drawn(centre(known), 40) == legend("<i>tumour"))
    page.loaded()
    assert drawn(spot[::-1], 15) is None

    page.drag(tuple(map(float, centre(known))))
    for text in (f"n{known}", "<i>tumour", "Chance it is right", "score0.125", "In the result"):
        expect(page.locator(".details")).to_contain_text(text)

    server.paint(0, 3, [192, 192])
    page.get_by_role("button", name="Unusable").click()
    expect(page.locator(".legend")).to_have_text("artefact25%")
    page.loaded().mouse.move(*page.on_screen(300, 300))
    expect(page.locator(".readout")).to_contain_text("Unusable: artefact")
