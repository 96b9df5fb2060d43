"""A damaged file gives valid nuclei or a clear error, soon and in little memory.

Set QCNET_FUZZ to try more cases of each format than the few that are tried by default.
"""

import gzip
import os
import random
import re
import time

import psutil
import pytest
import shapely

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Grid
from qcnet.slides.regions import region_labels
from tests.formats import layouts

CASES = int(os.environ.get("QCNET_FUZZ", "25"))
MOST_SECONDS, MOST_BYTES = 5, 300 << 20
TOKENS = ["", "null", "NaN", "1e999", "-7", "0", "2", "[]", "{}", '"a"', "[[0, 0]]", "true", "é"]
TOKENS += ["9" * 30, '"\\ud800"', '"{"', "]", ",", "0.001", "99999999", '{"name": [1]}']

VERTICES = "".join(
    f'<TAG Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate([(0, 0), (90, 0), (50, 70)])
)
RING = '{"type": "Polygon", "coordinates": [[[1, 1], [9, 1], [9, 9], [1, 1]]]}'
TEXTS = {
    "qupath.json": f'[{{"id": "PathCellObject", "geometry": {RING}, "nucleusGeometry": {RING}}}, '
    f'{{"geometry": {{"type": "GeometryCollection", "geometries": [{RING}]}}, '
    '"properties": {"classification": {"names": ["low"]}, "childObjects": []}}]',
    "shapes.anot": '[{"annotation": {"elements": [{"type": "circle", "center": [9, 9, 0], '
    '"radius": 5, "label": {"value": "low"}, "user": {"a": 1}}, {"type": "rectangle", '
    '"center": [40, 40, 0], "width": 9, "height": 4, "rotation": 1}], "name": "a"}}]',
    "aperio.xml": '<Annotations><Annotation Name="low"><Region Type="0" NegativeROA="0">'
    f"{VERTICES.replace('TAG', 'Vertex')}</Region></Annotation></Annotations>",
    "asap.xml": '<ASAP_Annotations><Annotation Type="Spline" PartOfGroup="low">'
    f"{VERTICES.replace('TAG', 'Coordinate')}</Annotation></ASAP_Annotations>",
    "0-features.csv": "AreaInPixels,PhysicalSize,Polygon\n100,1,[1:1:1:10:10:10:10:1]\n",
}
# Zarr's and SciPy's parsers are their own.
WRITERS = [*layouts.OUTLINES, layouts.cellpose_npy, layouts.hovernet_npy]


def mutated(intact, rng):
    """With up to three tokens of a text changed, or bytes of anything else, or cut short."""
    if rng.random() < 0.05:
        return intact[: rng.randrange(len(intact))]
    if intact[:1] in b"[{<A":
        pieces = re.findall(rb'"[^"]*"(?=[,}\]])|[\w.]+|.|\n', intact)
        words = [i for i, piece in enumerate(pieces) if re.search(rb"[^\W\d]", piece)]
        for _ in range(rng.randint(1, 3)):
            place = rng.choice(words) if rng.random() < 0.5 else rng.randrange(len(pieces))
            pieces[place] = rng.choice(TOKENS).encode()
        return b"".join(pieces)
    data = bytearray(intact)
    places = [found.start() for found in re.finditer(rb"[^\0]", intact)]
    for place in rng.sample(rng.choice([places, places[:300], places[-300:]]), rng.randint(1, 3)):
        data[place] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
    return bytes(data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [*TEXTS, *WRITERS])
def test_mutated_file(seed, cells, slide, nuclei, tmp_path):
    if seed in TEXTS:
        name, intact = seed, TEXTS[seed].encode()
    else:
        seed(
            tmp_path / (name := (layouts.OUTLINES | layouts.MASKS)[seed].name),
            cells[:3],
            slide.size,
        )
        intact = (tmp_path / name).read_bytes()
        if name.endswith(".gz"):
            name, intact = name.removesuffix(".gz"), gzip.decompress(intact)
    (tmp_path / name).write_bytes(intact)
    assert len(nuclei(name))
    rng, memory = random.Random(0), psutil.Process().memory_info().rss
    for _ in range(CASES):
        (tmp_path / name).write_bytes(mutated(intact, rng))
        start = time.process_time()
        try:
            found = nuclei(name)
            assert shapely.is_valid(found.outlines).all()
            assert (found.areas > 0).all()
            if seed in TEXTS:
                labels = region_labels(tmp_path / name, slide, Grid(*slide.size, 64, 64), ["low"])
                assert set(labels.labels.values()) <= {"low"}
        except SlideError as error:
            assert name in str(error)
            assert "\n" not in str(error)
            assert not isinstance(error.__cause__, MemoryError)
        assert time.process_time() - start < MOST_SECONDS
        assert psutil.Process().memory_info().rss - memory < MOST_BYTES
