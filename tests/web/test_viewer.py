"""The viewer in Chromium: drawing, addresses, layers and what it does when things go wrong."""

import json
import re

import cv2
import numpy as np
import pytest
import tifffile
from playwright.sync_api import expect
from scipy import ndimage

from benchmarks.served import wait_for
from qcnet.formats.pyramid import write_pyramid


def width_shown(page):
    """Level-0 pixels across 100 of the screen's."""
    return 100 / (page.on_screen(1, 0)[0] - page.on_screen(0, 0)[0])


def ink(page):
    """How many pixels the overlay covers."""
    return page.locator("canvas.overlay").evaluate(
        """(c) => c.getContext("2d").getImageData(0, 0, c.width, c.height).data
                   .filter((value, at) => at % 4 === 3 && value).length"""
    )


def test_regions_and_strokes_label_the_patches_under_them(shared, visit):
    page = visit(shared)
    page.get_by_role("link", name="s0").click()
    page.loaded().get_by_text("Layers", exact=True).click()

    def cells():
        return {(p.x // 64, p.y // 64): label for p, label in shared.standing().items()}

    page.keyboard.press("r")
    page.drag((150, 70), (10, 10))  # a third of the third column, and a tenth of the second row
    expect(page.status).to_have_text("Saved 2 patches")
    rectangle = {(0, 0): "thin", (1, 0): "thin"}
    assert cells() == rectangle

    page.keyboard.press("f")
    page.keyboard.press("2")
    page.drag((130, 2), (254, 2), (254, 126), (194, 126), (194, 62), (130, 62))
    expect(page.status).to_have_text("Saved 3 patches")
    freehand = dict.fromkeys([(2, 0), (3, 0), (3, 1)], "fat")
    assert cells() == rectangle | freehand

    page.keyboard.press("b")
    page.keyboard.press("n")
    before = page.loaded().pixels(".stage")
    page.drag((20, 160), (230, 160), release=False)
    darkened = wait_for(lambda: np.argwhere((before - page.pixels(".stage")).min(2) > 90).tolist())
    assert np.median(darkened, axis=0)[0] > 0.66 * len(before)
    assert cells() == rectangle | freehand
    page.mouse.up()
    expect(page.status).to_have_text("Saved 4 patches")
    stroke = {(column, 2): "none" for column in range(4)}
    assert cells() == rectangle | freehand | stroke

    page.keyboard.press("u")
    expect(page.status).to_contain_text("Undid “none” on 4 patches of s0")
    assert cells() == rectangle | freehand
    page.get_by_role("button", name="Redo").click()
    expect(page.status).to_have_text("Redid “none” on 4 patches of s0")
    assert cells() == rectangle | freehand | stroke

    other = visit(shared, "slide/s0").loaded()
    expect(other.locator("#given")).to_have_text("9")
    other.mouse.move(*other.on_screen(100, 30))
    expect(other.locator(".readout")).to_contain_text("Labelled: thin")
    expect(other.locator(".readout")).to_contain_text("Estimated")


def test_undo_shows_the_place_that_it_undid(shared, visit):
    page = visit(shared, "slide/s0").loaded()
    page.keyboard.press("b")
    page.drag((100, 160))
    expect(page.status).to_have_text("Saved 1 patch")
    for elsewhere in ("slide/s1", "slide/s0/230/20/30", "review"):
        page.go(elsewhere)
        page.question() if elsewhere == "review" else page.loaded()
        page.keyboard.press("u")
        expect(page.page).to_have_url(re.compile("#slide/s0/96/160/128$"))
        assert not shared.standing()
        stage = page.loaded().locator(".stage").bounding_box()
        middle = stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 2
        assert page.on_screen(96, 160) == pytest.approx(middle, abs=2)
        page.keyboard.press("y")
        expect(page.status).to_contain_text("Redid")


def test_every_place_has_an_address_and_the_box_goes_to_one(shared, visit):
    page = visit(shared, "slides")
    page.wait_for_selector(".card")
    page.keyboard.press("g")
    page.keyboard.type("s1,128,64,64,64,0.93\n")  # a row of patches.csv
    expect(page.page).to_have_url(re.compile("#slide/s1/128/64$"))
    assert not shared.standing()
    before = width_shown(page.loaded())
    page.keyboard.press("+")
    expect(page.page).to_have_url(re.compile(r"#slide/s1/1(59|60)/9[56]/9[56]$"))
    page.reload()
    assert width_shown(page.loaded()) == pytest.approx(before / 2, rel=0.02)

    page.keyboard.press("g")
    page.keyboard.type("s9 1 1\n")
    box = page.get_by_label("Go to")
    wait_for(lambda: "slide's name" in box.evaluate("box => box.validationMessage"))
    box.fill("10 20")
    page.keyboard.press("Enter")
    expect(page.page).to_have_url(re.compile("#slide/s1/10/20$"))
    page.go("slide/s9")
    expect(page.locator("main")).to_contain_text("no slide called s9")


def test_next_worst_place_goes_up_the_estimates_and_passes_over_answers(shared, visit):
    scores = np.frombuffer(shared.client().get("slides/1/scores").content, np.uint8).reshape(-1, 7)
    order = [cell for cell in np.argsort(scores[:, 5], kind="stable") if scores[cell, 6] == 254]
    corners = [[int(cell % 4 * 64), int(cell // 4 * 64)] for cell in order]
    shared.paint(1, 2, corners.pop(0))
    page = visit(shared, "slide/s1").loaded()
    for x, y in corners[:3]:
        page.keyboard.press("w")
        expect(page.page).to_have_url(re.compile(f"#slide/s1/{x}/{y}$"))


def test_keys_zoom_on_any_layout(shared, visit):
    page = visit(shared, "slide/s0/128/96/192").loaded()
    presses = [
        ({"key": "+", "code": "Digit1", "shiftKey": True}, 0.5),  # Swiss
        ({"key": "-", "code": "Digit6"}, 2),  # French
        ({"key": "=", "code": "Digit0", "shiftKey": True}, 0.5),  # German
    ]
    for press, factor in presses:
        before = width_shown(page)
        page.locator("body").dispatch_event("keydown", press)
        assert width_shown(page.loaded()) == pytest.approx(before * factor, rel=0.002)
    expect(page.locator(".stage")).to_have_attribute("data-tool", "move")


def test_outlines_and_tiles_return_with_the_network_and_its_messages_go(shared, visit):
    whole, page = (visit(shared, "slide/s1").loaded() for _ in range(2))
    assert ink(whole)
    page.go("slides")
    page.route(re.compile("/(state|tiles|outlines|labels|scores)"), lambda route: route.abort())
    page.get_by_role("link", name="s1").click()
    expect(page.locator("#offline")).to_be_visible()
    page.wait_for_selector("[data-outlines=shown]")
    assert not ink(page)
    page.unroute_all(behavior="wait")
    expect(page.locator("#offline")).to_be_hidden()
    wait_for(lambda: ink(page) == ink(whole))
    wait_for(lambda: np.abs(page.pixels(".stage") - whole.pixels(".stage")).mean() < 1)
    expect(page.locator("#problem")).to_be_hidden()


def test_only_damaged_tiles_are_blank(serve, visit, tmp_path):
    path = tmp_path / "torn.tif"
    write_pyramid(path, np.full((512, 768, 3), (130, 70, 160), np.uint8), 0.25)
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[4])
        file.write(bytes(64))
    server = serve(path, "--config", "tissue", "--patch_px", "256")
    page = visit(server, "slide/torn").loaded()
    page.add_style_tag(content=".layers, .scale { display: none }")
    spots = [page.on_screen(x, y) for y in (128, 384) for x in (128, 384, 640)]
    columns, rows = np.round(spots).astype(int).T
    wait_for(lambda: (page.pixels("body")[rows, columns, 1] > 200).tolist() == [0, 0, 0, 0, 1, 0])
    assert server.client().get("slides/0/thumbnail").status_code == 200


@pytest.fixture
def offset_slide(tmp_path):
    """Dark discs on a sparse, oblong slide whose scan starts at (512, 256)."""
    width, height, rng = 3001, 1403, np.random.default_rng(0)
    rgb = np.full((height, width, 3), (235, 170, 205), np.uint8)
    angles = np.linspace(0, 2 * np.pi, 41)
    features = []
    for corner in np.mgrid[560 : width - 40 : 90, 300 : height - 40 : 90].reshape(2, -1).T:
        centre, radius = corner + rng.integers(-12, 13, 2), int(rng.integers(14, 22))
        cv2.circle(rgb, centre.tolist(), radius, (60, 30, 110), -1)
        ring = centre + 0.5 + radius * np.c_[np.cos(angles), np.sin(angles)]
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
    assert server.client().get("frame?id=scan").json()["bounds"][:2] == [512, 256]
    page = visit(server, "slide/scan").loaded()
    page.get_by_role("group", name="Heatmap").get_by_text("Off").click()
    page.add_style_tag(content=".layers, .scale, .pill { display: none }")

    radii = []
    for keys in (["-"], ["0"], ["+", "ArrowRight"], ["+", "ArrowDown"], ["+"]):
        for key in keys:
            page.keyboard.press(key)
        outlined = page.loaded().pixels(".stage")
        page.keyboard.down("h")
        page.wait_for_selector("[data-outlines=off]")
        bare = page.pixels(".stage")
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
