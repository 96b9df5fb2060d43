"""The page in Chromium, checked against the label store and the exported files."""

import csv
import io
import json

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from playwright.sync_api import expect
from scipy import ndimage

from benchmarks.served import wait_for
from qcnet.core.records import PatchId
from qcnet.study.labels import LabelStore


def standing(server):
    latest = LabelStore(server.out / "labels.sqlite").latest()
    return {patch: answer.label for patch, answer in latest.items()}


def on_screen(page):
    slide, x, y = page.locator("[data-patch]").get_attribute("data-patch").split("/")
    return PatchId(slide, int(x), int(y))


def press(page, key):
    """Press a key in the queue and wait for another patch. Returns the one that was showing."""
    before = on_screen(page)
    page.keyboard.press(key)
    expect(page.locator("[data-patch]")).not_to_have_attribute(
        "data-patch", "/".join(map(str, before))
    )
    return before


def picture(page, selector):
    clip = page.locator(selector).first.bounding_box()
    return np.array(Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB"), int)


def green(pixels):
    return pixels[..., 1] > np.maximum(pixels[..., 0], pixels[..., 2]) + 10


def drawn_area(page, panel):
    """The area inside the outlines of one panel, which tells `fat` from `thin`."""
    pixels = picture(page, f"figure:nth-child({panel}) canvas")
    return ndimage.binary_fill_holes(ndimage.binary_dilation(green(pixels))).sum()


def drag(page, *points, release=True):
    """Drag through level-0 points of a 256 × 192 slide that is shown whole."""
    stage = page.locator(".stage").bounding_box()
    scale = min(stage["width"] / 256, (stage["height"] - 2) / 192)
    for index, (x, y) in enumerate(points):
        page.mouse.move(
            stage["x"] + stage["width"] / 2 + (x - 128) * scale,
            stage["y"] + stage["height"] / 2 + (y - 96) * scale,
        )
        if not index:
            page.mouse.down()
    if release:
        page.mouse.up()


def test_keyboard_answers_undo_reload_correction_refit_and_export(serve, visit, cohort):
    server = serve(cohort, "--refit_every", "0", "--audit_share", "0")
    server.settled()
    page, expected = visit(server, "review"), {}
    on_screen(page)
    assert "token" not in page.url
    assert not {"thin", "fat"} & set(page.locator("main").inner_text().split())

    keys = []
    for _ in range(6):
        keys.append("1" if drawn_area(page, 1) > drawn_area(page, 2) else "2")
        expected[press(page, keys[-1])] = "fat"
    assert set(keys) == {"1", "2"}
    for key, label in {"t": "tie", "n": "none", "a": "artefact"}.items():
        expected[press(page, key)] = label
    assert standing(server) == expected

    skipped = press(page, "s")
    press(page, "u")
    assert on_screen(page) == skipped
    page.reload()
    assert on_screen(page) == skipped
    press(page, "Control+z")
    assert expected.pop(on_screen(page)) == "artefact"
    assert standing(server) == expected

    page.keyboard.down("h")
    assert drawn_area(page, 1) == 0
    page.keyboard.up("h")
    whole = [picture(page, f"figure:nth-child({panel}) canvas") for panel in (1, 2)]
    page.locator("canvas").first.dblclick()
    assert np.abs(picture(page, "figure:nth-child(2) canvas") - whole[1]).mean() > 10

    asked = on_screen(page)
    page.keyboard.press("j")
    expect(page.locator("h1")).to_have_text(asked.slide)
    expect(page.get_by_role("button", name="Off")).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("Escape")
    assert on_screen(page) == asked

    page.get_by_role("link", name="Answers").click()
    page.get_by_role("button", name="Change None acceptable").click()
    corrected = on_screen(page)
    page.keyboard.press("t")
    expect(page.get_by_role("button", name="Change Tie")).to_have_count(2)
    assert expected[corrected] == "none"
    assert standing(server) == expected | {corrected: "tie"}

    page.get_by_role("button", name="Refit now").click()
    expect(page.locator("#model")).to_have_text("Scorer, fitted to 8 labels.")
    page.get_by_role("button", name="Export results").click()
    with page.expect_popup() as report:
        page.get_by_role("link", name="Open the report").click()
    expect(report.value.locator("body")).to_contain_text("s1")
    with (server.out / "patches.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["source"] == "label"]
    exported = {PatchId(row["slide"], int(row["x"]), int(row["y"])): row["choice"] for row in rows}
    assert exported == {patch: label for patch, label in expected.items() if label == "fat"}


def test_regions_and_strokes_label_the_patches_under_them(serve, visit, cohort):
    server = serve(cohort)
    server.settled()
    page = visit(server)
    page.get_by_role("link", name="s0").click()
    page.wait_for_selector("[data-tiles=shown]")
    page.get_by_text("Layers", exact=True).click()
    status = page.locator("#status")

    def cells():
        return {(p.x // 64, p.y // 64): label for p, label in standing(server).items()}

    page.keyboard.press("r")
    drag(page, (150, 70), (10, 10))  # a third of the third column, and a tenth of the second row
    expect(status).to_have_text("Saved 2 patches")
    rectangle = {(0, 0): "thin", (1, 0): "thin"}
    assert cells() == rectangle

    page.keyboard.press("f")
    page.keyboard.press("2")
    drag(page, (130, 2), (254, 2), (254, 126), (194, 126), (194, 62), (130, 62))
    expect(status).to_have_text("Saved 3 patches")
    freehand = dict.fromkeys([(2, 0), (3, 0), (3, 1)], "fat")
    assert cells() == rectangle | freehand

    page.keyboard.press("b")
    page.keyboard.press("n")
    before = picture(page, ".stage")
    drag(page, (20, 160), (230, 160), release=False)
    darkened = wait_for(
        lambda: np.argwhere((before - picture(page, ".stage")).min(2) > 90).tolist()
    )
    assert np.median(darkened, axis=0)[0] > 0.66 * len(before)
    assert cells() == rectangle | freehand
    page.mouse.up()
    expect(status).to_have_text("Saved 4 patches")
    assert cells() == rectangle | freehand | {(column, 2): "none" for column in range(4)}

    page.keyboard.press("u")
    expect(status).to_have_text("Undid 4 patches")
    assert cells() == rectangle | freehand
    expect(page.locator("#model")).to_have_text("Scorer, fitted to 5 labels.")

    other = visit(server, "slide/0")
    other.wait_for_selector("[data-tiles=shown]")
    expect(other.locator("#given")).to_have_text("5")
    drag(other, (100, 30))
    expect(other.locator(".readout")).to_contain_text("Labelled: thin")
    expect(other.locator(".readout")).to_contain_text("Estimated Dice")


def test_failed_save_is_shown_and_keeps_the_question(serve, visit, cohort):
    server = serve(cohort, "--refit_every", "0")
    server.settled()
    page = visit(server, "review")
    first, asked = press(page, "t"), on_screen(page)
    store = server.out / "labels.sqlite"
    aside = store.rename(store.with_suffix(".aside"))
    store.mkdir()
    page.keyboard.press("n")
    expect(page.locator("#problem")).to_contain_text(f"Not saved. {store} cannot be used")
    assert on_screen(page) == asked

    store.rmdir()
    aside.rename(store)
    press(page, "n")
    expect(page.locator("#problem")).to_be_hidden()
    server.kill()
    page.keyboard.press("a")
    expect(page.locator("#problem")).to_contain_text("Not saved. qcnet is not answering")
    expect(page.locator("#offline")).to_be_visible()
    assert standing(server) == {first: "tie", asked: "none"}


def test_names_stay_text_and_classes_need_no_candidates(serve, visit, cohort, tmp_path):
    slide = tmp_path / '<img src=x onerror=alert(1)> "é" #1.png'
    slide.write_bytes((cohort.parent / "slide" / "s0.png").read_bytes())
    classes = '["<b>nécrose", viable]'
    server = serve(slide, "--mpp", "0.25", "--classes", classes, "--learner", "TileForest")
    page = visit(server, "review")
    expect(page.locator(".readout")).to_contain_text(slide.stem)
    expect(page.locator("canvas")).to_have_count(1)
    expect(page.get_by_role("button", name="<b>nécrose")).to_be_visible()
    asked = press(page, "1")
    assert standing(server) == {asked: "<b>nécrose"}


@pytest.fixture
def offset_slide(tmp_path):
    """Dark discs on a sparse, oblong slide whose scan starts at (512, 256), in QuPath's frame."""
    width, height, rng = 3001, 1403, np.random.default_rng(0)
    rgb = np.full((height, width, 3), (235, 170, 205), np.uint8)
    angles = np.linspace(0, 2 * np.pi, 41)
    features = []
    for corner in np.mgrid[560 : width - 40 : 90, 300 : height - 40 : 90].reshape(2, -1).T:
        centre, radius = corner + rng.integers(-12, 13, 2), int(rng.integers(14, 22))
        cv2.circle(rgb, centre.tolist(), radius, (60, 30, 110), -1)
        ring = centre + 0.5 - (512, 256) + radius * np.c_[np.cos(angles), np.sin(angles)]
        geometry = {"type": "Polygon", "coordinates": [ring.round(2).tolist()]}
        properties = {"objectType": "detection"}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    padded = np.pad(rgb, [(0, 256), (0, 256), (0, 0)])
    tiles = (
        padded[y : y + 256, x : x + 256].tobytes() if x >= 512 and y >= 256 else b""
        for y in range(0, height, 256)
        for x in range(0, width, 256)
    )
    tifffile.imwrite(tmp_path / "scan.tif", tiles, shape=rgb.shape, dtype="u1", tile=(256, 256))
    (tmp_path / "nuclei.geojson").write_text(json.dumps(features))
    (tmp_path / "scan.csv").write_text("slide,mpp,candidate:only\nscan.tif,0.25,nuclei.geojson\n")
    return tmp_path / "scan.csv"


def test_outlines_sit_on_their_nuclei_at_every_zoom(serve, visit, offset_slide):
    server = serve(offset_slide, "--patch_px", "1024")
    server.settled()
    assert server.client().get("slides/0").json()["bounds"][:2] == [512, 256]
    page = visit(server, "slide/0")
    page.get_by_role("button", name="Off").click()
    page.add_style_tag(content=".layers, .scale, .pill { display: none }")

    def still():
        page.wait_for_selector("[data-tiles=shown][data-outlines=shown]")
        first = picture(page, ".stage")
        page.wait_for_timeout(150)
        return [first] if np.array_equal(first, picture(page, ".stage")) else None

    radii = []
    for keys in (["-"], ["0"], ["+", "ArrowRight"], ["+", "ArrowDown"], ["+"]):
        for key in keys:
            page.keyboard.press(key)
        (outlined,) = wait_for(still)
        page.keyboard.down("h")
        page.wait_for_selector("[data-outlines=off]")
        bare = picture(page, ".stage")
        page.keyboard.up("h")
        nuclei, lines = bare[..., 0] < 148, np.abs(outlined - bare).max(axis=2) > 30
        areas = ndimage.label(ndimage.binary_fill_holes(lines))[0]
        cut = np.unique(np.r_[areas[[0, 1, -2, -1]].ravel(), areas[:, [0, -1]].ravel(), 0])
        whole = np.setdiff1d(np.unique(areas), cut)
        drawn = np.array(ndimage.center_of_mass(areas > 0, areas, whole))
        discs = ndimage.label(nuclei)[0]
        under = discs[tuple(drawn.round().astype(int).T)]
        assert len(whole) >= 2
        assert under.all()
        # OpenSeadragon stretches each tile by one screen pixel, to hide the seams.
        assert np.abs(drawn - ndimage.center_of_mass(nuclei, discs, under)).max() < 1.5
        radii.append(np.sqrt(np.median(np.bincount(discs.ravel())[under])))
    assert radii[-1] > 8 * radii[0]
