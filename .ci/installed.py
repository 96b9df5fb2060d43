"""Run an installed qcnet in an empty folder: predict, a shipped config by name, and the page."""

import csv
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import qcnet
from qcnet.slides.generated import generate_cohort

COMMAND = Path(sys.prefix, "bin", "qcnet")


def main() -> None:
    assert Path(qcnet.__file__).is_relative_to(sys.prefix), f"qcnet came from {qcnet.__file__}"
    manifest = generate_cohort(Path("slides"), slides=2, size=(768, 512), workers=0)
    study = [manifest, "--out", "study", "--patch_px", "256", "--workers", "0"]

    subprocess.run([COMMAND, "predict", *study], check=True)
    with Path("study/slides.csv").open(encoding="utf-8") as file:
        assert [row["status"] for row in csv.DictReader(file)] == ["ok", "ok"]
    assert Path("study/report.html").stat().st_size

    config = subprocess.check_output([COMMAND, "train", "--config", "svm", "--print_config"])
    assert b"learners.SVM" in config

    with subprocess.Popen(
        [COMMAND, "label", *study, "--port", "0"], stdout=subprocess.PIPE
    ) as page:
        try:
            address = page.stdout.readline().decode().strip()
            browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
            served = {
                "": b"main.js",
                "main.js": b"import",
                "vendor/openseadragon.min.js": b"Viewer",
            }
            for name, text in served.items():
                assert text in browser.open(urljoin(address, name), timeout=60).read(), name
        finally:
            page.terminate()
    assert page.returncode == 0, f"the page stopped with status {page.returncode}"


if __name__ == "__main__":
    main()
