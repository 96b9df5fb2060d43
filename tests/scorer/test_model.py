import subprocess
import sys

import numpy as np
import torch

import qcnet
from qcnet.scorer.module import Scorer


def test_predicting_with_the_scorer_does_not_import_lightning(make_cohort, tmp_path):
    code = "import sys; from qcnet.cli.main import main; print(main(sys.argv[1:]), *sys.modules)"
    call = ["predict", make_cohort(tmp_path, 1), "--patch_px", "64", "--out", tmp_path / "out"]
    status, *modules = subprocess.check_output([sys.executable, "-c", code, *call]).split()
    assert status == b"0" and b"torch" in modules
    assert not {b"pytorch_lightning", b"matplotlib", b"sklearn"} & set(modules)


def test_a_saved_model_is_the_same_scorer_in_lightning(tmp_path):
    model, path = qcnet.load(), tmp_path / "copy.ckpt"
    model.save(path)
    module = Scorer.load_from_checkpoint(path)
    views = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (2, 4, 32, 32), np.uint8))
    assert torch.equal(module(views), model.network(views))
    assert module.hparams == model.hyper_parameters
