"""Writing GeoJSON in the form that QuPath reads from 0.4 on: strict JSON and valid polygons."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import ArrayLike

from qcnet.core.files import atomic
from qcnet.core.geometry import Box
from qcnet.formats.geoparquet_writer import renamed
from qcnet.formats.ragged import Ragged, repair
from qcnet.nuclei.nuclei import Nuclei, Outlines, Texts

type Colour = Sequence[int]
"""Red, green and blue, from 0 to 255."""

_OPENING, _CLOSING = b'{"type":"FeatureCollection","features":[', b"\n]}\n"
_DECIMALS = 2
_BATCH = 4096
_GREY = 128, 128, 128


@contextmanager
def write_features(path: Path, bounds: Box) -> Iterator[FeatureWriter]:
    """Stream a feature collection to `path`, which appears only if the block finishes.

    Args:
        bounds: The slide's `qupath_frame`, from whose corner QuPath counts coordinates.
    """
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(_OPENING)
        yield FeatureWriter(file, bounds)
        file.write(_CLOSING)


def join_features(parts: Sequence[Path], path: Path) -> None:
    """Move the features of any number of files from `write_features` into one, in order."""
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(_OPENING)
        for part in parts:
            if features := memoryview(part.read_bytes())[len(_OPENING) : -len(_CLOSING)]:
                file.writelines([b"," * (file.tell() > len(_OPENING)), features])
            part.unlink()
        file.write(_CLOSING)


class FeatureWriter:
    """Takes objects in level-0 pixels. Measurements that are not finite are left out.

    Attributes:
        count: How many objects have been written.
    """

    def __init__(self, file: BinaryIO, bounds: Box):
        self._file = file
        self._origin = bounds.x, bounds.y
        self.count = 0

    def tile(
        self,
        box: Box,
        name: str | None = None,
        colour: Colour = _GREY,
        measurements: Mapping[str, float | None] | None = None,
    ) -> None:
        """Write a patch."""
        x, y, right, bottom = (
            int(each) - origin for each, origin in zip(box.corners, self._origin * 2, strict=True)
        )
        finite = {
            key: float(value)
            for key, value in (measurements or {}).items()
            if value is not None and math.isfinite(value)
        }
        measured = f',"measurements":{_json(finite)}' if finite else ""
        feature = (
            ',\n{"type":"Feature","geometry":{"type":"Polygon","coordinates":'
            f"[[[{x},{y}],[{right},{y}],[{right},{bottom}],[{x},{bottom}],[{x},{y}]]]}},"
            f'"properties":{{"objectType":"tile"{_classified(name, colour)}{measured}}}}}'
        )
        self._write(feature.encode(), 1)

    def region(self, area: shapely.Geometry, name: str, colour: Colour = _GREY) -> None:
        """Write an annotation, unless it is empty."""
        if area.area:
            properties = f'"objectType":"annotation"{_classified(name, colour)}'
            self._outlines(np.array([area]), [properties])

    def nuclei(
        self,
        nuclei: Nuclei,
        name: str | None = None,
        colour: Colour = (255, 0, 0),
        metadata: Mapping[str, str] = {},
        confidence: ArrayLike | None = None,
    ) -> None:
        """Write detections of one class, to a hundredth of a pixel, with all that is known of them.

        Args:
            metadata: Text that is true of them all.
            confidence: qcnet's own. A measurement of that name becomes `source_confidence`.
        """
        if confidence is not None:
            own = {"confidence": np.asarray(confidence, float).round(4)}
            nuclei = replace(nuclei, measurements=own | renamed(nuclei.measurements, own))
        for start in range(0, len(nuclei), _BATCH):
            batch = nuclei[start : start + _BATCH]
            texts = _members(
                {key: pa.scalar(_json(text)) for key, text in metadata.items()}
                | {"source_id": _quoted(batch.ids), "type": _quoted(batch.types)}
            )
            numbers = _members({key: _numbers(each) for key, each in batch.measurements.items()})
            # QuPath keeps only what is under `metadata`, and other tools make no columns of that.
            properties = [
                f'"objectType":"detection"{_classified(name, colour)}',
                pc.coalesce(_joined(",", texts, ',"metadata":{', texts, "}"), ""),
                pc.coalesce(_joined(',"measurements":{', numbers, "}"), ""),
            ]
            self._outlines(batch.outlines, properties)

    def _outlines(self, outlines: Outlines, properties: Sequence[str | pa.Array]) -> None:
        ragged = self._rounded(outlines)
        text = _rings(ragged)
        text = pc.binary_join(pa.ListArray.from_arrays(ragged.polygons, text), "]],[[")
        text = pc.binary_join(pa.ListArray.from_arrays(ragged.outlines, text), "]]],[[[")
        several = np.diff(ragged.outlines) > 1
        features = _joined(
            ',\n{"type":"Feature","geometry":{"type":',
            pc.if_else(several, '"MultiPolygon","coordinates":[[[[', '"Polygon","coordinates":[[['),
            text,
            pc.if_else(several, "]]]]", "]]]"),
            '},"properties":{',
            *properties,
            "}}",
        )
        everything = pa.ListArray.from_arrays([0, len(features)], features)
        self._write(pc.binary_join(everything, "")[0].as_buffer(), len(features))

    def _rounded(self, outlines: Outlines) -> Ragged:
        """In QuPath's frame. Rounding can break an outline, or leave nothing of a speck."""
        exact = Ragged.of(outlines).moved(1, np.negative(self._origin).tolist())
        rounded = replace(exact, points=exact.points.round(_DECIMALS))
        if (rounded.points == exact.points).all():
            return exact
        broken = rounded.invalid()
        mended = repair(rounded[broken].geometries())
        mended = np.where(shapely.area(mended) > 0, mended, exact[broken].geometries())
        return rounded.replaced(broken, mended)

    def _write(self, features: bytes, count: int) -> None:
        """Each feature starts with a comma, which the file's first must lose."""
        self._file.write(memoryview(features)[0 if self.count else 1 :])
        self.count += count


