"""Reading and changing settings by their dotted config keys, such as `learner.width`."""

import argparse
from dataclasses import fields, is_dataclass, replace
from typing import Any, cast, get_type_hints

from jsonargparse import ArgumentParser

from qcnet.core.errors import QcnetError


def value_of(settings: Any, key: str) -> Any:
    """Raises `QcnetError` if there is no such setting."""
    for name in _names(key):
        known = [each.name for each in fields(settings)] if is_dataclass(settings) else []
        if name not in known:
            others = f" Use one of: {', '.join(known)}." if known else ""
            raise QcnetError(f"There is no setting {key}.{others}")
        settings = getattr(settings, name)
    return settings


def changed[T](settings: T, key: str, value: object) -> T:
    """A copy with one setting changed, to a value as a config would give it."""
    value_of(settings, key)
    try:
        return cast(T, _changed(settings, _names(key), value))
    except argparse.ArgumentError as error:
        raise QcnetError(f"{key} cannot be {value}. See 'qcnet tune --help'.") from error


def _changed(settings: Any, names: list[str], value: object) -> Any:
    name, *rest = names
    if rest:
        return replace(settings, **{name: _changed(getattr(settings, name), rest, value)})
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=get_type_hints(type(settings))[name])
    built = parser.instantiate(parser.parse_object({"value": value}))
    return replace(settings, **{name: built.value})


def as_config(value: Any) -> Any:
    """Settings as the plain values of a config. Learners and strategies name their class."""
    if isinstance(value, list | tuple):
        return [as_config(each) for each in value]
    if not is_dataclass(value):
        return value
    own, kind = {f.name: as_config(getattr(value, f.name)) for f in fields(value)}, type(value)
    named = {"class_path": f"{kind.__module__}.{kind.__qualname__}", "init_args": own}
    return named if hasattr(kind, "name") else own


def _names(key: str) -> list[str]:
    return [name for name in key.split(".") if name != "init_args"]
