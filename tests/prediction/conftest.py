"""A small lab whose right answers are known.

Its slides are pink with dark discs for nuclei, and violet in some places. Candidate `low` draws the
discs a pixel too small and `high` a pixel too large. Its model chooses `high` on violet.
"""

import csv
import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from PIL import Image

from qcnet.classical.forest import RandomForest
from qcnet.classical.model import ClassicalModel
from qcnet.cli.main import main
from qcnet.core.card import Card
from qcnet.core.geometry import Box
from qcnet.core.records import PATCH_SIDE, PatchId
from qcnet.formats.pyramid import write_pyramid
from qcnet.imaging.features import patch_features
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study

PINK, VIOLET, NUCLEUS = (235, 160, 200), (175, 150, 225), (70, 40, 120)
RIGHT_HALF = Box(256, 0, 256, 384)


def centres(size, seed=0):
    lattice = np.mgrid[24 : size[0] - 20 : 40, 24 : size[1] - 20 : 40].reshape(2, -1).T
    return lattice + np.random.default_rng(seed).integers(-12, 13, lattice.shape)


def discs(size, radius, seed=0):
    mask = np.zeros(size[::-1], np.uint8)
    for centre in centres(size, seed).tolist():
        cv2.circle(mask, centre, radius, 255, -1)
    return mask


def painted(size, violet=RIGHT_HALF, seed=0):
    rgb = np.full((size[1], size[0], 3), PINK, np.uint8)
    rgb[violet.slices(Box(0, 0, *size))] = VIOLET
    rgb[discs(size, 6, seed) > 0] = NUCLEUS
    return rgb


@dataclass
class Lab:
    """Slides of 4×3 patches, each of 128 px at 0.5 µm/px, and the results of running on them."""

    folder: Path
    model: Path
    centres, discs, painted = map(staticmethod, (centres, discs, painted))

    @property
    def out(self):
        return self.folder / "out"

    def slide(self, name="a", size=(512, 384), violet=RIGHT_HALF, seed=0, mpp=0.5):
        """Write a slide and its masks, and return its row of a manifest."""
        write_pyramid(self.folder / f"{name}.tif", painted(size, violet, seed), mpp)
        row = {"slide": f"{name}.tif"}
        for candidate, radius in {"low": 5, "high": 7}.items():
            row[f"candidate:{candidate}"] = file = f"{name}_{candidate}.png"
            Image.fromarray(discs(size, radius, seed)).save(self.folder / file, compress_level=1)
        return row

    def manifest(self, *rows, name="manifest.csv"):
        with (self.folder / name).open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
            writer.writeheader()
            writer.writerows(rows)
        return self.folder / name

    def model_with(self, **card):
        """The model under another card."""
        model = ClassicalModel.load(self.model)
        card = Card(**vars(model.card) | card)
        ClassicalModel(model.classifier, card).save(self.folder / "other.skops")
        return self.folder / "other.skops"

    def run(self, *arguments):
        return main([str(each) for each in arguments])

    def predict(self, *arguments, checkpoint=None):
        model = "--checkpoint", checkpoint or self.model
        return self.run("predict", *arguments, "--out", self.out, *model)

    def table(self, name="patches.csv", out=None):
        with ((out or self.out) / name).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def column(self, name, out=None):
        return {(int(row["x"]), int(row["y"])): row[name] for row in self.table(out=out)}

    def statuses(self):
        return {row["slide"]: row["status"] for row in self.table("slides.csv")}

    def features(self, name, slide="a"):
        """Each feature's class, geometry and properties, through a strict parser."""
        text = (self.out / slide / f"{name}.geojson").read_text(encoding="utf-8")
        return [
            (
                each["properties"]["classification"]["name"],
                shapely.geometry.shape(each["geometry"]),
                each["properties"],
            )
            for each in json.loads(text, parse_constant=pytest.fail)["features"]
        ]

    def regions(self, name, boxes):
        """Write annotations, given as a box for each class."""
        features = [
            {
                "type": "Feature",
                "geometry": shapely.geometry.mapping(shapely.box(*box.corners)),
                "properties": {"classification": {"name": label}},
            }
            for label, box in boxes.items()
        ]
        (self.folder / name).write_text(json.dumps(features, ensure_ascii=False), encoding="utf-8")
        return name

    def answer(self, manifest, labels, folder=None, slide="a"):
        """Give answers, by each patch's corner, as a person would."""
        study = Study.open(manifest, folder or self.out, StudySettings(patch_px=256, workers=0))
        study.record({PatchId(slide, *corner): label for corner, label in labels.items()}, "person")
        return study

    def parquet(self, name, slide="a"):
        return pd.read_parquet(self.out / slide / f"{name}.parquet")

    def report(self):
        return (self.out / "report.html").read_text(encoding="utf-8")

    def damage(self, name, tile):
        """Spoil one full-resolution tile of a TIFF."""
        with tifffile.TiffFile(self.folder / name) as tiff:
            offset = tiff.pages[0].dataoffsets[tile]
        with (self.folder / name).open("r+b") as file:
            file.seek(offset)
            file.write(bytes(32))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    size = PATCH_SIDE, PATCH_SIDE
    images = [painted(size, Box(0, 0, side, side)) for side in (0, PATCH_SIDE)]
    features = np.stack([patch_features(image) for image in images])
    features[:, :-6] = features[:, -5:] = 0  # which leaves the mean of red
    forest = RandomForest.grow(features.repeat(20, axis=0), np.repeat([0, 1], 20), 1, 0)
    path = tmp_path_factory.mktemp("model") / "model.skops"
    ClassicalModel(forest, Card("classifier", ("low", "high"), patch_px=256)).save(path)
    return path


@pytest.fixture
def lab(tmp_path, model):
    return Lab(tmp_path, model)
