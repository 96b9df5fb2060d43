"""The settings of `qcnet label`."""

from dataclasses import dataclass

from qcnet.active.settings import LearningSettings
from qcnet.core.errors import require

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
        background: When classifying tiles, the classes that the export does not count as tissue.
            By default, the one named background.
    """

    port: int | None = None
    host: str = "127.0.0.1"
    refit_every: int | None = None
    background: list[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= (self.port or 0) < 2**16, f"port is {self.port}. It must be from 0 to 65535.")
        require(self.host.strip(), "host is empty. Give an address, such as 127.0.0.1.")
        require((self.refit_every or 0) >= 0, "refit_every cannot be negative.")
