"""Reading a large JSON text a piece at a time, and many objects at once."""

import json
import re
from codecs import getincrementaldecoder
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from qcnet.formats.shapes import Source
from qcnet.formats.streams import CHUNK_BYTES, MAX_VALUE_BYTES, check_depth, chunks, opening

_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_NOT_FINITE = re.compile(r"(?:NaN|-?Infinity)(?=\s*[,}\]])")
_CLOSING = {"[": "]", "{": "}"}
_decoder = cache(msgspec.json.Decoder)


def has_key(source: Source, *keys: str) -> bool:
    """Whether a file is JSON, with one of these keys near its start and before any of GeoJSON's."""
    telling = rf'"(?:({"|".join(keys)})"\s*:|Feature|(?:geometry|features|coordinates)"\s*:)'
    found = re.search(telling.encode(), start := opening(source))
    return start.startswith((b"{", b"[")) and bool(found and found[1])


def member(source: Source, key: str) -> Any:
    """One value of the object that a file holds, wherever it comes, or None."""
    cursor = JsonCursor(source)
    for found in cursor.members():
        if found == key:
            return cursor.value()
        cursor.skip()
    return None


class JsonCursor:
    """A place in a JSON text, from which values are taken whole or entered.

    msgspec parses runs of items, and the standard decoder anything else. The bare NaN that QuPath
    writes is accepted, and so is InstanSeg's comma after the last item of a list that is entered.
    """

    def __init__(self, source: Source):
        self._source = source
        self._chunks = chunks(source)
        self._utf8 = getincrementaldecoder("utf-8-sig")()
        self._decode = json.JSONDecoder().raw_decode
        self._text, self._at, self._depth = "", 0, 0
        self._singly_until = 0

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._fill(1):
                return ""
        self._at = found.start()
        return found.group()

    def value(self) -> Any:
        """Take the next value whole."""
        value = self._small_value(MAX_VALUE_BYTES)
        if value is ...:
            raise self._source.error(
                f"has one value of over {MAX_VALUE_BYTES >> 20} MiB", "Simplify or split it."
            )
        return value

    def skip(self) -> None:
        """Pass the next value, of any size."""
        if self._small_value(CHUNK_BYTES) is ...:
            for _ in self.runs(msgspec.Raw) if self.peek() in _CLOSING else [self.value()]:
                pass

    def items(self) -> Iterator[None]:
        """Enter a list, and stop before each item for the caller to take it."""
        return self._enter("[")

    def members(self) -> Iterator[str]:
        """Enter an object, and stop after each key for the caller to take its value."""
        return (self._key() for _ in self._enter("{"))

    def runs(self, kind: Any, large: bool = False) -> Iterator[Any]:
        """Enter a list or an object, and take its contents as shorter lists or dictionaries.

        Args:
            kind: What msgspec should make of each value, such as a TypedDict of the wanted keys.
                A value that does not fit it is taken whole, as plain lists and dictionaries.
            large: Stop before a list's item of over 1 MiB, with `...`, for the caller to enter it.
        """
        mark = "{" if self.peek() == "{" else "["
        decoder = _decoder(dict[str, kind] if mark == "{" else list[kind])
        for _ in self._enter(mark):
            if run := self._run(mark, decoder):
                yield run
            elif mark == "{":
                yield {self._key(): self.value()}
            else:
                item = self._small_value(CHUNK_BYTES) if large else self.value()
                yield ... if item is ... else [item]

    def runs_under(self, key: str, kind: Any) -> Iterator[Any]:
        """The `runs` of one member of the object that the whole text is, which must have it."""
        found = False
        for each in self.members():
            if each == key:
                found = True
                yield from self.runs(kind)
            else:
                self.skip()
        self.finish()
        if not found:
            raise KeyError(key)

    def finish(self) -> None:
        if self.peek():
            raise self._malformed(self._at)

    def _run(self, mark: str, decoder: msgspec.json.Decoder[Any]) -> Any:
        """As many whole items as the next stretch of text holds, or None.

        Counting brackets finds where one seems to end. If it does not, parsing fails.
        """
        inner = "[" if self.peek() == "[" else "{"
        if self._at < self._singly_until:
            return None
        window = CHUNK_BYTES // 4  # more objects at once would set off the garbage collector
        if len(self._text) - self._at < window:
            self._fill(1)
        text, at, closing = self._text, self._at, _CLOSING[inner]
        end = text.rfind(closing, at, at + window) + 1
        depth = text.count(inner, at, end) - text.count(closing, at, end)
        while depth and end:
            before = text.rfind(closing, at, end - 1) + 1
            depth, end = depth + 1 - text.count(inner, max(before, at), end), before
        items = f"{mark}{text[at:end]}{_CLOSING[mark]}"
        for finite in (False, True) if end else ():
            with suppress(msgspec.DecodeError):
                run = decoder.decode(_NOT_FINITE.sub("null", items) if finite else items)
                self._at = end
                return run
        self._singly_until = at + window
        return None

    def _small_value(self, limit: int) -> Any:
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

    def _key(self) -> str:
        if self.peek() != '"':
            raise self._malformed(self._at)
        key = self.value()
        self._take(":")
        return key

    def _enter(self, mark: str) -> Iterator[None]:
        self._take(mark)
        self._depth += 1
        check_depth(self._depth, self._source)
        while self.peek() != _CLOSING[mark]:
            yield
            if self.peek() != ",":
                break
            self._at += 1
        self._take(_CLOSING[mark])
        self._depth -= 1

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._malformed(self._at)
        self._at += 1

    def _fill(self, wanted: int) -> bool:
        """Read on by at least `wanted` bytes, if the file has them. False if it has none."""
        parts = []
        for chunk in self._chunks:
            parts.append(self._utf8.decode(chunk))
            if (wanted := wanted - len(chunk)) <= 0:
                break
        if parts:
            self._singly_until -= self._at
            self._text, self._at = "".join([self._text[self._at :], *parts]), 0
        return bool(parts)

    def _malformed(self, at: int) -> Exception:
        near = self._text[max(0, at - 20) : at + 20]
        return self._source.error(f"is cut short or is not valid JSON, near {near!r}")
