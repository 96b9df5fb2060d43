"""Whatever was done to a study, its results are a fresh study's given the answers that stand."""

import csv
from itertools import count

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

from qcnet.active.loop import Loop
from qcnet.active.strategies import Random
from qcnet.core.errors import TooFewLabelsError
from qcnet.core.records import PatchId
from qcnet.learn.learners import Forest
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.prediction.settings import PredictSettings
from qcnet.runs.predict import predict

anything, columns = st.integers(0, 11), st.sampled_from([0, 64])


class Days(RuleBasedStateMachine):
    """Beside the study, it keeps a plain list of what was said and of what each patch showed."""

    def __init__(self, lab):
        super().__init__()
        self.lab, self.said, self.toggled, self.numbers = lab, [], set(), count()
        self.names, self.study = {name: name for name in lab.slides}, lab.open()

    def pick(self, options, number):
        return sorted(options)[number % len(options)]

    def shown(self, masks, x):
        return {(name, (name, masks, x) in self.toggled) for name in self.lab.candidates}

    def standing(self):
        found, intact = {}, {}
        for masks, x, label, shown in self.said:
            patch = PatchId(self.names[masks], x, 0)
            offered = {name for name, _ in shown & self.shown(masks, x)}
            compares = label in ("tie", *offered) and len(offered) > 1
            if compares or label == "artefact" or (label == "none" and offered):
                found[patch] = label, offered or set(self.study.classes)
                intact[patch] = label != "artefact" and len(offered) == len(shown)
            elif not intact.get(patch):
                found.pop(patch, None)
        return found

    @initialize()
    def begin(self):
        for slide, label in ((0, 4), (1, 1), (2, 4)):
            self.answer(slide, 64, label)

    @rule(slide=anything, x=columns, label=anything)
    def answer(self, slide, x, label):
        name, label = self.pick(self.lab.slides, slide), self.pick(self.study.answers, label)
        self.study.record({PatchId(name, x, 0): label}, "test")
        masks = self.lab.slides[name]
        self.said.append((masks, x, label, self.shown(masks, x)))

    @precondition(lambda self: self.said)
    @rule()
    def undo(self):
        self.study.labels.undo("test")
        self.said.pop()

    @precondition(lambda self: len(self.lab.candidates) < 4 and len(self.lab.slides) == 3)
    @rule()
    def add_candidate(self):
        self.lab.add_candidate(f"new{(number := next(self.numbers))}", number)
        self.restart()

    @precondition(lambda self: len(self.lab.candidates) > 2)
    @rule(candidate=anything)
    def remove_candidate(self, candidate):
        del self.lab.candidates[self.pick(self.lab.candidates, candidate)]
        self.restart()

    @rule(slide=anything, x=columns, candidate=anything)
    def replace(self, slide, x, candidate):
        name, masks = self.pick(self.lab.candidates, candidate), self.pick(self.names, slide)
        self.lab.toggle(f"{name}/{masks}.png", x, 0)
        self.toggled ^= {(name, masks, x)}
        self.restart()

    @rule(slide=anything)
    def rename(self, slide):
        self.lab.rename(self.pick(self.lab.slides, slide), new := f"r{next(self.numbers)}")
        self.names[self.lab.slides[new]] = new
        self.restart()

    @precondition(lambda self: len(self.lab.slides) > 1)
    @rule(slide=anything)
    def remove_slide(self, slide):
        del self.lab.slides[self.pick(self.lab.slides, slide)]
        self.restart()

    @rule()
    def restart(self):
        self.study = self.lab.open()

    @invariant()
    def the_answers_that_count_are_the_list_s(self):
        assert self.lab.counted(self.study) == self.standing()

    @rule()
    def refit(self):
        self.results(self.study, export=False)

    @rule()
    def export(self):
        self.results(self.study)

    def teardown(self):
        lab, given = self.lab, dict(self.lab.slides)
        results = self.results(self.study)
        lab.slides = {s.id: self.masks(s.id) for s in self.study.slides}
        fresh = lab.open(lab.folder / "fresh")
        for patch, (label, offered) in self.standing().items():
            fresh.record({patch: label}, "test", offered=offered)
        lab.slides = given
        np.testing.assert_equal(self.results(fresh), results)

    def masks(self, name):
        return next(masks for masks, each in self.names.items() if each == name)

    def results(self, study, export=True):
        loop = Loop(Forest(trees=5).data(study, TrainerSettings()), Random())
        try:
            loop.train()
        except TooFewLabelsError:
            return None
        if not export:
            return None
        options = PredictSettings(workers=0, nuclei=False, check_alignment=False)
        assert predict([self.lab.manifest()], study.folder, options) == 0
        with (study.folder / "patches.csv").open() as file:
            return list(csv.reader(file))


def test_results_follow_the_standing_answers(new_lab):
    limits = settings(
        max_examples=8,
        stateful_step_count=12,
        phases=[Phase.generate],
        suppress_health_check=[*HealthCheck],
    )
    run(lambda: Days(new_lab()), settings=limits)
