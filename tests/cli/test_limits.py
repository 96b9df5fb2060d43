"""Every input has a limit, and beyond it is refused by name."""

import resource
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

import qcnet
from qcnet.cli.main import main
from qcnet.cnn.network import QCNet
from qcnet.core.disk_cache import recall_array
from qcnet.core.errors import QcnetError
from qcnet.study.manifest import read_inputs

SAMPLES = Path(__file__).parents[1] / "samples" / "0.1.0"
ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(12)
)
CONFIGS = {
    "aliases are written out": ALIASES,
    "holds no settings": "# nothing yet",
    "32 levels": "gains: &loop [*loop]",
    "over 1 MB": "#" * (1 << 21),
    "line 2: 'trainer' is set twice": "trainer: {max_epochs: 1}\ntrainer: {devices: 1}",
}
MANIFESTS = {
    "over 1,000 columns": "slide" + ",a" * 1000,
    "over 64 candidates": "slide" + "".join(f",candidate:{n}" for n in range(65)),
    "over 200,000 slides": "slide\n" + "a\n" * 200_001,
    "over 30,000 lines": "slide" + ",a" * 999 + "\n" * 30_002,
    "a million characters": "slide" + "," * (1 << 20),
    "no file's path": "slide\na\0b",
    "'candidate:b' but no file": "slide,candidate:a,candidate:b\na.svs,a.png,",
    "Check its quotes": 'slide,notes\na.svs,"5 mm\nb.svs,\n',
}


@pytest.mark.parametrize("cause", CONFIGS)
def test_a_config(tmp_path, capsys, cause):
    (tmp_path / "c.yaml").write_text(CONFIGS[cause])
    assert main(["train", "--config", str(tmp_path / "c.yaml")]) == 2
    said = capsys.readouterr().err
    assert "c.yaml" in said and cause in said


@pytest.mark.parametrize("cause", MANIFESTS)
def test_a_manifest(tmp_path, cause):
    (tmp_path / "m.csv").write_text(MANIFESTS[cause])
    with pytest.raises(QcnetError, match=rf"m\.csv.*{cause}"):
        read_inputs([tmp_path / "m.csv"])


@pytest.mark.parametrize(
    ("side", "cause"), [(2_000_000, "1,000,000 pixels a side"), (900_000, "over 20,000,000")]
)
def test_a_slide(tmp_path, capsys, side, cause):
    path = tmp_path / "huge.tif"
    tifffile.imwrite(path, np.zeros((16, 16, 3), np.uint8), tile=(16, 16), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages[0].tags[tag].overwrite(side)
        for tag in ("TileWidth", "TileLength"):
            tiff.pages[0].tags[tag].overwrite(side)
    assert main(["check", str(path), "--mpp", "0.25", "--patch_px", "32"]) == 1
    assert cause in capsys.readouterr().out


@pytest.mark.parametrize(
    ("section", "key", "value", "cause"),
    [
        ("hyper_parameters", "width", 1e4, "at most 4"),
        ("hyper_parameters", "classes", 10**10, "up to 64"),
        ("qcnet", "surprise", 1, "damaged"),
        ("qcnet", "classes", [1, 2], "damaged"),
        ("qcnet", "patch_px", -5, "damaged"),
        ("qcnet", "format", 99, "Upgrade"),
        ("state_dict", "trunk.1.bias", torch.full([2], torch.nan), "damaged"),
    ],
)
def test_what_a_checkpoint_asks_for(tmp_path, section, key, value, cause):
    QCNet(0.02).save(path := tmp_path / "m.ckpt")
    checkpoint = torch.load(path, weights_only=True)
    checkpoint[section][key] = value
    torch.save(checkpoint, path)
    with pytest.raises(QcnetError, match=rf"m\.ckpt.*{cause}"):
        qcnet.load(path)


def test_one_changed_bit_in_the_weights_is_noticed(tmp_path):
    (module := QCNet(0.02)).save(path := tmp_path / "m.ckpt")
    stored = bytearray(path.read_bytes())
    stored[stored.index(module.trunk[1].weight.detach().numpy().tobytes())] ^= 1
    path.write_bytes(stored)
    with pytest.raises(QcnetError, match="damaged"):
        qcnet.load(path)


@pytest.mark.parametrize("name", ["m.skops", "m.ckpt"])
def test_a_zip_bomb(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("schema.json", bytes(48 << 20))
    with pytest.raises(QcnetError, match="unpacks to 48 MB"):
        qcnet.load(tmp_path / name)


def test_no_room_for_a_checkpoint_is_an_os_error_and_leaves_nothing(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            QCNet(0.3).save(tmp_path / "m.ckpt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("value", [torch.zeros(3), torch.full([32], torch.nan), "text"])
def test_a_scorer_with_a_misshapen_head(tmp_path, value):
    checkpoint = torch.load(SAMPLES / "scorer.ckpt", weights_only=True)
    checkpoint["head"]["ranking"] = value
    torch.save(checkpoint, tmp_path / "m.ckpt")
    with pytest.raises(QcnetError, match=r"m\.ckpt is damaged"):
        qcnet.load(tmp_path / "m.ckpt")


def test_no_room_for_the_cache_names_the_file_and_the_cause(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*a\.npy"):
            recall_array(tmp_path / "a.npy", lambda: np.zeros(1 << 20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
