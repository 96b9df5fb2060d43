import json
from itertools import product
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from PIL import Image

from qcnet.core.errors import SlideError
from qcnet.core.geometry import Grid
from qcnet.slides.reader import Slide
from qcnet.slides.regions import region_labels

GRID = Grid(530, 400, 100, 100)
KNOWN = ["low", "high", "Sous-segmenté"]
NINE = set(product((0, 100, 200), repeat=2))


@pytest.fixture
def slide(tmp_path):
    Image.new("L", (530, 400)).save(tmp_path / "slide.png")
    return Slide(tmp_path / "slide.png", mpp=0.25)


@pytest.fixture
def read(slide, tmp_path):
    def read(text, field=None):
        (tmp_path / "regions").write_text(text, encoding="utf-8")
        return region_labels(tmp_path / "regions", slide, GRID, KNOWN, field)

    return read


def geojson(*regions):
    return json.dumps(
        [
            {"geometry": shapely.geometry.mapping(area), "properties": {"classification": name}}
            for name, area in regions
        ],
        ensure_ascii=False,
    )


def corners(x, y, right, bottom):
    return [(x, y), (right, y), (right, bottom), (x, bottom)]


def region(points, attributes="", inner="", tag="Vertex"):
    vertices = "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in points)
    return f"<Region {attributes}>{inner}<Vertices>{vertices}</Vertices></Region>"


def aperio(*layers):
    body = "".join(
        f'<Annotation Name="{name}" Type="4" LineColor="255">{"".join(regions)}</Annotation>'
        for name, *regions in layers
    )
    return f"<Annotations>{body}</Annotations>"


def asap(*annotations, groups=""):
    body = ""
    for group, kind, points in annotations:
        rows = [f'<Coordinate Order="{i}" X="{x},0" Y="{y}"/>' for i, (x, y) in enumerate(points)]
        body += f'<Annotation Type="{kind}" PartOfGroup="{group}">'
        body += "".join(rows[1::2] + rows[::2]) + "</Annotation>"
    return f"<ASAP_Annotations><Annotations>{body}</Annotations>{groups}</ASAP_Annotations>"


OUTER, CENTRE = corners(0, 0, 300, 300), corners(100, 100, 200, 200)


@pytest.mark.parametrize(
    "text",
    [
        geojson(({"name": " LOW "}, shapely.Polygon(OUTER, [CENTRE]))),
        aperio(("low", region(CENTRE, 'NegativeROA="1"'), region(OUTER))),
        asap(("low", "Polygon", OUTER), ("Exclusion", "Rectangle", CENTRE)),
    ],
    ids=["GeoJSON", "Aperio", "ASAP"],
)
def test_region_without_its_centre_labels_eight_patches(read, text):
    found = read(text)
    assert found.labels == dict.fromkeys(NINE - {(100, 100)}, "low")
    assert not found.unmatched


def test_negative_region_spares_other_layers_and_islands(read):
    hole = region(OUTER, 'NegativeROA="1"')
    assert set(read(aperio(("low", region(OUTER)), ("high", hole))).labels) == NINE
    layer = ("low", region(corners(0, 0, 310, 310)), hole, region(CENTRE))
    assert set(read(aperio(layer)).labels) == {(100, 100)}


def test_patch_counts_when_most_of_it_is_covered(read):
    pieces = [(0, 0, 151, 100), (0, 100, 149, 200), (510, 0, 600, 100)]
    pieces += [(0, 300, 30, 400), (70, 300, 100, 400)]
    found = read(geojson(*(("low", shapely.box(*piece)) for piece in pieces)))
    assert set(found.labels) == {(0, 0), (100, 0), (0, 100), (500, 0), (0, 300)}


def test_nested_region_overrides_and_contested_area_is_unlabelled(read):
    outer, centre = shapely.Polygon(OUTER), shapely.Polygon(CENTRE)
    nested = read(geojson(("high", centre), ("low", outer))).labels
    assert nested == dict.fromkeys(NINE, "low") | {(100, 100): "high"}
    crossing = geojson(
        ("low", shapely.box(0, 0, 200, 100)), ("high", shapely.box(100, 0, 300, 100))
    )
    assert read(crossing).labels == {(0, 0): "low", (200, 0): "high"}
    assert not read(geojson(("low", outer), ("high", outer))).labels


