from .cnn.network import QCNet as QCNet
from .core.errors import QcnetError as QcnetError
from .learn.checkpoints import load as load
from .learn.datamodule import ActiveLearningDataModule as ActiveLearningDataModule
from .study.settings import StudySettings as StudySettings
from .study.study import Study as Study
