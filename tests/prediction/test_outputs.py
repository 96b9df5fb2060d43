"""Every export, read back."""

import os
import re
import subprocess
import sys

import numpy as np
import openslide
import pytest
import shapely
import tifffile
from PIL import Image

from qcnet.core.geometry import Box
from qcnet.formats.pyramid import write_pyramid
from qcnet.imaging.overlay import colour


def test_the_tables_hold_every_patch_and_agree(lab):
    assert lab.predict(lab.manifest(lab.slide(size=(500, 300)))) == 0
    patches, (slide,) = lab.table(), lab.table("slides.csv")
    assert ",".join(patches[0]).startswith(
        "slide,x,y,width,height,status,choice,uncertainty,source,p:low,p:high"
    )
    assert list(slide.items())[:4] == [
        ("slide", "a"), ("status", "ok"), ("patches", "12"), ("message", ""),
    ]  # fmt: skip
    assert [[int(row[key]) for key in ("x", "y", "width", "height")] for row in patches] == [
        [x, y, min(128, 500 - x), min(128, 300 - y)]
        for y in (0, 128, 256)
        for x in (0, 128, 256, 384)
    ]
    for row in patches:
        assert row["choice"] == ("high" if int(row["x"]) >= 256 else "low")
        assert (row[f"p:{row['choice']}"], row["status"], row["source"]) == ("1.0", "ok", "model")
    assert float(slide["tissue_mm2"]) == pytest.approx(500 * 300 * 0.5**2 / 1e6, rel=0.02)
    assert (slide["share:high"], int(slide["nuclei"])) == ("0.5", len(lab.features("nuclei")))


def test_each_nucleus_is_merged_once_and_whole_across_blocks(lab):
    size = 8500, 128
    lab.predict(lab.manifest(lab.slide(size=size, violet=Box(256, 0, 7936, 128))))
    names, shapes, _ = map(np.array, zip(*lab.features("nuclei"), strict=True))
    centres = lab.centres(size)
    centre, shape = shapely.STRtree(shapes).query(shapely.points(centres), "within")
    assert sorted(centre) == sorted(shape) == list(range(len(centres))) == list(range(len(shapes)))
    x = centres[centre, 0]
    clear = (abs(x - 256) > 1) & (abs(x - 8192) > 1)
    assert ((names[shape] == "high") == ((x > 256) & (x < 8192)))[clear].all()
    for name, radius in {"low": 5, "high": 7}.items():
        assert set(shapely.area(shapes[names == name])) == {(lab.discs((60, 60), radius) > 0).sum()}
    assert len(list((lab.out / "a").iterdir())) == 6


def test_no_export_stretches_the_grid(lab):
    only = Box(4096, 2048, 512, 512)
    row = lab.slide(size=(5000, 3000), violet=only, mpp=0.25)
    assert lab.predict(lab.manifest(row), checkpoint=lab.model_with(patch_px=512)) == 0
    assert [key for key, name in lab.column("choice").items() if name == "high"] == [only[:2]]
    assert [s.bounds for name, s, _ in lab.features("patches") if name == "high"] == [only.corners]
    nuclei = [shape for name, shape, _ in lab.features("nuclei") if name == "high"]
    assert np.abs(shapely.total_bounds(nuclei) - only.corners).max() < 20

    with openslide.OpenSlide(lab.out / "a/heatmap.tif") as pyramid:
        assert pyramid.level_count > 1
        pixels = np.array(pyramid.read_region((0, 0), 0, pyramid.dimensions))
        shrink = float(pyramid.properties[openslide.PROPERTY_NAME_MPP_X]) / 0.25
    assert np.array_equal(pixels, Image.open(lab.out / "a/heatmap.png"))
    assert np.multiply(pixels.shape[1::-1], shrink) == pytest.approx((5000, 3000))
    rows, columns = np.nonzero((pixels[..., :3] == colour(1)).all(axis=2))
    marked = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert np.multiply(marked, shrink) == pytest.approx(only.corners)


