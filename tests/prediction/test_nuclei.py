"""Choosing per nucleus, with a model whose verdicts are known because it reads the truth.

`left` finds the discs on the left and halves those on the right. `right` finds those on the right,
misses those on the left, and adds one outline on bare tissue. Green ink is an artefact.
"""

import json
from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

from qcnet.active.accuracy import population
from qcnet.core.card import Card
from qcnet.core.geometry import Box
from qcnet.formats.pyramid import write_pyramid
from qcnet.learn.model import Model
from qcnet.nuclei.footprints import Footprints
from qcnet.nuclei.metrics import Matching
from qcnet.nuclei.nuclei import Nuclei
from qcnet.nuclei.verdicts import Expected, Overlaps, Verdict, Verdicts
from qcnet.study.cache import Encoder
from qcnet.study.marks import Mark, Nucleus, Probe

SIZE, INK = (512, 384), (80, 40, 110)


class Colours(Encoder):
    name = "colours"

    def key(self, sources):
        return None

    def __call__(self, patches):
        return patches.rgb.mean(axis=(1, 2), dtype=np.float32)


@dataclass
class Block:
    box: Box
    rows: slice
    found: Nuclei

    def nuclei(self):
        return self.found


@dataclass
class Judged:
    verdicts: Verdicts
    blocks: list


class Seer(Model):
    any_candidates = judges_nuclei = True
    pq_error = 0.02
    encoder, card = Colours(), Card("scorer", patch_px=256)

    def fitted_to(self, study):
        self.card = Card("scorer", study.classes, 256)
        return self

    def save(self, path):
        raise NotImplementedError

    def probabilities(self, values):
        violet = values[:, 2] > values[:, 0] + 10
        return np.eye(len(self.card.classes), dtype=np.float32)[violet * -1]

    def scores(self, values):
        chances = self.probabilities(values)
        scores = {"artefact:pen": (values[:, 0] < 100).astype(np.float32)}
        for prefix in ("p:", "quality:", "pq:"):
            scores |= self.columns(prefix, chances)
        return scores

    def judged(self, slide):
        opened = slide.sources.open()
        whole, parts = (
            opened.slide.box,
            [each.nuclei(opened.slide.box) for each in opened.candidates],
        )
        truth = opened.truth.nuclei(whole)
        matchings = [Matching.within(each, truth, whole) for each in parts]
        nuclei = Nuclei.joined(parts)
        order = np.argsort(nuclei.centres[:, 0])
        nuclei = nuclei[order]
        first, second, pixels = Footprints.of(nuclei.outlines, whole).shared()
        areas = nuclei.areas[first], nuclei.areas[second]
        verdicts = Verdicts(
            np.repeat(np.arange(len(parts), dtype=np.uint8), list(map(len, parts)))[order],
            nuclei.centres,
            np.float32(nuclei.areas * 0.25),
            np.eye(5, dtype=np.float32)[np.concatenate([m.verdicts for m in matchings])[order]],
            np.float32(np.concatenate([m.iou for m in matchings])[order]),
            Overlaps(first, second, pixels / (sum(areas) - pixels), pixels / np.minimum(*areas)),
            Expected(
                truth.centres,
                np.ones(len(truth), np.float32),
                np.c_[*(m.missed for m in matchings)],
            ),
        )
        cuts = np.searchsorted(nuclei.centres[:, 0], [0, 256, 512])
        spans = map(slice, cuts, cuts[1:], strict=False)
        blocks = [Block(Box(256 * n, 0, 256, 384), s, nuclei[s]) for n, s in enumerate(spans)]
        return Judged(verdicts, blocks)


def polygons(path, centres, radius, types=None):
    """Discs as QuPath's detections, with ids and a measurement."""
    features = [
        {
            "type": "Feature",
            "id": f"n{number}",
            "geometry": shapely.Point(centre + 0.5).buffer(radius, 4).__geo_interface__,
            "properties": {"objectType": "detection", "measurements": {"Row": int(centre[1])}}
            | ({"classification": {"name": types[number]}} if types else {}),
        }
        for number, centre in enumerate(centres)
    ]
    path.write_text(json.dumps(features))
    return path.name


