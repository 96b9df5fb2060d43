from .core.errors import QcnetError as QcnetError
from .learn.checkpoints import load as load
from .learn.datamodule import ActiveLearningDataModule as ActiveLearningDataModule
from .nn.classifier import QCNet as QCNet
from .study.settings import StudySettings as StudySettings
from .study.study import Study as Study
