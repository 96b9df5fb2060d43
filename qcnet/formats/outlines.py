"""Reading any polygon file: its content decides the format."""

import csv
import zipfile
import zlib
from collections.abc import Iterator

from qcnet.formats import aperio, asap, hovernet, quip, qupath
from qcnet.formats.shapes import Geometries, Shape, Source, batches
from qcnet.formats.streams import JsonCursor, chunks, xml_elements

# Readers take each file to have its format's structure. These are what a departure raises.
_MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, OverflowError, csv.Error)
_UNREADABLE = (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile)


def read_outlines(source: Source) -> Iterator[tuple[list[Shape], Geometries]]:
    """Batches of a file's objects, with their valid geometry in level-0 pixels."""
    try:
        yield from batches(_shapes(source), source)
    except RecursionError as error:
        raise source.error("is nested too deeply") from error
    except UnicodeDecodeError as error:
        raise source.error("is not UTF-8 text", "Save it as UTF-8.") from error
    except _UNREADABLE as error:
        raise source.error(f"cannot be read: {error}", "Copy or export it again.") from error
    except _MISSHAPEN as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise source.error(f"has a malformed object: {cause[:120]}") from error


def _shapes(source: Source) -> Iterator[Shape]:
    if source.path.is_dir() or source.path.suffix.lower() == ".csv":
        return quip.read(source)
    # The padding that may come first: byte-order marks, UTF-16's zeros and white space.
    opening = next(chunks(source), b"").lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]
    if opening == b"{" and next(JsonCursor(source).members(), None) in ("mag", "nuc"):
        return hovernet.read(source)
    if opening in (b"{", b"["):
        return qupath.read(source)
    if opening == b"<":
        elements = xml_elements(source)
        root, _ = next(elements)
        for dialect in (aperio, asap):
            if root == dialect.ROOT:
                return dialect.read(elements, source)
    raise source.error(
        "is in no format that qcnet reads" if opening else "is empty",
        "Give a PNG or TIFF mask, GeoJSON, HoVer-Net JSON, Aperio or ASAP XML, or a QuIP folder.",
    )