@pytest.fixture
def row(lab, monkeypatch):
    monkeypatch.setattr("qcnet.learn.checkpoints.load", lambda path: Seer())
    masks = {name: np.zeros(SIZE[::-1], np.uint16) for name in ("truth", "left", "right")}
    for number, (x, y) in enumerate(lab.centres(SIZE).tolist(), 1):
        cv2.circle(masks["truth"], (x, y), 6, number, -1)
        cv2.circle(masks["left"], (x, y), 6, number, -1)
        if x >= 256:
            masks["left"][y - 6 : y + 7, x - 6 : x + 1] += (
                masks["left"][y - 6 : y + 7, x - 6 : x + 1] * 200
            )
            masks["left"][y - 6 : y + 7, x] = 0
            cv2.circle(masks["right"], (x, y), 7, 1000 + number, -1)
    masks["right"][378:383, 300:308] = 5000
    for name, mask in masks.items():
        Image.fromarray(mask).save(lab.folder / f"{name}.png")
    files = {"truth": "truth.png", "candidate:left": "left.png", "candidate:right": "right.png"}
    return {"slide": lab.slide()["slide"]} | files


def inked(lab, box):
    rgb = lab.painted(SIZE)
    rgb[box.slices(Box(0, 0, *SIZE))] = INK
    write_pyramid(lab.folder / "a.tif", rgb, 0.5)


def test_each_nucleus_is_kept_once_from_the_candidate_that_has_it_right(lab, row):
    assert lab.predict(lab.manifest(row)) == 0
    centres, nuclei, verdicts = lab.centres(SIZE), lab.parquet("nuclei"), lab.parquet("verdicts")
    right = centres[:, 0] >= 256
    assert list(nuclei) == [
        "candidate",
        "source_id",
        "x",
        "y",
        "area_um2",
        "type",
        "confidence",
        "geometry",
    ]
    assert list(verdicts) == ["candidate", "source_id", "x", "y", "confidence", "fault", "kept"]
    expected = {
        ("right", str(1001 + n)) if right[n] else ("left", str(n + 1)) for n in range(len(centres))
    }
    for table in (nuclei, verdicts[verdicts.kept]):
        assert sorted(zip(table.candidate, table.source_id, strict=True)) == sorted(expected)
    assert verdicts.fault.value_counts().to_dict() == {
        "": len(centres), "split": 2 * right.sum(), "spurious": 1,
    }  # fmt: skip
    features, shapes = lab.features("nuclei"), shapely.from_wkb(nuclei.geometry)
    assert [(name, p["source_id"]) for name, _, p in features] == list(
        zip(nuclei.candidate, nuclei.source_id, strict=True)
    )
    assert shapely.equals(shapes, [shape for _, shape, _ in features]).all()
    assert nuclei.area_um2.tolist() == pytest.approx(shapely.area(shapes) * 0.25)
    missed = lab.parquet("missed")
    assert set(missed.candidate) == {"right"} and len(missed) == (~right).sum()

    (slide,), board = lab.table("slides.csv"), pd.read_csv(lab.out / "candidates.csv")
    assert float(slide["share:right"]) == pytest.approx(right.mean(), abs=1e-6)
    assert ",".join(board).startswith(
        "candidate,pq,pq_low,pq_high,dice,nuclei,missed,spurious,merged,split,"
        "true_pq,true_dice,true_aji"
    )
    board, iou = board.set_index("candidate"), 113 / 149  # the pixels of discs of radius 6 and 7
    true = {
        "left": 2 * (~right).sum() / (2 * len(centres) + right.sum()),
        "right": 2 * iou * right.sum() / (len(centres) + right.sum() + 1),
    }
    assert board.true_pq.to_dict() == pytest.approx(true, abs=1e-5) == board.pq.to_dict()
    assert board.pq.is_monotonic_decreasing
    assert (board.pq_high - board.pq).tolist() == pytest.approx([0.0392] * 2, abs=1e-4)
    assert board.loc["right", ["missed", "spurious"]].tolist() == [(~right).sum(), 1]
    merged = np.where(right, iou, 1).mean()
    assert [float(slide[key]) for key in ("pq", "true_pq")] == pytest.approx([merged] * 2, abs=1e-5)
    assert all(f"<h3>{kind} " in lab.report() for kind in ("Missed", "Spurious", "Split"))


