"""The settings of `qcnet labels`."""

from dataclasses import dataclass

from qcnet.study.settings import StudySettings


@dataclass(frozen=True, kw_only=True)
class LabelsSettings(StudySettings):
    """Which way a study's labels go.

    Args:
        out: The study's folder.
        to_csv: Write its labels to this file. No slides need be named.
        from_csv: Add this file's labels to it, all or none. They are checked against the slides.
        forget: Stop learning from this earlier slide while it is not given. Its labels are kept.
    """

    out: str | None = None
    to_csv: str | None = None
    from_csv: str | None = None
    forget: str | None = None
