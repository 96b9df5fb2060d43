"""The commands. Each is named here and imported only when it is run."""

from typing import NamedTuple


class Command(NamedTuple):
    """One command of `qcnet`. Its work is the function `qcnet.runs.NAME.NAME`, unless given.

    Attributes:
        settings: The import path of the dataclass that is its config's schema.
        needs_inputs: False if it has uses that open no slide.
        unused: Settings of the schema that would have no effect, and so are not offered. As an
            option one is named, and in a config, which may serve other commands, passed over.
    """

    summary: str
    settings: str
    work: str | None = None
    takes_inputs: bool = True
    needs_inputs: bool = True
    takes_out: bool = True
    unused: tuple[str, ...] = ()


COMMANDS = {
    "demo": Command(
        "Run the whole job on generated slides, offline.",
        "qcnet.runs.demo_settings:DemoSettings",
        takes_inputs=False,
        needs_inputs=False,
    ),
    "check": Command(
        "Check that each slide and candidate can be read, and that they line up.",
        "qcnet.prediction.settings:CheckSettings",
        takes_out=False,
        unused=("metric", "device", "seed"),
    ),
    "predict": Command(
        "Choose a candidate for each patch, and write heatmaps, merged nuclei and a report.",
        "qcnet.prediction.settings:PredictSettings",
        unused=("learner",),
    ),
    "train": Command(
        "Fit one round to the present labels, warm-started from the last.",
        "qcnet.active.settings:LearningSettings",
        unused=("audit_share", "who"),
    ),
    "simulate": Command(
        "Compare learners and strategies against an oracle.",
        "qcnet.experiments.simulate_settings:SimulateSettings",
        work="qcnet.experiments.simulate:simulate",
        unused=("audit_share", "who"),
    ),
    "tune": Command(
        "Search for the best settings, on folds of patients.",
        "qcnet.experiments.tune_settings:TuneSettings",
        work="qcnet.experiments.tune:tune",
        unused=("audit_share", "who"),
    ),
    "pretrain": Command(
        "Train a scorer from reference nuclei.",
        "qcnet.scorer.pretrain_settings:PretrainSettings",
        work="qcnet.scorer.pretrain:pretrain",
        unused=("patch_px", "gains", "classes", "metric", "own", "candidate", "recursive"),
    ),
    "sampling": Command(
        "Compare sampling strategies with simulated users, image by image.",
        "qcnet.experiments.sampling_settings:SamplingSettings",
        work="qcnet.experiments.sampling:sampling",
    ),
    "label": Command(
        "Open the labelling page.",
        "qcnet.web.settings:LabelSettings",
        work="qcnet.web.label:label",
    ),
    "labels": Command(
        "Export a study's labels to CSV, or import them.",
        "qcnet.runs.labels_settings:LabelsSettings",
        needs_inputs=False,
        takes_out=False,
    ),
}
