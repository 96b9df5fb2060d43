"""Moved to `data`."""

from qcnet.learn.data import ActiveLearningData as Rounds
from qcnet.learn.data import Simulation as Rehearsal

__all__ = ["Rehearsal", "Rounds"]
