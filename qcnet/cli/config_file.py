"""Vetting a YAML file before jsonargparse reads it, which would not say which file is at fault."""

from pathlib import Path

import yaml

from qcnet.core.errors import QcnetError, require

MAX_CONFIG_BYTES = 1 << 20
MAX_CONFIG_VALUES = 100_000
"""Counted with aliases written out, since a few lines of them can stand for billions."""

MAX_CONFIG_DEPTH = 32

# A command saves every setting, so a file with all these and no `metric` is from qcnet 0.1.0.
_FIRST_SETTINGS = {
    "patch_px", "mpp", "gains", "classes", "region_field", "check_alignment", "workers",
    "scheduler", "seed",
}  # fmt: skip


def vet_config(path: Path) -> dict[str, str]:
    """Check a config. Returns the settings that it took for granted, if an older qcnet saved it."""
    keys = {str(key.value) for key, _ in _vetted(path).value}
    dated = keys >= _FIRST_SETTINGS and "metric" not in keys
    return {"metric": "dice", "own": "false"} if dated else {}


def _vetted(path: Path) -> yaml.MappingNode:
    """Refuse a file that is not YAML, is too large, or sets a key twice."""
    require(
        path.stat().st_size <= MAX_CONFIG_BYTES,
        f"{path} is over {MAX_CONFIG_BYTES >> 20} MB, so it is no config. Check the path.",
    )
    try:
        root = yaml.compose(path.read_text(encoding="utf-8"), yaml.SafeLoader)
    except (yaml.YAMLError, UnicodeDecodeError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise QcnetError(f"{path} is not YAML in UTF-8: {cause}. Correct it.") from error
    if not isinstance(root, yaml.MappingNode):
        raise QcnetError(f"{path} holds no settings. Write 'name: value'.")
    nodes: list[tuple[yaml.Node, int]] = [(root, 0)]
    for node, depth in nodes:  # which grows as it is walked
        require(
            len(nodes) <= MAX_CONFIG_VALUES and depth <= MAX_CONFIG_DEPTH,
            f"{path} holds over {MAX_CONFIG_VALUES:,} values or {MAX_CONFIG_DEPTH} levels once "
            "its aliases are written out. Simplify it.",
        )
        if isinstance(node, yaml.SequenceNode):
            nodes += [(each, depth + 1) for each in node.value]
        elif isinstance(node, yaml.MappingNode):
            _refuse_repeats(path, node)
            nodes += [(each, depth + 1) for pair in node.value for each in pair]
    return root


def _refuse_repeats(path: Path, mapping: yaml.MappingNode) -> None:
    """A second `trainer:` section would silently wipe out the first."""
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            where = f"{path}, line {key.start_mark.line + 1}"
            require(key.value not in seen, f"{where}: '{key.value}' is set twice. Keep one.")
            seen.add(key.value)
