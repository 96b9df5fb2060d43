"""Small slides whose tiles have known classes."""

import json

import numpy as np
import pytest
from PIL import Image
from shapely.geometry import box, mapping

from qcnet.cli.main import main
from qcnet.formats.pyramid import write_pyramid

COLOURS = np.array([(130, 70, 160), (225, 150, 185), (245, 245, 245)])
GRAIN = np.array([25, 10, 1])


@pytest.fixture(scope="session")
def layouts():
    """Each slide's tile classes: viable, necrotic or background, in 5 rows of 8."""
    classes = np.random.default_rng(0).integers(3, size=(4, 5, 8))
    classes[..., -1] = classes[..., -2]  # a clipped tile's window takes in half of its neighbour
    return classes


@pytest.fixture(scope="session")
def cohort(tmp_path_factory, layouts):
    """Four 480×320 slides at 2 µm/px. A tile is 64 px, so the last column is half as wide."""
    folder, rng = tmp_path_factory.mktemp("tissue"), np.random.default_rng(1)
    for number, layout in enumerate(layouts):
        mask = layout.repeat(64, 0).repeat(64, 1)[:, :480].astype(np.uint8)
        rgb = COLOURS[mask] + GRAIN[mask, None] * rng.normal(size=(*mask.shape, 1))
        write_pyramid(folder / f"s{number}.tif", rgb.clip(0, 255).astype(np.uint8), 2.0)
        Image.fromarray(mask).save(folder / f"s{number}.mask.png")
    rows = "".join(f"s{number}.tif,s{number}.mask.png\n" for number in range(4))
    (folder / "truth.csv").write_text("slide,truth\n" + rows)
    return folder


@pytest.fixture(scope="session")
def regions(cohort, layouts):
    """The first slide's classes as QuPath annotations."""
    names = ["Viable", "Necrotic", "Background"]
    features = [
        {
            "type": "Feature",
            "geometry": mapping(box(64 * x, 64 * y, min(64 * x + 64, 480), 64 * y + 64)),
            "properties": {"classification": {"name": names[code]}},
        }
        for (y, x), code in np.ndenumerate(layouts[0])
    ]
    (cohort / "s0.geojson").write_text(json.dumps(features))
    return cohort / "s0.geojson"


@pytest.fixture(scope="session")
def qcnet():
    """Runs a command in this process, without workers unless it asks for them."""
    return lambda command, *rest: main([command, "--workers", "0", *map(str, rest)])


@pytest.fixture(scope="session")
def trained(cohort, regions, qcnet):
    """A study's folder, after one round on the first slide's regions."""
    manifest, out = cohort / "regions.csv", cohort / "trained"
    manifest.write_text(f"slide,regions\ns0.tif,{regions.name}\n")
    assert qcnet("train", manifest, "--config", "tissue", "--out", out) == 0
    return out
