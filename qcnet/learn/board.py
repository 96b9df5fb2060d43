"""What goes to TensorBoard."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
from numpy.typing import NDArray
from pytorch_lightning.loggers import TensorBoardLogger

from qcnet.imaging.overlay import outlined

MAX_PICTURES = 16
_COLUMNS = 4
_GAP = 4


class Board(TensorBoardLogger):
    """One TensorBoard run, in exactly the folder given."""

    def __init__(self, folder: Path):
        super().__init__(folder, name="", version="", default_hp_metric=False)

    def pictures(self, tag: str, pictures: Sequence[NDArray[np.uint8]], step: int) -> None:
        """Show RGB images of one size as a contact sheet."""
        height, width = (side + _GAP for side in pictures[0].shape[:2])
        rows, columns = -(-len(pictures) // _COLUMNS), min(len(pictures), _COLUMNS)
        sheet = np.full((rows * height, columns * width, 3), 255, np.uint8)
        for index, picture in enumerate(pictures):
            top, left = index // _COLUMNS * height, index % _COLUMNS * width
            sheet[top : top + height - _GAP, left : left + width - _GAP] = picture
        self.experiment.add_image(tag, sheet, step, dataformats="HWC")


class ShowCrops(pl.Callback):
    """Shows the first batch of a round as the network gets it, with its mask outlined."""

    def __init__(self, step: int):
        self.step = step

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: pl.LightningModule, batch: Any, index: int
    ) -> None:
        if index == trainer.global_step == 0 and isinstance(trainer.logger, Board):
            crops = batch[0][:MAX_PICTURES].permute(0, 2, 3, 1).cpu().numpy()
            pictures = [outlined(crop[..., :3], [crop[..., 3] > 0]) for crop in crops]
            trainer.logger.pictures("augmented_crops", pictures, self.step)
