import numpy as np
import pytest

from qcnet import QCNet, Study, StudySettings
from qcnet.cnn.model import CNNModel
from qcnet.core.card import Card
from qcnet.learn.model import Model
from qcnet.learn.scoring import probabilities, score_rows, score_slides
from qcnet.study.cache import Encoder


class Brightness(Encoder):
    name = "brightness"

    def __init__(self):
        self.prepared = []

    def key(self, sources):
        return None

    def prepare(self, slides, workers):
        self.prepared.append([slide.id for slide in slides])

    def __call__(self, patches):
        return patches.rgb.mean(axis=(1, 2, 3), dtype=np.float32) / 255


class Bright(Model):
    """It knows something of slides 1 and 4 in particular, and has a column of its own."""

    card = Card("bright", ("thin", "fat"))

    def __init__(self, offset=0):
        self.encoder, self.offset = Brightness(), offset

    def for_slide(self, slide):
        return Bright(int(slide.id[1])) if slide.id in ("s1", "s4") else self

    def probabilities(self, values):
        return np.column_stack([values, 1 - values])

    def scores(self, values):
        return super().scores(values) | {"offset": np.full(len(values), self.offset)}

    def save(self, path):
        raise NotImplementedError


def test_rows_in_any_order_and_whole_slides_get_their_own_slide_s_scores(small_study):
    study, model = small_study, Bright()
    expected = {
        "p:thin": np.array([study.read(study.patch(row)).rgb.mean() / 255 for row in range(72)]),
        "offset": np.repeat([0, 1, 0, 0, 4, 0], 12),
    }
    (late,) = score_slides(model, study, study.slides[4:5], key="model")
    whole = list(score_slides(model, study))
    assert model.encoder.prepared == [["s4"], ["s0", "s1", "s2", "s3", "s5"]]
    rows = np.random.default_rng(0).integers(72, size=50)
    for name, column in expected.items():
        assert np.concatenate([each.scores[name] for each in whole]) == pytest.approx(column, 1e-4)
        assert late.scores[name] == pytest.approx(column[48:60], 1e-4)
        assert score_rows(model, study, rows)[name] == pytest.approx(column[rows], 1e-4)
    assert probabilities(model, study, rows)[:, 0] == pytest.approx(expected["p:thin"][rows], 1e-4)
    assert probabilities(model, study, rows[:0]).shape == (0, 2)
    assert (probabilities(None, study, rows) == 0.5).all()


def test_a_cnn_s_prediction_caches_scores_and_no_pixels(make_cohort, tmp_path):
    manifest = make_cohort(tmp_path, 1, **{"candidate:核": ["truth/s0.png"]})
    study = Study.open(manifest, tmp_path / "study", StudySettings(patch_px=128, workers=0))
    module = QCNet(0.03, classes=3)
    module.card = Card("cnn", study.classes)
    (predicted,) = score_slides(model := CNNModel(module), study, key="model")
    assert sum(each.stat().st_size for each in study.folder.glob("cache/**/*.npy")) < 200_000
    (direct,) = score_slides(model, study)
    assert list(predicted.scores) == ["p:thin", "p:fat", "p:核"]
    assert all(np.array_equal(predicted.scores[n], each) for n, each in direct.scores.items())
