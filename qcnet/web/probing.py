"""Questions about single nuclei and fields, and the accuracy that their answers measure."""

import time
from typing import NamedTuple

from qcnet.active.accuracy import Accuracy
from qcnet.active.loop import Loop
from qcnet.active.probes import Prober
from qcnet.active.settings import Aim
from qcnet.core.errors import EmptyPoolError
from qcnet.learn.model import Model
from qcnet.web.labelling import NUCLEI, Labelling
from qcnet.web.problems import described
from qcnet.web.questions import AskedProbe

_REST = 3
"""After each piece of work, wait this many times as long as it took before doing it again."""


class _Current(NamedTuple):
    loop: Loop
    model: Model
    prober: Prober


class Probing:
    """Reading every nucleus's verdict takes a while, so this has a thread that no refit waits for.

    Attributes:
        aim: What the questions are for. Those that a tab already holds outlast a change.
        note: What went wrong in the last step, if anything did.
    """

    def __init__(self, labelling: Labelling, aim: Aim):
        self._labelling, self.aim, self._aimed = labelling, aim, aim
        self.accuracy: Accuracy | None = None
        self.note: str | None = None
        self._current: _Current | None = None
        self._measured: int | None = None
        self._renew_at = self._measure_at = 0.0

    def step(self) -> None:
        """Do whatever is due."""
        if not self._labelling.is_ready:
            return
        loop = self._labelling.loop
        if (model := loop.model) is None or not model.judges_nuclei:
            return
        try:
            self._work(loop, model)
            self.note = None
        except Exception as error:  # patches can still be labelled, and a disk may recover
            self.note = self.note or f"Single nuclei cannot be asked about. {described(error)}"
            time.sleep(1)

    def _work(self, loop: Loop, model: Model) -> None:
        start, current = time.monotonic(), self._current
        stale = current is None or current.loop is not loop or current.model is not model
        renewed = stale and start > self._renew_at
        if renewed or current is None:
            current = self._current = _Current(loop, model, Prober(loop))
        queue, answered = self._labelling.queues[NUCLEI], self._labelling.answered
        if queue.used and (queue.low or renewed or self.aim != self._aimed):
            self._ask(current)
        if renewed or (answered != self._measured and start > self._measure_at):
            self.accuracy, self._measured = current.prober.accuracy(), answered
            rested = start + (1 + _REST) * (time.monotonic() - start)
            if renewed:
                self._renew_at = rested
            else:
                self._measure_at = rested

    def _ask(self, current: _Current) -> None:
        labelling, queue = self._labelling, self._labelling.queues[NUCLEI]
        with labelling.lock:
            taken, reopenings = queue.taken().values(), queue.reopenings
        exclude = {each.probe.key for each in taken if isinstance(each, AskedProbe)}
        self._aimed = self.aim
        try:
            probes = current.prober.ask(queue.depth, exclude, self._aimed)
        except EmptyPoolError:
            probes = []
        with labelling.lock:
            slides = labelling.slides
            queue.refill([AskedProbe(slides[each.slide], each) for each in probes], reopenings)