def test_a_patch_s_answer_takes_its_candidate_whole(lab, row):
    lab.answer(manifest := lab.manifest(row), {(384, 0): "left", (0, 0): "none"})
    lab.predict(manifest)
    verdicts = lab.parquet("verdicts")
    answered = verdicts[(verdicts.x > 392) & (verdicts.y < 120)]
    assert (answered.kept == (answered.candidate == "left")).all() and len(answered)
    assert not verdicts[(verdicts.x < 128) & (verdicts.y < 128)].kept.any()


def test_an_answer_about_a_nucleus_decides_it_and_an_audit_s_only_measures(lab, row):
    row["candidate:copy"] = "left.png"  # which must not stand in for a spurious nucleus
    study = lab.answer(manifest := lab.manifest(row), {(0, 0): "tie"})
    lab.predict(manifest)
    before, frame = lab.parquet("nuclei"), frozenset(population(study.slides[0]))

    def mark(index, verdict, *audit):
        nucleus = Nucleus(*before.loc[index, ["candidate", "x", "y", "area_um2"]])
        probe = Probe("nucleus", "a", Box(0, 0, 64, 64), (nucleus,), 1, True, *audit)
        return Mark(probe, verdict).said(study)

    audit = [mark(n, Verdict(n % 4 == 0), 1 / len(before), frame) for n in range(1, 21)]
    study.labels.append([mark(0, Verdict.SPURIOUS), *audit], "person")
    lab.predict(manifest)
    assert lab.parquet("nuclei").source_id.tolist() == before.source_id[1:].tolist()
    assert "the result has precision 0.75" in lab.report()
    assert "Measure before you publish" not in lab.report()
    measured = {row["candidate"] for row in lab.table("candidates.csv") if row["audit_precision"]}
    assert measured == {"left", "copy"}


@pytest.mark.parametrize(("per", "sources"), [("patch", {"left", "right"}), ("slide", {"left"})])
def test_coarser_choices_keep_whole_patches_with_no_seam(lab, row, per, sources):
    centres = np.array([(256, y) for y in range(20, 380, 20)])
    row["candidate:left"] = polygons(lab.folder / "l.geojson", centres + np.array([1, 0]), 6)
    row["candidate:right"] = polygons(lab.folder / "r.geojson", centres - np.array([2, 0]), 6)
    assert lab.predict(lab.manifest(row), "--choose_per", per, "--check_alignment", "false") == 0
    assert sorted(lab.parquet("nuclei").y.round(1)) == (centres[:, 1] + 0.5).tolist()
    assert set(lab.column("choice").values()) == sources


def test_a_lone_candidate_keeps_every_nucleus_unless_a_threshold_is_set(lab, row):
    del row["candidate:right"]
    lab.predict(manifest := lab.manifest(row))
    everything = lab.parquet("nuclei")
    assert lab.parquet("verdicts").kept.all() and set(everything.confidence) == {0, 1}
    lab.predict(manifest, "--min_confidence", 0.5)
    assert len(lab.parquet("nuclei")) == everything.confidence.sum()
    lab.predict(manifest, "--min_confidence", "auto")
    assert len(lab.parquet("nuclei")) == len(everything)