@pytest.mark.parametrize(("vendor", "corner"), [(None, (768, 1024)), ("mirax", (512, 512))])
def test_geojson_counts_from_where_qupath_does_and_imports_again(lab, monkeypatch, vendor, corner):
    if vendor:  # no library writes MRXS
        monkeypatch.setattr("openslide.OpenSlide.detect_format", lambda path: vendor)
    rgb = lab.painted((1024, 1280), Box(768, 1024, 128, 128))
    tiles = (
        rgb[y : y + 256, x : x + 256].tobytes() if x >= 256 and y >= 512 else b""
        for y in range(0, 1280, 256)
        for x in range(0, 1024, 256)
    )
    row = lab.slide(size=(1024, 1280)) | {"mpp": 0.5}
    tifffile.imwrite(lab.folder / "a.tif", tiles, shape=rgb.shape, dtype="u1", tile=(256, 256))
    assert lab.predict(lab.manifest(row)) == 0
    choices = lab.column("choice")
    assert choices[768, 1024] == "high" and min(choices) == (256, 512)
    assert [s.bounds[:2] for name, s, _ in lab.features("patches") if name == "high"] == [corner]

    for name in ("patches", "nuclei"):
        (lab.out / f"a/{name}.geojson").rename(lab.folder / f"{name}.geojson")
    again = row | {"regions": "patches.geojson", "candidate:low": "nuclei.geojson"}
    assert lab.predict(lab.manifest(again)) == 0
    assert lab.column("label") == choices


def test_a_slide_without_tissue_is_empty_and_not_a_failure(lab):
    write_pyramid(lab.folder / "a.tif", np.full((300, 400, 3), 244, np.uint8), 0.5)
    assert lab.predict(lab.folder / "a.tif", "--gains", 0.7, 1.0) == 0
    assert lab.statuses() == {"a": "empty"}
    assert lab.table() == lab.features("patches") == lab.features("nuclei") == []
    assert lab.parquet("nuclei").empty and lab.table("slides.csv")[0]["advice"] == "exclude"


@pytest.mark.parametrize("dpi", [None, 72])
def test_a_slide_without_a_resolution_is_refused_until_it_is_given(lab, dpi):
    row, pixels = lab.slide(), lab.painted((512, 384))
    resolution = {"resolution": (dpi, dpi), "resolutionunit": "INCH"} if dpi else {}
    tifffile.imwrite(lab.folder / "a.tif", pixels, tile=(256, 256), **resolution)
    assert lab.predict(lab.manifest(row)) == 1
    assert re.search(r"a\.tif records .* Pass --mpp", lab.table("slides.csv")[0]["message"])
    assert lab.predict(lab.manifest(row), "--mpp", 0.5) == 0
    assert lab.table("slides.csv")[0]["mpp"] == "0.5" and len(lab.table()) == 12
    assert "mpp: 0.5" in (lab.out / "predict.config.yaml").read_text()


def test_names_stay_text_and_take_no_other_file_s_place(lab):
    names = ["cache", "Checkpoints", "report.html", "=1+1", "<img src=x>", ".hidden", "NUL", "007"]
    assert lab.predict(lab.manifest(*(lab.slide(name, (128, 128)) for name in names))) == 0
    slides = lab.table("slides.csv")
    assert [row["slide"] for row in slides] == [name.replace("=1", "'=1") for name in names]
    folders = [row["folder"].lstrip("'") for row in slides]
    assert [name for name in names if name in folders] == ["=1+1", "007"]
    assert all((lab.out / folder / "heatmap.png").is_file() for folder in folders)
    page = (lab.out / "report.html").read_text(encoding="utf-8")
    assert "<img src=x>" not in page and "&lt;img src=x&gt;" in page
    assert page.count("&#39;s heatmap") == len(names)
    assert not re.search(
        r'<\w[^<>"]* (src|href)="(?!data:|#|http://127.0.0.1:8470/#slide/)|url\(|@import', page
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are any bytes")
def test_a_file_name_that_is_not_text_does_not_stop_the_cohort(lab):
    write_pyramid(lab.folder / "a.tif", lab.painted((128, 128)), 0.5)
    (lab.folder / "a.tif").rename(lab.folder / os.fsdecode(b"caf\xe9.tif"))
    assert lab.predict(lab.folder, "--gains", 0.7, 1.0) == 0
    assert lab.statuses() == {"caf?": "ok"}


def test_a_classical_model_needs_neither_torch_nor_a_utf8_locale(lab):
    name, row = "Sous-segmenté", lab.slide()
    row[f"candidate:{name}"] = row.pop("candidate:low")
    row["regions"] = lab.regions("regions.geojson", {name: Box(384, 0, 128, 128)})
    script = (
        "import sys; from qcnet.cli.main import main; "
        "sys.exit(main(['check', sys.argv[2]]) or main(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    model = lab.model_with(classes=(name, "high"))
    arguments = "predict", lab.manifest(row), "--out", lab.out, "--checkpoint", model
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run(
        [sys.executable, "-c", script, *arguments], env=os.environ | ascii_only, check=True
    )
    assert lab.column("label")[384, 0] == name and f"p:{name}" in lab.table()[0]
    for export in ("patches", "nuclei"):
        assert {each for each, _, _ in lab.features(export)} == {name, "high"}
    assert name in (lab.out / "report.html").read_text(encoding="utf-8")
