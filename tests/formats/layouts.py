"""Nuclei laid out as each tool's own writer lays them out.

A writer of outlines streams, so that the benchmark can give it a million nuclei.
"""

import gzip
import json
import sqlite3
import zlib
from contextlib import closing
from itertools import batched, groupby
from typing import NamedTuple

import cv2
import joblib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy
import shapely
import tifffile
import zarr

from qcnet.core.geometry import Box
from qcnet.formats.geoparquet_writer import join_tables, write_nuclei
from qcnet.formats.qupath_writer import write_features
from qcnet.nuclei.nuclei import Nuclei

NAMES = {1: "Neoplastic", 2: "Inflammatory", 3: "Connective", 4: "Épithélial"}
CONFIDENCE = 0.75


class Cell(NamedTuple):
    """`mask` has its corner at (x, y)."""

    id: int
    type: int
    x: int
    y: int
    mask: np.ndarray

    def contour(self, method=cv2.CHAIN_APPROX_SIMPLE):
        found, _ = cv2.findContours(self.mask, cv2.RETR_EXTERNAL, method, offset=(self.x, self.y))
        return max(found, key=len).reshape(-1, 2)

    def ring(self, method=cv2.CHAIN_APPROX_SIMPLE):
        points = self.contour(method).tolist()
        return [*points, points[0]]

    def edges(self):
        """The closed outline along the pixels' edges."""
        points = self._replace(x=0, y=0, mask=self.mask.repeat(2, 0).repeat(2, 1)).ring()
        return ((np.array(points) + 1) // 2 + (self.x, self.y)).tolist()


def cells_of(labels, types):
    """`types` is by value."""
    return [
        Cell(
            value, types[value], place[1].start, place[0].start, (labels[place] == value).view("u1")
        )
        for value, place in enumerate(scipy.ndimage.find_objects(labels), 1)
        if place
    ]


def _stream(path, before, items, after, opened=open):
    with opened(path, "wt", encoding="utf-8") as file:
        file.write(before)
        for number, item in enumerate(items):
            file.write(", " * (number > 0) + (item if isinstance(item, str) else json.dumps(item)))
        file.write(after)


def _feature(ring, **properties):
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def _hovernet(cell):
    box = [[cell.y, cell.x], [cell.y + len(cell.mask), cell.x + cell.mask.shape[1]]]
    found = {"bbox": box, "centroid": [cell.x, cell.y], "contour": cell.contour().tolist()}
    return found | {"type_prob": CONFIDENCE, "type": cell.type}


def hovernet_json(path, cells, size):
    items = (f'"{cell.id}": {json.dumps(_hovernet(cell))}' for cell in cells)
    _stream(path, '{"mag": null, "nuc": {', items, "}}")


def cellvit_json(path, cells, size, type_map=NAMES):
    header = json.dumps({"wsi_metadata": {"downsampling": 1, "mpp": 0.25}, "type_map": type_map})
    items = (_hovernet(cell) | {"edge_information": {"position": [1, 0]}} for cell in cells)
    _stream(path, f'{header[:-1]}, "cells": [', items, "]}")


def first_cellvit_json(path, cells, size):
    cellvit_json(path, cells, size, {name: number for number, name in NAMES.items()})


def cellvit_geojson(path, cells, size):
    def classes():
        for kind, group in groupby(sorted(cells, key=lambda c: c.type), lambda c: c.type):
            rings = ", ".join(json.dumps([cell.ring()]) for cell in group)
            named = {"name": NAMES[kind], "color": [1, 2, 3]}
            properties = json.dumps({"objectType": "annotation", "classification": named})
            yield (
                f'{{"type": "Feature", "id": "{kind}", "geometry": {{"type": "MultiPolygon", '
                f'"coordinates": [{rings}]}}, "properties": {properties}}}'
            )

    _stream(path, "[", classes(), "]")


def hovernext_geojson(path, cells, size):
    def feature(number, cell):
        chosen = {name: int(kind == cell.type) for kind, name in NAMES.items()}
        properties = {"Name": f"Nuc {number}", "Type": "Polygon", "color": [1, 2, 3]}
        properties |= {"classification": NAMES[cell.type], "measurements": chosen}
        return _feature(cell.ring(cv2.CHAIN_APPROX_TC89_KCOS), **properties, objectType="tile")

    items = (feature(*each) for each in enumerate(cells))
    _stream(path, '{"type": "FeatureCollection", "features": [', items, "]}")


def instanseg_geojson(path, cells, size):
    def feature(number, cell):
        measurements = [{"name": "Label", "value": number}]
        return _feature(cell.edges(), object_type="detection", measurements=measurements)

    _stream(path, "[\n", (feature(*each) for each in enumerate(cells)), ",\n]")


def hoverfast_json(path, cells, size):
    def feature(cell):
        contour = cell.contour()
        points = cv2.approxPolyDP(contour, 0.006 * cv2.arcLength(contour, True), True)
        ring = points.reshape(-1, 2).tolist()
        named = {"name": "Nuclei", "colorRGB": -65536}
        found = _feature([*ring, ring[0]], object_type="cell", classification=named, isLocked=False)
        found["geometry"]["centroid"] = [cell.x, cell.y]
        return {key: found[key] for key in ("geometry", "properties", "type")}

    _stream(path, "[", map(feature, cells), "]", gzip.open)


def histomicstk_json(path, cells, size):
    def element(cell):
        points = [[x, y, 0.0] for x, y in cell.contour().tolist()]
        return {"type": "polyline", "points": points, "closed": True, "group": NAMES[cell.type]}

    before = '{"name": "slide-nuclei-boundary", "elements": ['
    _stream(path, before, map(element, cells), '], "attributes": {"cli": "NucleiDetection"}}')


def run_lengths(cell, size):
    rows, columns = np.nonzero(cell.mask.T)[::-1]
    marked = (columns + cell.x) * size[1] + rows + cell.y
    edges = np.setxor1d(marked, marked + 1)
    counts = np.diff(edges, prepend=0, append=size[0] * size[1]).tolist()
    return counts if counts[-1] else counts[:-1]


def coco_results(path, cells, size):
    def text(counts):
        for place, count in enumerate(counts):
            value, more = count - (counts[place - 2] if place > 2 else 0), True
            while more:
                value, bits = divmod(value, 32)
                more = value != (-1 if bits >= 16 else 0)
                yield chr(48 + bits + 32 * more)

    def result(cell):
        mask = {"size": size[::-1], "counts": "".join(text(run_lengths(cell, size)))}
        found = {"image_id": 3, "bbox": [cell.x, cell.y, *cell.mask.shape[::-1]]}
        return found | {"score": CONFIDENCE, "category_id": cell.type, "segmentation": mask}

    _stream(path, "[", map(result, cells), "]")


def coco_dataset(path, cells, size):
    def annotation(cell):
        found = {"id": cell.id, "image_id": 2, "category_id": cell.type, "iscrowd": 0}
        return found | {"segmentation": [cell.contour().ravel().tolist()]}

    images = [{"id": 1, "file_name": "other.png"}, {"id": 2, "file_name": "in\\slide.png"}]
    categories = [{"id": kind, "name": name} for kind, name in NAMES.items()]
    stray = {"id": 0, "image_id": 1, "category_id": 1, "segmentation": [[0, 0, 9, 0, 9, 9]]}
    before = f'{{"images": {json.dumps(images)}, "annotations": [{json.dumps(stray)}, '
    _stream(path, before, map(annotation, cells), f'], "categories": {json.dumps(categories)}}}')


def tiatoolbox_db(path, cells, size):
    def row(cell):
        ring = cell.ring()
        outline = shapely.Polygon(ring + ring[-1:] * (4 - len(ring)))
        outline = outline if outline.is_valid else outline.buffer(0.01)
        properties = json.dumps({"prob": CONFIDENCE, "type": NAMES[cell.type]})
        return str(cell.id), "Polygon", cell.x, cell.y, zlib.compress(outline.wkb), properties, 1

    with closing(sqlite3.connect(path)) as store, store:
        columns = "key, objtype, cx, cy, geometry, properties, area"
        store.execute(f"CREATE TABLE annotations(id INTEGER PRIMARY KEY, {columns})")
        store.executemany("INSERT INTO annotations VALUES (NULL,?,?,?,?,?,?,?)", map(row, cells))


def tiatoolbox_dat(path, cells, size):
    def described(cell):
        found = {"box": np.array([cell.x, cell.y, 0, 0]), "centroid": np.array([0.5, 0.5])}
        found |= {"contour": cell.contour(), "prob": np.float64(CONFIDENCE)}
        return found | {"type": np.int32(cell.type)}

    joblib.dump({str(cell.id): described(cell) for cell in cells}, path)


def _nuclei(cells):
    for group in batched(cells, 20_000, strict=False):
        outlines = shapely.make_valid(
            [shapely.Polygon(cell.edges()) for cell in group], method="structure"
        )
        columns = [cell.id for cell in group], [NAMES[cell.type] for cell in group]
        yield Nuclei.of(outlines, *columns, {"score": np.full(len(group), CONFIDENCE)})


def own_geojson(path, cells, size):
    with write_features(path, Box(0, 0, *size)) as writer:
        for nuclei in _nuclei(cells):
            writer.nuclei(nuclei, "a", metadata={"candidate": "a"})


def own_parquet(path, cells, size):
    parts = []
    for nuclei in _nuclei(cells):
        parts.append(path.with_suffix(f".{len(parts)}"))
        columns = {"candidate": "a", "area_um2": nuclei.areas, "confidence": np.nan}
        write_nuclei(parts[-1], nuclei, columns)
    join_tables(parts, path)


def geopandas_parquet(path, cells, size):
    nuclei = Nuclei.joined(list(_nuclei(cells)))
    columns = {"shape": shapely.to_wkb(nuclei.outlines), "class": nuclei.types.tolist()}
    columns |= {"__index_level_0__": nuclei.ids.astype(int), **nuclei.measurements}
    geo = {"primary_column": "shape", "columns": {"shape": {"encoding": "WKB"}}}
    pq.write_table(pa.table(columns, metadata={"geo": json.dumps(geo)}), path)


def painted(cells, size, field="id"):
    image = np.zeros(size[::-1], np.int32)
    for cell in cells:
        height, width = cell.mask.shape
        image[cell.y : cell.y + height, cell.x : cell.x + width][cell.mask > 0] = getattr(
            cell, field
        )
    return image


def hovernet_mat(path, cells, size):
    ids, types = np.array([cell[:2] for cell in cells]).T[..., None]
    variables = {"inst_map": painted(cells, size), "inst_uid": ids, "inst_type": types}
    scipy.io.savemat(path, variables | {"inst_centroid": np.ones((len(ids), 2))})


def hovernet_npy(path, cells, size):
    np.save(path, painted(cells, size))


def hovernet_patch(path, cells, size):
    layers = [np.ones((*size[::-1], 3), int), painted(cells, size), painted(cells, size, "type")]
    np.save(path, np.dstack(layers))


def cellpose_npy(path, cells, size):
    masks = painted(cells, size).astype(np.uint16)
    found = {"outlines": masks * 0, "masks": masks, "chan_choose": [0, 0], "diameter": np.nan}
    found |= {"ismanual": np.zeros(3, bool), "filename": path, "flows": [np.ones((2, 5, 5)), []]}
    np.save(path, found)


def wrapped_tiff(path, cells, size):
    labels = painted(cells, size)
    tifffile.imwrite(path, np.where(labels % 2, labels + 40_000, labels).astype(np.int16))


def instanseg_zarr(path, cells, size):
    zarr.create_array(path, data=painted(cells, size)[None], chunks=(1, 100, 120), zarr_format=2)


def hovernext_zip(path, cells, size):
    with zarr.storage.ZipStore(path, mode="w") as store:
        zarr.create_array(store, data=painted(cells, size), zarr_format=2)
    listed = {cell.id: [cell.type, [cell.y, cell.x]] for cell in cells}
    path.with_name("class_inst.json").write_text(json.dumps(listed))


def ome_zarr(path, cells, size, version=3):
    def group(name, **attributes):
        wrapped = {"ome": attributes} if version == 3 else attributes
        return zarr.create_group(path / name, zarr_format=version, attributes=wrapped)

    scales = [{"datasets": [{"path": "full"}, {"path": "half"}]}]
    group("", multiscales=scales).create_array("full", data=np.ones((3, 8, 8), "u1"))
    group("labels", labels=["nuclei"])
    rows = [{"label-value": c.id, "class": NAMES[c.type], "score": CONFIDENCE} for c in cells]
    labels = group("labels/nuclei", multiscales=scales, **{"image-label": {"properties": rows}})
    labels.create_array("full", data=painted(cells, size)[None, None, None])


def first_ome_zarr(path, cells, size):
    ome_zarr(path, cells, size, 2)


class Layout(NamedTuple):
    """The name that a tool gives its file, and what the file keeps."""

    name: str
    types: type | None
    ids: bool = False
    confidence: str | None = None


OUTLINES = {
    hovernet_json: Layout("slide.json", int, True, "type_prob"),
    cellvit_json: Layout("cells.json", str, False, "type_prob"),
    first_cellvit_json: Layout("cells.json", str, False, "type_prob"),
    cellvit_geojson: Layout("cells.geojson", str),
    hovernext_geojson: Layout("poly.geojson", str),
    instanseg_geojson: Layout("slide_instanseg_prediction.geojson", None),
    hoverfast_json: Layout("slide.json.gz", None),
    histomicstk_json: Layout("slide.anot", str),
    coco_results: Layout("results.json", int, False, "score"),
    coco_dataset: Layout("instances.json", str, True),
    tiatoolbox_db: Layout("slide #1?.db", str, True, "prob"),
    tiatoolbox_dat: Layout("0.dat", int, True, "prob"),
    own_geojson: Layout("nuclei.geojson", str, True, "score"),
    own_parquet: Layout("nuclei.parquet", str, True, "score"),
    geopandas_parquet: Layout("shapes.parquet", str, True, "score"),
}
MASKS = {
    hovernet_mat: Layout("slide.mat", int, True),
    hovernet_npy: Layout("pred_inst.npy", None, True),
    hovernet_patch: Layout("slide_000.npy", int, True),
    cellpose_npy: Layout("slide_seg.npy", None, True),
    wrapped_tiff: Layout("slide.tif", None),
    instanseg_zarr: Layout("slide_instanseg_prediction.zarr", None, True),
    hovernext_zip: Layout("pinst_pp.zip", int, True),
    ome_zarr: Layout("slide.ome.zarr", str, True, "score"),
    first_ome_zarr: Layout("slide.ome.zarr", str, True, "score"),
}
