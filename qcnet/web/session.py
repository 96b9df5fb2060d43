"""One run of the page: its parts, and the threads that work behind it."""

import secrets
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from qcnet.core.errors import QcnetError, require
from qcnet.study.labels import LabelStore
from qcnet.study.slide import TiledSlide
from qcnet.study.study import named_classes, study_entries
from qcnet.web.coach import Coach
from qcnet.web.desk import Desk
from qcnet.web.export import Export
from qcnet.web.preparation import Preparation
from qcnet.web.problems import described
from qcnet.web.settings import LabelSettings


class Session:
    """The page names slides by their number in `entries`, and labels by their position.

    Attributes:
        run: Differs from run to run, since those numbers may too.
        fatal: What stopped the work behind the page, if anything did.
    """

    def __init__(self, inputs: list[Path], out: Path, settings: LabelSettings):
        classes = named_classes(settings, out)
        settings = replace(settings, learner=settings.learner_for(tiles=bool(classes)))
        self.folder, self.settings = out.absolute(), settings
        LabelStore(self.folder / "labels.sqlite")  # a damaged one is refused before serving
        self.entries = study_entries(inputs, out, settings)
        self.numbers = {entry.id: number for number, entry in enumerate(self.entries)}
        self.run = secrets.token_hex(8)
        self.desk = Desk()
        self.preparation = Preparation(self.entries, self.folder, settings)
        self.coach = Coach(self.desk, self.preparation, self.folder, settings)
        self.export = Export(inputs, self.folder, settings, self.coach)
        if classes:
            self.export.settings.not_tissue(classes)  # a slip is refused before serving
        self.fatal: QcnetError | None = None
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, give_up: Callable[[], None]) -> None:
        """Begin preparing and learning. `give_up` is called if either cannot go on."""

        def guarded(work: Callable[[], None]) -> None:
            try:
                work()
            except QcnetError as error:
                self.fatal = error
            except Exception as error:
                self.fatal = QcnetError(described(error))
            if self.fatal:
                give_up()

        for work in (self._prepare, self._learn):
            self._threads.append(threading.Thread(target=guarded, args=[work], daemon=True))
            self._threads[-1].start()

    def stop(self) -> bool:
        """Ask the threads to end. Returns whether they did, without a long wait."""
        self._stopping.set()
        self.coach.wake()
        for thread in self._threads:
            thread.join(1)
        busy = any(thread.is_alive() for thread in self._threads)
        return not busy and self.export.outcome.status != "running"

    def slide(self, number: int) -> TiledSlide:
        """A slide that is ready."""
        require(0 <= number < len(self.entries), f"There is no slide number {number}.")
        name = self.entries[number].id
        if (slide := self.desk.slides.get(name)) is None:
            raise QcnetError(self.preparation.failures.get(name, f"Slide {name} is not ready."))
        return slide

    def _prepare(self) -> None:
        for _ in self.preparation.batches():
            self.desk.touch()
            self.coach.wake()
            if self._stopping.is_set():
                return

    def _learn(self) -> None:
        while not self._stopping.is_set():
            self.coach.step()
