"""The settings of `qcnet label`."""

from dataclasses import dataclass, fields, replace

from qcnet.active.settings import Aim, LearningSettings
from qcnet.core.errors import require
from qcnet.prediction.settings import PredictSettings
from qcnet.study.settings import StudySettings

DEFAULT_PORT = 8470


@dataclass(frozen=True, kw_only=True)
class LabelSettings(LearningSettings):
    """The labelling page.

    Args:
        port: By default 8470, or any free port if that one is taken. 0 is any free port.
        host: The address to listen on. The page is not encrypted, so prefer an SSH tunnel to
            changing this.
        refit_every: Answers between refits; 0 refits only on request. By default 5 for a quick
            learner such as the scorer, and 40 for a slow one.
        nuclei_aim: What the questions about single nuclei and fields are for, until it is changed
            on the page: to measure the result, to measure the candidates, or to teach the model.
        background: When classifying tiles, the classes that the export does not count as tissue.
            By default the study's, else the one named background.
    """

    port: int | None = None
    host: str = "127.0.0.1"
    refit_every: int | None = None
    nuclei_aim: Aim = "result"
    background: list[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= (self.port or 0) < 2**16, f"port is {self.port}. It must be from 0 to 65535.")
        require(self.host.strip(), "host is empty. Give an address, such as 127.0.0.1.")
        require((self.refit_every or 0) >= 0, "refit_every cannot be negative.")

    def for_export(self) -> PredictSettings:
        """The study remembers the rest, and its classes, which the page may change."""
        shared = {each.name: getattr(self, each.name) for each in fields(StudySettings)}
        return replace(PredictSettings(**shared), classes=None)
