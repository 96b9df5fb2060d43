"""How many spoilt patches the scorer flags, and how many clean ones.

    python benchmarks/artefacts.py monuseg/nets.csv consep/learned.csv

The artefacts here share no code with those that the scorer was trained on. They are drawn with
Pillow at the image's own resolution, in other shapes, colours and strengths. A patch counts as
spoilt if an artefact halves the true PQ of the scorer's own nuclei, where that was at least 0.3.
"""

import argparse
import io
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter
from skimage.color import combine_stains, hed_from_rgb, rgb_from_hdx, separate_stains

from qcnet.imaging.artefacts import CAUSES
from qcnet.learn.network_file import read_tensors
from qcnet.nuclei.metrics import Matching
from qcnet.scorer.belief import BELIEF_MPP, CELL_PX, artefact_chances, instances
from qcnet.scorer.network import BeliefNetwork, FrozenNetwork

PATCH_PX = 250
SHIPPED = Path(__file__).parents[1] / "checkpoints/scorer.ckpt"


def stroke(image, rng, width, soft=3):
    """The mask of a wavy line from one side to the other."""
    side, mask = image.width, Image.new("L", image.size)
    along = np.linspace(-50, side + 50, 40)
    across = np.linspace(*rng.uniform(0.2, 0.8, 2) * side, 40)
    across += 25 * np.sin(along / 110 + rng.uniform(0, 6))
    points = np.column_stack([along, across][:: rng.choice([1, -1])])
    ImageDraw.Draw(mask).line(points.ravel().tolist(), 255, int(width), "curve")
    return mask.filter(ImageFilter.BoxBlur(soft))


def blur(image, rng):
    if rng.random() < 0.5:
        return image.filter(ImageFilter.GaussianBlur(rng.uniform(2, 14)))
    return image.reduce(int(rng.integers(6, 26))).resize(image.size, Image.Resampling.BICUBIC)


def fold(image, rng):
    doubled = ImageChops.multiply(image, ImageChops.offset(image.transpose(0), 31, 57))
    if rng.random() < 0.6:
        doubled = ImageChops.multiply(doubled, ImageChops.offset(image, -83, 19))
    doubled = doubled.filter(ImageFilter.BoxBlur(rng.uniform(0, 3)))
    return Image.composite(doubled, image, stroke(image, rng, rng.uniform(120, 380)))


def pen(image, rng):
    name = rng.choice(["darkgreen", "seagreen", "navy", "royalblue", "black", "firebrick"])
    inked = Image.blend(image, Image.new("RGB", image.size, str(name)), rng.uniform(0.55, 0.95))
    return Image.composite(inked, image, stroke(image, rng, rng.uniform(120, 380), 6))


def bubble(image, rng):
    centre, radii = rng.uniform(0.3, 0.7, 2) * image.width, rng.uniform(130, 260, 2)
    bounds = [*(centre - radii), *(centre + radii)]
    inside, rim = Image.new("L", image.size), Image.new("L", image.size)
    ImageDraw.Draw(inside).ellipse(bounds, 255)
    ImageDraw.Draw(rim).ellipse(bounds, None, 220, int(rng.integers(8, 30)))
    under = image.filter(ImageFilter.GaussianBlur(rng.uniform(2, 9)))
    under = Image.blend(under, Image.new("RGB", image.size, "gainsboro"), rng.uniform(0.3, 0.7))
    image = Image.composite(under, image, inside)
    image.paste((35, 30, 40), mask=rim.filter(ImageFilter.BoxBlur(2)))
    return image


def edge(image, rng):
    mask, x = Image.new("L", image.size), rng.uniform(0.15, 0.85) * image.width
    ends = [x, -20, x + rng.uniform(-30, 30), image.height + 20]
    ImageDraw.Draw(mask).line(ends, int(rng.integers(200, 256)), int(rng.integers(50, 200)))
    mask = mask.rotate(rng.choice([0, 90])).filter(ImageFilter.GaussianBlur(rng.uniform(1, 6)))
    return Image.composite(Image.new("RGB", image.size, (58, 55, 60)), image, mask)


def stripe(image, rng):
    pixels, period = np.array(image), int(rng.integers(12, 70))
    lines = pixels if rng.random() < 0.5 else pixels.swapaxes(0, 1)
    struck = np.arange(len(lines)) % period < period * rng.uniform(0.2, 0.5)
    lines[struck] = lines[struck] * rng.uniform(0, 0.55)
    return Image.fromarray(pixels)


