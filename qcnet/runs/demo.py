"""`qcnet demo`: the real pipeline, offline, on generated slides."""

import shlex
from pathlib import Path

from qcnet.classical.learners import SVM, Forest
from qcnet.cnn.learner import CNN
from qcnet.core.progress import say
from qcnet.experiments.simulate import simulate
from qcnet.experiments.simulate_settings import SimulateSettings
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.prediction.settings import PredictSettings
from qcnet.runs.demo_settings import DemoSettings
from qcnet.runs.predict import predict
from qcnet.slides.generated import generate_cohort

_SLIDE_PX, _PATCH_PX = (1536, 1152), 384
_CNN = CNN(
    width=0.06, mask="all", optimiser="muon", learning_rate=3e-3, batch_size=32, crops_per_epoch=512
)


def demo(out: Path, settings: DemoSettings) -> int:
    """Generate slides, predict, and compare the papers' learners. Returns the exit status."""
    say(
        "These slides are generated, not real tissue. They show how qcnet works; their figures "
        "say nothing about its accuracy on real slides."
    )
    seed, workers = settings.seed, settings.workers
    manifest = out / "generated" / "manifest.csv"
    if not manifest.exists():  # which also keeps any labels given on them valid
        manifest = generate_cohort(
            manifest.parent, size=_SLIDE_PX, seed=seed, workers=workers, flawed=True
        )
    say("\nJudging and merging three segmenters' nuclei, with no labels.")
    status = predict([manifest], out, PredictSettings(patch_px=_PATCH_PX, workers=workers))
    say("\nSimulating active learning for the papers' learners, with the known nuclei as oracle.")
    comparison = SimulateSettings(
        patch_px=_PATCH_PX,
        learners=[_CNN, SVM(), Forest(trees=200)],
        trainer=TrainerSettings(max_epochs=4, check_val_every_n_epoch=2),
        seeds=1,
        rounds=1,
        seed=seed,
        workers=workers,
    )
    status |= simulate([manifest], out, comparison)
    say(f"\nThe report is {out.absolute() / 'report.html'}")
    say("To label these generated slides in your browser:")
    say(f"  qcnet label {shlex.quote(str(manifest))} --out {shlex.quote(str(out))}")
    return status
