"""The part of a slide that QuPath shows, from whose corner its coordinates count."""

import openslide

from qcnet.core.geometry import Box
from qcnet.slides.reader import Slide

_CROPPED = ("mirax", "leica")
"""QuPath crops to the bounds that its OpenSlide reports. Up to 0.7 that is 4.0.0, which gives them
for these alone. OpenSlide 4.0.1 gives them for a sparse TIFF too."""


def qupath_frame(slide: Slide) -> Box:
    if slide.bounds != slide.box and openslide.OpenSlide.detect_format(slide.path) in _CROPPED:
        return slide.bounds
    return slide.box
