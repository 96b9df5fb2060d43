"""Reading any file of outlines: its content decides the format."""

import csv
import sqlite3
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import pyarrow as pa
from shapely.errors import ShapelyError

from qcnet.formats.batches import Batch, batches
from qcnet.formats.names import OUTLINES
from qcnet.formats.shapes import Shape, Source
from qcnet.formats.streams import opening

# Readers take each file to have its format's structure. These are what a departure raises.
_MISSHAPEN = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    *(csv.Error, ShapelyError, pa.ArrowException),
)
_UNREADABLE = (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, sqlite3.Error)


def read_outlines(source: Source) -> Iterator[Batch]:
    """Batches of a file's objects, with their valid outlines in level-0 pixels."""
    with misshapen(source):
        try:
            yield from batches(_shapes(source), source)
        except RecursionError as error:
            raise source.error("is nested too deeply") from error
        except UnicodeDecodeError as error:
            raise source.error("is not UTF-8 text", "Save it as UTF-8.") from error
        except _UNREADABLE as error:
            raise source.error(
                f"cannot be read: {_brief(error)}", "Copy or export it again."
            ) from error


@contextmanager
def misshapen(source: Source) -> Iterator[None]:
    """Name the file when what it holds is not as its format has it."""
    try:
        yield
    except _MISSHAPEN as error:
        cause = f"{_brief(error)} is missing" if isinstance(error, KeyError) else _brief(error)
        raise source.error(f"has a malformed object: {cause}") from error


def _shapes(source: Source) -> Iterator[Shape]:
    for name in OUTLINES:
        if (reader := import_module(f"qcnet.formats.{name}")).recognises(source):
            return reader.read(source)
    raise source.error(
        "is in no format that qcnet reads" if opening(source) else "is empty",
        "Give a mask, GeoJSON, or another of the formats in docs/formats.md.",
    )


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
