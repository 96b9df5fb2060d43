"""From a command's arguments and config files to its settings."""

import argparse
import json
import pkgutil
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_type_hints

from jsonargparse import ArgumentParser, Namespace

from qcnet.cli.commands import COMMANDS
from qcnet.cli.config_file import vet_config
from qcnet.core.errors import QcnetError, require
from qcnet.core.files import shipped
from qcnet.core.progress import say

# These lists are written with spaces on the command line: --gains 0.7 1.0
_NUMBER, _NAME = r"-?[\d.]+", r"[^-].*"
_LIST_ITEMS = {
    "--gains": _NUMBER,
    "--labels_per_round": _NUMBER,
    "--classes": _NAME,
    "--background": _NAME,
}


@dataclass(frozen=True)
class Call:
    """What a command was asked to do.

    Attributes:
        config: Every setting as YAML, which `--config` reads back.
    """

    inputs: list[Path]
    out: Path | None
    settings: Any
    config: str


def parse(name: str, arguments: Sequence[str]) -> Call:
    """Read a command's arguments. Later ones override earlier ones, config files included."""
    command = COMMANDS[name]
    schema = pkgutil.resolve_name(command.settings)
    parser = ArgumentParser(prog=f"qcnet {name}", description=command.summary, exit_on_error=False)
    if command.takes_inputs:
        parser.add_argument(
            "inputs",
            type=str,
            nargs="*",
            default=argparse.SUPPRESS,
            help="A manifest, slide files or a folder of slides.",
        )
    if command.takes_out:
        parser.add_argument("--out", type=str | None, help="The folder to work and write in.")
    parser.add_argument(
        "--config",
        action="config",
        help=f"A YAML file of settings, or the name of a shipped one: {', '.join(_shipped())}.",
    )
    parser.add_class_arguments(schema, as_group=False, instantiate=False, skip={*command.unused})
    for unused in command.unused:
        parser.add_argument(f"--{unused}", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
    used = [field.name for field in fields(schema) if field.name not in command.unused]
    try:
        parsed = parser.parse_args(_spelt_out(_without_unused(name, arguments), used))
        for unused in command.unused:
            parsed.pop(unused)
        _refuse_blanks(schema, parsed)
        built = parser.instantiate(parsed)
    except (argparse.ArgumentError, ValueError) as error:
        hint = " Class names keep their capitals." if "dot import path" in str(error) else ""
        raise QcnetError(f"{_gist(error)}{hint} See 'qcnet {name} --help'.") from error
    settings = schema(**{each: built[each] for each in used})
    inputs, out = parsed.get("inputs") or [], parsed.get("out") if command.takes_out else None
    require(
        inputs or not command.needs_inputs, "Name a manifest, slide files or a folder of slides."
    )
    require(out or not command.takes_out, "Name the folder to write in with --out.")
    return Call(
        [Path(each) for each in inputs],
        out and Path(out),
        settings,
        parser.dump(parsed, skip_unset=False),
    )


def _refuse_blanks(schema: Any, parsed: Any) -> None:
    """jsonargparse lets any setting be null, which is what YAML makes of `seeds:` alone."""
    if isinstance(parsed, list):
        for each in parsed:
            _refuse_blanks(None, each)
    elif isinstance(parsed, Namespace) and "class_path" in parsed:
        _refuse_blanks(pkgutil.resolve_name(parsed.class_path), parsed.get("init_args"))
    elif isinstance(parsed, Namespace) and is_dataclass(schema):
        for name, kind in get_type_hints(schema).items():
            if name in parsed:
                optional = kind is Any or type(None) in get_args(kind)
                require(optional or parsed[name] is not None, f"{name} is blank. Give it a value.")
                _refuse_blanks(kind, parsed[name])


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("configs").glob("*.yaml"))}


def _config_path(name: str) -> Path:
    """A file that exists, else the shipped config called NAME, NAME.yaml or configs/NAME.yaml."""
    if Path(name).is_file():
        return Path(name)
    stem = name.removeprefix("configs/").removesuffix(".yaml")
    require(
        stem in _shipped(),
        f"The config {name} does not exist. Name a file, or one of: {', '.join(_shipped())}.",
    )
    return _shipped()[stem]


def _without_unused(name: str, arguments: Sequence[str]) -> Iterator[str]:
    """Leave out, and name, the options that this command has no use for."""
    for argument in (rest := iter(arguments)):
        setting = re.match(r"--(\w+)", argument)
        if setting and setting[1] in COMMANDS[name].unused:
            say(f"{setting[0]} is not a setting of 'qcnet {name}', and has no effect.")
            if "=" not in argument:
                next(rest, None)
        else:
            yield argument


def _spelt_out(arguments: Iterable[str], settings: Sequence[str]) -> list[str]:
    """The arguments as jsonargparse wants them: configs as paths and lists in brackets."""
    rest, result, candidates = list(arguments), list[str](), []
    while rest:
        option, equals, value = (argument := rest.pop(0)).partition("=")
        if option == "--config" and (equals or rest):
            path = _config_path(value if equals else rest.pop(0))
            implied = vet_config(path)  # first, so that whatever else is said overrides it
            result[:0] = (f"--{key}={implied[key]}" for key in implied if key in settings)
            result += [option, str(path)]
        elif option == "--candidate" and (value or rest) and (value or rest[0])[:1] != "[":
            candidates.append(value or rest.pop(0))
            result += [option, json.dumps(candidates, ensure_ascii=False)]
        elif (item := _LIST_ITEMS.get(option)) and not equals and rest and rest[0][:1] != "[":
            items = []
            while rest and re.fullmatch(item, rest[0]):
                items.append(rest.pop(0))
            listed = (
                json.dumps(items, ensure_ascii=False) if item == _NAME else f"[{', '.join(items)}]"
            )
            result += [option, listed] if items else [option]
        elif item and equals and not value.startswith("["):
            rest[:0] = option, value
        else:
            result.append(argument)
    # Last, or it would print part-way through reading a config.
    return sorted(result, key=lambda each: each.startswith("--print_config"))


def _gist(error: Exception) -> str:
    """jsonargparse's account of an error, which is a tree of all it tried, on one line."""
    text = re.sub(r"qcnet\.(learn\.learners|active\.strategies)\.(?=\w+(,|\n))", "", str(error))
    lines = (line.strip(" -") for line in text.splitlines())
    noise = ("Does not validate against", "Subtypes:", "Errors:", "Expected a <class 'NoneType'>")
    return " ".join(line for line in lines if not line.startswith(noise)).rstrip(". ") + "."
