import shutil

import numpy as np
import pytest
from PIL import Image

from qcnet import Study, StudySettings
from qcnet.study.standing import standing


class Lab:
    """Some images and candidates, which a test changes between one day and the next."""

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "study"
        self.slides = {f"s{number}": f"s{number}" for number in range(3)}
        self.candidates = {"thin": "thin", "fat": "fat"}

    def manifest(self):
        lines = [",".join(["slide", "mpp", *(f"candidate:{name}" for name in self.candidates)])]
        for name, masks in self.slides.items():
            files = (f"{folder}/{masks}.png" for folder in self.candidates.values())
            lines.append(",".join([f"slide/{name}.png", "0.25", *files]))
        (self.folder / "cohort.csv").write_text("\n".join(lines))
        return self.folder / "cohort.csv"

    def open(self, out=None, **settings):
        settings = {"patch_px": 64, "workers": 0, "check_alignment": False} | settings
        return Study.open(self.manifest(), out or self.out, StudySettings(**settings))

    def rename(self, old, new):
        (self.folder / f"slide/{old}.png").rename(self.folder / f"slide/{new}.png")
        self.slides[new] = self.slides.pop(old)

    def add_candidate(self, name, number=0):
        shutil.copytree(self.folder / "truth", self.folder / name)
        for masks in self.slides.values():
            self.toggle(f"{name}/{masks}.png", 128 + number, 128)  # so that no file is its like
        self.candidates[name] = name

    def toggle(self, file, x, y):
        """Add a small nucleus between the others of one patch, or take it away again."""
        mask = np.array(Image.open(self.folder / file))
        mask[y + 30 : y + 34, x + 30 : x + 34] ^= 255
        Image.fromarray(mask).save(self.folder / file)

    @staticmethod
    def counted(study):
        """The label and the candidates compared, for each patch whose answer counts."""
        found, names = standing(study), np.array(study.classes)
        return {
            study.patch(row): (study.answers[label], set(names[offered]))
            for row, label, offered in zip(found.rows, found.labels, found.offered, strict=True)
        }


@pytest.fixture(scope="session")
def new_lab(make_cohort, tmp_path_factory):
    images = make_cohort(tmp_path_factory.mktemp("images"), 3).parent
    return lambda: Lab(shutil.copytree(images, tmp_path_factory.mktemp("lab") / "data"))


@pytest.fixture
def lab(new_lab):
    return new_lab()
