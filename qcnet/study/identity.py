"""Knowing a slide, a candidate and the nuclei in a patch again, whatever they are now called.

Studies hold these keys, so a change to how one is made needs a migration.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import shapely

from qcnet.core.disk_cache import recall_json
from qcnet.core.errors import SlideError
from qcnet.core.files import contents, digest, files_in, fingerprint
from qcnet.core.geometry import Box
from qcnet.core.records import Source
from qcnet.nuclei.candidate import Candidate
from qcnet.segmenter import segment as segmenter
from qcnet.slides.files import slide_files
from qcnet.study.format1 import SAMPLED

_BYTES_WORTH_CACHING = 4 << 20
_SLIVER_PX = 4
_RECORD = np.dtype("<f4")


def slide_identity(path: Path) -> str:
    """Covers the size and up to 1 MB of each of a slide's files, but no name or time.

    Raises:
        SlideError: One of them is missing.
    """
    return digest(*map(contents, slide_files(path)))


def slide_identities(path: Path) -> tuple[str, ...]:
    """A slide's identity and the keys that format 1 knew its files by, unless it cannot be read."""
    with suppress(SlideError, OSError):
        return slide_identity(path), *map(sampled_identity, slide_files(path))
    return ()


def sampled_identity(path: Path) -> str:
    return SAMPLED + digest(contents(path))


def candidate_identity(source: Source, threshold: float | None, cache: Path) -> str:
    """Covers every byte of a file or folder, since a mask may be mended in one small place."""
    if isinstance(source, float | int):
        return f"gain {float(source)}, segmenter {segmenter.VERSION}"
    if not isinstance(source, Path):
        return source.identity
    files = files_in(source)

    def hashed() -> list[str]:
        return sorted(map(_hashed, files))

    large = sum(file.stat().st_size for file in files) > _BYTES_WORTH_CACHING
    path = cache / "identities" / f"{fingerprint(source)}.json"
    return digest(recall_json(path, hashed) if large else hashed(), threshold)


def nuclei_shown(candidate: Candidate, box: Box) -> bytes:
    """The centre and radius of each nucleus's part of a box: 12 bytes that any format agrees on."""
    parts = shapely.clip_by_rect(candidate.nuclei(box).outlines, *box.corners)
    parts = parts[shapely.area(parts) > _SLIVER_PX]
    centres = shapely.get_coordinates(shapely.centroid(parts)) - (box.x, box.y)
    radii = np.sqrt(shapely.area(parts) / np.pi)
    return np.column_stack([centres, radii]).astype(_RECORD).tobytes()


def same_nuclei(then: bytes, now: bytes, within_px: float, share: float) -> bool:
    """Whether this share of the nuclei in each record have their like in the other."""
    first, second = (np.frombuffer(each, _RECORD).reshape(-1, 3) for each in (then, now))
    if not len(first) or not len(second):
        return len(first) == len(second)
    tree = shapely.STRtree(shapely.points(second[:, :2]))
    one, other = tree.query(shapely.points(first[:, :2]), "dwithin", within_px)
    alike = np.abs(first[one, 2] - second[other, 2]) <= within_px / 2
    kept = min(len(np.unique(one[alike])), len(np.unique(other[alike])))
    return kept >= share * max(len(first), len(second))


def _hashed(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
