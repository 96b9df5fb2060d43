"""From patches to what the scorer keeps of them, by way of the verdicts on their nuclei."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from qcnet.core.background import in_background
from qcnet.core.errors import SlideError
from qcnet.core.geometry import REFERENCE_MPP, Box, Grid
from qcnet.core.memory import keeping_freed_memory
from qcnet.core.parallel import (
    Workers,
    parallel_map,
    too_brief,
    torch_threads_divided,
    worker_count,
)
from qcnet.core.progress import bar
from qcnet.core.records import PATCH_SIDE, Patches
from qcnet.imaging.resize import resize
from qcnet.nuclei.nuclei import Nuclei
from qcnet.scorer.belief import BELIEF_MPP
from qcnet.scorer.belief_tiles import VERSION, View
from qcnet.scorer.judged import Block
from qcnet.scorer.own_outlines import believed_pixels
from qcnet.scorer.picture import MEASURES, JudgedPicture, patch_record
from qcnet.scorer.weights import Weights
from qcnet.slides.masks import nuclei_in
from qcnet.study.cache import Encoder, Values
from qcnet.study.slide import OpenSources, Sources, TiledSlide

_BLOCKS_WORTH_PROCESSES = 320
_BLOCKS_PER_CORE = 6
"""Are judged at a time, while the network goes on to the next."""


@dataclass(frozen=True)
class InstanceEncoder(Encoder):
    """Gives a `patch_record` for each patch."""

    weights: Weights
    patch_px: int

    name = "embeddings"
    in_threads = True  # by then the blocks are judged, and there is only reading to do
    size = MEASURES - 1

    def key(self, sources: Sources) -> object:
        return VERSION, self.weights.key

    def prepare(self, slides: Sequence[TiledSlide], workers: Workers) -> None:
        """Run the network over the tissue, and judge behind it in workers that need no torch."""
        blocks: list[Block] = []
        for slide in slides:
            with suppress(SlideError):  # `extract` will meet it again, and report it
                own = Block.holding(slide.sources, slide.grid, self.weights, slide.corners)
                blocks += [block for block in own if not block.path.exists()]
        count, brief = (
            worker_count(workers),
            too_brief(len(blocks), _BLOCKS_WORTH_PROCESSES, workers),
        )
        at_a_time = len(blocks) + 1 if isinstance(workers, str) else _BLOCKS_PER_CORE * count
        with (
            bar("Judging nuclei", len(blocks)) as advance,
            keeping_freed_memory(),
            threadpool_limits(1, "blas"),  # whose threads would spin on cores that tasks need
            in_background(count) as behind,
        ):

            def judge(some: Sequence[Block]) -> None:
                for _ in parallel_map(_judge, some, None, workers, brief):
                    advance(1)

            for some in batched(blocks, at_a_time, strict=False):
                _form_tiles(some, workers, None if len(some) < len(blocks) else "Finding nuclei")
                behind(partial(judge, some))

    def extract(
        self, sources: OpenSources, windows: Sequence[Box]
    ) -> tuple[NDArray[np.uint8], Values]:
        slide, found = sources.slide, dict[Box, tuple[Any, ...]]()
        grid = Grid(*slide.size, *windows[0].size)
        # A window that was moved inward still ends in its own patch.
        ends = np.minimum([window.corners[2:] for window in windows], slide.size) - 1
        for block in Block.holding(
            Sources.of(sources.entry, sources.cache), grid, self.weights, ends
        ):
            rows = zip(*block.read("status", "patches"), strict=True)
            found |= dict(zip(block.windows, rows, strict=True))
        status, records = zip(*(found[window] for window in windows), strict=True)
        return np.array(status), np.array(records)

    def __call__(self, patches: Patches) -> Values:
        return self.of_arrays(
            patches.rgb, patches.masks, self.patch_px * REFERENCE_MPP / PATCH_SIDE
        )

    def of_arrays(self, images: NDArray[np.uint8], masks: NDArray[Any], mpp: float) -> Values:
        """For (N, H, W, 3) images and their (N, K, H, W) masks or label images."""
        box = Box(0, 0, images.shape[2], images.shape[1])
        records = np.empty(len(images), patch_record(masks.shape[1]))
        for index, (image, own) in enumerate(zip(images, masks, strict=True)):
            view = self._view(image, mpp)
            step = np.divide(box.size, view.belief.maps.shape[1::-1])
            believed = Nuclei.of(believed_pixels(view.belief.maps, step))
            candidates = [nuclei_in(mask) for mask in own]
            picture = JudgedPicture(
                self.weights.verdicts, view, box, believed, candidates, (mpp, mpp)
            )
            records[index] = picture.patches([box])[0]
        return records

    def nucleus_map(self, image: NDArray[np.uint8], mpp: float) -> NDArray[np.uint8]:
        """Each pixel's chance of lying in a nucleus, from 0 to 255."""
        chances = np.ascontiguousarray(self._view(image, mpp).belief.maps[..., 0])
        return resize(chances, (image.shape[1], image.shape[0]))

    def _view(self, image: NDArray[np.uint8], mpp: float) -> View:
        height, width = (max(1, round(side * mpp / BELIEF_MPP)) for side in image.shape[:2])
        rgb = resize(image, (width, height))
        return View.of(rgb, self.weights.believe(rgb))

    def embeddings(self, values: Values, metric: str) -> Values:
        """(N, K, `size`), with the estimate of that metric first."""
        return np.delete(values["candidates"], 1 if metric == "pq" else 0, axis=-1)


def _form_tiles(blocks: Sequence[Block], workers: Workers, description: str | None) -> None:
    tiles: dict[Path, tuple[Block, Box]] = {}
    for block in blocks:
        with suppress(SlideError):
            belief = block.tiles()
            tiles |= {belief.path(tile): (block, tile) for tile in block.tiles_needed(belief)}
    if missing := [task for path, task in tiles.items() if not path.exists()]:
        from qcnet.learn.devices import suits_threads

        with torch_threads_divided(min(worker_count(workers), len(missing))):
            list(parallel_map(_believe, missing, description, workers, suits_threads()))


def _believe(task: tuple[Block, Box]) -> None:
    with suppress(SlideError):
        task[0].tiles().form(task[1])


def _judge(block: Block) -> None:
    with suppress(SlideError):
        block.read()
