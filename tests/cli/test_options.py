import pytest

from qcnet.cli.options import parse


@pytest.mark.parametrize(
    "options",
    [
        "--config cnn_cpu --learner CNN --learner.warm_rate 0.5",
        "--learner CNN --learner.warm_rate 0.5 --config cnn_cpu",
    ],
)
def test_naming_a_learner_again_keeps_its_settings(options):
    learner = parse("train", f"x --out y {options}".split()).settings.learner
    assert (learner.width, learner.warm_rate) == (0.125, 0.5)