def _rings(ragged: Ragged) -> pa.Array:
    """Each ring as `x,y],[x,y`. Coordinates repeat, so each is turned into text only once."""
    coded = pa.array(ragged.points.ravel()).dictionary_encode()
    numbers, places = coded.dictionary.cast(pa.string()), coded.indices.to_numpy().copy()
    places[1::2] += len(numbers)
    words = pa.concat_arrays([_joined(numbers, ","), _joined(numbers, "],[")]).take(places)
    _, ends, text = words.buffers()
    ends = np.frombuffer(ends, np.int32)[2 * ragged.rings]
    rings = pa.Array.from_buffers(pa.binary(), len(ends) - 1, [None, pa.py_buffer(ends), text])
    return pc.binary_slice(rings, 0, -len("],[")).view(pa.string())


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _classified(name: str | None, colour: Colour) -> str:
    """QuPath throws on a class without a colour."""
    found = {"name": name, "color": [int(each) for each in colour]}
    return f',"classification":{_json(found)}' if name else ""


def _joined(*columns: str | pa.Array) -> pa.Array:
    """Each row's texts end to end, or null if any of them is."""
    return pc.binary_join_element_wise(*columns, "")


def _members(columns: Mapping[str, pa.Array]) -> pa.Array:
    """Each row as the inside of a JSON object, or null if it has no value at all."""
    members = [pc.coalesce(_joined(f",{_json(key)}:", each), "") for key, each in columns.items()]
    text = pc.utf8_slice_codeunits(_joined("", *members), 1)
    return pc.if_else(pc.equal(text, ""), None, text)


def _numbers(column: np.ndarray) -> pa.Array:
    return pa.array(column, mask=~np.isfinite(column)).cast(pa.string())


def _quoted(column: Texts) -> pa.Array:
    texts = pa.array(column.tolist(), pa.string(), mask=column == "")
    if pc.any(pc.match_substring_regex(texts, r'[^ -~]|["\\]')).as_py():
        return pa.array([text and _json(text) for text in texts.to_pylist()], pa.string())
    return _joined('"', texts, '"')
