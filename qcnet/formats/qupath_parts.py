"""Joining the parts of a GeoJSON export that several workers wrote."""

from collections.abc import Sequence
from pathlib import Path

from qcnet.core.files import atomic


def join_features(parts: Sequence[Path], path: Path) -> None:
    """Move the features of one or more files from `write_features` into one, in order."""
    if len(parts) == 1:
        parts[0].replace(path)
        return
    with atomic(path) as draft, draft.open("wb") as file:
        separator = b"\n"
        for part in parts:
            # The collection opens on the first line and closes on the last.
            text = part.read_bytes()
            start, stop = text.index(b"\n"), text.rindex(b"\n", 0, -1)
            if not file.tell():
                file.write(text[:start])
            if start < stop:
                file.writelines([separator, memoryview(text)[start + 1 : stop]])
                separator = b",\n"
            part.unlink()
        file.write(text[stop:])
