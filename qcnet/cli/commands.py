"""The commands. Each is named here and imported only when it is run."""

from typing import NamedTuple


class Command(NamedTuple):
    """One command of `qcnet`. Its work is the function `qcnet.runs.NAME.NAME`, unless given.

    Attributes:
        settings: The import path of the dataclass that is its config's schema.
    """

    summary: str
    settings: str
    work: str | None = None
    takes_inputs: bool = True
    takes_out: bool = True


COMMANDS = {
    "demo": Command(
        "Run the whole job on generated slides, offline.",
        "qcnet.runs.settings:DemoSettings",
        takes_inputs=False,
    ),
    "train": Command(
        "Fit one round to the present labels, warm-started from the last.",
        "qcnet.runs.settings:LearningSettings",
    ),
    "simulate": Command(
        "Compare learners and strategies against an oracle.",
        "qcnet.runs.settings:SimulateSettings",
    ),
}
