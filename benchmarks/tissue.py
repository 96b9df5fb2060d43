"""Tissue classification: features, the refit that a person waits for, and the paper's design.

    python -m benchmarks.tissue OSTEOSARCOMA_FOLDER [--tiny] [--only features refit design]

It writes about 1 GB to the temporary folder.
"""

import argparse
import tempfile
import time
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import imagecodecs
import joblib
import numpy as np
import openslide
import tifffile
from PIL import Image
from skimage.feature import local_binary_pattern
from sklearn.ensemble import RandomForestClassifier

from benchmarks.mosaics import fields
from benchmarks.timing import machine, report, side_by_side
from qcnet.experiments.sampling import compare
from qcnet.experiments.sampling_settings import SamplingSettings
from qcnet.experiments.simulated_sampling import Images, SamplingSession
from qcnet.experiments.users import User
from qcnet.imaging.resize import resize
from qcnet.learn.learners import TileForest
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study

CLASSES = ["viable", "necrotic", "background"]
PAPER_USERS = ["random", "error", "error_min", "uncertainty"]
FIELD_PX = 2048  # at 0.5 µm/px


def write_slide(path, data, across, down):
    """A JPEG pyramid at 0.5 µm/px, covered in tumour fields. Returns each field's class."""
    tumour = [(file, label) for file, label in fields(data) if label != "Non-Tumor"]
    pixels = [np.asarray(Image.open(file).convert("RGB")) for file, _ in tumour]
    layout = np.random.default_rng(0).integers(len(tumour), size=(down, across))

    def repeated(side):
        """Each field is compressed once, and its tiles written many times."""
        places = list(product(range(0, side, 256), repeat=2))
        scaled = (resize(each, (side, side)) for each in pixels)
        coded = [
            {
                (y, x): imagecodecs.jpeg8_encode(rgb[y:, x:][:256, :256].copy(), 80)
                for y, x in places
            }
            for rgb in scaled
        ]
        for y, x in product(range(0, down * side, 256), range(0, across * side, 256)):
            yield coded[layout[y // side, x // side]][y % side, x % side]

    small = np.array([resize(each, (128, 128)) for each in pixels])[layout]
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for side in (FIELD_PX, 512, 128):
            shape, per_centimetre = (down * side, across * side, 3), 20_000 * side / FIELD_PX
            tiff.write(
                repeated(side) if side > 256 else small.swapaxes(1, 2).reshape(shape),
                shape=shape,
                dtype=np.uint8,
                tile=(256, 256),
                photometric="rgb",
                compression="jpeg",
                subfiletype=int(side < FIELD_PX),
                resolution=(per_centimetre, per_centimetre),
                resolutionunit="CENTIMETER",
                metadata=None,
            )
    return np.array([label != "Viable" for _, label in tumour], int)[layout]


def plain_features(slide, x, y):
    """One tile's features, as a first script would compute them."""
    low = np.asarray(slide.read_region((x, y), 2, (16, 16)))[..., :3].reshape(-1, 3)
    red = np.asarray(slide.read_region((x, y), 1, (64, 64)))[..., 0]
    patterns = local_binary_pattern(red, 8, 1, "uniform").astype(int)
    quartiles = np.percentile(low, [0, 25, 50, 75, 100], axis=0).ravel()
    histogram = np.bincount(patterns.ravel(), minlength=10) / patterns.size
    return np.concatenate([quartiles, low.mean(axis=0), low.std(axis=0), histogram])


def features(path, folder):
    seconds = {}
    for name, workers in {"qcnet, one core": 0, "qcnet, every core": None}.items():
        start = time.perf_counter()
        study = Study.open(
            path, folder / f"{workers}", StudySettings(classes=CLASSES, workers=workers)
        )
        assert study.table(TileForest().encoder(study)).ok.all()
        seconds[name] = time.perf_counter() - start
    sample, slide = study.slides[0].corners[:4000].tolist(), openslide.OpenSlide(path)
    start = time.perf_counter()
    for x, y in sample:
        plain_features(slide, x, y)
    plain = (time.perf_counter() - start) * len(study) / len(sample)
    seconds = {f"scikit-image, one core (from {len(sample):,} tiles)": plain} | seconds
    title = f"Features of {np.prod(slide.dimensions) / 1e9:.2f} gigapixels, reading included"
    report(title, seconds, len(study), "tiles")
    print("  seconds:", ", ".join(f"{each:.1f}" for each in seconds.values()))


def refit(path, folder, truth):
    """Store an answer, refit, save the checkpoint and reclassify, as the page does."""
    from qcnet.active.loop import Loop
    from qcnet.active.strategies import Random
    from qcnet.learn.datamodule import ActiveLearningDataModule

    study = Study.open(path, folder / "None", StudySettings(classes=CLASSES))
    loop = Loop(ActiveLearningDataModule(study, TileForest()), Random())
    rows = np.arange(min(len(study), 50_000))
    unseen = iter(np.random.default_rng(0).permutation(len(study)))

    def answer(samples):
        patches = [study.patch(next(unseen)) for _ in range(samples)]
        loop.submit({p: CLASSES[truth[p.y // FIELD_PX, p.x // FIELD_PX]] for p in patches})

    def click():
        answer(1)
        loop.train()
        return loop.probabilities(rows)

    def plain():
        taken, targets = loop.data.training_set()
        forest = RandomForestClassifier(TileForest.trees).fit(loop.data.table[taken], targets)
        return forest.predict_proba(loop.data.table[rows])

    print(f"\nFrom a click to {len(rows):,} tiles reclassified, with {TileForest.trees} trees")
    for samples in (30, 100, 300, 1000):
        answer(samples - len(loop.data.labelled().rows))
        ours, theirs = side_by_side({"qcnet": click, "plain": plain}).values()
        print(
            f"  {samples:>5} samples: {ours:.3f} s (scikit-learn, saving nothing: {theirs:.3f} s)"
        )


def image_set(images, tiles, seed):
    """Drawn features: three classes, whose means shift from image to image as stains do."""
    rng = np.random.default_rng(seed)
    image_of = np.repeat(np.arange(images), tiles)
    truth = rng.choice(3, len(image_of), p=[0.5, 0.2, 0.3]).astype(np.int16)
    means = rng.normal(0, 1.15, (3, 31)) + rng.normal(0, 0.9, (images, 3, 31))
    drawn = (means[image_of, truth] + rng.normal(size=(len(truth), 31))).astype(np.float32)
    return Images(drawn, truth, image_of, np.arange(images), np.zeros(images, bool))


class PlainSession(SamplingSession):
    """The same user, with scikit-learn's forest refitted after every sample."""

    fitted = 0

    def forest(self):
        if self.fitted != len(self.samples):
            self.fitted = len(self.samples)
            self.model = RandomForestClassifier(self.trees, random_state=self.forest_seed)
            self.model.fit(self.images.features[self.samples], self.images.truth[self.samples])
        return SimpleNamespace(classes=self.model.classes_, probabilities=self.model.predict_proba)

    def run(self, images):
        """One run from the start, whatever has been run before."""
        for image in self.order[:images]:
            self.train_on(image)
        # Random never looks, so the refits that a plain loop would make for it are made here.
        if self.user.name == "random":
            taken = self.samples
            for size in range(1, len(taken) + 1):
                self.samples = taken[:size]
                self.forest()
        return self.score(images)


def design(folder, subsets, tiles):
    """Sets of 12 and 24 images, training on up to half of each: 18 × 4 × 50 = 3,600 runs."""
    settings = SamplingSettings(strategies=PAPER_USERS, subsets=subsets)
    ours = plain = runs = 0
    for size in (12, 24):
        images, start = image_set(size, tiles, size), time.perf_counter()
        outcomes = compare(images, TileForest.trees, settings, folder / "sessions")
        ours += time.perf_counter() - start
        runs += sum(map(len, outcomes.values()))
        for subset, name in enumerate(PAPER_USERS):
            # A run on a quarter of the images is a little shorter than the average run.
            subset, middle, start = subset % subsets, size // 4, time.perf_counter()
            PlainSession(images, User(name), TileForest.trees, 0, subset).run(middle)
            plain += (time.perf_counter() - start) * subsets * (size // 2)
            taken = np.mean([outcomes[name, each][-1].samples for each in range(subsets)])
            print(
                f"  set of {size}, {name}: {taken / (size // 2):.1f} samples an image", flush=True
            )
    seconds = {
        "plain loop (from 8 runs, as if it used every core)": plain / joblib.cpu_count(),
        "qcnet": ours,
    }
    report(f"{runs:,} runs on images of {tiles:,} tiles", seconds, runs, "runs")
    print("  seconds:", ", ".join(f"{each:.0f}" for each in seconds.values()))


def main():
    parts = ["features", "refit", "design"]
    parser = argparse.ArgumentParser(description="Time tissue classification.")
    parser.add_argument("data", type=Path, help="the osteosarcoma fields")
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--tiles", type=int, default=1000, help="in each image of the design")
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as name:
        folder, path = Path(name), Path(name) / "slide.tif"
        if arguments.only != ["design"]:
            truth = write_slide(path, arguments.data, *((8, 6) if arguments.tiny else (40, 30)))
        if "features" in arguments.only:
            features(path, folder)
        if "refit" in arguments.only:
            refit(path, folder, truth)
        if "design" in arguments.only:
            design(folder, 1 if arguments.tiny else 50, arguments.tiles)


if __name__ == "__main__":
    main()
