"""`qcnet sampling`: simulated users compared over numbers of training images (Homeyer et al.)."""

import io
import zlib
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from qcnet.active.oracles import oracle_of
from qcnet.classical.learners import Forest, TileForest
from qcnet.core.disk_cache import recall_json
from qcnet.core.errors import require
from qcnet.core.files import digest
from qcnet.core.locks import exclusive
from qcnet.core.parallel import parallel_map
from qcnet.core.progress import say
from qcnet.experiments.sampling_settings import SamplingSettings
from qcnet.experiments.simulated_sampling import Images, Run, SamplingSession
from qcnet.experiments.users import User
from qcnet.study.manifest import has_imports, listed_slides
from qcnet.study.splits import manifest_split, patients
from qcnet.study.standing import Codes
from qcnet.study.study import Study

_VERSION = 2
"""Raise this whenever the same inputs and settings would now give other runs."""

type Outcomes = dict[tuple[str, int], list[Run]]
"""For each strategy and subset, the runs on 1, 2, 3… images."""


def sampling(inputs: list[Path], out: Path, settings: SamplingSettings) -> int:
    """Run or resume the comparison, and write its tables and figure. Returns the exit status."""
    from qcnet.experiments.sampling_report import write_report  # workers import this module

    if settings.classes and _has_candidates(inputs, settings):
        say("The manifest has candidates, so the users choose between those, not the classes.")
        settings = replace(settings, classes=[])
    with exclusive(out, "simulating"):
        study = Study.open(inputs, out, settings, earlier=False)
        default = Forest(trees=TileForest.trees) if study.task.candidates else TileForest()
        learner = settings.learner or default
        images = _images(study, oracle_of(study, "auto", settings.tie_margin).reference, learner)
        write_report(out, compare(images, learner.trees, settings, out / "cache" / "sessions"))
        say(f"Tables and the figure are in {out}. For the curves: tensorboard --logdir {out}")
    return 1 if study.failures else 0


def compare(images: Images, trees: int, settings: SamplingSettings, cache: Path) -> Outcomes:
    """Run every user on every subset, unless `cache` holds that session from the same inputs."""
    limit = images.most_for_training
    require(limit, "A comparison needs two patients: one to train on and one to score. Add slides.")
    most = settings.images or min(limit, len(images.patients) // 2)
    require(
        most <= limit, f"{most} images would leave none to score. Use --images {limit} or less."
    )
    arrays = [zlib.crc32(np.ascontiguousarray(each).data) for each in vars(images).values()]
    folder = cache / digest(_VERSION, arrays, trees, settings.rules, settings.seed, most)
    pairs = list(product(dict.fromkeys(settings.strategies), range(settings.subsets)))
    jobs = [
        _Job(images, User(name, settings.rules), trees, settings.seed, subset, most, folder)
        for name, subset in pairs
    ]
    missing = [job for job in jobs if not job.path.exists()]
    list(parallel_map(_Job.runs, missing, "Sampling", settings.pool))
    return {pair: job.runs() for pair, job in zip(pairs, jobs, strict=True)}


@dataclass(frozen=True)
class _Job:
    images: Images
    user: User
    trees: int
    seed: int
    subset: int
    most: int
    folder: Path

    @property
    def path(self) -> Path:
        return self.folder / f"{self.user.name}_{self.subset}.json"

    def runs(self) -> list[Run]:
        return [Run(*each) for each in recall_json(self.path, self._run)]

    def _run(self) -> list[Run]:
        session = SamplingSession(self.images, self.user, self.trees, self.seed, self.subset)
        return list(session.runs(self.most))


def _has_candidates(inputs: list[Path], settings: SamplingSettings) -> bool:
    with redirect_stderr(io.StringIO()):  # the study will say what there is to say of the inputs
        found = listed_slides(inputs, candidate=settings.candidate, recursive=settings.recursive)
    return has_imports(found)


def _images(study: Study, truth: Codes, learner: Forest) -> Images:
    """The readable tiles that have a class. Ties and other verdicts are left out."""
    known = (truth >= 0) & (truth < len(study.classes))
    require(
        len(np.unique(truth[known])) >= 2,
        f"The truth names fewer than two of: {', '.join(study.classes)}. Give the manifest a "
        "truth, regions or label column that does.",
    )
    table = study.table(learner.encoder(study))
    rows = np.flatnonzero(known & table.ok)
    require(len(rows), "No tile with a known class can be read. Check the slides.")
    slides, firsts, image_of = np.unique(study.slide_of[rows], True, True)
    counts = np.bincount(truth[rows], minlength=len(study.classes))
    tally = ", ".join(f"{name} {count}" for name, count in zip(study.classes, counts, strict=True))
    say(f"{len(slides)} of {len(study.slides)} slides have tiles with a known class: {tally}.")
    firsts = rows[firsts]
    held_out = manifest_split(study)[firsts]
    return Images(table[rows], truth[rows], image_of, patients(study)[firsts], held_out)
