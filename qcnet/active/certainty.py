"""Moved to `qcnet.study.task`."""

from qcnet.study.task import TWO_THIRDS, uncertain

__all__ = ["TWO_THIRDS", "uncertain"]
