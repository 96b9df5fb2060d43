"""The export button: `qcnet predict` with the study's labels and latest model."""

import threading
from pathlib import Path
from typing import Literal, NamedTuple

from qcnet.core.errors import require
from qcnet.prediction.settings import PredictSettings
from qcnet.runs.predict import predict
from qcnet.web.labelling import Labelling
from qcnet.web.learning import Learning
from qcnet.web.problems import described


class Outcome(NamedTuple):
    status: Literal["idle", "running", "done", "failed"]
    message: str = ""


class Export:
    """Writes the results beside the labels, in the background and one export at a time."""

    def __init__(
        self,
        inputs: list[Path],
        settings: PredictSettings,
        labelling: Labelling,
        learning: Learning,
    ):
        self._inputs, self._settings = inputs, settings
        self._labelling, self._learning = labelling, learning
        self.outcome = Outcome("idle")
        self._lock = threading.Lock()

    def start(self) -> None:
        """Begin, unless an export is under way."""
        with self._lock:
            if self.outcome.status != "running":
                self.outcome = Outcome("running")
                threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        labelling, undos = self._labelling, None
        try:
            folder = labelling.loop.study.folder
            while undos != (undos := labelling.undos):  # no answer taken back may stay in them
                self._catch_up()
                failed = predict(self._inputs, folder, self._settings)
        except Exception as error:
            self.outcome = Outcome("failed", described(error))
        else:
            caveat = " Some slides failed, and slides.csv says why." if failed else ""
            self.outcome = Outcome("done", f"Written to {folder}.{caveat}")

    def _catch_up(self) -> None:
        learning = self._learning
        if learning.busy or learning.is_behind():
            learning.refit().result()
            require(
                not (learning.note and self._labelling.loop.data.checkpoint), f"{learning.note}"
            )
