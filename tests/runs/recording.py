"""A callback in a module of its own, which spawned ranks can import."""

import zlib

import pytorch_lightning as pl


class RecordCrops(pl.Callback):
    """Writes a checksum of every crop that each rank trains on."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True)

    def on_train_batch_start(self, trainer, module, batch, index):
        with (self.folder / f"rank{trainer.global_rank}").open("a") as file:
            print(*(zlib.crc32(crop.numpy().tobytes()) for crop in batch[0]), file=file)
