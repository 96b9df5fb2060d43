import zlib

import numpy as np
import pytest
import tifffile

import qcnet as package
from qcnet.classical.forest import RandomForest
from qcnet.core.records import PatchId
from qcnet.learn.learners import TileForest
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study

CLASSES = ("viable", "necrotic", "background")


def test_a_model_trained_on_regions_classifies_another_slides_arrays(trained, cohort, layouts):
    model = package.load(trained)
    assert (model.card.tiles, model.card.classes, model.card.labels) == (True, CLASSES, 40)
    pixels = tifffile.imread(cohort / "s1.tif")[:, :448]
    tiles = pixels.reshape(5, 64, 7, 64, 3).swapaxes(1, 2).reshape(-1, 64, 64, 3)
    assert np.array_equal(model.predict(tiles).argmax(axis=1), layouts[1, :, :7].ravel())


def test_a_study_remembers_its_classes_and_keeps_every_tile_unsegmented(trained, cohort):
    study = Study.open(cohort / "s0.tif", trained)
    assert study.answers == CLASSES
    assert (len(study), study.gains) == (40, ())
    assert study.read(PatchId("s0", 0, 0)).masks.size == 0
    assert {path.name for path in (trained / "cache").iterdir()} == {"tile_features", "scanned"}


def test_arrays_and_slides_give_a_tile_the_same_features(trained, cohort):
    study = Study.open(cohort / "s0.tif", trained)
    model, row = package.load(trained), study.row(PatchId("s0", 128, 64))
    features = study.table(model.encoder)[np.arange(40)]
    # Fitted to noise, it is swayed by the slightest change.
    model.classifier = RandomForest.grow(features, np.arange(40) % 3, 200, 0)
    tile = tifffile.imread(cohort / "s0.tif")[None, 64:128, 128:192]
    assert np.array_equal(model.predict(tile), model.probabilities(features[[row]]))


def test_only_the_scanned_area_is_tiled(tmp_path):
    tile = zlib.compress(bytes([240]) * 256 * 256 * 3)
    tiles = (tile if index in (4, 5) else b"" for index in range(6))
    layout = {"shape": (512, 768, 3), "dtype": "u1", "tile": (256, 256), "photometric": "rgb"}
    tifffile.imwrite(tmp_path / "sparse.tif", tiles, compression="zlib", **layout)
    settings = StudySettings(classes=["a", "b"], mpp=0.5)
    study = Study.open(tmp_path / "sparse.tif", tmp_path / "study", settings)
    assert study.slides[0].corners.tolist() == [[256, 256], [512, 256]]


def test_features_are_cached_for_each_magnification(cohort, tmp_path):
    def cached(learner):
        study = Study.open(cohort / "s0.tif", tmp_path, StudySettings(classes=list(CLASSES)))
        study.table(learner.encoder(study))
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.npy")}

    first = cached(TileForest())
    assert cached(TileForest(trees=5)) == first
    assert len(cached(TileForest(texture_mpp=4))) == 2 * len(first) > 0


def test_refitting_on_the_same_samples_gives_the_same_model(cohort, tmp_path):
    study = Study.open(cohort / "s0.tif", tmp_path, StudySettings(classes=list(CLASSES)))
    study.record({study.patch(row): CLASSES[row % 3] for row in range(20)}, "person")
    data = package.ActiveLearningDataModule(study, TileForest(trees=9))
    first, second = (data.fit_round().probabilities(data.table[np.arange(40)]) for _ in range(2))
    assert np.array_equal(first, second)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--classes", "[a]"], "2 to 64 different names"),
        (["--classes", "[a, A]"], "2 to 64 different names"),
        (["--config", "tissue", "--gains", "0.7"], "Leave out gains or classes"),
        (["--config", "tissue", "--learner.texture_mpp", "0.1"], "1280 pixels a side"),
        (["--config", "tissue"], "needs examples of two"),
        (["--classes", "[a, b]", "--learner.fine_tune_epochs", "1"], "--config tissue"),
        (["--classes", "[a, b]"], "the tile_forest needs examples of two"),
        (["--classes", "[a, b]", "--learner", "CNN"], "--config tissue"),
    ],
)
def test_a_wrong_call_gets_one_line(qcnet, cohort, tmp_path, capsys, arguments, message):
    assert qcnet("train", cohort / "s0.tif", "--out", tmp_path, *arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
