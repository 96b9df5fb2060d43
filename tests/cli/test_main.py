import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from PIL import Image

from qcnet.cli.commands import COMMANDS
from qcnet.cli.main import main
from qcnet.cli.options import parse
from qcnet.core.files import shipped

SAVED = Path(__file__).parent / "saved"
OWN_COMMAND = {
    "compare": "simulate",
    "taught": "simulate",
    "paper": "simulate",
    "pretrain": "pretrain",
    "sampling": "sampling",
}


@pytest.mark.parametrize(
    "path", sorted(shipped("configs").glob("*.yaml")), ids=lambda path: path.stem
)
def test_every_shipped_config_parses_by_name_and_reads_back(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = OWN_COMMAND.get(path.stem, "train")
    call = parse(command, ["in.csv", "--out", "out", "--config", path.stem])
    (tmp_path / "saved.yaml").write_text(call.config, encoding="utf-8")
    assert parse(command, ["--config", "saved.yaml"]) == call
    assert parse(command, ["in.csv", "--out", "out", f"--config=configs/{path.name}"]) == call


def test_the_command_line_overrides_a_config(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "learner: {class_path: CNN, init_args: {learning_rate: 1e-2}}\ntrainer: {max_epochs: 9}"
    )
    options = f"--config {tmp_path}/c.yaml --learner.width 0.5 --trainer.max_epochs 5 --gains 0.7 1"
    call = parse("train", [*options.split(), "a.svs", "b.svs", "--out", "007"])
    settings = call.settings
    assert (settings.learner.learning_rate, settings.learner.width) == (0.01, 0.5)
    assert (settings.trainer.max_epochs, settings.gains) == (5, [0.7, 1.0])
    assert ([str(each) for each in call.inputs], str(call.out)) == (["a.svs", "b.svs"], "007")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_prints_its_config_and_help(command, capsys):
    for option, read in (("--print_config", yaml.safe_load), ("--help", str)):
        with pytest.raises(SystemExit) as stopped:
            main([command, option])
        assert stopped.value.code == 0
        assert "workers" in read(capsys.readouterr().out)


def test_reading_a_config_imports_nothing_heavy():
    script = f"""
import sys
from qcnet.cli.main import main
assert all(main([command, "--nonsense"]) == 2 for command in {[*COMMANDS]})
assert main(["simulate", "--config", "compare", "--nonsense"]) == 2
print(*{{"torch", "sklearn", "pandas", "cv2", "scipy"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("absent.csv", "absent.csv does not exist"),
        ("cohort.csv --config absent.yaml", "absent.yaml does not exist"),
        ("cohort.csv --config unknown.yaml", "max_epoch"),
        ("cohort.csv --config broken.yaml", "broken.yaml"),
        ("cohort.csv --learner CNN --learner.widht 1", "widht"),
        ("cohort.csv --learner svm", "capitals"),
        ("cohort.csv --config blank.yaml", "max_epochs is blank"),
        ("cohort.csv --config blanker.yaml", "trees is blank"),
        ("cohort.csv --learner Oak", "Oak"),
        ("cohort.csv --learner CNN --learner.width -1", "width is -1"),
        ("cohort.csv --patch_px many", "many"),
        ("cohort.csv --patch_px 0", "patch_px is 0"),
        ("cohort.csv --trainer.max_epochs 0", "max_epochs must be at least 1"),
        ("cohort.csv --learner Forest", "name no candidate"),
        ("glass.png --mpp 0.25", "pool is empty"),
        ("cohort.csv --out cohort.csv", "cohort.csv"),
    ],
)
def test_bad_input_gets_one_line(make_cohort, tmp_path, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(make_cohort(tmp_path, 1).parent)
    (tmp_path / "unknown.yaml").write_text("trainer:\n  max_epoch: 3\n")
    (tmp_path / "blank.yaml").write_text("trainer:\n  max_epochs:\n")
    (tmp_path / "blanker.yaml").write_text("learner: {class_path: Forest, init_args: {trees: }}")
    (tmp_path / "broken.yaml").write_text("trainer: [\n")
    Image.new("RGB", (300, 200), "white").save("glass.png")
    assert main(["train", "--out", "out", *options.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    print(line)
    assert cause in line and len(line) < 400


def test_a_failed_slide_gives_status_1_after_the_rest_are_trained_on(make_cohort, tmp_path, capsys):
    manifest = make_cohort(tmp_path, 4, label=["thin", "fat"] * 2, split=["", "", "test", ""])
    (tmp_path / "fat/s3.png").unlink()
    call = ["train", str(manifest), "--out", str(tmp_path / "out"), "--config", "svm"]
    assert main([*call, "--patch_px", "64"]) == 1
    said = capsys.readouterr().err
    assert "s3.png does not exist" in said
    assert "to 24 labels" in said and "12 held-out patches: 100.0%" in said


@pytest.mark.parametrize(
    "classes",
    [["--classes", "no", "a, é"], ["--classes=no", "a, é"], ["--classes", '["no", "a, é"]']],
)
def test_class_names_stay_text(classes):
    assert parse("train", ["in.csv", *classes, "--out", "out"]).settings.classes == ["no", "a, é"]


@pytest.mark.parametrize("path", sorted(SAVED.iterdir()), ids=lambda path: path.name)
def test_a_config_saved_by_the_first_release_repeats_its_run(path, tmp_path):
    command = path.name.partition(".")[0]
    call = parse(command, ["--config", str(path)])
    assert getattr(call.settings, "choose_per", "patch") == "patch"
    if command in ("predict", "train", "label", "simulate"):
        assert (call.settings.metric, call.settings.own) == ("dice", False)
        assert parse(command, ["--metric", "pq", "--config", str(path)]).settings.metric == "pq"
    (tmp_path / "again.yaml").write_text(call.config, encoding="utf-8")
    assert parse(command, ["--config", str(tmp_path / "again.yaml")]) == call


def test_other_configs_leave_the_metric_open(tmp_path):
    call = ["in.csv", "--out", "out"]
    for text in ("choose_per: patch", parse("predict", call).config):
        (tmp_path / "c.yaml").write_text(text, encoding="utf-8")
        assert parse("predict", [*call, f"--config={tmp_path}/c.yaml"]).settings.metric is None


def test_candidates_add_up_and_replace_a_configs(tmp_path):
    (tmp_path / "c.yaml").write_text("candidate: [old=x]")
    call = ["--config", f"{tmp_path}/c.yaml", "--candidate", "a=m, é", "in", "--candidate=b=1"]
    assert parse("check", call).settings.candidate == ["a=m, é", "b=1"]


@pytest.mark.parametrize(
    ("command", "setting"), [(name, each) for name in COMMANDS for each in COMMANDS[name].unused]
)
def test_a_setting_without_effect_is_named_and_not_offered(command, setting, capsys):
    call = ["in.csv", "--out", "out"]
    assert parse(command, [f"--{setting}", "1", *call]) == parse(command, call)
    assert f"--{setting} is not a setting of 'qcnet {command}'" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert f"--{setting} " not in capsys.readouterr().out


def test_one_config_serves_training_and_prediction():
    call = parse("predict", ["in.csv", "--out", "out", "--config", "tissue"])
    assert call.settings.classes and "learner" not in yaml.safe_load(call.config)


@pytest.mark.parametrize("module", ["argparse", "yaml", "numpy._core"])
def test_ctrl_c_during_an_import_gives_one_line(module):
    script = f"""
import signal, sys
from qcnet.cli.main import program

class Keyboard:
    def find_spec(self, name, *rest):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt as error:  # as extension modules do
                raise ImportError(name) from error

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Keyboard())
sys.argv[1:] = ["check", "absent.svs"]
sys.exit(program())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 130
    assert done.stderr == "qcnet: Interrupted. The same command carries on from here.\n"
