"""One vocabulary of cell types for nuclei from several candidates."""

import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import shapely

from qcnet.core.geometry import Box
from qcnet.imaging.overlay import colour
from qcnet.nuclei.metrics import Matching
from qcnet.nuclei.nuclei import Nuclei, Texts
from qcnet.prediction.settings import Policy

UNTYPED = "untyped"


def renamed(nuclei: Nuclei, names: Mapping[str, str]) -> Nuclei:
    """With their types under these names. Any other type keeps its own."""
    types = nuclei.types.copy()
    for old, new in names.items():
        types[nuclei.types == old] = new
    return replace(nuclei, types=types)


def typed_like(nuclei: Nuclei, others: Nuclei) -> Nuclei:
    """With the types of their matches among another candidate's nuclei.

    One with no typed match keeps its own name, but not a number, which would pass for the other's.
    """
    if not len(nuclei):
        return nuclei
    x, y, right, bottom = np.floor(shapely.total_bounds(nuclei.outlines)).astype(int).tolist()
    around = Box(x, y, right - x, bottom - y).grown(128)
    taken = np.append(others.types, "")[Matching.within(nuclei, others, around).partners]
    own = np.where(np.strings.isdigit(nuclei.types), "", nuclei.types)
    return replace(nuclei, types=np.where(taken == "", own, taken))


def type_counts(types: Texts, numbered_by: str = "") -> Counter[str]:
    """How many nuclei there are of each type.

    Args:
        numbered_by: The candidate to name before a bare number, if others have numbers too.
    """
    counts = Counter[str]()
    for name, count in Counter(types.tolist()).items():
        counts[f"{numbered_by} {name}".strip() if name.isdigit() else name or UNTYPED] += count
    return counts


def type_colour(name: str, policy: Policy) -> tuple[int, int, int]:
    """The same on every slide."""
    if name == UNTYPED:
        return 128, 128, 128
    known = list({new: None for names in policy.cell_types.values() for new in names.values()})
    if name in known:
        return colour(known.index(name))
    return colour(len(known) + (int(name) if name.isdecimal() else zlib.crc32(name.encode())))
