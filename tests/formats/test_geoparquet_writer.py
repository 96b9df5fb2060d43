import io
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import shapely

from qcnet.formats.geoparquet_writer import COLUMNS, join_tables, renamed, write_nuclei
from qcnet.nuclei.nuclei import Nuclei


def read(path):
    return pq.ParquetFile(io.BytesIO(path.read_bytes())).read()


def test_parts_with_different_measurements_join_into_one_table(tmp_path):
    (tmp_path := tmp_path / "a:b \udce9").mkdir()  # a name that Arrow itself refuses
    boxes = shapely.box([100, 200.25, 300], 0, [110, 210.25, 310], 8)
    parts = [tmp_path / f".{number}.partial" for number in range(3)]
    write_nuclei(parts[0], Nuclei.of(), {"candidate": [], "area_um2": [], "confidence": []})
    join_tables([shutil.copy(parts[0], tmp_path / "copy")], path := tmp_path / "nuclei.parquet")
    assert read(path).equals(COLUMNS.empty_table())
    first = Nuclei.of(boxes[:2], ["7", "8"], ["tumeur é", ""], {"confidence": [0.9, np.nan]})
    chances = np.float32([0.25, np.nan])
    write_nuclei(parts[1], first, {"candidate": ["a", "b"], "area_um2": 5.0, "confidence": chances})
    second = Nuclei.of(boxes[2:], "9", "1", {"Area µm^2": [3]})
    write_nuclei(parts[2], second, {"candidate": "b", "area_um2": [6.0], "confidence": 0.5})
    join_tables(parts, path)
    assert list(tmp_path.iterdir()) == [path]
    assert list(read(path).to_pydict().items()) == [
        ("candidate", ["a", "b", "b"]),
        ("source_id", ["7", "8", "9"]),
        ("x", [105, 205.25, 305]),
        ("y", [4, 4, 4]),
        ("area_um2", [5, 5, 6]),
        ("type", ["tumeur é", "", "1"]),
        ("confidence", [0.25, None, 0.5]),
        ("geometry", shapely.to_wkb(boxes).tolist()),
        ("source_confidence", [0.9, None, None]),
        ("Area µm^2", [None, None, 3]),
    ]
    geo = json.loads(read(path).schema.metadata[b"geo"])
    described = {"encoding": "WKB", "geometry_types": [], "crs": None}
    assert geo["columns"][geo["primary_column"]] == described


def test_renaming_never_loses_a_measurement():
    found = renamed({"x": 1, "source_x": 2, "source_other": 3}, ["x"])
    assert found == {"source_x": 1, "source_source_x": 2, "source_other": 3}
