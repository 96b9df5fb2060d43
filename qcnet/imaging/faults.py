"""The public face of `qcnet.nuclei.faults`."""

from qcnet.nuclei.faults import (
    FAULTS,
    empty,
    grown,
    instances,
    merged,
    missed,
    ragged,
    random_candidate,
    shifted,
    shrunk,
    split,
    spurious,
    thresholded,
)

__all__ = [
    "FAULTS",
    "empty",
    "grown",
    "instances",
    "merged",
    "missed",
    "ragged",
    "random_candidate",
    "shifted",
    "shrunk",
    "split",
    "spurious",
    "thresholded",
]
