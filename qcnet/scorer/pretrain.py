"""`qcnet pretrain`: a scorer from slides with reference nuclei."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from qcnet.core.card import Card
from qcnet.core.errors import require
from qcnet.core.files import digest, fingerprint
from qcnet.core.locks import exclusive
from qcnet.core.mapped import Mapped
from qcnet.core.progress import say
from qcnet.formats.table import write_table
from qcnet.learn.batches import loader
from qcnet.learn.callbacks import History, ShowCrops
from qcnet.learn.devices import best_device
from qcnet.learn.epochs import FreshBatches
from qcnet.learn.network_file import Checkpoint, save_module
from qcnet.learn.trainer import fit
from qcnet.learn.trainer_settings import TrainerSettings
from qcnet.scorer.calibration import calibrate
from qcnet.scorer.network import BeliefNetwork, FrozenNetwork, UNet
from qcnet.scorer.pretrain_artefacts import CELLS_KEPT, Cells, artefact_objective
from qcnet.scorer.pretrain_data import Crops, Groups
from qcnet.scorer.pretrain_examples import Inputs, calibration_examples, own_pq
from qcnet.scorer.pretrain_module import Objective, Pretraining, nucleus_objective
from qcnet.scorer.pretrain_settings import PretrainSettings
from qcnet.scorer.pretrain_tiles import sample_references, training_groups
from qcnet.scorer.rival_segmenters import RIVALS

_TEST_BATCHES = 48
_RIVAL_WIDTH = 0.6  # of the network's
_MOST_ARTEFACT_CROPS = 20_000


def pretrain(inputs: list[Path], out: Path, settings: PretrainSettings) -> int:
    """Write `scorer.ckpt`, `history.csv` and TensorBoard logs. A stopped run resumes by epoch.

    Returns:
        The exit status: 1 if a slide failed and was left out, else 0.
    """
    with exclusive(out, "pretraining"):
        network = _initial_network(settings)
        references = sample_references(inputs, out, settings)
        study = references.study
        groups = Mapped(training_groups(references.train, settings), study.folder)
        start = settings.checkpoint and fingerprint(settings.checkpoint)
        key = digest(study.key, start, replace(settings, workers=None))
        stages = Stages(settings, out, key)
        history = stages.nuclei(network, groups, references.test)
        if settings.trainer.fast_dev_run:
            return int(bool(study.failures))
        stages.artefacts(network, groups, settings.artefact_epochs or -(-len(history) // 4))
        rivals = stages.rivals(
            network.width, groups, settings.rival_epochs or -(-len(history) // 40)
        )

        frozen = FrozenNetwork(network, best_device())
        if references.test:
            say(
                f"On the held-out patients ({', '.join(references.test_patients)}), "
                f"the scorer's own nuclei have a PQ of {own_pq(frozen, references.test):.3f}."
            )
        else:
            say("No patient is held out, so the verdicts will be surer than they should be.")
        tiles = references.test or references.train
        examples = calibration_examples(frozen, rivals, tiles, settings.seed, settings.workers)
        fitted = calibrate(examples, settings.seed, settings.workers)
        verdicts = {name: torch.tensor(each) for name, each in fitted.items()}
        path, card = out / "scorer.ckpt", Card("scorer")
        save_module(path, network, {"width": network.width}, card, verdicts=verdicts)
        columns = list({name: None for epoch in history for name in epoch})
        write_table(out / "history.csv", columns, (map(epoch.get, columns) for epoch in history))
        for resume_file in stages.resume_files:
            resume_file.unlink()
    say(f"Saved {path}. Pass it to predict as --checkpoint.")
    return int(bool(study.failures))


@dataclass
class Stages:
    """The networks that a run trains, one after another. A finished one is not trained again."""

    settings: PretrainSettings
    out: Path
    key: str
    resume_files: list[Path] = field(default_factory=list)

    def nuclei(self, network: BeliefNetwork, groups: Groups, test: Inputs) -> History:
        """The U-Net, scored on crops from the `test` tiles of each input alike."""
        settings = self.settings
        scored = None
        if test:
            crops = Crops([(tiles, 1) for tiles in test], 2 * settings.crop_px, settings.seed)
            steps = min(_TEST_BATCHES, settings.steps_per_epoch)
            scored = loader(crops, list(FreshBatches(steps, settings.batch_size)), 0)
        training = self._crops(Crops(groups, settings.crop_px, settings.seed))
        trainer = settings.trainer
        return self._fit("pretrain", network.nuclei, nucleus_objective, trainer, training, scored)

    def artefacts(self, network: BeliefNetwork, groups: Groups, epochs: int) -> None:
        """The artefact head, on what the trained encoder sees."""
        settings, trainer = self.settings, self._plain_trainer(epochs)
        count = min(epochs * settings.steps_per_epoch, _MOST_ARTEFACT_CROPS)
        if trainer.max_steps > 0:
            count = min(count, trainer.max_steps)
        source = Crops(groups, settings.crop_px, settings.seed)
        cells = Cells(network.to(best_device()), source, count, settings.workers)
        network.cpu().artefacts.standardise(cells.sound())
        batches = FreshBatches(settings.steps_per_epoch, settings.batch_size * CELLS_KEPT)
        training = loader(cells, batches, 0)
        self._fit("artefacts", network.artefacts, artefact_objective, trainer, training)

    def rivals(self, width: float, groups: Groups, epochs: int) -> dict[str, UNet]:
        """A narrower U-Net of each family, with crops of its own."""
        settings, trainer, networks = self.settings, self._plain_trainer(epochs), {}
        for seed, (name, rival) in enumerate(RIVALS.items(), settings.seed + 1):
            torch.manual_seed(seed)
            networks[name] = UNet(width * _RIVAL_WIDTH, rival.outputs)
            training = self._crops(Crops(groups, settings.crop_px, seed, rival.restaining))
            self._fit(f"rival-{name}", networks[name], rival.objective, trainer, training)
        return networks

    def _crops(self, crops: Crops) -> DataLoader[Any]:
        batches = FreshBatches(self.settings.steps_per_epoch, self.settings.batch_size)
        return loader(crops, batches, self.settings.workers)

    def _plain_trainer(self, epochs: int) -> TrainerSettings:
        """For the small networks: one device, and none of the callbacks meant for the U-Net."""
        given = self.settings.trainer
        return TrainerSettings(
            max_epochs=epochs,
            max_steps=given.max_steps,
            accelerator=given.accelerator,
            precision=given.precision,
            deterministic=given.deterministic,
            logger=bool(given.logger),
        )

    def _fit(
        self,
        name: str,
        network: nn.Module,
        objective: Objective,
        trainer: TrainerSettings,
        training: DataLoader[Any],
        scored: DataLoader[Any] | None = None,
    ) -> History:
        self.resume_files.append(self.out / "pretraining" / f"unfinished-{name}-{self.key}.ckpt")
        history = fit(
            Pretraining(
                network, objective, self.settings.learning_rate, self.settings.weight_decay
            ),
            trainer,
            self.resume_files[-1],
            self.out / "logs" / name,
            [ShowCrops()] if objective is nucleus_objective else [],
            train_dataloaders=training,
            val_dataloaders=scored,
        )
        network.cpu().eval()
        return history


def _initial_network(settings: PretrainSettings) -> BeliefNetwork:
    torch.manual_seed(settings.seed)
    if not settings.checkpoint:
        return BeliefNetwork(settings.width)
    checkpoint = Checkpoint.read(settings.checkpoint)
    require(
        checkpoint.card.kind != "scorer" or "verdicts" in checkpoint.entries,
        f"{settings.checkpoint} is a scorer of area from qcnet 0.1, whose network cannot be "
        "trained to find single nuclei. Leave out checkpoint, or give a newer scorer.",
    )
    return checkpoint.restored("scorer", lambda own: BeliefNetwork(own["width"]))
