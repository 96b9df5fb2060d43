"""`qcnet label` as a server: who it admits, what it asks, and what survives a kill."""

import random
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from PIL import Image

from benchmarks.served import wait_for
from qcnet.core.records import PatchId

VERDICTS = {2: "tie", 3: "none", 4: "artefact"}


def ask(client):
    """The tab's next question, or None once nothing is left."""

    def settled():
        reply = client.post("questions/review").json()
        return reply if reply["questions"] or reply["finished"] else None

    return next(iter(wait_for(settled)["questions"]), None)


def answer(client, question, choice, verb="answer"):
    body = {"key": question["key"], "choice": choice}
    return client.post(f"questions/review/{verb}", json=body).raise_for_status()


def patch(question):
    return PatchId(question["id"], *question["box"][:2])


@pytest.mark.parametrize("path", ["/", "/main.js", "/api/state", "/api/slides/0/tiles/0/0/0"])
def test_only_the_token_on_this_host_from_this_page_is_admitted(shared, path):
    address = httpx.URL(shared.address)
    url, client = address.join(path), shared.client()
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
        ("/api/slides/0/picture?x=0&y=0&width=99999&height=9", None, 409),
        ("/api/slides/0/differences?x=0&y=0&width=9&height=9&candidate=-1", None, 409),
        ("/api/slides/0/outlines?column=0&row=0&by=type&source=2", None, 409),
        ("/api/slides/0/nuclei?x=nan&y=0", None, 422),
        ("/api/frame?id=s9", None, 409),
        ("/api/questions/review/answer", {"key": "s0/1/0", "choice": 0}, 409),
        ("/api/corrections/answer", {"key": "s0/1/0", "choice": 0}, 409),
        ("/api/classes", {"name": "stroma"}, 409),
        ("/api/questions/review/answer", {"key": "s0/0/0", "choice": -1}, 422),
        ("/api/slides/0/stroke", {"label": 5, "corners": [[0, 0]]}, 409),
        ("/api/slides/0/stroke", {"label": 0, "corners": [[0, 0]] * 20_001}, 422),
        ("/api/slides/0/stroke", {"label": 0, "corners": [[3, 3], [640, 0]]}, 200),
        ("/api/slides/0/region", {"label": 0, "points": [[0, 0], [9, 9], [5, 5]]}, 200),
        ("/api/slides/0/region", {"label": 0, "points": [[0, 0], [1e99, 0], [5, 5]]}, 422),
        ("/api/undo", {}, 409),
        ("/api/undo", {"action": 10**9}, 409),
        ("/api/redo", {}, 409),
    ],
)
def test_bad_requests_are_refused_in_a_line_and_label_nothing(shared, path, body, status):
    url = httpx.URL(shared.address).join(path)
    reply = shared.client().request("GET" if body is None else "POST", url, json=body)
    assert reply.status_code == status
    assert len(reply.text) < 200
    assert not shared.standing()


def test_tab_from_an_earlier_run_cannot_answer(shared):
    stale = {"Qcnet-Run": "earlier"}
    reply = shared.client().post("questions/review", headers=stale)
    assert "Reload the page" in reply.text


def test_two_tabs_share_out_the_pool_to_its_end_with_audits_unmarked(serve, cohort):
    server = serve(cohort, "--audit_share", "0.5")
    server.settled()
    assert server.client().get("report").status_code == 409
    tabs, asked = [server.client("one"), server.client("two")], []
    answer(tabs[0], skipped := ask(tabs[0]), 0, "skip")
    fields = {"kind", "key", "id", "box", "view", "mpp", "panels", "pictureRoute", "outlinesRoute"}
    while any(showing := [ask(tab) for tab in tabs]):
        assert showing[0] != showing[1]
        turn = len(asked) % 2 if all(showing) else int(showing[0] is None)
        assert showing[turn].keys() == fields
        answer(tabs[turn], showing[turn], 0)
        asked.append((turn, patch(showing[turn])))
    assert len(asked) == len({each for _, each in asked} - {patch(skipped)}) == 23

    # The last question moves only on request, and then its first tab cannot overwrite the answer.
    tabs[0].post("questions/review/reclaim")
    assert ask(tabs[0]) == skipped
    reply = tabs[1].post("questions/review").json()
    assert (reply["questions"], reply["elsewhere"]) == ([], 1)
    assert tabs[1].post("questions/review/reclaim").json()["questions"] == [skipped]
    with pytest.raises(httpx.HTTPStatusError):
        answer(tabs[0], skipped, 0)

    tabs[1].post("undo")
    undone = [each.patch for each in server.history() if each.undone]
    assert undone == [each for turn, each in asked if turn == 1][-1:]
    audits = sum(each.audit and not each.undone for each in server.history())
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
    answer(client, ask(client), 2)
    wait_for(training)
    server.process.terminate()
    server.process.join(120)
    assert server.process.exitcode == 0
    assert len(server.history()) == 5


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
    server.process.join(120)
    assert server.process.exitcode == 1


def test_busy_port_and_unusable_cohort_end_the_command(serve, cohort, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = serve(cohort, "--port", str(taken.getsockname()[1]))
    assert server.process.exitcode == 2
    assert "Use another --port" in server.output
    server = serve(cohort.parent / "slide")
    server.process.join(120)
    assert server.process.exitcode == 1
    assert "microns per pixel" in server.output


def test_no_confirmed_answer_is_lost_when_the_server_is_killed(serve, cohort):
    """Two clients answer the queue and then draw over it, through kills that may land mid-write."""
    confirmed, rng, kills = {"one": [], "two": []}, random.Random(0), 0

    def total():
        return sum(map(len, confirmed.values()))

    def answer_until_killed(server, tab, rng):
        try:
            client = server.client(tab)
            while question := ask(client):
                answer(client, question, label := rng.randint(2, 4))
                confirmed[tab].append((patch(question), VERDICTS[label]))
            while True:
                slide, corner = rng.randrange(2), [64 * rng.randrange(4), 64 * rng.randrange(3)]
                body = {"label": (label := rng.randint(2, 4)), "corners": [corner]}
                client.post(f"slides/{slide}/stroke", json=body).raise_for_status()
                confirmed[tab].append((PatchId(f"s{slide}", *corner), VERDICTS[label]))
        except httpx.TransportError:
            return

    with ThreadPoolExecutor(2) as pool:
        while kills < 4:
            server = serve(cohort, "--refit_every", "50")
            server.settled()
            clients = [
                pool.submit(answer_until_killed, server, tab, random.Random(rng.random()))
                for tab in confirmed
            ]
            goal = total() + rng.randint(10, 100)
            wait_for(lambda: total() >= goal or any(each.done() for each in clients))  # noqa: B023
            time.sleep(rng.uniform(0, 0.02))
            server.kill()
            kills += 1
            for client in clients:
                client.result()

    stored = [(each.patch, each.label) for each in server.history()]
    assert not Counter(confirmed["one"] + confirmed["two"]) - Counter(stored)
    assert len(stored) <= total() + 2 * kills  # at most one unconfirmed for each client and kill
    for answers in confirmed.values():
        remaining = iter(stored)
        assert all(each in remaining for each in answers)


def test_a_damaged_checkpoint_ends_the_command_by_name(serve, cohort, tmp_path):
    (tmp_path / "study/checkpoints").mkdir(parents=True)
    (tmp_path / "study/checkpoints/round_000.ckpt").write_bytes(b"PK")
    server = serve(cohort)
    server.process.join(120)
    assert server.process.exitcode == 2 and "round_000.ckpt is damaged" in server.output
