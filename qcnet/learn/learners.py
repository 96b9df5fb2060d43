"""Every learner, by the path that configs name it."""

from qcnet.classical.learners import SVM, Forest, TileForest
from qcnet.cnn.learner import CNN
from qcnet.learn.learner import Learner
from qcnet.scorer.learner import Scorer

__all__ = ["CNN", "SVM", "Forest", "Learner", "Scorer", "TileForest"]
