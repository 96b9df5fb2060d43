import cv2
import numpy as np
from PIL import Image

import qcnet
from qcnet.active.loop import Loop
from qcnet.active.strategies import Random
from qcnet.imaging.synthetic import draw_tissue
from qcnet.learn.learners import Scorer
from qcnet.learn.scoring import score_slides
from qcnet.learn.trainer_settings import TrainerSettings


def test_a_laboratory_that_minds_milder_blur_gets_more_flagged(tmp_path):
    """Focus fades from left to right, and the top rows are answered."""
    rgb = draw_tissue((1024, 448), 0.5, seed=906, glass=False)[0]
    bands = [cv2.GaussianBlur(rgb, (0, 0), 0.1 + n / 4)[:, 64 * n :][:, :64] for n in range(16)]
    Image.fromarray(np.hstack(bands)).save(tmp_path / "slide.png")
    settings = qcnet.StudySettings(patch_px=128, mpp=0.5, own=True, workers=0)
    study = qcnet.Study.open(tmp_path / "slide.png", tmp_path / "study", settings)
    x, y = study.slides[0].corners.T

    def flagged(model):
        return next(score_slides(model.fitted_to(study), study)).scores["artefact:blur"] > 0.5

    before = flagged(qcnet.load())
    assert before[x >= 896].mean() > 0.7 and not before[x < 128].any()
    limit = np.median(x[before]) - 384
    loop = Loop(Scorer().data(study, TrainerSettings()), Random())
    for row in np.flatnonzero(y < 192):
        loop.submit({study.patch(row): "artefact" if x[row] >= limit else "qcnet"})
    loop.train()
    after, unasked = flagged(qcnet.load(study.folder)), y >= 192
    wrong_before, wrong_after = ((each != (x >= limit))[unasked].sum() for each in (before, after))
    assert wrong_after < wrong_before and not after[x < 256].any()
