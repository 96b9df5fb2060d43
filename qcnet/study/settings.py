"""How slides become patches."""

from dataclasses import dataclass
from typing import Literal

from qcnet.core.device import check_device
from qcnet.core.errors import require
from qcnet.core.records import MAX_CLASSES
from qcnet.study.manifest import MPP_RANGE

PATCH_PX_RANGE = (32, 8192)

type Metric = Literal["pq", "dice"]


@dataclass(frozen=True, kw_only=True)
class StudySettings:
    """Settings that every command shares.

    Args:
        patch_px: Patch side in pixels at 0.25 µm/px, whatever the scanner's resolution. By
            default the checkpoint's or the study's, else 512.
        mpp: Microns per pixel of slides that record none. The study keeps it for those slides.
        gains: Gains of the built-in segmenter, which runs when there are no candidate columns.
            By default the checkpoint's or the study's, else 0.7 and 1.0.
        classes: Classify every tile as one of these, such as viable necrotic background,
            instead of choosing between candidates. By default the checkpoint's or the study's.
        metric: What best means: pq counts nuclei, dice their area. By default the study's, else pq.
        own: true adds the shipped scorer's own nuclei to the candidates, as qcnet, and a
            checkpoint's path adds that scorer's. By default the study's, else
            only when the scorer is given bare slides.
        candidate: NAME=FOLDER, a folder with one segmentation for each slide. Give it once for
            each candidate, in place of a manifest.
        recursive: Look for slides in subfolders too.
        threshold: Where candidates that are probability maps are cut, from 0 to 1. By default the
            study's. Without one they are refused.
        region_field: Where Aperio XML regions keep their label, if it cannot be found unaided.
        check_alignment: Refuse a slide if one of its candidates does not line up with the tissue.
        device: Where networks run: auto, cpu, cuda, cuda:N or mps.
        workers: Processes for preparing and loading patches; 0 for none. By default, to suit
            the machine.
        scheduler: The address of a Dask scheduler, to prepare, predict and simulate on a cluster.
        seed: Seeds every random choice.
    """

    patch_px: int | None = None
    mpp: float | None = None
    gains: list[float] | None = None
    classes: list[str] | None = None
    metric: Literal["pq", "dice"] | None = None
    own: bool | str | None = None
    candidate: list[str] | None = None
    recursive: bool = False
    threshold: float | None = None
    region_field: str | None = None
    check_alignment: bool = True
    device: str = "auto"
    workers: int | None = None
    scheduler: str | None = None
    seed: int = 0

    @property
    def pool(self) -> int | str | None:
        """Where tasks run, as `parallel_map` takes it."""
        return self.scheduler or self.workers

    def __post_init__(self) -> None:
        for name, (low, high) in {"patch_px": PATCH_PX_RANGE, "mpp": MPP_RANGE}.items():
            value = getattr(self, name)
            require(
                value is None or low <= value <= high,
                f"{name} is {value}. It must be from {low:g} to {high:g}.",
            )
        gains = self.gains or []
        require(
            all(0 < gain <= 3 for gain in gains) and len(set(gains)) == len(gains),
            f"gains are {gains}. Give different numbers above 0 and up to 3, such as 0.7 1.0.",
        )
        require(len(gains) <= MAX_CLASSES, f"Give at most {MAX_CLASSES} gains.")
        if classes := self.classes:
            names = {name.casefold() for name in classes if name and name == name.strip()}
            require(
                2 <= len(names) == len(classes) <= MAX_CLASSES,
                f"classes are {classes}. Give 2 to {MAX_CLASSES} different names, such as "
                "[viable, necrotic, background].",
            )
            require(not gains, "Tiles with classes are not segmented. Leave out gains or classes.")
            require(not self.own, "Tiles with classes are not segmented. Leave out own or classes.")
        require(
            self.threshold is None or 0 < self.threshold < 1,
            f"threshold is {self.threshold}. It must lie between 0 and 1.",
        )
        check_device(self.device)
        require(self.workers is None or self.workers >= 0, "workers cannot be negative.")
        require(0 <= self.seed < 2**31, "seed must be from 0 to 2147483647.")