def test_class_names_that_match_nothing_are_listed(read):
    area = shapely.Polygon(CENTRE)
    derived = {"name": "Positive", "parentClass": {"name": "Tumor"}}
    found = read(geojson(("sous-segmenté", area), (derived, area), (derived, area), (None, area)))
    assert found.labels == {(100, 100): "Sous-segmenté"}
    assert found.unmatched == {"Tumor: Positive": 2, "(no class)": 1}


def test_aperio_label_is_found_in_text_or_attribute(read):
    assert read(aperio(("", region(CENTRE, 'Text="high"', tag="V")))).labels == {(100, 100): "high"}
    grade = '<Attributes><Attribute Name="Grade" Value="high"/></Attributes>'
    text = aperio(("low", region(CENTRE, inner=grade)))
    assert read(text).labels == read(text, "attribute:grade").labels == {(100, 100): "high"}
    assert read(text, "layer").labels == {(100, 100): "low"}


@pytest.mark.parametrize("field", [None, "grade"])
def test_unknown_label_field_lists_the_fields_and_values(read, field):
    with pytest.raises(SlideError, match=r"text: \['bad'\]; layer: \['Layer 1'\]; colour"):
        read(aperio(("Layer 1", region(CENTRE, 'Text="bad"'))), field)


def test_aperio_ellipse_fills_its_box_and_rulers_are_skipped(read, capsys):
    ends = [(0, 0), (400, 400)]
    found = read(aperio(("low", region(ends, 'Type="2"'), region(ends, 'Type="4"'))))
    steps = (0, 100, 200, 300)
    assert set(found.labels) == set(product(steps, steps)) - set(product((0, 300), repeat=2))
    assert "points and lines (1)" in capsys.readouterr().err


def test_aperio_outline_drawn_in_several_strokes_is_joined(read):
    strokes = [[(0, 0), (300, 0)], [(0, 300), (300, 300), (301, 2)], [(1, 298), (0, 3)]]
    assert set(read(aperio(("low", *map(region, strokes)))).labels) == NINE


def test_asap_spline_bulges_and_nested_group_takes_its_parents_label(read):
    groups = '<Group Name="edge" PartOfGroup="low"/><Group Name="low" PartOfGroup="None"/>'
    controls = corners(60, 60, 340, 340)
    straight, curved = (
        read(asap(("edge", kind, controls), groups=groups)).labels for kind in ("Polygon", "Spline")
    )
    assert straight == dict.fromkeys(product((100, 200), repeat=2), "low")
    assert len(curved) == 12


def test_regions_in_an_unknown_dialect_are_not_passed_over(read):
    with pytest.raises(SlideError, match="holds no regions"):
        read(aperio(("low", region(OUTER, tag="Point"))))


@pytest.mark.parametrize("name", ["asap_classification.xml", "asap_segmentation.xml"])
def test_real_asap_regions_label_the_area_drawn(real_data, slide, name):
    path = real_data / "formats" / name
    found = region_labels(path, slide, Grid(40_000, 40_000, 50, 50), ["malignant"])
    drawn = [
        shapely.Polygon([(float(v.get("X")), float(v.get("Y"))) for v in each.iter("Coordinate")])
        for each in ElementTree.parse(path).iterfind(".//Annotation[@PartOfGroup='malignant']")
    ]
    area = shapely.union_all(shapely.make_valid(drawn))
    assert len(found.labels) * 50**2 == pytest.approx(area.area, rel=0.05)
    assert shapely.dwithin(area, shapely.points(np.add(list(found.labels), 25)), 100).all()
    assert found.unmatched == {"benign": 2}


def test_real_qupath_regions_are_labelled_by_name(real_data, slide):
    path = real_data / "formats" / "qupath05_regions.geojson"
    found = region_labels(path, slide, Grid(20_000, 20_000, 20, 20), ["ut"])
    drawn = shapely.from_geojson(path.read_text()).geoms[0]
    assert len(found.labels) * 20**2 == pytest.approx(drawn.area, rel=0.05)
    assert found.unmatched == {"I": 2}
