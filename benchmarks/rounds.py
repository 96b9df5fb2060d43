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
from qcnet.core.files import digest
from qcnet.core.geometry import Grid
from qcnet.learn.datamodule import ActiveLearningDataModule
from qcnet.scorer.instance_encoder import InstanceEncoder
from qcnet.scorer.picture import patch_record
from qcnet.slides.generated import generate_cohort
from qcnet.study.matcher import Matcher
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
        real = real_tiling(*given, **more)
        return replace(real, identity=digest(real.id), grid=grid, corners=corners, tissue=tissue)

    def random_embeddings(self, sources, windows):
        records = np.zeros(len(windows), patch_record(2))
        records["candidates"] = rng.standard_normal(records["candidates"].shape, np.float32)
        records["candidates"][..., :2] = rng.uniform(0.5, 0.9, (len(windows), 2, 2))
        return np.zeros(len(windows), np.uint8), records

    TiledSlide.of, InstanceEncoder.extract = large_tiling, random_embeddings
    InstanceEncoder.prepare = Matcher.note_shown = lambda *given: None  # both read the stand-ins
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
            loop.submit(labels, audit=questions)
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
