"""A cohort survives its worst slide, and no stale result passes for a good one."""

import errno
import json
import os
import shutil

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from qcnet.core.geometry import Box
from qcnet.core.locks import exclusive
from qcnet.core.parallel import parallel_map
from qcnet.core.records import SlideEntry
from qcnet.formats.pyramid import write_pyramid
from qcnet.prediction.isolation import isolating


def stamps(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.mark.parametrize("file", ["a.tif", "mask.tif"])
def test_a_damaged_tile_costs_only_its_patches(lab, file):
    size = 1024, 512
    row = lab.slide(size=size) | {"candidate:low": "mask.tif", "candidate:high": "mask.tif"}
    glass = (0, 4096), (0, 0)  # since a small mask is read whole
    rgb = np.pad(lab.painted(size), (*glass, (0, 0)), constant_values=245)
    write_pyramid(lab.folder / "a.tif", rgb, 0.5)
    mask = np.pad(lab.discs(size, 5), glass)
    tifffile.imwrite(lab.folder / "mask.tif", mask, tile=(256, 256), compression="zlib")
    lab.damage(file, 6)
    assert lab.predict(lab.manifest(row)) == 0
    lost = {key for key, status in lab.column("status").items() if status == "unreadable"}
    assert lost == {(x, y) for x in (512, 640) for y in (256, 384)}
    assert lab.statuses() == {"a": "partial"}
    assert {lab.column(name)[512, 256] for name in ("choice", "p:low", "uncertainty")} == {""}
    assert sum(name == "unreadable" for name, _, _ in lab.features("patches")) == 4

    found = {(int(s.centroid.x), int(s.centroid.y)) for _, s, _ in lab.features("nuclei")}
    tile, centres = Box(512, 256, 256, 256), lab.centres(size).tolist()
    far = {(x, y) for x, y in centres if not tile.grown(120).intersection(Box(x, y, 1, 1))}
    assert far <= found and not any(tile.intersection(Box(x, y, 1, 1)) for x, y in found)
    assert len(found) == int(lab.table("slides.csv")[0]["nuclei"])


def test_tissue_that_a_segmenter_never_saw_gets_no_choice(lab):
    nuclei = shapely.buffer(shapely.points(lab.centres((256, 384))), 5)
    features = [
        {"type": "Feature", "geometry": each.__geo_interface__, "properties": {"objectType": kind}}
        for kind, shapes in {
            "annotation": [shapely.box(0, 0, 256, 384)],
            "detection": nuclei,
        }.items()
        for each in shapes
    ]
    (lab.folder / "left.geojson").write_text(json.dumps(features))
    assert lab.predict(lab.manifest(lab.slide() | {"candidate:low": "left.geojson"})) == 0
    row = [("ok", "low")] * 2 + [("unprocessed", "")] * 2
    assert [(each["status"], each["choice"]) for each in lab.table()] == row * 3
    assert lab.statuses() == {"a": "partial"} and len(lab.features("nuclei")) == len(nuclei)


def test_bad_slides_fail_by_name_and_the_rest_are_finished(lab):
    rows = [lab.slide(name, seed=seed) for seed, name in enumerate("abcde")]
    (lab.folder / "b.tif").write_bytes(b"not a slide")
    rows[2]["candidate:low"] = "absent.png"
    rows[3]["candidate:high"] = ""
    rows[4]["candidate:high"] = rows[0]["candidate:high"]
    assert lab.predict(lab.manifest(*rows)) == 1
    assert lab.statuses() == {"a": "ok"} | dict.fromkeys("bcde", "failed")
    causes = ["b.tif cannot be opened", "absent.png does not", "candidate 'high'", "another slide"]
    for row, cause in zip(lab.table("slides.csv")[1:], causes, strict=True):
        assert cause in row["message"] and not (lab.out / row["slide"]).exists()
    assert {row["slide"] for row in lab.table()} == {"a"}
    assert str(lab.folder.parent) not in lab.report() and "b.tif cannot be opened" in lab.report()
    assert lab.predict(lab.manifest(rows[4]), "--check_alignment", "false") == 0


@pytest.mark.parametrize("batch", [1, 5000], ids=["overlapping", "together"])
def test_an_unexpected_error_fails_only_its_slide(lab, monkeypatch, batch):
    monkeypatch.setattr("qcnet.prediction.pipeline._BATCH_PATCHES", batch)
    manifest = lab.manifest(*(lab.slide(name) for name in "abc"))
    lab.out.mkdir()
    (lab.out / "b").write_text("A file where the folder should go")
    assert lab.predict(manifest) == 1
    assert lab.statuses() == {"a": "ok", "b": "failed", "c": "ok"}
    assert "b.tif met an unexpected FileExistsError" in lab.table("slides.csv")[1]["message"]


def test_a_slide_that_kills_its_worker_fails_alone(tmp_path):
    done, failed = set(), []

    def work(entries):
        names = [entry.id for entry in entries]
        tasks = [*names, *names]  # a lone task would run in this process
        done.update(parallel_map(lambda name: os._exit(1) if name == "b" else name, tasks, "", 2))

    entries = [SlideEntry(tmp_path / name) for name in "abc"]
    isolating(work, entries, lambda entry, message: failed.append(entry.id))
    assert (done, failed) == ({"a", "c"}, ["b"])


def test_a_full_disk_stops_the_run_and_a_rerun_finishes_it(lab, monkeypatch, capsys):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    manifest = lab.manifest(lab.slide())
    lab.predict(manifest)
    with monkeypatch.context() as patch:
        patch.setattr(tifffile.TiffWriter, "write", full)
        assert lab.predict(manifest, "--choose_per", "slide") == 2
    assert "free space" in capsys.readouterr().err
    assert not any((lab.out / name).exists() for name in ("slides.csv", "a/nuclei.geojson"))
    assert lab.predict(manifest) == 0
    assert lab.statuses() == {"a": "ok"} and len(stamps(lab.out / "a")) == 6


@pytest.mark.parametrize("change", ["mask", "label", "regions", "output"])
def test_a_rerun_redoes_only_the_slide_that_changed(lab, change):
    rows = [lab.slide("a"), lab.slide("b")]
    rows[0]["regions"] = lab.regions("a.geojson", {"high": Box(0, 0, 128, 128)})
    lab.predict(lab.manifest(*rows))
    before = [stamps(lab.out / name) for name in "ab"]
    if change == "mask":
        Image.fromarray(lab.discs((512, 384), 4)).save(lab.folder / "a_low.png")
    elif change == "label":
        rows[0]["label"] = "low"
    elif change == "regions":
        lab.regions("a.geojson", {"none": Box(0, 0, 128, 128)})
    else:
        (lab.out / "a/nuclei.geojson").write_text("{")
    assert lab.predict(lab.manifest(*rows), "--workers", 0) == 0
    assert not before[0].items() & stamps(lab.out / "a").items()
    assert stamps(lab.out / "b") == before[1] and len(lab.table()) == 24


def test_another_model_or_setting_replaces_every_output(lab):
    manifest = lab.manifest(lab.slide())
    lab.predict(manifest)
    first = np.array(Image.open(lab.out / "a/heatmap.png"))
    lab.predict(manifest, checkpoint=lab.model_with(classes=("high", "low")))
    assert lab.column("choice")[0, 0] == "high"
    lab.predict(manifest, "--nuclei", "false")
    assert set(stamps(lab.out / "a")) == {
        "patches.geojson",
        "usable.geojson",
        "heatmap.png",
        "heatmap.tif",
    }
    assert np.array_equal(Image.open(lab.out / "a/heatmap.png"), first)


def test_a_slide_that_now_fails_loses_its_outputs_but_not_the_user_s_files(lab):
    manifest = lab.manifest(lab.slide())
    lab.predict(manifest)
    (lab.out / "a/notes.txt").write_text("mine")
    (lab.folder / "a.tif").unlink()
    assert lab.predict(manifest) == 1
    assert list(stamps(lab.out / "a")) == ["notes.txt"] and lab.table() == []


def test_a_refused_call_leaves_earlier_results_alone(lab):
    row = lab.slide()
    lab.predict(lab.manifest(row))
    before = stamps(lab.out / "a")
    assert lab.predict(lab.manifest(row), "--patch_px", 512) == 2
    assert lab.predict(lab.manifest(row | {"label": "lwo"})) == 2
    assert lab.predict(lab.manifest(row | {"candidate:low": "out/a/nuclei.geojson"})) == 2
    with exclusive(lab.out, "predicting"):
        assert lab.predict(lab.manifest(row), "--nuclei", "false") == 2
    assert stamps(lab.out / "a") == before and lab.statuses() == {"a": "ok"}


def test_a_manifest_called_slides_csv_is_not_written_over(lab, capsys):
    manifest = lab.manifest(lab.slide(), name="slides.csv")
    text = manifest.read_text()
    assert lab.run("predict", manifest, "--out", lab.folder, "--checkpoint", lab.model) == 2
    assert manifest.read_text() == text and "another --out" in capsys.readouterr().err


def test_a_table_of_the_user_s_own_is_neither_replaced_nor_removed(lab, capsys):
    lab.out.mkdir()
    (lab.out / "groups.csv").write_text("slide,site")
    assert lab.predict(lab.manifest(lab.slide())) == 2 and "Move it" in capsys.readouterr().err
    assert (lab.out / "groups.csv").read_text() == "slide,site"


def test_moved_results_are_still_up_to_date(lab, capsys):
    manifest = lab.manifest(lab.slide())
    lab.predict(manifest)
    moved = shutil.move(lab.out, lab.folder / "moved")
    before = stamps(moved / "a")
    assert lab.run("predict", manifest, "--out", moved, "--checkpoint", lab.model) == 0
    assert stamps(moved / "a") == before and "Up to date" in capsys.readouterr().err


def test_writing_behind_the_scoring_changes_no_output(lab, monkeypatch):
    def outputs():
        assert lab.predict(manifest, "--workers", 2) == 0
        found = [path.read_bytes() for path in sorted(lab.out.glob("[abc]/*"))], lab.table()
        shutil.rmtree(lab.out)
        return found

    manifest = lab.manifest(*(lab.slide(name, seed=seed) for seed, name in enumerate("abc")))
    expected = outputs()
    monkeypatch.setattr(
        "qcnet.prediction.pipeline._BATCH_PATCHES", 24
    )  # two slides, so two processes
    monkeypatch.setattr("qcnet.prediction.pipeline._PATCHES_WORTH_PROCESSES", 1)
    assert outputs() == expected and len(expected[0]) == 18
