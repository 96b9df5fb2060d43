"""Reading large JSON and XML files a piece at a time, within stated limits."""

import gzip
import json
import re
import zipfile
from codecs import getincrementaldecoder
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any
from xml.parsers import expat

from qcnet.formats.shapes import MAX_DEPTH, Source

MAX_FILE_BYTES = 64 << 30
MAX_VALUE_BYTES = 32 << 20
"""For one geometry or other JSON value, or one XML tag."""
MAX_COMPRESSION = 500

_CHUNK_BYTES = 1 << 20
_NOT_SPACE = re.compile(r"[^ \t\r\n]")

Element = tuple[str, dict[str, str] | None]
"""An XML tag with its attributes, or with None where it closes."""


def chunks(source: Source) -> Iterator[bytes]:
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
        while chunk := file.read(_CHUNK_BYTES):
            total += len(chunk)
            if max(total, stored) > limit:
                raise source.error(
                    f"holds over {limit >> 20:,} MiB of text", "Export it without measurements."
                )
            yield chunk


class JsonCursor:
    """A place in a JSON text, from which values are taken whole or entered.

    The standard decoder does the parsing. Unlike streaming parsers, it accepts the bare NaN that
    QuPath writes.
    """

    def __init__(self, source: Source):
        self._source = source
        self._chunks = chunks(source)
        self._utf8 = getincrementaldecoder("utf-8-sig")()
        self._decode = json.JSONDecoder().raw_decode
        self._text, self._at, self._depth = "", 0, 0

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._fill(1):
                return ""
        self._at = found.start()
        return found.group()

    def small_value(self, limit: int = _CHUNK_BYTES) -> Any:
        """Take the next value. If it runs past `limit` characters, stay put and return `...`."""
        self.peek()
        ended = False
        while True:
            try:
                value, end = self._decode(self._text, self._at)
                # A number near the end of the buffer may go on in the next chunk.
                if ended or end + 2 < len(self._text):
                    self._at = end
                    return value
            except json.JSONDecodeError as error:
                cut_off = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if ended or not cut_off:
                    raise self._malformed(error.pos) from error
            held = len(self._text) - self._at
            if held > limit:
                return ...
            ended = not self._fill(min(held, limit - held + 1))

    def value(self) -> Any:
        """Take the next value whole."""
        value = self.small_value(MAX_VALUE_BYTES)
        if value is ...:
            raise self._source.error(
                f"has one value of over {MAX_VALUE_BYTES >> 20} MiB", "Simplify or split it."
            )
        return value

    def items(self) -> Iterator[None]:
        """Enter a list, and stop before each item for the caller to take it."""
        return self._enter("[", "]")

    def members(self) -> Iterator[str]:
        """Enter an object, and stop after each key for the caller to take its value."""
        for _ in self._enter("{", "}"):
            key = self.value()
            self._take(":")
            yield key

    def finish(self) -> None:
        if self.peek():
            raise self._malformed(self._at)

    def _enter(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        self._depth += 1
        check_depth(self._depth, self._source)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
        self._take(closing)
        self._depth -= 1

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._malformed(self._at)
        self._at += 1

    def _fill(self, wanted: int) -> bool:
        """Read on by at least `wanted` bytes, if the file has them. False if it has none."""
        parts = [self._text[self._at :]]
        for chunk in self._chunks:
            parts.append(self._utf8.decode(chunk))
            if (wanted := wanted - len(chunk)) <= 0:
                break
        if len(parts) > 1:
            self._text, self._at = "".join(parts), 0
        return len(parts) > 1

    def _malformed(self, at: int) -> Exception:
        near = self._text[max(0, at - 20) : at + 20]
        return self._source.error(f"is cut short or is not valid JSON, near {near!r}")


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
