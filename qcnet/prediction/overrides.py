"""The labels that override a model's choices."""

from collections import defaultdict
from pathlib import Path

from qcnet.core.errors import QcnetError
from qcnet.core.files import fingerprint
from qcnet.core.progress import say
from qcnet.core.records import SlideEntry
from qcnet.study.labels import LabelStore
from qcnet.study.manifest_labels import Codes, current_labels, given_labels
from qcnet.study.slide import TiledSlide
from qcnet.study.study import Study

_Answers = dict[str, list[tuple[int, int, str]]]
"""For each slide's id, the x, y and label of its answers."""


class Overrides:
    """Labels from the manifest, the model's own study and the output folder. Later ones win.

    Args:
        home: The study that the model comes from. It is only read.
    """

    def __init__(self, out: Path, home: Path | None):
        self._own = _answers(LabelStore(out / "labels.sqlite"))
        elsewhere = home is not None and home.resolve() != out.resolve()
        self._store = LabelStore(home / "labels.sqlite") if home and elsewhere else None
        self._borrowed = _answers(self._store) if self._store else {}

    def key(self, entry: SlideEntry) -> object:
        """Plain values that change when a slide's labels do. No slide is opened."""
        regions = fingerprint(entry.regions) if entry.regions and entry.regions.exists() else None
        drawn = entry.regions is not None
        return entry.label, drawn, regions, self._borrowed.get(entry.id), self._own.get(entry.id)

    def codes(self, study: Study) -> Codes:
        """The label that stands for each of a study's rows."""
        codes = given_labels(study)
        for slide in study.slides:
            if slide.id in self._borrowed:
                codes[study.rows(slide.id)] = self._borrow(study, slide, codes)
        return current_labels(study, codes, study.labels)

    def _borrow(self, study: Study, slide: TiledSlide, codes: Codes) -> Codes:
        """A slide's labels with those of the model's study laid over them, if those apply."""
        assert self._store is not None
        answers, own = self._borrowed[slide.id], codes[study.rows(slide.id)]
        unused = f"The labels for slide {slide.id} in {self._store.path} are not used, as they"
        try:
            self._store.check_grids({slide.id: slide.grid})
        except QcnetError:
            say(f"{unused} were given on a slide or patches of another size.")
            return own
        if any(label not in study.answers for _, _, label in answers):
            say(f"{unused} name other candidates.")
            return own
        for x, y, label in answers:
            if (index := slide.index(x, y)) is not None:
                own[index] = study.answers.index(label)
        return own


def _answers(store: LabelStore) -> _Answers:
    answers: _Answers = defaultdict(list)
    for (slide, x, y), answer in sorted(store.latest().items()):
        answers[slide].append((x, y, answer.label))
    return dict(answers)
