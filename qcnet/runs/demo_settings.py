"""The settings of `qcnet demo`."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class DemoSettings:
    """The demo's settings.

    Args:
        seed: Seeds the slides and the simulation.
        workers: Processes for preparing patches; 0 for none. By default, one for each core.
    """

    seed: int = 0
    workers: int | None = None
