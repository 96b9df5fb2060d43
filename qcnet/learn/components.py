"""Loggers, callbacks and optimisers that a config names, imported only when training starts."""

import pkgutil
from collections.abc import Mapping
from functools import partial
from inspect import signature
from operator import attrgetter
from typing import Any

from jsonargparse.typing import register_type

from qcnet.core.errors import QcnetError, require


class Component:
    """A `class_path` and its `init_args`, in a form that jsonargparse leaves unimported."""

    def __init__(self, entry: Mapping[str, Any]):
        match entry:
            case {"class_path": str(), **rest} if rest.keys() <= {"init_args"}:
                self.entry = {**entry, "init_args": dict(rest.get("init_args") or {})}
            case _:
                raise ValueError("Give a class_path, and any arguments as init_args")

    def __repr__(self) -> str:
        return repr(self.entry)


register_type(Component, serializer=attrgetter("entry"))


def named_class[T](
    named: Component | Mapping[str, Any] | str, base: type[T], home: str
) -> partial[T]:
    """A subclass of `base`, bound to its arguments. A bare name is one in the module `home`."""
    if not isinstance(named, Component):
        named = Component(named if isinstance(named, Mapping) else {"class_path": named})
    path, arguments = named.entry["class_path"], named.entry["init_args"]
    try:
        found = pkgutil.resolve_name(path if "." in path else f"{home}.{path}")
    except (ImportError, AttributeError, ValueError) as error:
        raise QcnetError(
            f"{path} cannot be imported: {error}. Name a class in {home}, or give its full path."
        ) from error
    require(
        isinstance(found, type) and issubclass(found, base),
        f"{path} is not a {base.__name__}. Name a subclass of {home}.{base.__name__}.",
    )
    try:
        signature(found).bind_partial(**arguments)
    except TypeError as error:
        raise QcnetError(f"{path} {error}. Correct its init_args.") from error
    return partial(found, **arguments)


def instances[T](named: Any, base: type[T], home: str, **defaults: object) -> list[T]:
    """New objects for one name or a list. `defaults` go to the classes that take them."""
    made = []
    for each in named if isinstance(named, list | tuple) else [named]:
        if not isinstance(each, base):
            build = named_class(each, base, home)
            taken = signature(build.func).parameters.keys() - build.keywords.keys()
            each = build(**{name: defaults[name] for name in taken & defaults.keys()})
        made.append(each)
    return made