def test_unusable_tissue_is_left_out_unless_a_person_or_a_setting_says_not(lab, row):
    inked(lab, ink := Box(0, 0, 256, 128))
    manifest, unchecked = lab.manifest(row), ("--check_alignment", "false")
    lab.predict(manifest, *unchecked)
    assert {k: v for k, v in lab.column("unusable").items() if v} == {
        (0, 0): "pen",
        (128, 0): "pen",
    }
    assert (lab.column("choice")[0, 0], lab.column("source")[0, 0]) == ("artefact", "model")
    (slide,), nuclei = lab.table("slides.csv"), lab.parquet("nuclei")
    assert len(nuclei) == np.sum((lab.centres(SIZE) >= ink.size).any(axis=1))
    assert float(slide["usable_mm2"]) == pytest.approx(10 * 0.064**2, rel=0.01)
    assert float(slide["pq"]) == pytest.approx(float(slide["true_pq"]), abs=1e-5)
    assert slide["advice"] == "review" and "left out: pen" in slide["reason"]
    ((_, usable, _),) = lab.features("usable")
    assert usable.equals(shapely.box(0, 0, *SIZE) - shapely.box(*ink.corners))

    lab.answer(manifest, {(0, 0): "tie"})
    lab.predict(manifest, *unchecked)
    assert [lab.column("unusable")[x, 0] for x in (0, 128)] == ["", "pen"]
    lab.predict(manifest, *unchecked, "--exclude_unusable", "false")
    assert len(lab.parquet("nuclei")) == len(lab.centres(SIZE))


def test_a_slide_with_nothing_usable_has_no_estimate_and_is_excluded(lab, row):
    inked(lab, Box(0, 0, *SIZE))
    assert lab.predict(lab.manifest(row), "--check_alignment", "false") == 0
    (slide,) = lab.table("slides.csv")
    assert [slide[key] for key in ("pq", "pq:left", "nuclei", "advice")] == ["", "", "0", "exclude"]
    assert lab.features("usable") == [] and "1 slide to exclude" in lab.report()


def test_cell_types_share_one_vocabulary(lab, row):
    centres = lab.centres(SIZE)
    top, left = centres[:, 1] < 192, centres[:, 0] < 256
    row["candidate:left"] = polygons(lab.folder / "l.geojson", centres[left], 6, ["1"] * 999)
    kinds = np.where(top, "Tumor", "Immune")
    typed = ~left | top
    row["candidate:right"] = polygons(
        lab.folder / "r.geojson", centres[typed], 7, list(kinds[typed])
    )
    manifest, config = lab.manifest(row), lab.folder / "types.yaml"
    lab.predict(manifest)
    nuclei = lab.parquet("nuclei")
    assert set(nuclei.type) == {"1", "Tumor", "Immune"} and (nuclei.Row == nuclei.y // 1).all()
    assert lab.table("slides.csv")[0]["count:left 1"] == str(left.sum())

    config.write_text("cell_types: {left: {1: other}, right: {Tumor: tumour, Immune: other}}")
    lab.predict(manifest, "--config", config)
    classes = pd.Series([name for name, _, _ in lab.features("nuclei")])
    assert classes.value_counts().to_dict() == {
        "tumour": sum(top & ~left),
        "other": sum(left | ~top),
    }

    config.write_text("cell_types: {right: {Tumor: tumour}}")
    lab.predict(manifest, "--config", config, "--types_from", "right")
    (slide,) = lab.table("slides.csv")
    assert int(slide["count:tumour"]) == top.sum() and int(slide["count:Immune"]) == sum(
        ~top & ~left
    )
    assert float(slide["untyped_share"]) == pytest.approx(np.mean(~typed), abs=1e-6)
    assert float(slide["per_mm2:tumour"]) == pytest.approx(
        top.sum() / float(slide["usable_mm2"]), 1e-4
    )
    assert lab.predict(manifest, "--types_from", "absent") == 2


def test_a_shift_of_nuclear_area_is_named(lab, row, capsys):
    lab.predict(manifest := lab.manifest(row))
    assert "shifts nuclear area" in capsys.readouterr().err and "morphometry" in lab.report()
    lab.predict(manifest, "--choose_per", "slide")
    assert "shifts nuclear area" not in capsys.readouterr().err


def test_a_model_of_whole_patches_refuses_to_choose_per_nucleus(lab, capsys):
    assert lab.predict(lab.manifest(lab.slide()), "--choose_per", "nucleus") == 2
    assert "judges whole patches" in capsys.readouterr().err
