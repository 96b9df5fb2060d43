"""The public face of `qcnet.segmenter`."""

from qcnet.segmenter.segment import SegmenterSettings, segment

__all__ = ["SegmenterSettings", "segment"]
