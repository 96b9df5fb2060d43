import json

import cv2
import numpy as np
import pytest
from PIL import Image

from qcnet.slides.imported import open_import
from qcnet.slides.reader import Slide
from tests.formats.layouts import cells_of


@pytest.fixture(scope="session")
def slide(tmp_path_factory):
    path = tmp_path_factory.mktemp("slide") / "slide.png"
    Image.new("1", (300, 200), 1).save(path)
    return Slide(path, mpp=0.25)


@pytest.fixture(scope="session")
def cells():
    """Ellipses on that slide, of which some touch and some are cut by its edges."""
    rng, labels = np.random.default_rng(0), np.zeros((200, 300), np.int32)
    for number, (y, x) in enumerate(np.mgrid[4:200:32, 4:300:26].reshape(2, -1).T.tolist()):
        axes = rng.integers(9, 15, 2).tolist()
        cv2.ellipse(labels, (x, y), axes, rng.uniform(0, 180), 0, 360, 3 * number + 1, -1)
    return cells_of(labels, rng.integers(1, 5, labels.max() + 1).tolist())


@pytest.fixture
def nuclei(slide, tmp_path):
    """Those in a file of this name, which is first written if its content is given."""

    def read(name, content=None, slide=slide, threshold=None):
        if content is not None:
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / name).write_text(text, encoding="utf-8")
        candidate = open_import(tmp_path / name, slide, tmp_path / "cache", threshold)
        return candidate.nuclei(slide.box.grown(50))

    return read
