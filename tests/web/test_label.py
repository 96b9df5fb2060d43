"""`qcnet label` as a server: who it admits, what it asks, and what survives a kill."""

import random
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import httpx
import numpy as np
import pytest
from PIL import Image

from benchmarks.served import Server, wait_for
from qcnet.core.records import PatchId
from qcnet.study.labels import LabelStore

VERDICTS = {2: "tie", 3: "none", 4: "artefact"}


def ask(client):
    """The tab's next question, or None once nothing is left."""

    def settled():
        reply = client.post("questions").json()
        return reply if reply["questions"] or reply["finished"] else None

    return next(iter(wait_for(settled)["questions"]), None)


def route(question):
    return "slides/{slide}/patches/{x}/{y}".format(**question)


def patch(question):
    return PatchId(question["id"], question["x"], question["y"])


def history(server):
    return LabelStore(server.out / "labels.sqlite").history()


@pytest.fixture(scope="module")
def idle(cohort, tmp_path_factory):
    """A server for tests that must leave it without labels."""
    with Server(cohort, tmp_path_factory.mktemp("idle") / "study", "--patch_px", "64") as server:
        server.settled()
        yield server
        assert not history(server)


@pytest.mark.parametrize("path", ["/", "/main.js", "/api/state", "/api/slides/0/tiles/0/0/0"])
def test_only_the_token_on_this_host_from_this_page_is_admitted(idle, path):
    address = httpx.URL(idle.address)
    url, client = address.join(path), idle.client()
    assert address.host == "127.0.0.1"
    assert client.get(url).status_code == 200
    assert client.get(url).headers["cache-control"] == "no-store"
    for query in ("", "?token=", "?token=é"):
        assert httpx.get(f"{url}{query}", trust_env=False).status_code == 403
    assert client.get(url, headers={"Host": f"slides.example:{url.port}"}).status_code == 403
    assert client.get(url, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    tunnelled = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert client.get(url, params=address.params, headers=tunnelled).status_code in (200, 303)


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/%2e%2e/app.py", None, 404),
        ("/api/slides/2/thumbnail", None, 409),
        ("/api/slides/-1", None, 409),
        ("/api/slides/0/tiles/99/0/0", None, 409),
        ("/api/slides/0/tiles/0/-1/0", None, 409),
        ("/api/slides/0/outlines?column=7&row=0", None, 409),
        ("/api/slides/0/patches/1/0/picture", None, 409),
        ("/api/report", None, 409),
        ("/api/slides/0/patches/0/0/answer", {"shown": 5}, 409),
        ("/api/slides/0/patches/0/0/answer", {"shown": -1}, 422),
        ("/api/slides/0/stroke", {"label": 5, "corners": [[0, 0]]}, 409),
        ("/api/slides/0/stroke", {"label": 0, "corners": [[0, 0]] * 20_001}, 422),
        ("/api/slides/0/stroke", {"label": 0, "corners": [[3, 3], [640, 0]]}, 200),
        ("/api/slides/0/region", {"label": 0, "points": [[0, 0], [9, 9], [5, 5]]}, 200),
        ("/api/slides/0/region", {"label": 0, "points": [[0, 0], [1e99, 0], [5, 5]]}, 422),
        ("/api/undo", {}, 409),
    ],
)
def test_bad_requests_are_refused_in_a_line_and_label_nothing(idle, path, body, status):
    url = httpx.URL(idle.address).join(path)
    reply = idle.client().request("GET" if body is None else "POST", url, json=body)
    assert reply.status_code == status
    assert len(reply.text) < 200
    assert not history(idle)


def test_tab_from_an_earlier_run_cannot_answer(idle):
    stale = {"Qcnet-Run": "earlier"}
    reply = idle.client().post("slides/0/patches/0/0/answer", json={"shown": 0}, headers=stale)
    assert "Reload the page" in reply.text


def test_two_tabs_share_out_the_pool_with_audits_unmarked(serve, cohort):
    server = serve(cohort, "--audit_share", "0.5")
    server.settled()
    tabs, asked = [server.client("one"), server.client("two")], []
    skipped = ask(tabs[0])
    tabs[0].post(f"{route(skipped)}/skip")
    assert ask(tabs[0]) != ask(tabs[1])
    while question := ask(tab := tabs[len(asked) % 2]):
        assert question.keys() == {"slide", "id", "x", "y", "box", "view", "mpp"}
        tab.post(f"{route(question)}/answer", json={"shown": 0}).raise_for_status()
        asked.append(patch(question))
    assert len(asked) == len(set(asked) - {patch(skipped)}) == 23
    tabs[0].post("skipped")
    assert ask(tabs[0]) == skipped

    tabs[1].post("undo")
    assert [answer.patch for answer in history(server) if answer.undone] == [asked[-2]]
    audits = sum(answer.audit and not answer.undone for answer in history(server))
    tabs[0].post("refit")
    state = server.settled()
    assert 0 < state["audit"]["count"] == audits < 22
    assert state["model"]["fitted"]["labels"] == 22 - audits


