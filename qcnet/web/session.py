"""One run of the page: its parts, and the threads that work behind it."""

import secrets
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from qcnet.core.errors import QcnetError, require
from qcnet.prediction.settings import Policy
from qcnet.scorer.learner import Scorer
from qcnet.study.memory import study_entries, task_classes, with_earlier
from qcnet.study.slide import TiledSlide
from qcnet.study.task import Classifying
from qcnet.web.export import Export
from qcnet.web.labelling import Labelling
from qcnet.web.learning import Learning
from qcnet.web.nucleus_layers import NucleusLayers
from qcnet.web.preparation import Preparation
from qcnet.web.probing import Probing
from qcnet.web.problems import described
from qcnet.web.settings import LabelSettings

_RIVAL_GAINS = (1.0,)
"""On bare slides, the scorer's own nuclei are compared with the built-in segmenter's."""


class Session:
    """The routes name slides by their number in `entries`, and labels by their position.

    Attributes:
        run: Differs from run to run, since those numbers may too.
        fatal: What stopped the work behind the page, if anything did.
    """

    def __init__(self, inputs: list[Path], out: Path, settings: LabelSettings):
        self.folder = folder = out.absolute()
        if classes := task_classes(settings, folder):
            settings = replace(settings, learner=settings.learner_for(Classifying(classes)))
            Policy(background=tuple(settings.background or ()) or None).not_tissue(
                classes
            )  # refuse a slip at once
        own = isinstance(settings.learner, Scorer)
        given = study_entries(inputs, folder, settings, own=own, beside=_RIVAL_GAINS)
        self.settings, self.entries = settings, with_earlier(given, folder, settings)
        self.numbers = {entry.id: number for number, entry in enumerate(self.entries)}
        self.run = secrets.token_hex(8)
        self.labelling = Labelling()
        self.preparation = Preparation(self.entries, folder, settings)
        self.learning = Learning(self.labelling, self.preparation, folder, settings)
        self.probing = Probing(self.labelling, settings.nuclei_aim)
        self.layers = NucleusLayers(self.labelling, self.learning)
        self.export = Export(inputs, settings.for_export(), self.labelling, self.learning)
        self.fatal: QcnetError | None = None
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, give_up: Callable[[], None]) -> None:
        """Begin preparing and learning. `give_up` is called if they cannot go on."""

        def guarded(work: Callable[[], None]) -> None:
            try:
                work()
            except QcnetError as error:
                self.fatal = error
            except Exception as error:
                self.fatal = QcnetError(described(error))
            if self.fatal:
                give_up()

        for work in (self._prepare, self._learn, self._probe):
            self._threads.append(threading.Thread(target=guarded, args=[work], daemon=True))
            self._threads[-1].start()

    def stop(self) -> bool:
        """Ask the threads to end. Returns whether they did, without a long wait."""
        self._stopping.set()
        self.labelling.work.set()
        for thread in self._threads:
            thread.join(1)
        busy = any(thread.is_alive() for thread in self._threads)
        return not busy and self.export.outcome.status != "running"

    def slide(self, number: int) -> TiledSlide:
        """A slide that is ready."""
        require(0 <= number < len(self.entries), f"There is no slide number {number}.")
        name = self.entries[number].id
        if (slide := self.labelling.slides.get(name)) is None:
            raise QcnetError(self.preparation.failures.get(name, f"Slide {name} is not ready."))
        return slide

    def _prepare(self) -> None:
        for _ in self.preparation.batches():
            self.labelling.touch()
            self.labelling.work.set()
            if self._stopping.is_set():
                return

    def _learn(self) -> None:
        while not self._stopping.is_set():
            self.learning.step()

    def _probe(self) -> None:
        while not self._stopping.wait(0.1):
            self.probing.step()
