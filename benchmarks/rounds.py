"""A scorer's round on a large pool: store the answers, refit, rescore, and choose the next batch.

The loop, label store, checkpoints and cache are real. The grids and embeddings are stand-ins, since
embedding two million patches takes hours and is done once, not each round.
"""

import argparse
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.timing import machine
from qcnet.active.loop import Loop
from qcnet.active.settings import LearningSettings
from qcnet.core.geometry import Grid
from qcnet.learn.datamodule import ActiveLearningDataModule
from qcnet.scorer.model import Embeddings
from qcnet.slides.generated import generate_cohort
from qcnet.study.slide import TiledSlide
from qcnet.study.study import Study

SIDE = 100  # patches along each side of a slide
LABELS, BATCH = 400, 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patches", type=int, default=100_000)
    args, rng, settings = parser.parse_args(), np.random.default_rng(0), LearningSettings(workers=0)
    real_tiling = TiledSlide.of

    def large_tiling(*given, **more):
        corners = np.indices((SIDE, SIDE)).reshape(2, -1).T * 512
        grid = Grid(SIDE * 512, SIDE * 512, 512, 512)
        tissue = np.ones(len(corners), np.float32)
        return replace(real_tiling(*given, **more), grid=grid, corners=corners, tissue=tissue)

    def random_embeddings(self, sources, windows):
        values = rng.standard_normal((len(windows), 2, self.module.embedding_size), np.float32)
        values[..., 0] = rng.uniform(0.5, 0.9, values.shape[:2])
        return np.zeros(len(windows), np.uint8), values.astype(np.float16)

    TiledSlide.of, Embeddings.extract = large_tiling, random_embeddings
    with tempfile.TemporaryDirectory() as scratch:
        slide = next(generate_cohort(Path(scratch), 1, (512, 384)).parent.glob("slides/*"))
        for number in range(1, args.patches // SIDE**2):
            slide.with_stem(str(number)).hardlink_to(slide)
        study = Study.open(slide.parent, scratch, settings)
        data = ActiveLearningDataModule(study, settings.learner)
        loop, seconds = Loop(data, settings.strategy, settings.audit_share), []
        questions = loop.questions(LABELS)
        for _ in range(5):
            start = time.perf_counter()
            labels = {each.patch: str(rng.choice(study.classes)) for each in questions}
            loop.submit(labels, audit=[each.patch for each in questions if each.audit])
            loop.train()
            questions = loop.questions(BATCH)
            seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{machine()}: {len(study):,} patches, {LABELS} labels: median {np.median(seconds):.2f} s "
        f"a round, slowest {max(seconds):.2f} s, peak {peak:.2f} GB"
    )


if __name__ == "__main__":
    main()