def test_slow_learner_trains_while_labelling_goes_on(serve, cohort):
    narrow = "--learner", "CNN", "--learner.width", "0.03", "--trainer.max_epochs", "100000"
    server = serve(cohort, *narrow)
    server.settled()
    client = server.client()
    client.post("refit")
    assert "needs more answers" in server.settled()["model"]["note"]
    for label in (0, 1):
        client.post(f"slides/{label}/stroke", json={"label": label, "corners": [[0, 0], [64, 0]]})
    client.post("refit")

    def training():
        bars = client.get("state").json()["progress"]
        return any(name == "Training" and done for name, done, _ in bars)

    wait_for(training)
    client.post(f"{route(ask(client))}/answer", json={"shown": 2}).raise_for_status()
    assert training()
    server.process.terminate()
    server.process.join(60)
    assert server.process.exitcode == 0
    assert len(history(server)) == 5


def test_unusable_slides_are_named_and_the_rest_can_be_labelled(serve, make_cohort, tmp_path):
    manifest = make_cohort(tmp_path / "data", slides=4)
    (manifest.parent / "slide" / "s0.png").write_bytes(b"not an image")
    mask = manifest.parent / "fat" / "s1.png"
    Image.fromarray(np.roll(Image.open(mask), 14, axis=1)).save(mask)
    server = serve(manifest)
    assert server.settled()["patches"] == 24
    slides = server.client().get("slides").json()
    assert [slide["status"] for slide in slides] == ["ready", "ready", "failed", "failed"]
    assert slides[0]["uncertain"] >= slides[1]["uncertain"]
    assert "cannot be opened" in slides[2]["message"]
    assert "candidate 'fat'" in slides[3]["message"]
    assert "Another qcnet command is labelling" in serve(manifest).output
    server.process.terminate()
    server.process.join(60)
    assert server.process.exitcode == 1


def test_busy_port_and_unusable_cohort_end_the_command(serve, cohort, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = serve(cohort, "--port", str(taken.getsockname()[1]))
    assert server.process.exitcode == 2
    assert "Use another --port" in server.output
    server = serve(cohort.parent / "slide")
    server.process.join(60)
    assert server.process.exitcode == 1
    assert "microns per pixel" in server.output


def test_no_confirmed_answer_is_lost_when_the_server_is_killed(serve, cohort):
    """Two clients answer the queue and then correct it, through kills that may land mid-write."""
    patches = [
        {"slide": slide, "id": f"s{slide}", "x": x, "y": y}
        for slide, x, y in product(range(2), range(0, 256, 64), range(0, 192, 64))
    ]
    confirmed, rng, kills = {"one": [], "two": []}, random.Random(0), 0

    def total():
        return sum(map(len, confirmed.values()))

    def answer_until_killed(server, tab, rng):
        try:
            client = server.client(tab)
            queue = [question] if (question := ask(client)) else []
            while True:
                question, shown = queue[0] if queue else rng.choice(patches), rng.randint(2, 4)
                reply = client.post(f"{route(question)}/answer", json={"shown": shown})
                queue = reply.raise_for_status().json()["questions"]
                confirmed[tab].append((patch(question), VERDICTS[shown]))
        except httpx.TransportError:
            return

    with ThreadPoolExecutor(2) as pool:
        while total() < 1000:
            server = serve(cohort, "--refit_every", "50")
            server.settled()
            clients = [
                pool.submit(answer_until_killed, server, tab, random.Random(rng.random()))
                for tab in confirmed
            ]
            goal = total() + rng.randint(10, 250)
            wait_for(lambda: total() >= goal or any(each.done() for each in clients))  # noqa: B023
            time.sleep(rng.uniform(0, 0.02))
            server.kill()
            kills += 1
            for client in clients:
                client.result()

    stored = [(answer.patch, answer.label) for answer in history(server)]
    assert kills >= 4
    assert not Counter(confirmed["one"] + confirmed["two"]) - Counter(stored)
    assert len(stored) <= total() + 2 * kills  # at most one unconfirmed for each client and kill
    for answers in confirmed.values():
        remaining = iter(stored)
        assert all(answer in remaining for answer in answers)


def test_a_damaged_checkpoint_ends_the_command_by_name(serve, cohort, tmp_path):
    (tmp_path / "study/checkpoints").mkdir(parents=True)
    (tmp_path / "study/checkpoints/round_000.ckpt").write_bytes(b"PK")
    server = serve(cohort)
    server.process.join(60)
    assert server.process.exitcode == 2 and "round_000.ckpt is damaged" in server.output
