"""Loggers, callbacks and optimisers that a config names, imported only when training starts."""

import pkgutil
from collections.abc import Mapping
from functools import partial
from inspect import signature
from typing import Any

from qcnet.core.errors import QcnetError, require


def named_class[T](named: str | Mapping[str, Any], base: type[T], home: str) -> partial[T]:
    """A subclass of `base`, bound to its arguments.

    Args:
        named: A class path, a name in the module `home`, or either as `class_path` beside
            `init_args`.
    """
    entry = dict(named) if isinstance(named, Mapping) else {"class_path": named}
    path, arguments = entry.pop("class_path", None), entry.pop("init_args", None) or {}
    require(
        isinstance(path, str) and isinstance(arguments, Mapping) and not entry,
        f"{named} names no {base.__name__}. Give a class_path, and any arguments as init_args.",
    )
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


def instances[T](named: object, base: type[T], home: str, **defaults: object) -> list[T]:
    """New objects for one name or a list. `defaults` go to the classes that take them."""
    made = []
    for each in named if isinstance(named, list | tuple) else [named]:
        if not isinstance(each, base):
            build = named_class(each, base, home)
            taken = signature(build.func).parameters.keys() - build.keywords.keys()
            each = build(**{name: defaults[name] for name in taken & defaults.keys()})
        made.append(each)
    return made
