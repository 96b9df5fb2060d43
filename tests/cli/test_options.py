import pytest

from qcnet.cli.options import parse


@pytest.mark.parametrize(
    "options",
    [
        "--config cnn_cpu --learner CNN --learner.head_only true",
        "--learner CNN --learner.head_only true --config cnn_cpu",
    ],
)
def test_naming_a_learner_again_keeps_its_settings(options):
    learner = parse("train", f"x --out y {options}".split()).settings.learner
    assert (learner.width, learner.head_only) == (0.0625, True)
