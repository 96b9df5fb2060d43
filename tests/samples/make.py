"""Write the samples that later releases must still read: `python tests/samples/make.py`.

They are a study's labels and a round of each learner, all from generated slides, in a folder named
after the release. Never write an earlier release's folder again.
"""

import json
import shutil
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from qcnet.active.oracles import truth_oracle
from qcnet.learn.datamodule import ActiveLearningDataModule
from qcnet.learn.learners import CNN, SVM, Forest, Scorer
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.scorer.pretrain import pretrain
from qcnet.scorer.pretrain_settings import PretrainSettings
from qcnet.slides.generated import generate_cohort
from qcnet.study.settings import StudySettings
from qcnet.study.study import Study

TRAINER = TrainerSettings(max_epochs=3, accelerator="cpu", precision=32)


def labelled_study(manifest: Path, folder: Path) -> Study:
    """Every patch has its best candidate. Two are audited, one corrected and one action undone."""
    study = Study.open(manifest, folder, StudySettings(patch_px=128, workers=0))
    patches = [study.patch(row) for row in range(len(study))]
    best = [study.classes[code] for code in truth_oracle(study).scores["dice"].argmax(axis=1)]
    study.record(dict(zip(patches, best, strict=True)), "oracle", audit=patches[:2])
    study.record({patches[2]: "tie"}, "oracle")
    study.labels.undo("oracle", study.record({patches[3]: "artefact"}, "oracle"))
    return study


def narrow_scorer(manifest: Path, folder: Path) -> Scorer:
    settings = PretrainSettings(
        patch_px=128, workers=0, width=0.02, steps_per_epoch=10, crop_px=32, generated_share=0,
        trainer=TRAINER,
    )  # fmt: skip
    pretrain([manifest], folder, settings)
    return Scorer(weights=str(folder / "scorer.ckpt"))


def main(scratch: Path) -> None:
    torch.manual_seed(0)
    manifest = generate_cohort(scratch / "slides", slides=3, size=(640, 384), workers=0)
    study = labelled_study(manifest, scratch / "study")
    cnn = CNN(width=0.02, optimiser="muon", learning_rate=0.01, batch_size=8)
    learners = [cnn, SVM(), Forest(trees=5), narrow_scorer(manifest, scratch / "pretrained")]
    read = [study.read(study.patch(row)) for row in (0, len(study) // 2, len(study) - 1)]
    images = np.concatenate([each.rgb[:, ::2, ::2] for each in read])
    masks = np.concatenate([each.masks[..., ::2, ::2] for each in read])

    target = Path(__file__).parent / version("qcnet")
    target.mkdir()
    models = {}
    for learner in learners:
        model = learner.fit(ActiveLearningDataModule(study, learner, TRAINER))
        model.save(target / (name := learner.name + model.suffix))
        models[name] = {
            "card": model.card.stored(),
            "probabilities": model.predict(images, masks).astype(float).round(4).tolist(),
        }
    shutil.copy(study.labels.path, target)
    np.savez_compressed(target / "patches.npz", images=images, masks=masks)
    history = [
        [*each.patch, each.label, each.audit, each.undone] for each in study.labels.history()
    ]
    (target / "expected.json").write_text(json.dumps({"models": models, "history": history}) + "\n")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
