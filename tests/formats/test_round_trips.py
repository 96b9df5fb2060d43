"""Every tool's layout gives back the nuclei that were written, and what was said of them."""

import numpy as np
import pytest
import shapely
from PIL import Image

from qcnet.formats.names import is_candidate
from qcnet.slides.imported import open_import
from qcnet.slides.reader import Slide
from tests.formats import layouts
from tests.formats.layouts import CONFIDENCE, MASKS, NAMES, OUTLINES, cells_of, painted

LAYOUTS = OUTLINES | MASKS
LEAST_PQ = {layouts.hovernext_geojson: 0.95}
"""That tool drops vertices, so its file does not hold the pixels that it found."""


def matched(nuclei, labels):
    """PQ at pixel centres, and the value that each nucleus matches, or 0."""
    sizes, values, total = np.bincount(labels.ravel()), [], 0
    for outline in nuclei.outlines:
        x, y, right, bottom = np.rint(outline.bounds).astype(int).clip(0, labels.shape[::-1] * 2)
        rows, columns = np.mgrid[y:bottom, x:right]
        under = labels[rows, columns][shapely.contains_xy(outline, columns + 0.5, rows + 0.5)]
        shared = np.bincount(under, minlength=len(sizes))
        overlaps = shared[1:] / np.maximum(len(under) + sizes[1:] - shared[1:], 1)
        values.append((overlaps.argmax() + 1) * (overlaps.max() > 0.5))
        total += overlaps.max() * (overlaps.max() > 0.5)
    return 2 * total / (len(nuclei) + np.count_nonzero(sizes[1:])), np.array(values)


def check_round_trip(write, cells, slide, nuclei, folder):
    layout = LAYOUTS[write]
    write(folder / layout.name, cells, slide.size)
    assert is_candidate(folder / layout.name)
    found = nuclei(layout.name, slide=slide)
    quality, values = matched(found, painted(cells, slide.size))
    print(f"{write.__name__}: PQ {quality:.4f}")
    assert quality >= LEAST_PQ.get(write, 0.99)
    assert shapely.is_valid(found.outlines).all()
    found, values = found[values > 0], values[values > 0]
    if layout.types:
        types = {c.id: NAMES[c.type] if layout.types is str else str(c.type) for c in cells}
        assert found.types.tolist() == [types[value] for value in values]
    if layout.ids:
        assert found.ids.tolist() == list(map(str, values))
    assert len(set(found.ids.tolist()) - {""}) == len(found)
    if layout.confidence:
        assert found.measurements.keys() == {layout.confidence}
        assert (found.measured(layout.confidence) == CONFIDENCE).all()


@pytest.mark.parametrize("write", LAYOUTS)
def test_generated_nuclei(write, cells, slide, nuclei, tmp_path):
    check_round_trip(write, cells, slide, nuclei, tmp_path)


@pytest.fixture(scope="module")
def real_cells(real_data):
    """Those of CoNSeP's first test image."""
    labels = np.asarray(Image.open(real_data / "consep" / "truth" / "test_1.png"))
    lines = (real_data / "consep" / "types" / "test_1.csv").read_text().split()[1:]
    values, names = zip(*(line.split(",") for line in lines), strict=True)
    numbers = np.unique(names, return_inverse=True)[1] + 1
    return cells_of(labels, dict(zip(map(int, values), numbers.tolist(), strict=True)))


@pytest.mark.parametrize("write", LAYOUTS)
def test_real_nuclei(write, real_cells, nuclei, tmp_path):
    Image.new("1", (1000, 1000), 1).save(tmp_path / "slide.png")
    check_round_trip(write, real_cells, Slide(tmp_path / "slide.png", 0.275), nuclei, tmp_path)


@pytest.mark.parametrize("name", ["cells_by_class.geojson", "wrapped_ids.tif"])
def test_awkward_files(real_data, tmp_path, name):
    slide = Slide(real_data / "awkward" / "field.tif", 0.25)
    assert len(open_import(real_data / "awkward" / name, slide, tmp_path).nuclei(slide.box)) == 292
