"""Turn pip's report of what it would install into a constraints file: REPORT CONSTRAINTS."""

import json
import re
import sys
from pathlib import Path

HEADER = "# The versions that make and CI install. `make constraints` moves them to the latest.\n"
# torch pins its own GPU libraries, which differ from one of its builds to the next.
UNPINNED = re.compile(r"qcnet|triton|(cuda|nvidia)-.+")


def main(report: Path, constraints: Path) -> None:
    packages = [each["metadata"] for each in json.loads(report.read_bytes())["install"]]
    # Without a build's label, such as +cpu, a pin admits every build of that version.
    versions = {
        re.sub(r"[_.]", "-", each["name"].lower()): each["version"].partition("+")[0]
        for each in packages
    }
    pins = (
        f"{name}=={versions[name]}\n" for name in sorted(versions) if not UNPINNED.fullmatch(name)
    )
    constraints.write_text(HEADER + "".join(pins), encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
