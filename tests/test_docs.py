"""The manual's commands parse, its links lead somewhere, and its Python runs."""

import re
import shlex
from pathlib import Path

import pytest

from qcnet.cli.options import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "checkpoints/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_parse_and_links_resolve(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for line in "".join(blocks(page, "sh|bash")).replace("\\\n", "").splitlines():
        # A config that an earlier command writes is not here to read.
        words = shlex.split(re.sub(r"--config (?!configs/)\S+/\S+", "", line), comments=True)
        if words[:1] == ["qcnet"] and "--print_config" not in words:
            assert parse(words[1], words[2:]).settings
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_python_page_runs(make_cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(make_cohort(tmp_path, 20).parent)
    names = {"ask": lambda patch: ["thin", "fat"][int(patch.slide[1:]) % 2]}
    for block in blocks(ROOT / "docs/python.md", "python"):
        exec(block, names)
    assert names["model"].card.labels == 16
    assert (tmp_path / "results/s3/nuclei.geojson").exists()