def missing(image, rng):
    image, tile, colour = image.copy(), int(rng.choice([120, 240, 256])), rng.choice([0, 255])
    for x, y in np.argwhere(rng.random((5, 5)) < 0.4) * tile - rng.integers(tile, size=2):
        image.paste((int(colour),) * 3, (x, y, x + tile, y + tile))
    return image


def stain(image, rng):
    if (kind := rng.random()) < 0.5:
        return Image.blend(
            image, Image.new("RGB", image.size, "whitesmoke"), rng.uniform(0.7, 0.95)
        )
    if kind < 0.65:
        return ImageEnhance.Color(image).enhance(0)
    amounts = separate_stains(np.asarray(image), hed_from_rgb)
    brown = np.dstack([amounts[..., 0], 2 * amounts[..., 1] + amounts[..., 2], 0 * amounts[..., 2]])
    return Image.fromarray((245 * combine_stains(brown, rgb_from_hdx)).astype(np.uint8))


PLANTS = blur, fold, pen, bubble, edge, stripe, missing, stain


def patches(network, image, truth, mpp):
    """Each patch's true PQ, and the cause that it is flagged for."""
    side = round(image.width * mpp / BELIEF_MPP)
    (belief,) = network(np.array(image.resize((side, side), Image.Resampling.BOX))[None])
    found = Image.fromarray(instances(belief.maps, 2)).resize(image.size, Image.Resampling.NEAREST)
    starts = np.arange(len(belief.glass)) * (cell := CELL_PX * image.width / side)
    for y, x in np.ndindex(image.height // PATCH_PX, image.width // PATCH_PX):
        down, across = (
            (np.minimum(starts + cell, (n + 1) * PATCH_PX) - np.maximum(starts, n * PATCH_PX)).clip(
                0
            )
            for n in (y, x)
        )
        chances = artefact_chances(belief.artefacts, belief.glass, np.outer(down, across) / cell**2)
        window = np.s_[y * PATCH_PX : (y + 1) * PATCH_PX, x * PATCH_PX : (x + 1) * PATCH_PX]
        tally = Matching.of_labels(np.asarray(found)[window], truth[window]).tally()
        yield tally.pq * bool(tally.true), CAUSES[chances.argmax()] if chances.max() > 0.5 else ""


def measure(network, manifest, rounds, rng):
    """A row for each patch of each clean image, and of a corner of it with each artefact."""
    for row in pd.read_csv(manifest).itertuples():
        image = Image.open(manifest.parent / row.slide).convert("RGB")
        truth = np.asarray(Image.open(manifest.parent / row.truth))
        for _, flag in patches(network, image, truth, row.mpp):
            yield row.slide, "clean", False, flag
        corner = image.crop((0, 0, 2 * PATCH_PX, 2 * PATCH_PX))
        before = [pq for pq, _ in patches(network, corner, truth, row.mpp)]
        for plant in PLANTS * rounds:
            plant(corner, rng).save(saved := io.BytesIO(), "JPEG", quality=90)
            after = patches(network, Image.open(saved), truth, row.mpp)
            for old, (new, flag) in zip(before, after, strict=True):
                yield row.slide, plant.__name__, old >= 0.3 and new <= old / 2, flag


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifests", nargs="+", type=Path, help="of square images, with a truth")
    parser.add_argument("--weights", type=Path, default=SHIPPED)
    parser.add_argument("--rounds", type=int, default=1, help="of each artefact on each image")
    options = parser.parse_args()
    saved = read_tensors(options.weights)
    network = BeliefNetwork(saved["hyper_parameters"]["width"])
    network.load_state_dict(saved["state_dict"])
    for manifest in options.manifests:
        rows = measure(FrozenNetwork(network), manifest, options.rounds, np.random.default_rng(0))
        table = pd.DataFrame(rows, columns=["slide", "planted", "spoilt", "flag"])
        table["flagged"], table["named"] = table.flag != "", table.flag == table.planted
        clean, spoilt = table[table.planted == "clean"], table[table.spoilt]
        print(f"\n{manifest}\n{pd.crosstab(spoilt.planted, spoilt.flag.replace('', 'unflagged'))}")
        print(
            f"Spoilt patches: {len(spoilt)}, flagged {spoilt.flagged.mean():.1%}, "
            f"of those with the right cause {spoilt.named[spoilt.flagged].mean():.1%}.\n"
            f"Clean patches: {len(clean)}, flagged {clean.flagged.mean():.1%} "
            f"{clean.flag[clean.flagged].value_counts().to_dict()}, "
            f"at most {clean.groupby('slide').flagged.mean().max():.0%} of an image's."
        )


if __name__ == "__main__":
    main()
