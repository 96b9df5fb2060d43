"""Reading large text files, and XML, a piece at a time, within stated limits."""

import gzip
import re
import zipfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from typing import IO
from xml.parsers import expat

from qcnet.formats.shapes import MAX_DEPTH, Source

MAX_FILE_BYTES = 64 << 30
MAX_VALUE_BYTES = 32 << 20
"""For one geometry or other JSON value, or one XML tag."""
MAX_COMPRESSION = 500

CHUNK_BYTES = 1 << 20

type Element = tuple[str, dict[str, str] | None]
"""An XML tag with its attributes, or with None where it closes."""


def chunks(source: Source) -> Generator[bytes]:
    """The bytes of a file, or of the one file inside a .gz or .zip."""
    path, stored = source.path, source.path.stat().st_size
    limit = min(MAX_FILE_BYTES, MAX_VALUE_BYTES + MAX_COMPRESSION * stored)
    with ExitStack() as stack:
        file: IO[bytes] | gzip.GzipFile
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.", name)]
            if len(names) != 1:
                raise source.error(f"holds {len(names)} files", "Give one file for each slide.")
            file = stack.enter_context(archive.open(names[0]))
        elif path.suffix.lower() == ".gz":
            file = stack.enter_context(gzip.open(path))
        else:
            file = stack.enter_context(path.open("rb"))
        total = 0
        while chunk := file.read(CHUNK_BYTES):
            total += len(chunk)
            if max(total, stored) > limit:
                raise source.error(
                    f"holds over {limit >> 20:,} MiB of text", "Export it without measurements."
                )
            yield chunk


def opening(source: Source) -> bytes:
    """The first chunk, less any byte-order mark, UTF-16's zeros and white space before it."""
    with closing(chunks(source)) as found:
        return next(found, b"").lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")


def xml_root(source: Source) -> str | None:
    """The outermost tag, if the file is XML."""
    return next(xml_elements(source))[0] if opening(source).startswith(b"<") else None


def xml_elements(source: Source) -> Iterator[Element]:
    """Each tag as it opens and as it closes. Entities are refused, never expanded."""
    found: list[Element] = []
    depth = 0

    def opened(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_DEPTH:
            check_depth(depth, source)
        found.append((tag, attributes))

    def closed(tag: str) -> None:
        nonlocal depth
        depth -= 1
        found.append((tag, None))

    def refuse(*_: object) -> None:
        raise source.error("declares a DOCTYPE, where XML entities are defined", "Remove it.")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = opened, closed
    parser.StartDoctypeDeclHandler = refuse
    pending = 0
    try:
        for chunk in chunks(source):
            parser.Parse(chunk)
            pending = 0 if found else pending + len(chunk)
            if pending > MAX_VALUE_BYTES:
                raise source.error(f"has one tag of over {MAX_VALUE_BYTES >> 20} MiB")
            yield from found
            found.clear()
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        raise source.error(f"is cut short or is not valid XML: {error}") from error
    yield from found


def xml_point(attributes: dict[str, str]) -> tuple[float, float]:
    """A vertex's X and Y, which some locales write with decimal commas."""
    return float(attributes["X"].replace(",", ".")), float(attributes["Y"].replace(",", "."))


def check_depth(depth: int, source: Source) -> None:
    if depth > MAX_DEPTH:
        raise source.error(f"is nested over {MAX_DEPTH} levels deep")
