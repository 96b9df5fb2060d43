"""The export button: `qcnet predict` with the study's labels and latest model."""

import threading
from dataclasses import fields
from pathlib import Path
from typing import Literal, NamedTuple

from qcnet.prediction.settings import PredictSettings
from qcnet.runs.predict import predict
from qcnet.web.coach import Coach
from qcnet.web.problems import described
from qcnet.web.settings import LabelSettings


class Outcome(NamedTuple):
    status: Literal["idle", "running", "done", "failed"]
    message: str = ""


class Export:
    """Writes the results beside the labels, in the background and one export at a time."""

    def __init__(self, inputs: list[Path], folder: Path, settings: LabelSettings, coach: Coach):
        self._inputs, self._folder, self._coach = inputs, folder, coach
        shared = {each.name for each in fields(PredictSettings)} & vars(settings).keys()
        self.settings = PredictSettings(**{name: getattr(settings, name) for name in shared})
        self.outcome = Outcome("idle")
        self._lock = threading.Lock()

    def start(self, refit: bool) -> None:
        """Begin, unless an export is under way.

        Args:
            refit: First bring the model up to date with the labels.
        """
        with self._lock:
            if self.outcome.status != "running":
                self.outcome = Outcome("running")
                threading.Thread(target=self._run, args=[refit], daemon=True).start()

    def _run(self, refit: bool) -> None:
        try:
            if refit:
                self._coach.refit().result()
            failed = predict(self._inputs, self._folder, self.settings)
        except Exception as error:
            self.outcome = Outcome("failed", described(error))
        else:
            caveat = " Some slides failed, and slides.csv says why." if failed else ""
            self.outcome = Outcome("done", f"Written to {self._folder}.{caveat}")
