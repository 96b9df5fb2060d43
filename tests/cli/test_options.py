import pytest

from qcnet.cli.options import parse


@pytest.mark.parametrize(
    "options",
    [
        "--config cnn_cpu --learner CNN --learner.mask a",
        "--learner CNN --learner.mask a --config cnn_cpu",
    ],
)
def test_naming_a_learner_again_keeps_its_settings(options):
    learner = parse("train", f"x --out y {options}".split()).settings.learner
    assert (learner.width, learner.mask) == (0.125, "a")
