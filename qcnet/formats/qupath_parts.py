"""Moved to `qupath_writer`."""

from qcnet.formats.qupath_writer import join_features

__all__ = ["join_features"]
