"""Drawn H&E tissue whose nuclei are known exactly.

Glands and sheets of epithelium lie in wavy collagen, with lymphocytes, red cells and fat. A slow
field runs from dense nuclei in dark cytoplasm, where a low threshold segments best, to pale
vesicular nuclei in light cytoplasm, where a high one does. Lengths are in µm unless named `_px`.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from qcnet.core.geometry import Size
from qcnet.imaging.noise import Field, blurred, ramp, smooth_noise
from qcnet.imaging.stains import MIX

_CORNERS = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_SUBPIXEL_BITS = 4
_RED_CELL = (0.22, 1.0, 0.8)  # optical density in red, green and blue
_GLASS = 244


@dataclass(frozen=True)
class _Canvas:
    """A random generator that knows the image's size and scale."""

    rng: np.random.Generator
    size: Size
    mpp: float

    def noise(self, grain: float) -> Field:
        return smooth_noise(self.rng, self.size, grain / self.mpp)

    def between(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def scatter(self, density: Field, per_mm2: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The rows and columns of random points, `per_mm2` where `density` is one."""
        width, height = self.size
        count = self.rng.poisson(per_mm2 * width * height * self.mpp**2 / 1e6)
        rows, columns = self.rng.integers(height, size=count), self.rng.integers(width, size=count)
        kept = self.rng.random(count) < density[rows, columns]
        return rows[kept], columns[kept]

    def discs(self, density: Field, per_mm2: float, radii: tuple[float, float]) -> Field:
        """Scattered discs of value one, with a faint wall where two meet."""
        image = np.zeros(self.size[::-1], np.uint8)
        for row, column in zip(*self.scatter(density, per_mm2), strict=True):
            centre, radius_px = (int(column), int(row)), round(self.between(*radii) / self.mpp)
            cv2.circle(image, centre, radius_px, 255, -1, cv2.LINE_AA)
            cv2.circle(image, centre, radius_px, 90, 1, cv2.LINE_AA)
        return image * np.float32(1 / 255)


@dataclass(frozen=True)
class _Layout:
    """Where things are. The first five fields run from zero to one.

    Attributes:
        pallor: Zero for dense nuclei in dark cytoplasm, one for pale nuclei in light.
        depth: Rises from a gland's edge to its lumen; epithelial nuclei point up the slope.
        grain: Collagen runs along this field's contours.
    """

    epithelium: Field
    stroma: Field
    lumen: Field
    inflamed: Field
    pallor: Field
    depth: Field
    grain: Field


def draw_tissue(
    size: Size, mpp: float, seed: int | np.random.Generator = 0, glass: bool = True
) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Draw a section.

    Args:
        glass: Leave bare glass around the tissue.

    Returns:
        RGB (H, W, 3), and (H, W) labels that are 0 off nuclei and count from 1 on them.
    """
    canvas = _Canvas(np.random.default_rng(seed), size, mpp)
    layout = _lay_out(canvas, glass)
    labels, large = _place_nuclei(canvas, layout)
    haematoxylin, eosin = _stain_background(canvas, layout, labels)
    cover = blurred(labels > 0, canvas.between(0.2, 0.45) / mpp)
    haematoxylin += cover * (_chromatin(canvas, layout, labels, large) - haematoxylin)
    eosin += cover * (canvas.between(0.05, 0.3) + 0.2 * eosin - eosin)
    bleeding = ramp(canvas.noise(45), 1.3, 1.8) * (layout.stroma + 0.2 * layout.lumen)
    red_cells = canvas.discs(bleeding, 12_000, (2.0, 3.2)) * (1 - cover)
    return _photograph(canvas, haematoxylin, eosin, red_cells), labels


def _lay_out(canvas: _Canvas, glass: bool) -> _Layout:
    width, height = canvas.size
    x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    ragged = canvas.noise(14)
    tissue = np.ones((height, width), np.float32)
    if glass:
        reach = np.abs(2 * x / width - 1) ** 3 + np.abs(2 * y / height - 1) ** 3
        reach += 0.08 * smooth_noise(canvas.rng, canvas.size, max(width, height) / 7)
        tissue = 1 - ramp(reach + 0.008 * ragged, 0.76, 0.77)
    slow = canvas.noise(200)
    depth = canvas.noise(canvas.between(45, 80))
    depth += 0.4 * slow
    depth += canvas.between(-0.2, 0.5)
    outline = depth + 0.06 * ragged
    hollow = canvas.between(0.9, 1.9)
    gland, lumen = ramp(outline, 0, 0.06), ramp(outline, hollow, hollow + 0.06)
    fat = canvas.discs(ramp(-depth, 1.5, 1.9), canvas.between(0, 1200), (10, 24))
    tissue *= 1 - fat
    heading = canvas.between(0, np.pi)
    grain = x * float(np.cos(heading)) + y * float(np.sin(heading))
    grain += (12 * depth + 25 * slow + canvas.between(0.5, 2.5) * ragged) / canvas.mpp
    # However small the image, it holds both extremes.
    trend = smooth_noise(canvas.rng, canvas.size, min(300 / canvas.mpp, max(width, height) / 2))
    trend = (trend - trend.mean()) / (trend.std() + 1e-6)
    return _Layout(
        epithelium=tissue * (gland - lumen),
        stroma=tissue * (1 - gland),
        lumen=tissue * lumen,
        inflamed=ramp(canvas.noise(110), 0.4, 1.6),
        pallor=ramp(trend + canvas.between(-0.4, 0.4), -0.8, 0.8),
        depth=depth,
        grain=grain,
    )


def _place_nuclei(canvas: _Canvas, layout: _Layout) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """The label image, and for each label whether it is epithelial."""
    lymphoid = layout.stroma * (0.03 + layout.inflamed) + 0.02 * layout.epithelium
    # Epithelial nuclei keep a collar of cytoplasm between themselves and a lumen.
    collar_px = 2 * round(4 / canvas.mpp) + 1
    basal = layout.epithelium * (cv2.blur(layout.lumen, (collar_px, collar_px)) < 0.01)
    # Density, points tried per mm², radius, ratio of the axes, and the field that turns them.
    kinds = (
        (basal, canvas.between(6e3, 20e3), canvas.between(3.0, 4.8),
         canvas.between(1.2, 1.9), layout.depth, 0.0),
        (layout.stroma, canvas.between(500, 1500), 2.6, 3.2, layout.grain, np.pi / 2),
        (lymphoid, canvas.between(3e3, 14e3), 2.5, 1.1, layout.grain, 0.0),
    )  # fmt: skip
    labels = np.zeros(canvas.size[::-1], np.int32)
    large = [False]
    crowding = canvas.between(0.65, 1.05)
    for kind, (density, per_mm2, radius, ratio, guide, turn) in enumerate(kinds):
        rows, columns = canvas.scatter(density, per_mm2)
        above, left = np.maximum(rows - 1, 0), np.maximum(columns - 1, 0)
        here = guide[rows, columns]
        heading = np.arctan2(here - guide[above, columns], here - guide[rows, left]) + turn
        offsets = _outlines(canvas.rng, radius / canvas.mpp, ratio, heading)
        centres = np.stack([columns, rows], axis=1)[:, None]
        probes = np.concatenate([centres, centres + crowding * offsets], axis=1)
        probes = np.clip(probes.round().astype(np.intp), 0, np.array(canvas.size) - 1)
        polygons = ((centres + offsets) * 2**_SUBPIXEL_BITS).astype(np.int32)
        pixels = labels.ravel()
        for polygon, probe in zip(polygons, probes @ (1, canvas.size[0]), strict=True):
            if not pixels[probe].any():
                cv2.fillPoly(labels, [polygon], len(large), shift=_SUBPIXEL_BITS)
                large.append(kind == 0)
    return labels, np.array(large)


def _outlines(
    rng: np.random.Generator, radius_px: float, ratio: float, heading: NDArray[np.float32]
) -> NDArray[np.float64]:
    """Dented ellipses about the origin, as (N, corners, 2) x and y."""
    shape = len(heading), 1
    radius = radius_px * rng.lognormal(0, 0.17, shape)
    for lobes in (2, 3, 4):
        dent = rng.normal(0, 0.12 / lobes, shape)
        radius = radius * (1 + dent * np.cos(lobes * _CORNERS + rng.uniform(0, 2 * np.pi, shape)))
    stretch = np.sqrt(ratio * rng.lognormal(0, 0.15, shape))
    points = radius * (stretch * np.cos(_CORNERS) + 1j * np.sin(_CORNERS) / stretch)
    points *= np.exp(1j * (heading[:, None] + rng.normal(0, 0.25, shape)))
    return np.stack([points.real, points.imag], axis=2)


def _stain_background(
    canvas: _Canvas, layout: _Layout, labels: NDArray[np.int32]
) -> tuple[Field, Field]:
    """The haematoxylin and eosin of everything but nuclei."""
    fine, mottle = canvas.noise(canvas.between(0.7, 1.6)), canvas.noise(canvas.between(3, 6))
    strands = canvas.rng.standard_normal((256, 256), dtype=np.float32)
    along = canvas.noise(40) * 1.5 + 0.12 * mottle
    across = layout.grain * (canvas.mpp / canvas.between(1.2, 2.6))
    fibres = np.asarray(cv2.remap(strands, across % 255, along + 128, cv2.INTER_LINEAR), np.float32)
    collagen = layout.stroma * ramp(fibres + 0.3 * mottle + 0.3 * fine, -2.6, 1.6)

    distance, cell = cv2.distanceTransformWithLabels((labels == 0).view(np.uint8), cv2.DIST_L2, 5)
    tone = (
        canvas.rng.normal(1, 0.1, int(cell.max()) + 1)
        .astype(np.float32)
        .take(np.asarray(cell, np.intp))
    )
    walls = cv2.morphologyEx(tone, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 0
    tone += np.float32(canvas.between(-0.3, 0.4)) * walls
    halo = (1 - ramp(distance * canvas.mpp + 0.5 * mottle, 0.5, 3)) * layout.pallor
    tone *= 1 - canvas.between(0, 0.7) * halo
    vacuoles = ramp(mottle + 0.3 * fine, canvas.between(0.8, 2.0), 2.4)
    cytoplasm = layout.epithelium * (1 - vacuoles) * (tone + 0.1 * fine + 0.07 * mottle)

    dark = 1 - layout.pallor
    mucus = layout.lumen * ramp(fibres + mottle, -0.5, 3) * canvas.between(0, 0.4)
    haematoxylin = cytoplasm * (0.17 + 0.45 * dark) + collagen * (0.12 + 0.36 * dark) + mucus
    eosin = cytoplasm * canvas.between(0.25, 0.45) + collagen * canvas.between(0.4, 0.7)
    return haematoxylin, eosin + 0.08 * layout.stroma + 0.5 * mucus


def _chromatin(
    canvas: _Canvas, layout: _Layout, labels: NDArray[np.int32], large: NDArray[np.bool_]
) -> Field:
    """The haematoxylin that each pixel would have if it lay in a nucleus."""
    # Spread by a pixel, so that a nucleus keeps its own tone across its soft edge.
    exact = labels.astype(np.float32)
    spread = np.asarray(cv2.dilate(exact, np.ones((3, 3), np.uint8)))
    owner = spread.astype(np.intp)
    edge = spread != cv2.erode(exact, np.ones((2, 2), np.uint8))
    rim = ramp(blurred(edge, 0.45 / canvas.mpp), 0.05, 0.7)
    tone = canvas.rng.lognormal(0, 0.14, len(large)) * np.where(large, 1, 1.2)
    openness = canvas.rng.uniform(0.3, 1.2, len(large)) * np.where(large, 1, 0.3)
    vesicular = openness.astype(np.float32)[owner] * (0.2 + 0.8 * layout.pallor)
    clumps = canvas.noise(canvas.between(0.7, 1.4))
    nucleoli = ramp(canvas.noise(2.0), 1.3, 1.9)
    texture = 1 + clumps * (0.1 + 0.12 * vesicular)
    texture += vesicular * (0.6 * rim + 0.9 * nucleoli - canvas.between(0.25, 0.55))
    return tone.astype(np.float32)[owner] * (1.5 - 0.72 * layout.pallor) * texture


def _photograph(
    canvas: _Canvas, haematoxylin: Field, eosin: Field, red_cells: Field
) -> NDArray[np.uint8]:
    """Mix the stains at this slide's strength and hue, and scan the result."""
    stains = MIX[:, :2] * canvas.rng.lognormal(0, 0.05, (3, 2)) * canvas.rng.uniform(0.88, 1.12, 2)
    rest = 1 - 0.8 * red_cells
    amounts = cv2.merge([np.maximum(haematoxylin, 0) * rest, eosin * rest, red_cells])
    light = cv2.exp(cv2.transform(amounts, -np.column_stack([stains, _RED_CELL])))
    return np.asarray(
        cv2.convertScaleAbs(blurred(light, 0.25 / canvas.mpp), alpha=_GLASS), np.uint8
    )
