"""One pass through each of the page's modes in Firefox."""

import shutil
import time

import pytest

from benchmarks.firefox import Firefox
from benchmarks.served import GLANCE_MS, QUESTION, STAGE, wait_for


@pytest.fixture(scope="module")
def firefox(lacking, tmp_path_factory):
    program = shutil.which("firefox-esr") or shutil.which("firefox") or lacking("No Firefox.")
    with Firefox(program, tmp_path_factory.mktemp("profile")) as firefox:
        yield firefox
    assert not firefox.errors


def question(firefox):
    return firefox.evaluate(f"document.querySelector({QUESTION!r})?.dataset.question")


def answer(firefox, key):
    before = wait_for(lambda: question(firefox))
    time.sleep(GLANCE_MS / 1000)
    firefox.press(key)
    wait_for(lambda: question(firefox) not in (before, None))
    return before


def open_slide(firefox, server, name):
    firefox.goto(f"{server.address}#slide/{name}")
    wait_for(lambda: firefox.evaluate(f"!!document.querySelector({STAGE!r})"))


def inked(firefox, selector):
    return firefox.evaluate(
        f"""[document.querySelector({selector!r})].map((c) =>
              c.getContext("2d").getImageData(0, 0, c.width, c.height).data.some(Boolean))[0]"""
    )


def test_choosing_between_candidates(firefox, shared):
    firefox.goto(f"{shared.address}#review")
    first = answer(firefox, "t")
    assert inked(firefox, "figure canvas")
    answer(firefox, "u")
    assert question(firefox) == first and not shared.standing()
    answer(firefox, "n")
    firefox.click("nav a[href^='#answers']")
    wait_for(lambda: "None acceptable" in firefox.text(".card"))

    open_slide(firefox, shared, "s0")
    wait_for(lambda: inked(firefox, "canvas.overlay"))
    firefox.press("2")
    firefox.click(".stage", 0.45)
    wait_for(lambda: firefox.text("#status") == "Saved 1 patch")
    assert shared.standing()["s0", 64, 64] == "fat"


def test_classifying_tissue(firefox, serve, tissue):
    server = serve(tissue, "--config", "tissue", "--mpp", "0.25")
    server.settled()
    server.paint(0, 0, [0, 0], [64, 0])
    server.paint(0, 2, [192, 0], [192, 64])
    open_slide(firefox, server, "liver")
    firefox.press("2")
    firefox.click(".stage", 0.55)
    wait_for(lambda: "33.3%" in firefox.text("#fractions"))
    assert server.standing()["liver", 128, 64] == "necrotic"


def test_judging_nuclei_and_fields(firefox, shared):
    firefox.goto(f"{shared.address}#nuclei")
    answered = set()
    while len(answered) < 2:
        wait_for(lambda: question(firefox))
        kind = firefox.evaluate("document.querySelector('.board').dataset.kind")
        if kind == "field":
            firefox.click("figure canvas")
        answer(firefox, "\ue007" if kind == "field" else "2")  # WebDriver's Enter
        answered.add(kind)
    cards = shared.client().get("answers").json()["answers"]
    assert {(each["kind"], each["label"]) for each in cards} == {("field", 1), ("nucleus", 1)}
