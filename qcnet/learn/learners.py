"""Every learner, by the path that configs name it."""

from qcnet.classical.learners import SVM, Forest, TileForest
from qcnet.cnn.learner import CNN
from qcnet.learn.learner import Learner
from qcnet.scorer.learner import Scorer

__all__ = ["CNN", "SVM", "Forest", "Learner", "Scorer", "TileForest"]

# Under two paths a class would count as two, and naming it again would drop its earlier settings.
for _learner in (CNN, SVM, Forest, Scorer, TileForest):
    _learner.__module__ = __name__
